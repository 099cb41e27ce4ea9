-- The group commit: one call carries a whole batch of changes and commits it.

-- +goose Up
CREATE TYPE semel.job_write AS (
    id uuid, expected_fence bigint, fence bigint, after_ms bigint, merchant integer, tries integer, leased boolean,
    kind text, parked text, trace text, payload bytea
);
-- A fence of 0 takes the job from whoever has it.
CREATE TYPE semel.job_end AS (id uuid, expected_fence bigint);
-- In a journal's row, slot indexes the batch's merchants, and nth counts that merchant's rows from 1.
CREATE TYPE semel.event_write AS (
    slot integer, nth integer, id uuid, aggregatetype text, aggregateid text, type text, payload_tail text
);
CREATE TYPE semel.entry_write AS (
    slot integer, nth integer, effective_at timestamptz, amount bigint, subject uuid, processor integer,
    debit smallint, credit smallint, part smallint, currency text, kind text
);
CREATE TYPE semel.audit_write AS (
    slot integer, nth integer, subject uuid, version integer, request_id bigint, action text, actor text,
    idempotency_key text, detail text
);
CREATE TYPE semel.statement_write AS (sql text, guard boolean, rows text);

CREATE FUNCTION semel.outbox_rows(jobs semel.job_write[]) RETURNS SETOF semel.outbox LANGUAGE sql STABLE AS $$
    SELECT id, statement_timestamp() + after_ms * interval '1 ms', fence, merchant, tries, leased, kind, parked, trace, payload
    FROM unnest(jobs)
$$;

-- Runs other packages' statements, and returns the rows that the first guard to fail has named.
-- +goose StatementBegin
CREATE FUNCTION semel.run_statements(statements semel.statement_write[], OUT lost uuid[]) LANGUAGE plpgsql
SET enable_nestloop = on SET enable_hashjoin = off SET enable_material = off SET enable_memoize = off
AS $$
DECLARE
    statement semel.statement_write;
BEGIN
    FOREACH statement IN ARRAY statements LOOP
        IF statement.guard THEN
            EXECUTE statement.sql INTO lost USING statement.rows::json;
            EXIT WHEN cardinality(lost) > 0;
        ELSE
            EXECUTE statement.sql USING statement.rows::json;
        END IF;
    END LOOP;
END $$;
-- +goose StatementEnd

