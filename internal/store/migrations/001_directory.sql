-- Who may take payments, and through what. Every node keeps these tables in memory.
-- Other tables refer to merchants and processors by number, which is narrower than the public id.

-- +goose Up
CREATE TABLE semel.merchants (
    number          integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id              text NOT NULL UNIQUE,
    name            text NOT NULL,
    live            boolean NOT NULL,
    key_ttl         interval NOT NULL DEFAULT '24 hours' CHECK (key_ttl >= '1 second'),
    key_scope       text NOT NULL DEFAULT 'merchant' CHECK (key_scope IN ('merchant', 'api-key')),
    mismatch_status integer NOT NULL DEFAULT 422 CHECK (mismatch_status IN (409, 422)),
    on_timeout      text NOT NULL DEFAULT 'finish' CHECK (on_timeout IN ('finish', 'cancel')),
    -- Requests a second on each node; 0 is no limit.
    rate_limit      integer NOT NULL DEFAULT 0 CHECK (rate_limit >= 0),
    created_at      timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE semel.api_keys (
    id         text PRIMARY KEY,
    merchant   integer NOT NULL REFERENCES semel.merchants,
    sha256     bytea NOT NULL UNIQUE,
    -- The first key of a line of rolled keys, which share their idempotency scope.
    lineage    text NOT NULL,
    read_only  boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz
);

CREATE TABLE semel.processors (
    number     integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id         text NOT NULL UNIQUE,
    merchant   integer NOT NULL REFERENCES semel.merchants,
    kind       text NOT NULL,
    base_url   text NOT NULL,
    options    jsonb NOT NULL,
    secrets    bytea NOT NULL,
    -- Counts rotations of the API secret.
    credential integer NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now()
);

-- Nodes poll this, and load the tables above again when it has moved.
CREATE TABLE semel.directory_version (version bigint NOT NULL);
INSERT INTO semel.directory_version VALUES (1);

-- +goose StatementBegin
CREATE FUNCTION semel.bump_directory() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE semel.directory_version SET version = version + 1;
    RETURN NULL;
END $$;
-- +goose StatementEnd

CREATE TRIGGER bump BEFORE INSERT OR UPDATE OR DELETE ON semel.merchants EXECUTE FUNCTION semel.bump_directory();
CREATE TRIGGER bump BEFORE INSERT OR UPDATE OR DELETE ON semel.api_keys EXECUTE FUNCTION semel.bump_directory();
CREATE TRIGGER bump BEFORE INSERT OR UPDATE OR DELETE ON semel.processors EXECUTE FUNCTION semel.bump_directory();

-- The encryption keys that stored data may need. A node that lacks one does not start.
CREATE TABLE semel.encryption_keys (
    id           bytea PRIMARY KEY,
    last_used_at timestamptz NOT NULL DEFAULT now()
);

COMMENT ON COLUMN semel.processors.secrets IS 'sealed';
