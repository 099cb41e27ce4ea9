-- Checkpoints of the journals, and what reconciliation keeps.

-- +goose Up

-- All that has moved from one account to another.
CREATE TYPE semel.flow AS (processor integer, debit smallint, credit smallint, currency text, amount numeric);

-- A checkpoint seals the rows of a journal in (after, position]. Its digest covers their checksums and the digest
-- before, so a sealed row cannot be rewritten or removed unseen, even with a new checksum.
CREATE TABLE semel.checkpoints (
    after     bigint NOT NULL,
    position  bigint NOT NULL CHECK (position > after),
    sealed_at timestamptz NOT NULL DEFAULT now(),
    merchant  integer NOT NULL,
    journal   text NOT NULL CHECK (journal IN ('ledger_entries', 'audit_records')),
    digest    bytea NOT NULL,
    -- For the ledger: the sums of every entry up to position.
    flows     semel.flow[],
    PRIMARY KEY (merchant, journal, after)
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON semel.checkpoints
    EXECUTE FUNCTION semel.refuse_change();

-- How far retention has removed a merchant's audit records. It is always the end of a checkpoint.
CREATE TABLE semel.audit_trims (
    merchant integer PRIMARY KEY,
    position bigint NOT NULL
);

-- +goose StatementBegin
CREATE FUNCTION semel.add_flows(earlier semel.flow[], of_merchant integer, after bigint, through bigint)
RETURNS semel.flow[] LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET max_parallel_workers_per_gather = 0
AS $$
BEGIN
    RETURN ARRAY(
        SELECT ROW(processor, debit, credit, currency, sum(amount))::semel.flow FROM (
            SELECT * FROM unnest(earlier)
            UNION ALL
            SELECT processor, debit, credit, currency, sum(amount) FROM semel.ledger_entries
            WHERE merchant = of_merchant AND position > after AND position <= through GROUP BY 1, 2, 3, 4
        ) f GROUP BY processor, debit, credit, currency ORDER BY processor, debit, credit, currency COLLATE "C");
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION semel.chain_digest(earlier bytea, journal text, of_merchant integer, after bigint, through bigint)
RETURNS bytea LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET max_parallel_workers_per_gather = 0
AS $$
DECLARE
    checksums bytea;
BEGIN
    EXECUTE format('SELECT string_agg(int8send(checksum), NULL) FROM (
        SELECT checksum FROM semel.%I WHERE merchant = $1 AND position > $2 AND position <= $3 ORDER BY position) j', journal)
    INTO checksums USING of_merchant, after, through;
    RETURN sha256(coalesce(earlier, '') || coalesce(checksums, ''));
END $$;
-- +goose StatementEnd

-- Each journal's newest row and newest checkpoint.
CREATE VIEW semel.journal_heads AS
SELECT m.merchant, j.journal, coalesce(j.head, 0) AS head, coalesce(c.position, 0) AS sealed, c.sealed_at, c.digest, c.flows
FROM (SELECT number FROM semel.merchants UNION ALL SELECT 0) m (merchant),
LATERAL (VALUES
    ('ledger_entries', (SELECT max(position) FROM semel.ledger_entries e WHERE e.merchant = m.merchant)),
    ('audit_records', (SELECT max(position) FROM semel.audit_records a WHERE a.merchant = m.merchant))
) j (journal, head)
LEFT JOIN LATERAL (
    SELECT * FROM semel.checkpoints c WHERE c.merchant = m.merchant AND c.journal = j.journal ORDER BY after DESC LIMIT 1
) c ON true;
