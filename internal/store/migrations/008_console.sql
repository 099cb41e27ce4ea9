-- Who may use the console, and the sums behind its charts. Payments write nothing here.

-- +goose Up
CREATE TABLE semel.operators (
    -- The hash of the name.
    id              uuid PRIMARY KEY,
    name            text NOT NULL UNIQUE,
    role            text NOT NULL CHECK (role IN ('viewer', 'operator')),
    -- bcrypt, or null for an operator who signs in by link only.
    password_hash   text,
    link_sha256     bytea UNIQUE,
    link_expires_at timestamptz,
    -- Passwords tried since guesses_since, and since the last sign-in.
    guesses         integer NOT NULL DEFAULT 0,
    guesses_since   timestamptz NOT NULL DEFAULT now(),
    created_at      timestamptz NOT NULL DEFAULT now(),
    signed_in_at    timestamptz
);

CREATE TABLE semel.operator_sessions (
    sha256     bytea PRIMARY KEY,
    operator   uuid NOT NULL REFERENCES semel.operators ON DELETE CASCADE,
    created_at timestamptz NOT NULL DEFAULT now()
);

-- The buckets of the overview's charts, for all live or all test merchants.
CREATE TABLE semel.activity (
    width   interval NOT NULL,
    at      timestamptz NOT NULL,
    live    boolean NOT NULL,
    measure text NOT NULL,
    value   numeric NOT NULL,
    PRIMARY KEY (width, live, at, measure)
) WITH (fillfactor = 50);

-- How far each journal has been added to the buckets. It needs no epoch: rows are never lost without it.
CREATE TABLE semel.activity_cursors (
    journal  text NOT NULL,
    merchant integer NOT NULL,
    position bigint NOT NULL,
    PRIMARY KEY (journal, merchant)
) WITH (fillfactor = 50);

-- Adds up to budget new rows of each journal to the buckets, and returns how many rows are left.
-- +goose StatementBegin
CREATE FUNCTION semel.tally_activity(widths interval[], budget bigint) RETURNS bigint LANGUAGE plpgsql
SET enable_bitmapscan = off SET jit = off SET max_parallel_workers_per_gather = 0 SET enable_seqscan = off
AS $$
DECLARE
    remaining bigint;
BEGIN
    -- A node that has outlived its lease must not count the same rows again.
    PERFORM pg_advisory_xact_lock(hashtextextended('semel.tally_activity', 0));
    WITH heads AS MATERIALIZED (
        SELECT m.number AS merchant, m.live, j.journal, j.head FROM semel.merchants m, LATERAL (VALUES
            ('audit_records', (SELECT max(position) FROM semel.audit_records WHERE merchant = m.number)),
            ('ledger_entries', (SELECT max(position) FROM semel.ledger_entries WHERE merchant = m.number)),
            ('events', (SELECT max(position) FROM semel.events WHERE merchant = m.number))
        ) j (journal, head)
    ), behind AS (
        SELECT h.*, coalesce(c.position, 0) AS after FROM heads h LEFT JOIN semel.activity_cursors c USING (journal, merchant)
        WHERE h.head > coalesce(c.position, 0)
    ), spans AS MATERIALIZED (
        SELECT *, least(head, head + budget - sum(head - after) OVER (PARTITION BY journal ORDER BY head - after, merchant))::bigint AS through
        FROM behind
    ), moved AS (
        INSERT INTO semel.activity_cursors SELECT journal, merchant, through FROM spans WHERE through > after
        ON CONFLICT (journal, merchant) DO UPDATE SET position = excluded.position
    ), counted (live, minute, measure, value) AS (
        SELECT s.live, a.minute, v.* FROM spans s, LATERAL (
            SELECT date_bin('1 minute', at, 'epoch') AS minute, count(version) AS started, count(*) - count(version) AS repeated
            FROM semel.audit_records WHERE merchant = s.merchant AND position > s.after AND position <= s.through
              AND (version = 1 AND starts_with(action, 'payment.')
                OR version IS NULL AND split_part(detail, ':', 1) IN ('replayed', 'in_flight'))
            GROUP BY 1
        ) a, LATERAL (VALUES ('payments', started::numeric), ('duplicates', repeated)) v WHERE s.journal = 'audit_records'
        UNION ALL
        SELECT s.live, l.minute, v.* FROM spans s, LATERAL (
            SELECT date_bin('1 minute', booked_at, 'epoch') AS minute, currency,
                   count(*) FILTER (WHERE part = 0) AS approved, sum(amount) FILTER (WHERE kind = 'capture') AS captured
            FROM semel.ledger_entries WHERE merchant = s.merchant AND position > s.after AND position <= s.through
              AND kind IN ('capture', 'hold')
            GROUP BY 1, 2
        ) l, LATERAL (VALUES ('approved', approved::numeric), ('captured ' || currency, captured)) v WHERE s.journal = 'ledger_entries'
        UNION ALL
        SELECT s.live, e.minute, 'failed', failed FROM spans s, LATERAL (
            SELECT date_bin('1 minute', created_at, 'epoch') AS minute, count(*) AS failed
            FROM semel.events WHERE merchant = s.merchant AND position > s.after AND position <= s.through AND type = 'payment.failed'
            GROUP BY 1
        ) e WHERE s.journal = 'events'
    ), added AS (
        INSERT INTO semel.activity AS stored
        SELECT width, date_bin(width, minute, 'epoch'), live, measure, sum(value) FROM counted, unnest(widths) width
        WHERE value > 0 GROUP BY 1, 2, 3, 4
        ON CONFLICT (width, live, at, measure) DO UPDATE SET value = stored.value + excluded.value
    )
    SELECT coalesce(sum(head - greatest(through, after)), 0) INTO remaining FROM spans;
    RETURN remaining;
END $$;
-- +goose StatementEnd
