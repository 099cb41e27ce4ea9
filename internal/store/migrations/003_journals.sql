-- Three append-only journals. In each, a merchant's positions run 1, 2, 3 in commit order with no gap, so a
-- cursor cannot skip a row and a missing row shows.

-- +goose Up

-- id, aggregatetype, aggregateid, type and payload are the columns of Debezium's outbox router.
CREATE TABLE semel.events (
    -- A child of the subject's id, so the index on it also finds a subject's events.
    id            uuid NOT NULL UNIQUE,
    position      bigint NOT NULL,
    created_at    timestamptz NOT NULL,
    merchant      integer NOT NULL,
    aggregatetype text NOT NULL,
    aggregateid   text NOT NULL,
    type          text NOT NULL,
    -- The event's JSON, byte for byte as the feed, webhooks and Kafka carry it.
    payload       text NOT NULL,
    PRIMARY KEY (merchant, position)
);

-- An entry debits one account and credits another by the same amount, so an unbalanced one cannot be written.
CREATE TABLE semel.ledger_entries (
    position     bigint NOT NULL,
    booked_at    timestamptz NOT NULL,
    effective_at timestamptz NOT NULL,
    amount       bigint NOT NULL,
    checksum     bigint NOT NULL,
    subject      uuid NOT NULL,
    merchant     integer NOT NULL,
    processor    integer NOT NULL,
    debit        smallint NOT NULL,
    credit       smallint NOT NULL,
    part         smallint NOT NULL,
    currency     text NOT NULL,
    kind         text NOT NULL,
    PRIMARY KEY (merchant, position),
    CONSTRAINT balanced CHECK (amount > 0 AND debit <> credit AND debit > 0 AND credit > 0)
);
CREATE INDEX ON semel.ledger_entries (subject);

CREATE TABLE semel.audit_records (
    position        bigint NOT NULL,
    at              timestamptz NOT NULL,
    checksum        bigint NOT NULL,
    subject         uuid,
    -- 0 for what concerns the whole installation.
    merchant        integer NOT NULL,
    -- The subject's version that this commit made; null for a replay or a refusal.
    version         integer,
    request_id      bigint,
    action          text NOT NULL,
    actor           text NOT NULL,
    idempotency_key text,
    detail          text NOT NULL,
    PRIMARY KEY (merchant, position)
);
CREATE INDEX ON semel.audit_records (subject) WHERE subject IS NOT NULL;

-- Checksums show a row that was altered behind the triggers' back.
CREATE FUNCTION semel.entry_checksum(merchant integer, pos bigint, booked_at timestamptz, effective_at timestamptz,
    amount bigint, subject uuid, processor integer, debit smallint, credit smallint, part smallint, currency text, kind text)
RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN hash_record_extended(ROW(merchant, booked_at, effective_at, amount, subject, processor, debit, credit, part, currency, kind), pos);

CREATE FUNCTION semel.audit_checksum(merchant integer, pos bigint, at timestamptz, subject uuid, version integer,
    request_id bigint, action text, actor text, idempotency_key text, detail text)
RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN hash_record_extended(ROW(merchant, at, subject, version, request_id, action, actor, idempotency_key, detail), pos);

-- +goose StatementBegin
CREATE FUNCTION semel.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' AND TG_NARGS > 0 AND current_setting('semel.retention', true) = 'on' THEN
        RETURN NULL;
    END IF;
    RAISE EXCEPTION '% is append-only: % refused', TG_TABLE_NAME, TG_OP USING ERRCODE = 'restrict_violation';
END $$;
-- +goose StatementEnd

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON semel.ledger_entries
    EXECUTE FUNCTION semel.refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON semel.payments
    EXECUTE FUNCTION semel.refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON semel.events
    EXECUTE FUNCTION semel.refuse_change('except for retention');
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON semel.audit_records
    EXECUTE FUNCTION semel.refuse_change('except for retention');

-- An epoch is one unbroken history. A restore or a promotion may have lost rows, and so starts another.
CREATE TABLE semel.epochs (
    -- Unix seconds, so that two restores of one backup do not share a number.
    epoch      bigint PRIMARY KEY,
    lineage    text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now()
);