-- Runs the guards, then the writes. At the first guard that some change fails, it names the guard and the losers,
-- and the caller rolls back. Rows arrive sorted, so that two nodes take their locks in one order.
-- The settings pin the plans, which would otherwise be chosen while a table is empty and kept. Each join here finds
-- its table's rows by "id = ANY" and hashes, because a nested loop could take either side as the outer one.
-- +goose StatementBegin
CREATE FUNCTION semel.apply_batch(
    claims idempotency.claim_row[], answers idempotency.answer_row[],
    payments semel.payments[], first_states semel.payment_states[], later_states semel.payment_states[],
    new_jobs semel.job_write[], put_jobs semel.job_write[], added_jobs semel.job_write[], moved_jobs semel.job_write[],
    finished_jobs semel.job_end[], nudged_jobs uuid[], statements semel.statement_write[],
    merchants integer[], events semel.event_write[], entries semel.entry_write[], audits semel.audit_write[],
    OUT guard text, OUT lost uuid[]
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_nestloop = off
SET enable_mergejoin = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '5s'
AS $$
DECLARE
    epoch text := to_hex(semel.current_epoch());
    event_heads bigint[];
    entry_heads bigint[];
    audit_heads bigint[];
    moment timestamptz;
BEGIN
    IF claims IS NOT NULL THEN
        guard := 'claim';
        lost := idempotency.claim(claims);
        IF cardinality(lost) > 0 THEN RETURN; END IF;
    END IF;

    guard := 'version';
    -- Losers are rare, and a plain insert is cheaper than one that expects a conflict.
    IF payments IS NOT NULL THEN
        BEGIN
            INSERT INTO semel.payments SELECT * FROM unnest(payments);
        EXCEPTION WHEN unique_violation THEN
            lost := ARRAY(SELECT n.id FROM unnest(payments) n
                WHERE (SELECT true FROM semel.payments p WHERE p.order_digest = n.order_digest AND p.attempt = n.attempt));
            IF cardinality(lost) > 0 THEN RETURN; END IF;
            RAISE;
        END;
    END IF;
    IF later_states IS NOT NULL THEN
        WITH written AS (
            UPDATE semel.payment_states s
            SET captured = n.captured, refunded = n.refunded, version = n.version, sequence = n.sequence,
                status = n.status, decided = n.decided, processor_reference = n.processor_reference,
                progress = n.progress, secrets = n.secrets, in_doubt_since = n.in_doubt_since
            FROM unnest(later_states) n
            WHERE s.id = ANY (ARRAY(SELECT id FROM unnest(later_states))) AND s.id = n.id AND s.version = n.version - 1
            RETURNING s.id
        ) SELECT array_agg(id) INTO lost FROM unnest(later_states) WHERE id NOT IN (TABLE written);
        IF lost IS NOT NULL THEN RETURN; END IF;
    END IF;
    IF first_states IS NOT NULL THEN
        BEGIN
            INSERT INTO semel.payment_states SELECT * FROM unnest(first_states);
        EXCEPTION WHEN unique_violation THEN
            lost := ARRAY(SELECT id FROM semel.payment_states WHERE id = ANY (ARRAY(SELECT id FROM unnest(first_states))));
            RETURN;
        END;
    END IF;
    IF statements IS NOT NULL THEN
        lost := semel.run_statements(statements);
        IF cardinality(lost) > 0 THEN RETURN; END IF;
    END IF;

    guard := 'fence';
    IF moved_jobs IS NOT NULL THEN
        WITH written AS (
            UPDATE semel.outbox o
            SET due_at = statement_timestamp() + j.after_ms * interval '1 ms', fence = j.fence, tries = j.tries,
                leased = j.leased, parked = j.parked, payload = j.payload
            FROM unnest(moved_jobs) j
            WHERE o.id = ANY (ARRAY(SELECT id FROM unnest(moved_jobs))) AND o.id = j.id AND o.fence = j.expected_fence
            RETURNING o.id
        ) SELECT array_agg(id) INTO lost FROM unnest(moved_jobs) WHERE id NOT IN (TABLE written);
        IF lost IS NOT NULL THEN RETURN; END IF;
    END IF;
    IF finished_jobs IS NOT NULL THEN
        WITH written AS (
            DELETE FROM semel.outbox o USING unnest(finished_jobs) j
            WHERE o.id = ANY (ARRAY(SELECT id FROM unnest(finished_jobs))) AND o.id = j.id AND j.expected_fence IN (o.fence, 0)
            RETURNING o.id
        ) SELECT array_agg(id) INTO lost FROM unnest(finished_jobs) WHERE expected_fence <> 0 AND id NOT IN (TABLE written);
        IF lost IS NOT NULL THEN RETURN; END IF;
    END IF;
    guard := NULL;

    IF new_jobs IS NOT NULL THEN
        INSERT INTO semel.outbox SELECT * FROM semel.outbox_rows(new_jobs);
    END IF;
    IF put_jobs IS NOT NULL THEN
        INSERT INTO semel.outbox SELECT * FROM semel.outbox_rows(put_jobs)
        ON CONFLICT (id) DO UPDATE SET due_at = excluded.due_at, fence = excluded.fence, tries = excluded.tries,
            leased = excluded.leased, parked = excluded.parked, trace = excluded.trace, payload = excluded.payload;
    END IF;
    IF added_jobs IS NOT NULL THEN
        INSERT INTO semel.outbox SELECT * FROM semel.outbox_rows(added_jobs) ON CONFLICT (id) DO NOTHING;
    END IF;
    IF nudged_jobs IS NOT NULL THEN
        UPDATE semel.outbox SET due_at = clock_timestamp() WHERE id = ANY (ARRAY(
            SELECT id FROM semel.outbox WHERE id = ANY (nudged_jobs) AND NOT leased AND parked IS NULL
            FOR UPDATE SKIP LOCKED));
    END IF;
    IF answers IS NOT NULL THEN
        PERFORM idempotency.answer(answers);
    END IF;
    IF merchants IS NULL THEN
        RETURN;
    END IF;

    -- Held to the commit, so positions are given out in commit order. It is taken last, and no client can stall
    -- between here and the commit. Merchants share 16 locks, to spare the lock table.
    PERFORM pg_advisory_xact_lock(1936026988, stripe)
    FROM (SELECT DISTINCT m % 16 FROM unnest(merchants) m ORDER BY 1) AS sorted (stripe);
    -- Booking times never run backwards, even if the clock does.
    SELECT array_agg((SELECT coalesce(max(position), 0) FROM semel.events WHERE merchant = m) ORDER BY slot),
           array_agg(coalesce(last_entry.position, 0) ORDER BY slot),
           array_agg((SELECT coalesce(max(position), 0) FROM semel.audit_records WHERE merchant = m) ORDER BY slot),
           greatest(clock_timestamp(), max(last_entry.booked_at))
    INTO event_heads, entry_heads, audit_heads, moment
    FROM unnest(merchants) WITH ORDINALITY AS batch (m, slot)
    LEFT JOIN LATERAL (
        SELECT position, booked_at FROM semel.ledger_entries WHERE merchant = m ORDER BY position DESC LIMIT 1
    ) last_entry ON true;

    IF events IS NOT NULL THEN
        INSERT INTO semel.events
        SELECT id, event_heads[slot] + nth, moment, merchants[slot], aggregatetype, aggregateid, type,
               concat('{"position":"', epoch, '-', event_heads[slot] + nth, '",', payload_tail)
        FROM unnest(events);
    END IF;
    IF entries IS NOT NULL THEN
        INSERT INTO semel.ledger_entries
        SELECT entry_heads[slot] + nth, moment, coalesce(effective_at, moment), amount,
               semel.entry_checksum(merchants[slot], entry_heads[slot] + nth, moment, coalesce(effective_at, moment),
                   amount, subject, processor, debit, credit, part, currency, kind),
               subject, merchants[slot], processor, debit, credit, part, currency, kind
        FROM unnest(entries);
    END IF;
    IF audits IS NOT NULL THEN
        INSERT INTO semel.audit_records
        SELECT audit_heads[slot] + nth, moment,
               semel.audit_checksum(merchants[slot], audit_heads[slot] + nth, moment, subject, version, request_id,
                   action, actor, idempotency_key, detail),
               subject, merchants[slot], version, request_id, action, actor, idempotency_key, detail
        FROM unnest(audits);
    END IF;
END $$;
-- +goose StatementEnd

-- Every query on these tables is by key, and sampling them at the default depth costs a twentieth of a busy server.
-- +goose StatementBegin
DO $$
DECLARE
    target record;
BEGIN
    FOR target IN
        SELECT attrelid::regclass AS name, attname, atttypid IN ('bytea'::regtype, 'json'::regtype) OR attname = 'payload' AS opaque
        FROM pg_attribute WHERE attnum > 0 AND attrelid = ANY (
            '{semel.payments, semel.payment_states, semel.outbox, semel.events, semel.ledger_entries, semel.audit_records}'::regclass[])
    LOOP
        EXECUTE format('ALTER TABLE %s ALTER %I SET STATISTICS %s', target.name, target.attname, CASE WHEN target.opaque THEN 0 ELSE 10 END);
    END LOOP;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE PROCEDURE semel.commit_batch(
    claims idempotency.claim_row[], answers idempotency.answer_row[],
    payments semel.payments[], first_states semel.payment_states[], later_states semel.payment_states[],
    new_jobs semel.job_write[], put_jobs semel.job_write[], added_jobs semel.job_write[], moved_jobs semel.job_write[],
    finished_jobs semel.job_end[], nudged_jobs uuid[], statements semel.statement_write[],
    merchants integer[], events semel.event_write[], entries semel.entry_write[], audits semel.audit_write[],
    INOUT guard text DEFAULT NULL, INOUT lost uuid[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO guard, lost FROM semel.apply_batch(claims, answers, payments, first_states, later_states,
        new_jobs, put_jobs, added_jobs, moved_jobs, finished_jobs, nudged_jobs, statements, merchants, events, entries, audits);
    IF guard IS NOT NULL THEN
        ROLLBACK;
        RETURN;
    END IF;
    -- A server tuned for speed must not acknowledge what it could still lose.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    COMMIT;
END $$;
-- +goose StatementEnd
