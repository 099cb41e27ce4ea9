package main

import (
	"crypto/md5"
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"time"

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

// fault is a discrepancy's level and kind, and its order, its payout or else its amount.
type fault struct{ level, kind, about string }

// planted is what reconciling the files must come to.
type planted struct {
	faults map[fault]bool
	lines  int
	fees   int64
	// payouts holds each one's amount.
	payouts []int64
}

// Each payout is for so many payments. In each stretch the one at unbalancedPayout is not the sum of its lines.
const paymentsPerPayout, unbalancedPayout = 1000, 7

func payoutName(index int) string { return "po_" + strconv.Itoa(index) }

func payoutTime(index int) time.Time { return timeOf((index + 1) * paymentsPerPayout) }

// writeStatement lists the payments in the given order, with their faults, a stranger's payment beside each hundredth,
// and the payouts. A line names its payment by Semel's reference, or else only by the processor's id.
func (p *planted) writeStatement(w io.Writer, merchantID string, order []int, withReference bool) error {
	out := csv.NewWriter(w)
	_ = out.Write(statement.SandboxHeader())
	write := func(line statement.Line) int64 {
		p.lines++
		line.ID, line.Net = "txn_"+strconv.Itoa(p.lines), line.Gross-line.Fee
		_ = out.Write(statement.SandboxRow(line)) // Error reports it.
		return line.Net
	}
	// The statement begins well before the bank's, so that it must have every payout that the bank has.
	p.fees -= write(statement.Line{Kind: statement.Fee, Time: began.AddDate(0, 0, -9), Currency: "USD", Gross: -500})
	p.payouts = make([]int64, (len(order)+paymentsPerPayout-1)/paymentsPerPayout)
	for _, before := range order {
		for _, line := range p.linesOf(before+1, merchantID, withReference) {
			line.Payout = payoutName(before / paymentsPerPayout)
			if net := write(line); line.Currency == "USD" {
				p.payouts[before/paymentsPerPayout] += net
			}
		}
	}
	for i := range p.payouts {
		if i%(stretch/paymentsPerPayout) == unbalancedPayout {
			p.payouts[i]--
			p.faults[fault{"processor", "amount_mismatch", payoutName(i)}] = true
		}
		write(statement.Line{Kind: statement.Payout, Time: payoutTime(i), Currency: "USD", Gross: -p.payouts[i], Payout: payoutName(i)})
	}
	out.Flush()
	return out.Error()
}

func (p *planted) linesOf(n int, merchantID string, withReference bool) (lines []statement.Line) {
	order := "order-" + strconv.Itoa(n)
	root := md5.Sum([]byte(order))
	line := statement.Line{
		Kind: statement.Charge, Time: timeOf(n), PaymentID: fmt.Sprintf("pi_%x", root), Currency: "USD", Gross: int64(500 + n%9973), Fee: int64(30 + n%97),
	}
	if withReference {
		line.Reference, line.OrderID = payment.NewReference(payment.DigestOrder(merchantID, order), root), order
	}
	kind, extra := faults[n%stretch], line
	switch kind {
	case "":
		p.fees += line.Fee
	case "duplicate":
		p.fees, lines = p.fees+line.Fee, append(lines, extra)
	case "missing_in_ledger":
		extra.Kind, extra.Gross = statement.Refund, -100
		p.fees, lines = p.fees+line.Fee, append(lines, extra)
	case "amount_mismatch":
		line.Gross++
	case "currency_mismatch":
		line.Currency = "EUR"
	}
	if kind != "" {
		p.faults[fault{"processor", kind, order}] = true
	}
	if kind != "missing_in_statement" {
		lines = append(lines, line)
	}
	if n%100 == 0 {
		lines = append(lines, statement.Line{Kind: statement.Charge, Time: line.Time, PaymentID: "pi_other_" + order, OrderID: "till-" + order, Currency: "USD", Gross: 700})
	}
	return lines
}
