-- Who follows the event journal, and how far each has got. Payments write nothing here.

-- +goose Up
CREATE TABLE semel.webhook_endpoints (
    id            uuid PRIMARY KEY,
    merchant      integer NOT NULL,
    url           text NOT NULL,
    -- Patterns of event types; empty for all.
    events        text[] NOT NULL,
    secrets       bytea,
    -- Counts edits.
    version       integer NOT NULL DEFAULT 1,
    -- Why nothing is sent, or null.
    disabled      text,
    -- Retention removes the row, after what refers to it.
    deleted       boolean NOT NULL DEFAULT false,
    -- The cursor: each event up to here is delivered, filtered out, or in webhook_retries.
    epoch         bigint NOT NULL,
    position      bigint NOT NULL,
    -- Events that expired before their turn.
    missed        bigint NOT NULL DEFAULT 0,
    -- Since when nothing has succeeded, and whether the receiver was then unreachable.
    failing_since timestamptz,
    down          boolean NOT NULL DEFAULT false,
    paused_until  timestamptz
) WITH (fillfactor = 50);
CREATE INDEX ON semel.webhook_endpoints (merchant, id);
COMMENT ON COLUMN semel.webhook_endpoints.secrets IS 'sealed';

CREATE TABLE semel.webhook_retries (
    endpoint        uuid NOT NULL,
    position        bigint NOT NULL,
    due_at          timestamptz NOT NULL,
    first_failed_at timestamptz NOT NULL,
    tries           integer NOT NULL,
    PRIMARY KEY (endpoint, position)
);
CREATE INDEX ON semel.webhook_retries (endpoint, due_at);

-- Ranges of events to send again. position moves up to last_position.
CREATE TABLE semel.webhook_redeliveries (
    endpoint      uuid NOT NULL,
    id            uuid NOT NULL,
    position      bigint NOT NULL,
    last_position bigint NOT NULL,
    PRIMARY KEY (endpoint, id)
);

CREATE TABLE semel.webhook_attempts (
    endpoint        uuid NOT NULL,
    -- Also its time.
    id              uuid NOT NULL,
    event           uuid NOT NULL,
    next_attempt_at timestamptz,
    number          integer NOT NULL,
    duration_ms     integer NOT NULL,
    -- 0 without a reply.
    status          integer NOT NULL,
    event_type      text NOT NULL,
    detail          text NOT NULL,
    PRIMARY KEY (endpoint, id)
);
CREATE INDEX ON semel.webhook_attempts (event);

CREATE TABLE semel.relays (
    name        text PRIMARY KEY,
    -- The active process's token.
    holder      bigint NOT NULL,
    lease_until timestamptz NOT NULL,
    -- The epoch in which the replication slot was made. A slot from another is about another history.
    slot_epoch  bigint
);

-- What the broker has acknowledged.
CREATE TABLE semel.relay_cursors (
    relay    text NOT NULL REFERENCES semel.relays ON DELETE CASCADE,
    merchant integer NOT NULL,
    epoch    bigint NOT NULL,
    position bigint NOT NULL,
    PRIMARY KEY (relay, merchant)
) WITH (fillfactor = 50);

-- For the relay and Debezium. It holds inserts only, so expiring events emits nothing.
-- +goose StatementBegin
DO $$ BEGIN
    CREATE PUBLICATION semel_events FOR TABLE semel.events WITH (publish = 'insert');
EXCEPTION WHEN insufficient_privilege OR duplicate_object THEN
    NULL; -- Without it the relay follows the table.
END $$;
-- +goose StatementEnd
