CREATE TABLE idempotency_keys (
    merchant    text        NOT NULL,
    key         text        NOT NULL,
    fingerprint bytea       NOT NULL,
    payment_id  uuid        NOT NULL,
    response    bytea,
    created_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (merchant, key)
);
CREATE INDEX ON idempotency_keys (created_at); -- For expiry.

CREATE TABLE payments (
    id                  uuid        PRIMARY KEY,
    merchant            text        NOT NULL,
    order_id            text        NOT NULL,
    amount              bigint      NOT NULL,
    currency            text        NOT NULL,
    status              text        NOT NULL,
    processor_reference text,
    created_at          timestamptz NOT NULL DEFAULT now(),
    UNIQUE (merchant, order_id)
);

CREATE TABLE ledger_entries (
    id         bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    merchant   text        NOT NULL,
    payment_id uuid        NOT NULL,
    debit      text        NOT NULL,
    credit     text        NOT NULL,
    amount     bigint      NOT NULL,
    currency   text        NOT NULL,
    booked_at  timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE events (
    id         bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    merchant   text        NOT NULL,
    subject    uuid        NOT NULL,
    type       text        NOT NULL,
    data       json        NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
