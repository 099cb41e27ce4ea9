package sandbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/csv"
	"encoding/xml"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
)

// The sandbox pays its balance out as soon as no money has moved for payoutPause, and at the end of each minute,
// so that nobody has to wait a day to see the whole chain. Payouts follow from the history and are not stored.
const payoutPause = time.Second

const linesPerPage = 1000

// StatementPage is part of a statement, as rows under statement.SandboxHeader.
type StatementPage struct {
	Rows [][]string `json:"rows"`
	// Next is the query of the next page, if there is one.
	Next string `json:"next,omitzero"`
}

func (s *Sandbox) routeStatements(mux *http.ServeMux) {
	mux.HandleFunc("GET /statement", s.serveLines(writeStatementPage))
	mux.HandleFunc("GET /statement.csv", s.serveLines(writeStatement))
	mux.HandleFunc("GET /bank.xml", s.serveLines(writeBankFile))
}

var lineKinds = map[MovementKind]statement.Kind{
	MoveCapture: statement.Charge, MoveRefund: statement.Refund, MoveReturn: statement.Adjustment,
	MoveRefundFailed: statement.Adjustment, MoveDisputeOpened: statement.Dispute, MoveDisputeWon: statement.DisputeReversal,
}

// movementsSince yields what reached the balance through the sandbox's own protocol, with each one's place in the
// history. It never holds the lock for long.
func (s *Sandbox) movementsSince(from time.Time) iter.Seq2[int, Movement] {
	return func(yield func(int, Movement) bool) {
		s.mu.Lock()
		history := s.history // It is only ever appended to.
		s.mu.Unlock()
		start, _ := slices.BinarySearchFunc(history, from.UnixMilli(), func(e event, at int64) int { return cmp.Compare(e.AtMs, at) })
		for i := start; i < len(history); i++ {
			if kind := history[i].Kind; int(kind) >= len(movementKinds) || lineKinds[movementKinds[kind]] == "" {
				continue
			}
			s.mu.Lock()
			m := s.movement(history[i])
			s.mu.Unlock()
			if m.Face == Native && !yield(i, m) {
				return
			}
		}
	}
}

// payoutBatch is what will be paid out at closes.
type payoutBatch struct {
	opened, closes time.Time
	payouts        map[payoutKey]*statement.Line
}

type payoutKey struct {
	account  string
	currency money.Currency
}

// add puts a line into its payout.
func (b *payoutBatch) add(line *statement.Line) {
	key := payoutKey{line.Account, line.Currency}
	payout := b.payouts[key]
	if payout == nil {
		name := fmt.Sprintf("sbp_%x", sha256.Sum256(fmt.Append(nil, b.opened.UnixMilli(), key)))[:24]
		payout = &statement.Line{ID: name, Kind: statement.Payout, Payout: name, Account: line.Account, Currency: line.Currency}
		b.payouts[key] = payout
	}
	line.Payout, payout.Gross, payout.Net = payout.Payout, payout.Gross-line.Net, payout.Net-line.Net
}

// StatementLines yields the lines of an account, or for "" of all, from from and before to, oldest first.
func (s *Sandbox) StatementLines(account string, from, to time.Time) iter.Seq[statement.Line] {
	return func(yield func(statement.Line) bool) {
		emit := func(line statement.Line) bool {
			return line.Time.Before(to) && (line.Time.Before(from) || account != "" && line.Account != account || yield(line))
		}
		var batch payoutBatch
		payOut := func() bool {
			for _, payout := range slices.SortedFunc(maps.Values(batch.payouts), func(a, b *statement.Line) int { return cmp.Compare(a.ID, b.ID) }) {
				if payout.Time = batch.closes; payout.Net != 0 && !emit(*payout) {
					return false
				}
			}
			return true
		}
		now := time.Now()
		for i, m := range s.movementsSince(from.Add(-time.Millisecond).Truncate(time.Minute)) {
			if !m.At.Before(batch.closes) {
				if !payOut() {
					return
				}
				batch = payoutBatch{opened: m.At, payouts: map[payoutKey]*statement.Line{}}
			}
			batch.closes = slices.MinFunc([]time.Time{m.At.Add(payoutPause), m.At.Truncate(time.Minute).Add(time.Minute)}, time.Time.Compare)
			line := statement.Line{
				ID: m.ID + "-" + strconv.Itoa(i), Kind: lineKinds[m.Kind], Time: m.At, Account: m.Account,
				Reference: m.Reference, Operation: m.Operation, PaymentID: m.PaymentID, OperationID: m.ID, OrderID: m.OrderID,
				Currency: m.Money.Currency, Gross: m.Gross(), Fee: m.Fee, Net: m.Gross() - m.Fee,
			}
			if batch.add(&line); !emit(line) {
				return
			}
		}
		if now.After(batch.closes) {
			payOut()
		}
	}
}

