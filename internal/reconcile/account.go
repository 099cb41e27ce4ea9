package reconcile

import (
	"cmp"
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// accountFor takes the account that was named, or else that of the format's processor, the merchant's only real
// one, or the sandbox.
func (im *importer) accountFor(format statement.Format) (*store.Processor, error) {
	if im.file.Processor != "" {
		if named := books.FindProcessor(im.merchant, im.file.Processor); named != nil {
			return named, nil
		}
		return nil, ambiguousAccount(im.merchant)
	}
	var ofFormat, realOnes []*store.Processor
	for _, account := range im.merchant.Processors {
		if strings.Contains(string(format), account.Kind) {
			ofFormat = append(ofFormat, account)
		} else if account.Kind != store.SandboxKind {
			realOnes = append(realOnes, account)
		}
	}
	for _, choices := range [][]*store.Processor{ofFormat, realOnes, im.merchant.Processors} {
		if len(choices) == 1 {
			return choices[0], nil
		} else if len(choices) > 1 {
			break
		}
	}
	return nil, ambiguousAccount(im.merchant)
}

func ambiguousAccount(merchant *store.Merchant) error {
	var choices []string
	for _, account := range merchant.Processors {
		choices = append(choices, account.ID+" ("+account.Kind+")")
	}
	return &Error{"processor", "name the account that the statement is about; the merchant has " + cmp.Or(strings.Join(choices, ", "), "none")}
}

// currencies lists those in which the ledger has ever had an entry for the file's account. The reader calls it while
// the import's own connection may be busy.
func (im *importer) currencies(ctx context.Context, format statement.Format) ([]money.Currency, error) {
	account, err := im.accountFor(format)
	if err != nil {
		return nil, err
	}
	return store.Query(ctx, im.store.Pool, pgx.RowTo[money.Currency], `
		SELECT DISTINCT f.currency FROM semel.journal_heads h, unnest(semel.add_flows(h.flows, h.merchant, h.sealed, h.head)) f
		WHERE h.merchant = $1 AND h.journal = 'ledger_entries' AND f.processor = $2`, im.merchant.Number, account.Number)
}
