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

-- One import of a file. Reconciliation writes these tables under a lock on the merchant, which payments never take.
CREATE TABLE semel.statements (
    merchant     integer NOT NULL,
    id           uuid NOT NULL,
    -- 0 for a bank's or a network's.
    processor    integer NOT NULL,
    level        text NOT NULL,
    -- True for a listing without fees, which does not show that anything was settled.
    unsettled    boolean NOT NULL,
    currencies   text[] NOT NULL,
    -- The kinds of report that its lines are of.
    series       integer[] NOT NULL,
    -- Its oldest and newest lines' time, and how many lines share that minute.
    first_line_at timestamptz NOT NULL,
    last_line_at timestamptz NOT NULL,
    first_lines  integer NOT NULL,
    last_lines   integer NOT NULL,
    covered_from timestamptz NOT NULL,
    covered_to   timestamptz NOT NULL,
    -- False until what it lacks has been looked for, so that a crash in between is made good.
    compared     boolean NOT NULL,
    -- As the API shows it.
    body         json NOT NULL,
    PRIMARY KEY (merchant, id)
);
CREATE INDEX ON semel.statements (merchant) WHERE NOT compared;

CREATE TABLE semel.statement_lines (
    -- The line's identity in every file of its series, mixed with the merchant.
    key           uuid PRIMARY KEY,
    statement     uuid NOT NULL,
    payment       uuid,
    -- The position of the ledger entry that the line is about.
    entry         bigint,
    at            timestamptz NOT NULL,
    gross         bigint NOT NULL,
    fee           bigint NOT NULL,
    merchant      integer NOT NULL,
    processor     integer NOT NULL,
    number        integer NOT NULL,
    repeat        integer NOT NULL,
    series        integer NOT NULL,
    -- How the file gave the time: so many seconds east of UTC, as a day alone, or without a zone.
    utc_offset    integer NOT NULL,
    date_only     boolean NOT NULL,
    zone_unknown  boolean NOT NULL,
    unsettled     boolean NOT NULL,
    level         text NOT NULL,
    kind          text NOT NULL,
    state         text NOT NULL,
    currency      text NOT NULL,
    payout        text,
    line_id       text,
    -- What the buyer paid, if that was in another currency.
    paid          bigint,
    paid_currency text,
    -- The same line in another kind of report, which counts instead. Lines of one entry need none.
    twin          uuid,
    -- What the books have for a line that was corrected or adjusted, as long as its state does not tell.
    posted        jsonb,
    -- True for a fee that another kind of report may have in other portions.
    doubted       boolean,
    -- The rest is kept only for lines that did not match at once.
    format        text,
    account       text,
    reference     text,
    operation     text,
    order_id      text,
    payment_id    text,
    charge_id     text,
    operation_id  text,
    text          text,
    refs          text[]
);
CREATE INDEX ON semel.statement_lines (merchant, entry) WHERE entry IS NOT NULL;
CREATE INDEX ON semel.statement_lines (merchant, key) WHERE state = 'differs';
CREATE INDEX ON semel.statement_lines (merchant, payout) WHERE state IN ('differs', 'resolved');
CREATE INDEX ON semel.statement_lines (twin) WHERE twin IS NOT NULL;
CREATE INDEX ON semel.statement_lines (coalesce(payment_id, charge_id, operation_id, order_id)) WHERE state = 'outside' AND level = 'processor';
CREATE INDEX ON semel.statement_lines (merchant, level, at) WHERE entry IS NULL;

CREATE TABLE semel.payouts (
    id        uuid PRIMARY KEY,
    statement uuid NOT NULL,
    merchant  integer NOT NULL,
    processor integer NOT NULL,
    -- True if no line lists it, and it is the sum of those that name it.
    implied   boolean NOT NULL,
    -- Its own line, or one of those.
    line      uuid NOT NULL,
    -- The listed payout that has taken an implied one's place.
    same_as   uuid,
    name      text NOT NULL,
    refs      text[],
    currency  text NOT NULL,
    amount    bigint NOT NULL,
    due_at    timestamptz NOT NULL,
    -- The key of the bank's line, and its amount.
    bank_line uuid,
    arrived   bigint NOT NULL DEFAULT 0,
    -- True once it has arrived, or an operator has adjusted the books for it.
    done      boolean NOT NULL DEFAULT false
);
CREATE INDEX ON semel.payouts (merchant, due_at);
CREATE INDEX ON semel.payouts (merchant, name);

-- The lines of one kind of report that name one payout.
CREATE TABLE semel.batches (
    id        uuid PRIMARY KEY,
    statement uuid NOT NULL,
    merchant  integer NOT NULL,
    processor integer NOT NULL,
    name      text NOT NULL,
    currency  text NOT NULL,
    -- The lines' net amount with operators' adjustments, their times, and whether some are about payments that Semel did not make.
    listed    bigint NOT NULL,
    first_at  timestamptz,
    last_at   timestamptz,
    strangers boolean NOT NULL,
    -- What the payout's own line says.
    paid      bigint NOT NULL,
    paid_at   timestamptz
);
CREATE INDEX ON semel.batches (merchant, processor, last_at);
CREATE INDEX ON semel.batches (merchant) WHERE listed <> paid AND paid <> 0 AND first_at IS NOT NULL;

-- Entries that commit with their lines, and wait for the group commit, which deletes each as it posts it.
CREATE TABLE semel.postings (
    id           uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    merchant     integer NOT NULL,
    processor    integer NOT NULL,
    statement    uuid NOT NULL,
    kind         text NOT NULL,
    currency     text NOT NULL,
    amount       bigint NOT NULL,
    effective_at timestamptz NOT NULL
);

CREATE TABLE semel.discrepancies (
    merchant    integer NOT NULL,
    id          uuid NOT NULL,
    -- The hash of what is wrong, so that it is reported once.
    fingerprint uuid NOT NULL,
    -- Which comparison found it, and so can close it.
    source      text NOT NULL,
    status      text NOT NULL CHECK (status IN ('open', 'closed', 'resolved')),
    kind        text NOT NULL,
    at          timestamptz NOT NULL,
    processor   integer NOT NULL,
    payment     uuid,
    line        uuid,
    payout      uuid,
    entry       bigint,
    -- True if a listing without fees found the entry missing, so that such a listing can close it.
    unsettled   boolean NOT NULL,
    -- As the API shows it.
    body        json NOT NULL,
    PRIMARY KEY (merchant, id)
);
CREATE UNIQUE INDEX ON semel.discrepancies (fingerprint) WHERE status <> 'closed';
CREATE INDEX ON semel.discrepancies (merchant, id) WHERE status = 'open';
CREATE INDEX ON semel.discrepancies (merchant) WHERE status = 'resolved';
CREATE INDEX ON semel.discrepancies (payment) WHERE payment IS NOT NULL;

-- How far a processor account has been read.
CREATE TABLE semel.processor_cursors (
    processor    integer PRIMARY KEY,
    -- Settlements have been pulled up to this time.
    pulled_until timestamptz,
    -- The newest epoch whose beginning has been searched for lost payments.
    swept_epoch  bigint NOT NULL DEFAULT 0
);