// serveLines takes the parameters account, from and to.
func (s *Sandbox) serveLines(write func(http.ResponseWriter, url.Values, iter.Seq[statement.Line])) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		from, badFrom := timeParameter(r, "from")
		to, badTo := timeParameter(r, "to")
		if err := errors.Join(badFrom, badTo); err != nil {
			nativeError(err).write(w)
			return
		}
		write(w, r.URL.Query(), s.StatementLines(r.URL.Query().Get("account"), from, cmp.Or(to, time.Now().Add(time.Hour))))
	}
}

// writeStatementPage points to the next page by the time of its first line, and how many lines of that time to skip.
func writeStatementPage(w http.ResponseWriter, query url.Values, lines iter.Seq[statement.Line]) {
	var page StatementPage
	var at time.Time
	sameTime := 0
	skip, _ := strconv.Atoi(query.Get("skip"))
	for line := range lines {
		if !line.Time.Equal(at) {
			at, sameTime = line.Time, 0
		}
		if len(page.Rows) == linesPerPage {
			query.Set("from", at.Format(time.RFC3339Nano))
			query.Set("skip", strconv.Itoa(sameTime))
			page.Next = query.Encode()
			break
		}
		if sameTime, skip = sameTime+1, skip-1; skip < 0 {
			page.Rows = append(page.Rows, statement.SandboxRow(line))
		}
	}
	answer(http.StatusOK, page).write(w)
}

func writeStatement(w http.ResponseWriter, _ url.Values, lines iter.Seq[statement.Line]) {
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	out := csv.NewWriter(w)
	defer out.Flush()
	_ = out.Write(statement.SandboxHeader())
	for line := range lines {
		// A spreadsheet would run such an order id as a formula. The reference is enough to match the line.
		if line.OrderID != "" && (line.OrderID[0] < '0' || line.OrderID[0] == '=' || line.OrderID[0] == '@') {
			line.OrderID = ""
		}
		if out.Write(statement.SandboxRow(line)) != nil {
			return
		}
	}
}

type camtAmount struct {
	Currency money.Currency `xml:"Ccy,attr"`
	Value    string         `xml:",chardata"`
}

type camtEntry struct {
	Amount    camtAmount `xml:"Amt"`
	Direction string     `xml:"CdtDbtInd"`
	Status    string     `xml:"Sts"`
	Booked    string     `xml:"BookgDt>DtTm"`
	Reference string     `xml:"AcctSvcrRef"`
	Code      string     `xml:"BkTxCd>Prtry>Cd"`
	EndToEnd  string     `xml:"NtryDtls>TxDtls>Refs>EndToEndId"`
	Text      string     `xml:"NtryDtls>TxDtls>RmtInf>Ustrd"`
}

type camtStatement struct {
	ID       string         `xml:"Id"`
	Account  string         `xml:"Acct>Id>Othr>Id"`
	Currency money.Currency `xml:"Acct>Ccy"`
	Entries  []camtEntry    `xml:"Ntry"`
}

// writeBankFile writes the payouts as a bank books them, in the part of camt.053 that reconciliation reads.
func writeBankFile(w http.ResponseWriter, _ url.Values, lines iter.Seq[statement.Line]) {
	var document struct {
		XMLName    xml.Name         `xml:"urn:iso:std:iso:20022:tech:xsd:camt.053.001.02 Document"`
		Statements []*camtStatement `xml:"BkToCstmrStmt>Stmt"`
	}
	accounts := map[money.Currency]*camtStatement{}
	open := func(currency money.Currency) *camtStatement {
		if accounts[currency] == nil {
			accounts[currency] = &camtStatement{ID: string(currency), Account: "SANDBOX-" + string(currency), Currency: currency}
			document.Statements = append(document.Statements, accounts[currency])
		}
		return accounts[currency]
	}
	for line := range lines {
		if account := open(line.Currency); line.Kind == statement.Payout {
			account.Entries = append(account.Entries, camtEntry{
				Amount:    camtAmount{line.Currency, money.Money{Amount: max(line.Net, -line.Net), Currency: line.Currency}.Decimal()},
				Direction: map[bool]string{true: "CRDT", false: "DBIT"}[line.Net < 0], Status: "BOOK", Booked: line.Time.UTC().Format(time.RFC3339),
				Reference: "bank" + line.ID[3:], Code: "PAYOUT", EndToEnd: line.Payout, Text: "Semel sandbox payout " + line.Payout,
			})
		}
	}
	if len(accounts) == 0 {
		open("USD")
	}
	w.Header().Set("Content-Type", "application/xml")
	fmt.Fprint(w, xml.Header)
	encoder := xml.NewEncoder(w)
	encoder.Indent("", " ")
	_ = encoder.Encode(document) // Only the connection can fail.
}
