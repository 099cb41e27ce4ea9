package statement

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/money"
)

// tossRow is an element of either /v1/settlements or /v1/transactions. Numbers stay text until the currency is known.
type tossRow struct {
	MID            string         `json:"mId"`
	TransactionKey string         `json:"transactionKey"`
	PaymentKey     string         `json:"paymentKey"`
	OrderID        string         `json:"orderId"`
	Method         string         `json:"method"`
	Currency       string         `json:"currency"`
	Amount         jsontext.Value `json:"amount"`

	Status        string `json:"status"`
	TransactionAt string `json:"transactionAt"`

	PayOutAmount jsontext.Value `json:"payOutAmount"`
	Fee          jsontext.Value `json:"fee"`
	ApprovedAt   string         `json:"approvedAt"`
	SoldDate     string         `json:"soldDate"`
	PaidOutDate  string         `json:"paidOutDate"`
	Cancel       *struct {
		CanceledAt      string `json:"canceledAt"`
		CancelReason    string `json:"cancelReason"`
		CancelRequestID string `json:"cancelRequestId"`
	} `json:"cancel"`
}

// Toss keeps its books in Korean time.
const tossZone = "+09:00"

// readToss reads an array, or several in a row as the pages of the API.
func readToss(r *reader) error {
	text := r.text()
	decoder := jsontext.NewDecoder(text, jsontext.AllowInvalidUTF8(true))
	lineNow := func() int { return 1 + text.newlines - bytes.Count(decoder.UnreadBuffer(), []byte{'\n'}) }
	fault := func(err error) error {
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && text.failure == nil {
			unread := decoder.UnreadBuffer()
			ahead := min(max(syntax.ByteOffset-decoder.InputOffset(), 0), int64(len(unread)))
			return faultAt(lineNow()+bytes.Count(unread[:ahead], []byte{'\n'}), "the file is not valid JSON: %v", syntax.Err)
		}
		return placed(1+text.newlines, cmp.Or(text.failure, err))
	}
	for {
		text.nextRecord()
		if decoder.StackDepth() == 0 || decoder.PeekKind() == ']' {
			token, err := decoder.ReadToken()
			if errors.Is(err, io.EOF) {
				r.format = cmp.Or(r.format, TossSettlements)
				return nil
			}
			if err != nil {
				return fault(err)
			}
			if token.Kind() != '[' && token.Kind() != ']' {
				return faultAt(lineNow(), "the JSON is not an array, as Toss's settlements and transactions are")
			}
			continue
		}
		value, err := decoder.ReadValue()
		if err != nil {
			return fault(err)
		}
		e := entry{Line: Line{Number: lineNow() - bytes.Count(value, []byte{'\n'}), Level: Processor}}
		if err := readTossRow(r, &e, value); err != nil {
			return placed(e.Number, err)
		}
		if err := r.add(&e); err != nil {
			return err
		}
	}
}

func readTossRow(r *reader, e *entry, value jsontext.Value) error {
	var row tossRow
	if err := json.Unmarshal(value, &row, jsontext.AllowInvalidUTF8(true)); err != nil {
		where := "the element"
		if mismatch, ok := errors.AsType[*json.SemanticError](err); ok && mismatch.JSONPointer != "" {
			where = quote(string(mismatch.JSONPointer))
		}
		return faultAt(0, "%s is not of the type that Toss gives it", where)
	}
	var format Format
	if row.PayOutAmount != nil || row.PaidOutDate != "" {
		format = TossSettlements
	} else if row.TransactionAt != "" {
		format = TossTransactions
	}
	if r.format = cmp.Or(r.format, format); format == "" || format != r.format {
		return faultAt(0, "the element is not of the format %s", cmp.Or(r.format, TossSettlements+" or "+TossTransactions))
	}
	e.ID, e.OperationID, e.PaymentID = tidy(row.TransactionKey), tidy(row.TransactionKey), tidy(row.PaymentKey)
	e.Account, e.Text = row.MID, row.Method
	if e.findNames(row.OrderID); e.Reference != row.OrderID {
		e.OrderID = tidy(row.OrderID)
	}
	e.content = []string{row.PaymentKey, row.OrderID, row.Status}
	var err error
	if e.Currency, err = parseCurrency(cmp.Or(row.Currency, string(r.currency), "KRW")); err != nil {
		return err
	}
	if e.Gross, err = tossAmount("amount", row.Amount, e.Currency); err != nil {
		return err
	}
	if format == TossSettlements {
		return readTossSettlement(r, e, &row)
	}
	e.move(e.Gross)
	e.Type, e.Kind, e.Unsettled = tidy(row.Status), kindOf(row.Status, tossKinds), true
	if e.Gross == 0 {
		e.Kind = NoMoney
	}
	if e.Kind == Refund && e.Gross > 0 {
		e.negate()
	}
	// A virtual account's row may be listed again once it is paid.
	e.series = string(format) + "/" + string(e.Kind)
	return r.setISOTime(e, row.TransactionAt, tossZone)
}

var tossKinds = kindTable(map[Kind]string{
	Charge:  "done",
	Refund:  "canceled partialcanceled",
	NoMoney: "ready inprogress waitingfordeposit aborted expired",
})

func readTossSettlement(r *reader, e *entry, row *tossRow) (err error) {
	if e.Net, err = tossAmount("payOutAmount", row.PayOutAmount, e.Currency); err != nil {
		return err
	}
	e.count(e.Net)
	// The parts in "fees" may leave out VAT, so only "fee" is checked.
	e.Fee = e.Gross - e.Net
	if row.Fee != nil && row.Fee.Kind() != 'n' {
		if e.Fee, err = tossAmount("fee", row.Fee, e.Currency); err != nil {
			return err
		}
	}
	at := row.ApprovedAt
	if e.Kind = Charge; e.Gross < 0 {
		// A cancel repeats the time of the approval.
		e.Kind, at = Refund, ""
		if row.Cancel != nil {
			at = row.Cancel.CanceledAt
			e.findNames(row.Cancel.CancelRequestID + " " + row.Cancel.CancelReason)
		}
	}
	if row.PaidOutDate != "" {
		e.Payout = tidy(row.MID) + "/" + tidy(row.PaidOutDate)
		if e.PayoutDate, err = time.Parse(time.DateOnly, row.PaidOutDate); err != nil {
			return r.doubt(e.Number, faultAt(0, "the paidOutDate %s is not a date", quote(row.PaidOutDate)))
		}
	}
	return r.setISOTime(e, cmp.Or(at, row.SoldDate, row.ApprovedAt), tossZone)
}

func tossAmount(name string, value jsontext.Value, currency money.Currency) (int64, error) {
	if value == nil {
		return 0, faultAt(0, "the element has no %q", name)
	}
	amount, err := parseAmount(strings.Trim(string(value), `"`), '.', currency)
	if err != nil {
		return 0, faultAt(0, "the %s %v", name, err)
	}
	return amount, nil
}
