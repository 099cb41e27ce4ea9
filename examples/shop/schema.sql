-- Each service owns its tables. A row carries the key of the step that made it, so that a compensation finds
-- only its own saga's work.

CREATE SCHEMA orders;
CREATE TABLE orders.attempts (
    step_key   text PRIMARY KEY,
    order_id   text NOT NULL,
    saga_id    text NOT NULL,
    sku        text NOT NULL,
    status     text NOT NULL DEFAULT 'pending' CHECK (status IN ('pending', 'paid', 'canceled')),
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX one_live_attempt ON orders.attempts (order_id) WHERE status <> 'canceled';
CREATE INDEX ON orders.attempts (order_id, created_at);
CREATE INDEX ON orders.attempts (saga_id);
CREATE TABLE orders.receipts (number serial PRIMARY KEY, order_id text NOT NULL);

CREATE SCHEMA stock;
CREATE TABLE stock.products (
    sku     text PRIMARY KEY,
    name    text NOT NULL,
    cents   bigint NOT NULL,
    on_hand integer NOT NULL CHECK (on_hand >= 0)
);
CREATE TABLE stock.takings (step_key text PRIMARY KEY, sku text NOT NULL REFERENCES stock.products);

INSERT INTO stock.products VALUES
    ('mug', 'Enamel mug', 1400, 100),
    ('kettle', 'Copper kettle', 8900, 1),
    ('grinder', 'Hand grinder', 4500, 0);
