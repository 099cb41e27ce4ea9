package main

import (
	"bufio"
	"crypto/md5"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/statement"
)

// In each stretch of so many payments, the ones at these places have a fault.
const stretch = 10_000

var faults = map[int]string{
	1000: "missing_in_statement", 2000: "duplicate", 3000: "amount_mismatch", 4000: "currency_mismatch", 5000: "status_mismatch", 6000: "missing_in_ledger",
}

// Payment n is for order-n, and was captured unless it is to have a status mismatch.
const fillPayments = `, made AS (
	SELECT *, 500 + n % 9973 AS amount, n % 10000 <> 5000 AS paid, 'order-' || n AS order_id FROM seeds
), payments AS (
	INSERT INTO semel.payments (id, order_digest, root, amount, merchant, processor, attempt, manual_capture, cancel_on_timeout, currency, order_id, description)
	SELECT id, encode(substr(sha256(merchant_id::bytea || '\x00' || order_id::bytea), 1, 16), 'hex')::uuid, md5(order_id)::uuid,
	       amount, merchant, processor, 1, false, false, 'USD', order_id, '' FROM made
), states AS (
	INSERT INTO semel.payment_states (id, captured, refunded, merchant, version, sequence, status, decided, processor_reference, progress)
	SELECT id, amount * paid::integer, 0, merchant, 2, 1, CASE WHEN paid THEN 'captured' ELSE 'failed' END, true, 'pi_' || md5(order_id),
	       format('{"operations":[{"kind":"charge","phase":"%s"}]}', CASE WHEN paid THEN 'succeeded' ELSE 'failed' END)::json FROM made
), entries AS (
	SELECT *, 'USD' AS currency, 1100::smallint AS debit, 4100::smallint AS credit, 'capture' AS kind FROM made WHERE paid)` + insertEntries

// planted is what reconciling a statement must come to.
type planted struct {
	// discrepancies holds each one's kind and order.
	discrepancies map[[2]string]bool
	lines         int
	fees          int64
}

// writeStatement lists so many payments, with their faults, a stranger's payment after each hundredth, and a payout
// after each stretch. A line names its payment by Semel's reference, or else only by the processor's id.
func writeStatement(path, merchantID string, payments int, withReference bool) (p planted, err error) {
	file, err := os.Create(path)
	if err != nil {
		return p, err
	}
	out := csv.NewWriter(bufio.NewWriterSize(file, 1<<20))
	defer func() { out.Flush(); err = errors.Join(err, out.Error(), file.Close()) }()
	_ = out.Write(statement.SandboxHeader())
	var balance int64
	write := func(line statement.Line) {
		p.lines++
		line.ID, line.Net = "txn_"+strconv.Itoa(p.lines), line.Gross-line.Fee
		balance += line.Net
		_ = out.Write(statement.SandboxRow(line)) // Error reports it.
	}
	p.discrepancies = map[[2]string]bool{}
	for n := 1; n <= payments; n++ {
		order, payout := "order-"+strconv.Itoa(n), "po_"+strconv.Itoa((n-1)/stretch)
		root := md5.Sum([]byte(order))
		line := statement.Line{
			Kind: statement.Charge, Time: timeOf(n), PaymentID: fmt.Sprintf("pi_%x", root), Payout: payout,
			Currency: "USD", Gross: int64(500 + n%9973), Fee: int64(30 + n%97),
		}
		if withReference {
			line.Reference, line.OrderID = payment.NewReference(payment.DigestOrder(merchantID, order), root), order
		}
		fault, extra := faults[n%stretch], line
		switch fault {
		case "":
			p.fees += line.Fee
		case "duplicate":
			p.fees += line.Fee
			write(extra)
		case "missing_in_ledger":
			p.fees += line.Fee
			extra.Kind, extra.Gross = statement.Refund, -100
			write(extra)
		case "amount_mismatch":
			line.Gross++
		case "currency_mismatch":
			line.Currency = "EUR"
		}
		if fault != "" {
			p.discrepancies[[2]string{fault, order}] = true
		}
		if fault != "missing_in_statement" {
			write(line)
		}
		if n%100 == 0 {
			write(statement.Line{Kind: statement.Charge, Time: line.Time, PaymentID: "pi_other_" + order, OrderID: "till-" + order, Currency: "USD", Gross: 700, Payout: payout})
		}
		if n%stretch == 0 {
			write(statement.Line{Kind: statement.Payout, Time: line.Time, Currency: "USD", Gross: -balance, Payout: payout})
		}
	}
	return p, nil
}
