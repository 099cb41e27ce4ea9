-- +goose Up

-- What was asked for. It is never updated, so the random index on root is written once.
CREATE TABLE semel.saga_definitions (
    id         uuid PRIMARY KEY,
    -- The hash of the request, so that an identical one finds this saga after its key has expired.
    root       uuid NOT NULL UNIQUE,
    merchant   integer NOT NULL,
    -- The input and steps, as saga.Definition.
    definition bytea NOT NULL
);
CREATE INDEX ON semel.saga_definitions (merchant, id);

-- What has happened since. An unfinished saga also has an outbox row with its id.
CREATE TABLE semel.sagas (
    id      uuid PRIMARY KEY,
    version integer NOT NULL,
    status  text NOT NULL,
    -- Results and attempts, as saga.State.
    state   bytea NOT NULL
-- A row is rewritten at every step, so it is kept in its page.
) WITH (toast_tuple_target = 8160);

-- Sealed values neither compress nor tell the planner anything.
ALTER TABLE semel.saga_definitions ALTER definition SET STORAGE EXTERNAL, ALTER definition SET STATISTICS 0;
ALTER TABLE semel.sagas ALTER state SET STORAGE EXTERNAL, ALTER state SET STATISTICS 0;

-- What a merchant's participants verify calls with. The id is the merchant's.
CREATE TABLE semel.saga_secrets (
    id             text PRIMARY KEY REFERENCES semel.merchants (id),
    secret         bytea NOT NULL,
    -- After a roll the previous secret signs too, for a while.
    previous       bytea,
    previous_until timestamptz NOT NULL DEFAULT now()
);

COMMENT ON COLUMN semel.saga_definitions.definition IS 'sealed';
COMMENT ON COLUMN semel.sagas.state IS 'sealed';
COMMENT ON COLUMN semel.saga_secrets.secret IS 'sealed';
COMMENT ON COLUMN semel.saga_secrets.previous IS 'sealed';
