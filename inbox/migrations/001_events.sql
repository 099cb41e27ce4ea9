-- +goose Up

-- One row for each event that a consumer has handled.
CREATE TABLE inbox.events (
    consumer   text COLLATE "C" NOT NULL,
    subject    text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,
    sequence   integer NOT NULL,
    handled_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, subject, id)
);
CREATE INDEX ON inbox.events (handled_at);

-- How far a consumer has read a merchant's feed.
CREATE TABLE inbox.cursors (
    consumer text NOT NULL,
    feed     text NOT NULL,
    position text NOT NULL,
    PRIMARY KEY (consumer, feed)
);