-- Where each journal ended when an epoch began. An older cursor beyond that points at lost rows.
CREATE TABLE semel.epoch_heads (
    epoch         bigint NOT NULL REFERENCES semel.epochs,
    merchant      integer NOT NULL,
    events        bigint NOT NULL,
    ledger_entries bigint NOT NULL,
    audit_records bigint NOT NULL,
    PRIMARY KEY (merchant, epoch)
);

-- It reads a file, and cannot change while a server runs. Being immutable, it is read once for each connection.
CREATE FUNCTION semel.system_identifier() RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN (pg_control_system()).system_identifier;

-- +goose StatementBegin
CREATE FUNCTION semel.current_epoch() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    -- Cluster, timeline and table: a physical restore or promotion changes the second, a logical one the others.
    here text := semel.system_identifier() || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8)
        || '/' || 'semel.epochs'::regclass::oid
        -- The built-in database also marks each copy of its files.
        || '/' || coalesce(current_setting('semel.copy', true), '');
    latest semel.epochs;
BEGIN
    SELECT * INTO latest FROM semel.epochs ORDER BY epoch DESC LIMIT 1;
    IF latest.lineage = here THEN
        RETURN latest.epoch;
    END IF;
    LOCK TABLE semel.epochs IN SHARE ROW EXCLUSIVE MODE;
    SELECT * INTO latest FROM semel.epochs ORDER BY epoch DESC LIMIT 1;
    IF latest.lineage IS DISTINCT FROM here THEN
        INSERT INTO semel.epochs VALUES (greatest(extract(epoch FROM now())::bigint, latest.epoch + 1), here)
        RETURNING * INTO latest;
        INSERT INTO semel.epoch_heads
        SELECT latest.epoch, number,
               (SELECT coalesce(max(position), 0) FROM semel.events WHERE merchant = number),
               (SELECT coalesce(max(position), 0) FROM semel.ledger_entries WHERE merchant = number),
               (SELECT coalesce(max(position), 0) FROM semel.audit_records WHERE merchant = number)
        FROM semel.merchants;
    END IF;
    RETURN latest.epoch;
END $$;
-- +goose StatementEnd

-- Where a cursor stands in today's history. If rows that it had passed were lost, it goes back to where they began.
-- +goose StatementBegin
CREATE FUNCTION semel.resume_position(journal text, of_merchant integer, cursor_epoch bigint, cursor_position bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF cursor_position = 0 OR cursor_epoch = semel.current_epoch() THEN
        RETURN cursor_position;
    END IF;
    RETURN least(cursor_position, (
        SELECT min(coalesce((to_jsonb(h) ->> journal)::bigint, 0))
        FROM semel.epochs e LEFT JOIN semel.epoch_heads h ON h.epoch = e.epoch AND h.merchant = of_merchant
        WHERE e.epoch > cursor_epoch));
END $$;
-- +goose StatementEnd

-- The position of a merchant's last row from before a moment, or else one below its first. Times rise with
-- positions, so a binary search does without an index on time.
-- +goose StatementBegin
CREATE FUNCTION semel.position_before(journal text, time_column text, of_merchant integer, moment timestamptz)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    low bigint;
    high bigint;
    earlier boolean;
BEGIN
    IF NOT isfinite(moment) THEN
        RETURN CASE WHEN moment = 'infinity' THEN 9223372036854775807 ELSE 0 END;
    END IF;
    EXECUTE format('SELECT min(position) - 1, max(position) FROM semel.%I WHERE merchant = $1', journal)
    INTO low, high USING of_merchant;
    WHILE low < high LOOP
        EXECUTE format('SELECT %I < $3 FROM semel.%I WHERE merchant = $1 AND position >= $2 ORDER BY position LIMIT 1', time_column, journal)
        INTO earlier USING of_merchant, (low + high + 1) / 2, moment;
        IF earlier THEN low := (low + high + 1) / 2; ELSE high := (low + high + 1) / 2 - 1; END IF;
    END LOOP;
    RETURN coalesce(low, 0);
END $$;
-- +goose StatementEnd
