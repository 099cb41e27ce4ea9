-- +goose Up

-- What was asked for. It is never updated, so the random order index is written once and leaves nothing to vacuum.
CREATE TABLE semel.payments (
    id                uuid NOT NULL,
    -- The hash of merchant and order_id: narrow, whatever the shop's ids look like.
    order_digest      uuid NOT NULL,
    root              uuid NOT NULL,
    amount            bigint NOT NULL CHECK (amount > 0),
    merchant          integer NOT NULL,
    processor         integer NOT NULL,
    attempt           smallint NOT NULL,
    manual_capture    boolean NOT NULL,
    cancel_on_timeout boolean NOT NULL,
    currency          text NOT NULL,
    order_id          text NOT NULL,
    description       text NOT NULL,
    metadata          json,
    saga              uuid,
    PRIMARY KEY (merchant, id),
    CONSTRAINT one_charge_per_order UNIQUE (order_digest, attempt)
);

-- What has happened since. A payment gets its row with its second commit; until then its state is the payload of
-- its outbox row. So a payment that succeeds at once is two inserts and no update.
CREATE TABLE semel.payment_states (
    id                  uuid PRIMARY KEY,
    captured            bigint NOT NULL,
    refunded            bigint NOT NULL,
    merchant            integer NOT NULL,
    version             integer NOT NULL,
    sequence            integer NOT NULL,
    status              text NOT NULL,
    decided             boolean NOT NULL,
    processor_reference text COLLATE "C",
    -- Operations and disputes, as payment.State.
    progress            json NOT NULL,
    -- The payment method and next action, sealed, while the authorization is undecided.
    secrets             bytea,
    in_doubt_since      timestamptz,
    CONSTRAINT refunds_within_capture CHECK (refunded BETWEEN 0 AND captured)
);
CREATE INDEX ON semel.payment_states (processor_reference) WHERE processor_reference IS NOT NULL;
CREATE INDEX ON semel.payment_states (in_doubt_since) WHERE in_doubt_since IS NOT NULL;
CREATE INDEX ON semel.payment_states (id) WHERE secrets IS NOT NULL;

-- For people and reports.
CREATE VIEW semel.payment_overview AS
SELECT p.merchant, p.id, p.order_id, p.attempt, p.processor, p.amount, p.currency,
       coalesce(s.status, 'processing') AS status, coalesce(s.captured, 0) AS captured,
       coalesce(s.refunded, 0) AS refunded, s.processor_reference, s.in_doubt_since
FROM semel.payments p LEFT JOIN semel.payment_states s USING (id);

-- Work that must happen: one row for each unfinished payment, saga, delivery or periodic job.
CREATE TABLE semel.outbox (
    id       uuid PRIMARY KEY,
    -- While somebody holds the row this is the end of their lease. It is null while the row is parked.
    due_at   timestamptz,
    -- Changes whenever the row changes hands, so that a stalled owner's write is refused.
    fence    bigint NOT NULL,
    merchant integer NOT NULL,
    tries    integer NOT NULL,
    leased   boolean NOT NULL,
    kind     text COLLATE "C" NOT NULL,
    parked   text,
    -- The W3C traceparent of the request that caused the work.
    trace    text,
    -- Sealed.
    payload  bytea,
    CONSTRAINT due_or_parked CHECK ((due_at IS NULL) = (parked IS NOT NULL))
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 50000, autovacuum_vacuum_cost_delay = 1,
        vacuum_truncate = false);
CREATE INDEX ON semel.outbox (kind, due_at);

-- +goose StatementBegin
CREATE FUNCTION semel.claim_jobs(kinds text[], limits integer[], leases interval[], floors timestamptz[], new_fence bigint)
RETURNS TABLE (id uuid, kind text, merchant integer, tries integer, trace text, payload bytea) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET enable_bitmapscan = off SET jit = off
AS $$
BEGIN
    RETURN QUERY
    UPDATE semel.outbox o SET due_at = now() + demand.lease, fence = new_fence, leased = true
    FROM unnest(kinds, limits, leases, floors) demand (kind, most, lease, floor), LATERAL (
        SELECT due.id FROM semel.outbox due
        WHERE due.kind = demand.kind COLLATE "C" AND due.due_at > demand.floor AND due.due_at <= now()
        ORDER BY due.due_at LIMIT demand.most FOR UPDATE SKIP LOCKED
    ) chosen
    WHERE o.id = chosen.id
    RETURNING o.id, o.kind, o.merchant, o.tries, o.trace, o.payload;
END $$;
-- +goose StatementEnd

COMMENT ON COLUMN semel.payment_states.secrets IS 'sealed';
COMMENT ON COLUMN semel.outbox.payload IS 'sealed';
