package verify

import "fmt"

// invariant is a rule that SQL can check alone: breaches returns one line of text for each.
type invariant struct{ name, breaches string }

var invariants = []invariant{
	{"no ledger entry is missing", gaps("ledger_entries", "0")},
	{"no audit record is missing", gaps("audit_records", "coalesce((SELECT t.position FROM semel.audit_trims t WHERE t.merchant = j.merchant), 0)")},
	{"no event is missing", gaps("events", "NULL")},
	{"no ledger entry is altered", `
		SELECT format('entry %s of merchant number %s', position, merchant) FROM semel.ledger_entries
		WHERE checksum IS DISTINCT FROM semel.entry_checksum(merchant, position, booked_at, effective_at, amount, subject, processor, debit, credit, part, currency, kind)`},
	{"no audit record is altered", `
		SELECT format('record %s of merchant number %s', position, merchant) FROM semel.audit_records
		WHERE checksum IS DISTINCT FROM semel.audit_checksum(merchant, position, at, subject, version, request_id, action, actor, idempotency_key, detail)`},
	// Each checkpoint is recomputed from the one before, and the first from nothing.
	{"every checkpoint has the rows that it sealed", `
		SELECT format('%s %s to %s of merchant number %s', journal, after + 1, position, merchant) FROM ` + checkpointPairs + `
		WHERE after <> previous_position OR digest <> semel.chain_digest(previous_digest, journal, merchant, after, position)
		  AND NOT EXISTS (SELECT FROM semel.audit_trims t WHERE journal = 'audit_records' AND t.merchant = c.merchant AND t.position >= c.position)`},
	{"every checkpoint's balances add up", `
		SELECT format('at entry %s of merchant number %s', position, merchant) FROM ` + checkpointPairs + `
		WHERE journal = 'ledger_entries' AND flows IS DISTINCT FROM semel.add_flows(previous_flows, merchant, after, position)`},
	{"the journals are append-only", `
		SELECT format('the trigger on %s is missing or disabled', name)
		FROM unnest(ARRAY['semel.ledger_entries', 'semel.audit_records', 'semel.events', 'semel.payments', 'semel.checkpoints']) name
		WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = name::regclass AND tgname = 'append_only' AND tgenabled IN ('O', 'A'))`},
	{"no order is paid twice", `
		SELECT format('order %L', min(order_id)) FROM semel.payments p JOIN semel.payment_states s USING (id)
		WHERE order_digest IN (SELECT order_digest FROM semel.payments GROUP BY 1 HAVING count(*) > 1)
		  AND status NOT IN ('failed', 'canceled')
		GROUP BY p.merchant, order_digest HAVING count(*) > 1`},
	{"no state lacks its payment", `
		SELECT format('state %s', id) FROM semel.payment_states s
		WHERE NOT EXISTS (SELECT FROM semel.payments p WHERE p.merchant = s.merchant AND p.id = s.id)`},
	{"every open idempotency key has work behind it", `
		SELECT format('key %s', id) FROM idempotency.keys k
		WHERE expires_at IS NULL AND lease_until IS NULL
		  AND NOT EXISTS (SELECT FROM semel.outbox o WHERE o.id = (left(k.operation::text, 28) || '00000000')::uuid)`},
	{"every unfinished saga has work behind it", `
		SELECT format('saga %s', s.id) FROM semel.sagas s LEFT JOIN semel.outbox o USING (id)
		WHERE (s.status IN ('completed', 'compensated')) <> (o.id IS NULL) OR (s.status = 'parked') <> (o.parked IS NOT NULL)`},
	{"no compensated saga keeps money", `
		SELECT format('saga %s, payment %s', s.id, p.id)
		FROM semel.payments p JOIN semel.sagas s ON s.id = p.saga LEFT JOIN semel.payment_states t ON t.id = p.id
		WHERE s.status = 'compensated'
		  AND (t.id IS NULL OR t.status NOT IN ('failed', 'canceled', 'captured')
		       OR t.status = 'captured' AND t.refunded < t.captured AND t.progress -> 'disputes' IS NULL)
		  AND NOT EXISTS (SELECT FROM semel.audit_records a WHERE a.subject = s.id AND a.action = 'saga.resolve')`},
	{"no ledger entry is matched by two lines", `
		SELECT format('entry %s of merchant number %s', entry, merchant) FROM semel.statement_lines
		WHERE state = 'matched' AND entry IS NOT NULL GROUP BY merchant, entry HAVING count(*) > 1`},
}

const checkpointPairs = `(
	SELECT *, lag(position, 1, 0::bigint) OVER chain AS previous_position, lag(digest) OVER chain AS previous_digest,
	       lag(flows) OVER chain AS previous_flows
	FROM semel.checkpoints WINDOW chain AS (PARTITION BY merchant, journal ORDER BY after)) c`

// gaps finds positions that are skipped. before is the position ahead of the first, or NULL where retention may
// have removed any number of the oldest rows.
func gaps(table, before string) string {
	return fmt.Sprintf(`
		SELECT format('positions %%s to %%s of merchant number %%s', previous + 1, position - 1, merchant)
		FROM (SELECT merchant, position, lag(position, 1, %s::bigint) OVER (PARTITION BY merchant ORDER BY position) AS previous FROM semel.%s j) j
		WHERE position <> previous + 1`, before, table)
}
