-- +goose Up

-- An unfinished saga also has an outbox row with its id.
CREATE TABLE semel.sagas (
    id         uuid PRIMARY KEY,
    -- The hash of the request, so that an identical one finds this saga after its key has expired.
    root       uuid NOT NULL UNIQUE,
    merchant   integer NOT NULL,
    version    integer NOT NULL,
    status     text NOT NULL CHECK (status IN ('running', 'requires_action', 'compensating', 'completed', 'compensated', 'parked')),
    -- The input and steps, as saga.Definition.
    definition bytea NOT NULL,
    -- Results and attempts, as saga.State.
    state      bytea NOT NULL
-- Sealed values do not compress, and a row is rewritten at every step: keep it in its page.
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON semel.sagas (merchant, id);

-- What a merchant's participants verify calls with. The id is the merchant's.
CREATE TABLE semel.saga_secrets (
    id             text PRIMARY KEY REFERENCES semel.merchants (id),
    secret         bytea NOT NULL,
    -- After a roll the previous secret signs too, for a while.
    previous       bytea,
    previous_until timestamptz NOT NULL DEFAULT now()
);

COMMENT ON COLUMN semel.sagas.definition IS 'sealed';
COMMENT ON COLUMN semel.sagas.state IS 'sealed';
COMMENT ON COLUMN semel.saga_secrets.secret IS 'sealed';
COMMENT ON COLUMN semel.saga_secrets.previous IS 'sealed';
