-- +goose Up

-- One row for each saga step that has been run, refused or compensated here.
CREATE TABLE inbox.steps (
    step_key   text COLLATE "C" PRIMARY KEY,
    state      text NOT NULL CHECK (state IN ('done', 'refused', 'compensated')),
    -- The step's JSON reply, which a duplicate gets again.
    reply      bytea,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON inbox.steps (created_at);
