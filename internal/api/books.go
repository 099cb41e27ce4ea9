package api

import (
	"context"
	"time"

	"github.com/semel/semel/internal/books"
)

func (s *Server) bookRoutes() {
	get(s, route{id: "list-balances", path: "/v1/balances", tag: "Ledger", summary: "Get every account's balance, now or at a past time"}, s.listBalances)
	get(s, route{id: "list-ledger-entries", path: "/v1/ledger/entries", tag: "Ledger", summary: "Read the ledger, oldest first"}, s.listEntries)
	s.reconciliationRoutes()
}

func (s *Server) listBalances(ctx context.Context, c *call, in *struct {
	At        time.Time `query:"at" doc:"Count the entries booked up to and at this time. The default is now."`
	Processor string    `query:"processor" maxLength:"64" doc:"Only the entries of the processor account with this id or kind."`
},
) (list[books.Balance], error) {
	filter := books.BalanceFilter{At: in.At}
	if in.Processor != "" {
		account := books.FindProcessor(c.merchant, in.Processor)
		if account == nil {
			return list[books.Balance]{}, invalid("processor", "does not name exactly one of the merchant's processor accounts")
		}
		filter.Processor = account.Number
	}
	balances, err := s.Books.Balances(ctx, c.merchant.Number, filter)
	return page(balances, len(balances), asIs), err
}

func (s *Server) listEntries(ctx context.Context, c *call, in *struct {
	Paging
	Subject string `query:"subject" maxLength:"64" doc:"Only entries about the payment, statement or discrepancy with this id."`
},
) (list[books.LedgerEntry], error) {
	filter := books.EntryFilter{From: in.From, To: in.To, Limit: in.Limit + 1}
	var err error
	if filter.After, err = in.cursor(); err == nil {
		filter.Subject, err = parseSubject(in.Subject)
	}
	if err != nil {
		return list[books.LedgerEntry]{}, err
	}
	entries, err := s.Books.Entries(ctx, c.merchant, filter)
	return page(entries, in.Limit, asIs), err
}
