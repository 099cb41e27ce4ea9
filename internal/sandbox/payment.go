package sandbox

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
)

// Status is where a payment stands at the sandbox.
type Status string

// Returned is a captured bank debit that the bank took back.
const (
	Created    Status = "created"
	Challenged Status = "challenged"
	Pending    Status = "pending"
	Authorized Status = "authorized"
	Captured   Status = "captured"
	Declined   Status = "declined"
	Voided     Status = "voided"
	Returned   Status = "returned"
)

// Payment is the sandbox's own record of one attempt.
type Payment struct {
	Index     uint32         `json:"index"`
	CreatedMs int64          `json:"created_ms"`
	Face      Face           `json:"face"`
	Account   string         `json:"account,omitzero"`
	Reference string         `json:"reference,omitzero"`
	OrderID   string         `json:"order_id,omitzero"`
	Amount    int64          `json:"amount"`
	Currency  money.Currency `json:"currency"`
	Manual    bool           `json:"manual,omitzero"`
	Method    string         `json:"method,omitzero"`
	ReturnURL string         `json:"return_url,omitzero"`
	Status    Status         `json:"status"`
	Captured  int64          `json:"captured,omitzero"`
	// Operation is the caller's name for the capture or void.
	Operation string `json:"operation,omitzero"`
	// Key made the payment, and Lowered is its amount after an update. Only Square needs them.
	Key     string `json:"key,omitzero"`
	Lowered int64  `json:"lowered,omitzero"`
	// Parts are the refunds and disputes, oldest first.
	Parts []Part `json:"parts,omitzero"`
}

// PartStatus is where a refund or a dispute stands.
type PartStatus string

// The first two are a refund's, the rest a dispute's.
const (
	Refunded     PartStatus = "refunded"
	RefundFailed PartStatus = "refund_failed"
	DisputeOpen  PartStatus = "dispute_opened"
	DisputeWon   PartStatus = "dispute_won"
	DisputeLost  PartStatus = "dispute_lost"
)

// Part is a refund or a dispute.
type Part struct {
	ID     string     `json:"id"`
	Status PartStatus `json:"status"`
	Amount int64      `json:"amount"`
	// Operation is the caller's name for a refund. One made in the dashboard has none.
	Operation string `json:"operation,omitzero"`
}

// IsRefund tells a refund from a dispute.
func (p Part) IsRefund() bool { return p.Status == Refunded || p.Status == RefundFailed }

// idPrefixes make ids look like each vendor's.
var idPrefixes = map[Face]struct{ payment, capture, refund, dispute string }{
	Native: {"sbx_", "sbx_", "sbr_", "sbd_"},
	Stripe: {"pi_", "ch_", "re_", "du_"},
	Toss:   {"tgen_", "txrd_", "txrd_", "txrd_"},
	Adyen:  {},
	Square: {},
}

const serialLength = 16

// serial is the time of creation and the index, so that ids sort by time and need no map.
func (p *Payment) serial() string {
	var raw [12]byte
	binary.BigEndian.PutUint64(raw[:], uint64(p.CreatedMs))
	binary.BigEndian.PutUint32(raw[8:], p.Index)
	return id.Encoding.EncodeToString(raw[2:])
}

// ID is the sandbox's name for the payment.
func (p *Payment) ID() string { return idPrefixes[p.Face].payment + p.serial() }

// CaptureID is the sandbox's name for the payment's capture.
func (p *Payment) CaptureID() string {
	if p.Face == Adyen && p.Manual {
		return p.serial() + "c"
	}
	return idPrefixes[p.Face].capture + p.serial()
}

func (p *Payment) nextPartID(prefix string) string {
	return prefix + p.serial() + "p" + strconv.Itoa(len(p.Parts)+1)
}

func (p *Payment) createdAt() time.Time { return time.UnixMilli(p.CreatedMs).UTC() }

func (p *Payment) money(amount int64) money.Money {
	return money.Money{Amount: amount, Currency: p.Currency}
}

func (p *Payment) partIndex(partID string) int {
	return slices.IndexFunc(p.Parts, func(part Part) bool { return part.ID == partID })
}

func (p *Payment) sum(statuses ...PartStatus) (total int64) {
	for _, part := range p.Parts {
		if slices.Contains(statuses, part.Status) {
			total += part.Amount
		}
	}
	return total
}

func (p *Payment) refundable() int64 { return p.Captured - p.sum(Refunded, DisputeOpen, DisputeLost) }

// find returns the payment with this reference, or the one that this id or one of its parts' ids names.
func (s *Sandbox) find(name string) *Payment {
	if p := s.byReference[name]; p != nil {
		return p
	}
	serial := name[strings.IndexByte(name, '_')+1:]
	if len(serial) < serialLength {
		return nil
	}
	serial = serial[:serialLength]
	raw, err := id.Encoding.DecodeString(serial)
	if err != nil || len(raw) != 10 {
		return nil
	}
	if index := int(binary.BigEndian.Uint32(raw[6:])); index < len(s.payments) && s.payments[index].serial() == serial {
		return s.payments[index]
	}
	return nil
}

// findIn is find within one face.
func (s *Sandbox) findIn(face Face, name string) *Payment {
	if p := s.find(name); p != nil && p.Face == face {
		return p
	}
	return nil
}

// page returns up to limit payments of a face, oldest first, that were made in [from, to) and after the named one.
func (s *Sandbox) page(face Face, from, to time.Time, after string, limit int, keep func(*Payment) bool) (found []*Payment, more bool) {
	start, _ := slices.BinarySearchFunc(s.payments, from, func(p *Payment, at time.Time) int { return p.createdAt().Compare(at) })
	if last := s.find(after); last != nil {
		start = max(start, int(last.Index)+1)
	}
	for _, p := range s.payments[start:] {
		if !to.IsZero() && !p.createdAt().Before(to) {
			break
		}
		if p.Face != face || keep != nil && !keep(p) {
			continue
		}
		if len(found) == limit {
			return found, true
		}
		found = append(found, p)
	}
	return found, false
}
