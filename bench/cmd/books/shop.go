package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/bench/internal/rig"
)

// The shop's history starts here, and its nth payment or entry comes n steps later.
var began = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

const step, rowsPerFill = 100 * time.Millisecond, 100_000

func timeOf(n int) time.Time { return began.Add(time.Duration(n) * step) }

// In a fill's SQL, s is the shop, n counts from 1, at is timeOf(n), and id is an id of that time.
const seeds = `WITH seeds AS MATERIALIZED (
	SELECT s.*, n, at, (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || left(md5(n::text), 12) || '00000000')::uuid AS id
	FROM bench.shop s, generate_series($1::bigint, $2::bigint) n, LATERAL (SELECT $3::timestamptz + n * $4::interval AS at) t)`

// insertEntries appends the rows of a query called entries, in the order of n.
const insertEntries = `
	INSERT INTO semel.ledger_entries (position, booked_at, effective_at, amount, checksum, subject, merchant, processor, debit, credit, part, currency, kind)
	SELECT position, at, at, amount, semel.entry_checksum(merchant, position, at, at, amount, id, processor, debit, credit, 0::smallint, currency, kind),
	       id, merchant, processor, debit, credit, 0, currency, kind
	FROM (SELECT *, row_number() OVER (ORDER BY n) + (SELECT coalesce(max(position), 0) FROM semel.ledger_entries WHERE merchant = (SELECT merchant FROM bench.shop)) AS position FROM entries) e`

// shop is a merchant whose history was written by SQL, without events or audit records.
type shop struct {
	*rig.Stage
	rig.Merchant
}

// withShop runs work on a kept database that fill, which continues seeds, has brought to so many rows.
func withShop(ctx context.Context, r *rig.Rig, name, fill string, rows int, work func(shop) error) (err error) {
	var s shop
	if s.Stage, err = r.NewStage(ctx, rig.Setup{Kept: name}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	filled, err := s.open(ctx)
	if err != nil {
		return err
	}
	for fresh := filled < rows; fresh; fresh = filled < rows {
		last := min(filled+rowsPerFill, rows)
		batch := &pgx.Batch{}
		batch.Queue(seeds+fill, filled+1, last, began, step)
		batch.Queue("UPDATE bench.shop SET filled = $1", last)
		if err := s.DB.SendBatch(ctx, batch).Close(); err != nil {
			return err
		}
		if filled = last; filled == rows {
			if _, err := s.DB.Exec(ctx, "VACUUM ANALYZE"); err != nil {
				return err
			}
		}
	}
	if _, err := s.Semel(ctx, "ledger", "seal", "--merchant", s.ID); err != nil {
		return err
	}
	return work(s)
}

func (s *shop) open(ctx context.Context) (filled int, err error) {
	var begun bool
	if err := s.DB.QueryRow(ctx, "SELECT to_regclass('bench.shop') IS NOT NULL").Scan(&begun); err != nil {
		return 0, err
	}
	if begun {
		err = s.DB.QueryRow(ctx, "SELECT merchant_id, api_key, filled FROM bench.shop").Scan(&s.ID, &s.APIKey, &filled)
		return filled, err
	}
	if s.Merchant, err = s.NewMerchant(ctx, "Large shop"); err != nil {
		return 0, err
	}
	if _, err := s.DB.Exec(ctx, "CREATE SCHEMA IF NOT EXISTS bench"); err != nil {
		return 0, err
	}
	_, err = s.DB.Exec(ctx, `CREATE TABLE bench.shop AS
		SELECT merchant, number AS processor, $1::text AS merchant_id, $2::text AS api_key, 0 AS filled FROM semel.processors`, s.ID, s.APIKey)
	return 0, err
}
