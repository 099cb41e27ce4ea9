package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgproto3"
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
	newJobRows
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

// encoded is a Change ready for a batch. It is reused once its batch has run.
type encoded struct {
	merchant int32
	parts    []part
	writes   []Write
	// spare is what the rows have left of memory.
	spare  []byte
	memory [2048]byte
}

var encodings = sync.Pool{New: func() any { return new(encoded) }}

func (e *encoded) add(to parameter, order, loses id.ID, r row) {
	e.parts, e.spare = append(e.parts, part{to, order, loses, r}), r[len(r):]
}

// addToJournal adds a row that began with journalRow.
func (e *encoded) addToJournal(to parameter, r row) { e.add(to, id.ID{}, id.ID{}, r) }

// journalRow leaves room for the slot and count that the batch fills in.
func (e *encoded) journalRow() row { return e.newRow().int4(0).int4(0) }

func (e *encoded) release() {
	clear(e.parts)
	e.parts, e.writes = e.parts[:0], nil
	encodings.Put(e)
}

func (s *Store) encode(change *Change) *encoded {
	e, _ := encodings.Get().(*encoded)
	e.merchant, e.writes, e.spare = change.Merchant, change.Writes, e.memory[:0]
	if claim := change.Claim; claim != nil {
		var sealed []byte
		if claim.Response != nil {
			sealed = s.Keys.Seal(claim.Key.ID, *claim.Response)
		}
		key := id.ID(claim.Key.ID)
		e.add(claimRows, key, key, e.newRow().uuid(key).uuid(claim.Key.Fingerprint).uuid(claim.OperationID).
			int4(pgstore.RetentionSeconds(claim.Key.Retention)).bytes(pgtype.ByteaOID, sealed))
	}
	for _, answer := range change.Answers {
		e.add(answerRows, id.ID(answer.Key), id.ID{}, e.newRow().uuid(answer.Key).uuid(answer.OperationID).
			bytes(pgtype.ByteaOID, s.Keys.Seal(answer.Key, answer.Response)))
	}
	if change.Payment != nil {
		s.encodePayment(e, change.Payment)
		if change.Payment.Version == 2 && !slices.ContainsFunc(change.Jobs, func(w JobWrite) bool { return w.expected != 0 }) {
			e.writes = append(slices.Clip(e.writes), stillStored(change.Payment))
		}
	}
	for _, job := range change.Jobs {
		if p := change.Payment; job.to == putJobRows && p != nil && p.Version == 1 && p.ID == job.job.ID {
			job.to = newJobRows // Nothing can be in its way, and a plain insert costs half as much.
		}
		s.encodeJob(e, &job)
	}
	for _, event := range change.Events {
		e.addToJournal(eventRows, e.journalRow().uuid(event.id).text(event.aggregate).text(event.subject).
			text(event.eventType).bytes(pgtype.TextOID, event.payload[1:]))
	}
	for _, entry := range change.Entries {
		e.addToJournal(entryRows, e.journalRow().optionalTime(entry.EffectiveAt).int8(entry.Money.Amount).
			uuid(entry.Subject).int4(entry.Processor).int2(int16(entry.Debit)).int2(int16(entry.Credit)).int2(entry.Part).
			text(string(entry.Money.Currency)).text(string(entry.Kind)))
	}
	for _, audit := range change.Audits {
		e.addToJournal(auditRows, e.journalRow().optionalUUID(audit.Subject).optionalInt4(audit.Version).
			optionalInt8(audit.RequestID).text(audit.Action).text(storable(audit.Name)).
			optionalText(storable(audit.IdempotencyKey)).text(storable(audit.Detail)))
	}
	return e
}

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

// request is a writer's memory for the call of semel.commit_batch. It runs to hundreds of kilobytes, so it is reused.
type request struct {
	parts             [parameters][]part
	arguments, frames []byte
}

var requests = sync.Pool{New: func() any { return new(request) }}

const callCommitBatch = "CALL semel.commit_batch($1,$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12,$13,$14,$15,$16)"

// encode returns the protocol's messages that commit the calls' changes.
func (r *request) encode(calls []*pendingChange) (_ []byte, err error) {
	formats := []int16{pgtype.BinaryFormatCode}
	r.frames = r.frames[:0]
	for _, message := range []pgproto3.FrontendMessage{
		&pgproto3.Parse{Query: callCommitBatch},
		&pgproto3.Bind{Parameters: r.join(calls), ParameterFormatCodes: formats, ResultFormatCodes: formats},
		&pgproto3.Execute{}, &pgproto3.Sync{},
	} {
		if r.frames, err = message.Encode(r.frames); err != nil {
			return nil, err
		}
	}
	return r.frames, nil
}

// join makes one array of the changes' rows for each parameter.
func (r *request) join(calls []*pendingChange) [][]byte {
	parts := &r.parts
	for to := range parts {
		parts[to] = parts[to][:0]
	}
	var writes []Write
	type journals struct {
		slot   int32
		counts [parameters - eventRows]int32
	}
	merchants := map[int32]*journals{}
	for _, call := range calls {
		change := call.In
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
	r.arguments = r.arguments[:0]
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
		start := len(r.arguments)
		r.arguments = appendArray(r.arguments, oid, rows)
		values[to] = r.arguments[start:]
	}
	return values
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
		parts = append(parts, part{row: make(row, 4).text(statement.SQL).
			boolean(statement.Guard).bytes(pgtype.TextOID, append(rows, ']'))})
	}
	return parts
}
