-- +goose Up
-- +goose StatementBegin
CREATE TABLE idempotency.keys (
    id                uuid PRIMARY KEY, -- The digest of scope, method, path and key.
    fingerprint       uuid NOT NULL,
    operation         uuid NOT NULL,    -- The deferred handler's operation, or the lease's owner: the fence.
    expires_at        timestamptz,      -- Set with the answer. An open claim never expires.
    lease_until       timestamptz,      -- Set only on an open, leased claim.
    retention_seconds integer NOT NULL,
    resumable         boolean,
    sealed            bytea             -- The answer; on an open, leased claim, the request's description.
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- Ciphertext does not compress.
ALTER TABLE idempotency.keys ALTER sealed SET STORAGE EXTERNAL;

-- No plan here needs good statistics, and ANALYZE samples as many rows as the most demanding column asks for.
ALTER TABLE idempotency.keys
    ALTER id SET STATISTICS 1, ALTER fingerprint SET STATISTICS 0, ALTER operation SET STATISTICS 0,
    ALTER expires_at SET STATISTICS 10, ALTER lease_until SET STATISTICS 0, ALTER retention_seconds SET STATISTICS 0,
    ALTER resumable SET STATISTICS 0, ALTER sealed SET STATISTICS 0;

CREATE INDEX keys_expiry ON idempotency.keys (expires_at) WHERE expires_at IS NOT NULL;

CREATE TYPE idempotency.claim_row AS (id uuid, fingerprint uuid, operation uuid, retention_seconds integer, response bytea);
CREATE TYPE idempotency.answer_row AS (id uuid, operation uuid, response bytea);

-- A session keeps a function's plans, and one made for an empty table would scan it for ever after. So each function
-- leaves the planner only an index plan, and hides expires_at in coalesce() where the primary key is the index to use.

-- The rows that claims become. One with a response is answered at once; one with a lease carries its description in
-- place of the response.
CREATE FUNCTION idempotency.rows_of(claims idempotency.claim_row[], leases interval[], resumables boolean[])
RETURNS SETOF idempotency.keys LANGUAGE sql STABLE AS $$
    SELECT c.id, c.fingerprint, c.operation,
           CASE WHEN c.response IS NOT NULL AND c.lease IS NULL THEN statement_timestamp() + c.retention_seconds * interval '1 second' END,
           statement_timestamp() + c.lease, c.retention_seconds, c.resumable, c.response
    FROM unnest(claims, leases, resumables) AS c (id, fingerprint, operation, retention_seconds, response, lease, resumable)
$$;

-- Claims keys that have no record or an expired one, and returns the ids that lost. The ids must be distinct.
-- Each step goes in id order, so that two batches cannot deadlock.
CREATE FUNCTION idempotency.claim(claims idempotency.claim_row[], leases interval[] DEFAULT NULL, resumables boolean[] DEFAULT NULL)
RETURNS uuid[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    won  uuid[];
    lost uuid[];
    late idempotency.keys;
BEGIN
    -- Nearly always every key is new, and a plain insert costs a third less than one that allows for conflicts.
    BEGIN
        INSERT INTO idempotency.keys SELECT * FROM idempotency.rows_of(claims, leases, resumables) ORDER BY id;
        RETURN NULL;
    EXCEPTION WHEN unique_violation THEN
        -- DO UPDATE would lock the rows of claims that lose.
        WITH inserted AS (
            INSERT INTO idempotency.keys SELECT * FROM idempotency.rows_of(claims, leases, resumables) ORDER BY id
            ON CONFLICT (id) DO NOTHING RETURNING id
        )
        SELECT array_agg(id) INTO won FROM inserted;
    END;

    FOR late IN SELECT * FROM idempotency.rows_of(claims, leases, resumables) WHERE id NOT IN (SELECT unnest(won)) ORDER BY id LOOP
        UPDATE idempotency.keys
        SET fingerprint = late.fingerprint, operation = late.operation, expires_at = late.expires_at, lease_until = late.lease_until,
            retention_seconds = late.retention_seconds, resumable = late.resumable, sealed = late.sealed
        WHERE id = late.id AND coalesce(expires_at, 'infinity') <= statement_timestamp();
        IF NOT FOUND THEN
            lost := lost || late.id;
        END IF;
    END LOOP;
    RETURN lost;
END $$;

-- Stores each answer whose claim is open and names the same operation, and returns those operations.
CREATE FUNCTION idempotency.answer(answers idempotency.answer_row[])
RETURNS uuid[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
SET enable_hashjoin = on SET enable_nestloop = off SET enable_mergejoin = off SET enable_bitmapscan = off AS $$
DECLARE
    stored uuid[];
BEGIN
    WITH updated AS (
        UPDATE idempotency.keys k
        SET sealed = a.response, expires_at = statement_timestamp() + k.retention_seconds * interval '1 second',
            lease_until = NULL, resumable = NULL
        FROM unnest(answers) a
        WHERE k.id = ANY (ARRAY(SELECT id FROM unnest(answers))) AND k.id = a.id
          AND k.operation = a.operation AND k.expires_at IS NULL
        RETURNING k.operation
    )
    SELECT array_agg(operation) INTO stored FROM updated;
    RETURN stored;
END $$;

-- Returns the records that have not expired. The time left is by the database's clock, and null on an open claim.
CREATE FUNCTION idempotency.look_up(ids uuid[])
RETURNS TABLE (id uuid, fingerprint uuid, operation uuid, lapsed boolean, resumable boolean, seconds_left float8, response bytea)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT k.id, k.fingerprint, k.operation, coalesce(k.lease_until <= statement_timestamp(), false), coalesce(k.resumable, false),
           date_part('epoch', k.expires_at - statement_timestamp()), CASE WHEN k.expires_at IS NOT NULL THEN k.sealed END
    FROM idempotency.keys k
    WHERE k.id = ANY (ids) AND coalesce(k.expires_at, 'infinity') > statement_timestamp();
END $$;

-- Deletes up to so many expired records, and returns how many. It waits for nobody, so every node may run it.
CREATE FUNCTION idempotency.prune(most integer)
RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    deleted integer;
BEGIN
    DELETE FROM idempotency.keys WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM idempotency.keys WHERE expires_at <= statement_timestamp()
        ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END $$;
-- +goose StatementEnd
