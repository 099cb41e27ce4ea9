package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/idempotency/pgstore"
	"github.com/semel/semel/internal/id"
)

// parameter numbers the arguments of semel.commit_batch.
type parameter int

const (
	claimRows parameter = iota
	answerRows
	paymentRows
	firstStateRows
	laterStateRows
	putJobRows
	addedJobRows
	movedJobRows
	finishedJobRows
	nudgedJobIDs
	statementRows
	merchantNumbers
	eventRows
	entryRows
	auditRows
	parameters
)

// part is one row of a change, and where it goes.
type part struct {
	to parameter
	// order is the row's place among locks. For a guarded row it is also what two changes of a batch cannot share.
	order id.ID
	// loses is the id under which a failed guard reports the row, or zero.
	loses id.ID
	row   []byte
}

// encoded is a Change ready for a batch.
type encoded struct {
	merchant int32
	parts    []part
	writes   []Write
}

func (s *Store) encode(change *Change) *encoded {
	e := &encoded{merchant: change.Merchant, parts: make([]part, 0, 8), writes: change.Writes}
	if claim := change.Claim; claim != nil {
		var sealed []byte
		if claim.Response != nil {
			sealed = s.Keys.Seal(claim.Key.ID, *claim.Response)
		}
		key := id.ID(claim.Key.ID)
		e.parts = append(e.parts, part{claimRows, key, key, newRow(112+len(sealed)).uuid(key).uuid(claim.Key.Fingerprint).
			uuid(claim.OperationID).int4(pgstore.RetentionSeconds(claim.Key.Retention)).bytes(pgtype.ByteaOID, sealed)})
	}
	for _, answer := range change.Answers {
		sealed := s.Keys.Seal(answer.Key, answer.Response)
		e.parts = append(e.parts, part{to: answerRows, order: id.ID(answer.Key),
			row: newRow(64+len(sealed)).uuid(answer.Key).uuid(answer.OperationID).bytes(pgtype.ByteaOID, sealed)})
	}
	if change.Payment != nil {
		e.parts = append(e.parts, s.encodePayment(change.Payment))
		if change.Payment.Version == 2 && !slices.ContainsFunc(change.Jobs, func(w JobWrite) bool { return w.expected != 0 }) {
			e.writes = append(slices.Clip(e.writes), stillStored(change.Payment))
		}
	}
	for _, write := range change.Jobs {
		e.parts = append(e.parts, s.encodeJob(write))
	}
	for _, event := range change.Events {
		e.parts = append(e.parts, part{to: eventRows, row: journalRow(160+len(event.payload)).uuid(event.id).
			text(event.aggregate).text(event.subject).text(event.eventType).bytes(pgtype.TextOID, event.payload[1:])})
	}
	for _, entry := range change.Entries {
		e.parts = append(e.parts, part{to: entryRows, row: journalRow(176).optionalTime(entry.EffectiveAt).
			int8(entry.Money.Amount).uuid(entry.Subject).int4(entry.Processor).int2(int16(entry.Debit)).
			int2(int16(entry.Credit)).int2(entry.Part).text(string(entry.Money.Currency)).text(string(entry.Kind))})
	}
	for _, audit := range change.Audits {
		e.parts = append(e.parts, part{to: auditRows, row: journalRow(208).optionalUUID(audit.Subject).
			optionalInt4(audit.Version).optionalInt8(audit.RequestID).text(audit.Action).text(storable(audit.Name)).
			optionalText(storable(audit.IdempotencyKey)).text(storable(audit.Detail))})
	}
	return e
}

// journalRow leaves room for the slot and count that the batch fills in.
func journalRow(size int) row { return newRow(size).int4(0).int4(0) }

// exclusive lists what the change guards. It is never shared within a batch.
func (e *encoded) exclusive(yield func(id.ID, error) bool) {
	for i := range e.parts {
		part, conflict := &e.parts[i], ErrStale
		if part.to == claimRows {
			conflict = ErrClaimLost
		}
		if part.to != answerRows && part.to <= finishedJobRows && !yield(part.order, conflict) {
			return
		}
	}
	for _, write := range e.writes {
		if write.Statement.Guard && !yield(write.ID, ErrStale) {
			return
		}
	}
}

// lost reports whether a guard named one of the change's rows.
func (e *encoded) lost(losers map[id.ID]bool) bool {
	return slices.ContainsFunc(e.parts, func(p part) bool { return losers[p.loses] }) ||
		slices.ContainsFunc(e.writes, func(w Write) bool { return w.Statement.Guard && losers[w.ID] })
}

// arguments joins the changes' rows into the arguments of semel.commit_batch, which share buffer.
func arguments(changes []*encoded, buffer []byte) ([][]byte, []byte) {
	var parts [parameters][]part
	var writes []Write
	type journals struct {
		slot   int32
		counts [parameters - eventRows]int32
	}
	merchants := map[int32]*journals{}
	for _, change := range changes {
		writes = append(writes, change.writes...)
		for _, p := range change.parts {
			if p.to >= eventRows {
				m := merchants[change.merchant]
				if m == nil {
					m = &journals{slot: int32(len(merchants) + 1)}
					merchants[change.merchant] = m
					parts[merchantNumbers] = append(parts[merchantNumbers], part{row: binary.BigEndian.AppendUint32(nil, uint32(change.merchant))})
				}
				m.counts[p.to-eventRows]++
				row(p.row).setInt4(0, m.slot)
				row(p.row).setInt4(1, m.counts[p.to-eventRows])
			}
			parts[p.to] = append(parts[p.to], p)
		}
	}
	parts[statementRows] = statementParts(writes)

	values := make([][]byte, parameters)
	for to, rows := range parts {
		if len(rows) == 0 {
			continue
		}
		oid := uint32(compositeOID)
		switch to := parameter(to); {
		case to == merchantNumbers:
			oid = pgtype.Int4OID
		case to == nudgedJobIDs:
			oid = pgtype.UUIDOID
		case to < nudgedJobIDs:
			slices.SortFunc(rows, func(a, b part) int { return bytes.Compare(a.order[:], b.order[:]) })
		}
		start := len(buffer)
		buffer = appendArray(buffer, oid, rows, func(p *part) []byte { return p.row })
		values[to] = buffer[start:]
	}
	return values, buffer
}

// statementParts groups writes by statement.
func statementParts(writes []Write) (parts []part) {
	slices.SortStableFunc(writes, func(a, b Write) int {
		if a.Statement == b.Statement {
			return bytes.Compare(a.ID[:], b.ID[:])
		}
		return cmp.Or(cmp.Compare(a.Statement.Rank, b.Statement.Rank), cmp.Compare(a.Statement.SQL, b.Statement.SQL))
	})
	for len(writes) > 0 {
		statement, rows := writes[0].Statement, []byte{}
		for len(writes) > 0 && writes[0].Statement == statement {
			rows, writes = append(append(rows, ','), writes[0].Row...), writes[1:]
		}
		rows[0] = '['
		parts = append(parts, part{row: newRow(len(rows)+len(statement.SQL)+32).text(statement.SQL).
			boolean(statement.Guard).bytes(pgtype.TextOID, append(rows, ']'))})
	}
	return parts
}
