package books

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/store"
)

const (
	// checkpointRows bounds the entries that a past balance has to add up.
	checkpointRows = 10_000
	// SealEvery is how often a node looks for rows to seal, and SealWithin how long it lets a few of them wait.
	SealEvery, SealWithin = 3 * time.Second, time.Minute
)

// Seal writes checkpoints over the rows that are committed now. It leaves a journal's last few rows open if its
// newest checkpoint is younger than patience. It takes no lock that a payment needs.
func (b *Books) Seal(ctx context.Context, patience time.Duration) error {
	for {
		// A writer that races another inserts the same after, and loses.
		behind, err := store.Query(ctx, b.store.Pool, pgx.RowTo[bool], `
			WITH due AS MATERIALIZED (
				SELECT *, least(head, sealed + $1) AS through FROM semel.journal_heads
				WHERE head >= sealed + $1 OR head > sealed AND coalesce(sealed_at <= now() - $2::interval, true)
			), written AS (
				INSERT INTO semel.checkpoints (after, position, merchant, journal, digest, flows)
				SELECT sealed, through, merchant, journal, semel.chain_digest(digest, journal, merchant, sealed, through),
				       CASE WHEN journal = 'ledger_entries' THEN semel.add_flows(flows, merchant, sealed, through) END
				FROM due ORDER BY merchant, journal ON CONFLICT DO NOTHING
			) SELECT true FROM due WHERE through < head`, checkpointRows, patience)
		if err != nil || len(behind) == 0 {
			return err
		}
	}
}

// Checkpoint is the end of a journal's chain. A copy kept elsewhere shows later that the chain was not rebuilt.
type Checkpoint struct {
	Journal  string `json:"journal"`
	Position int64  `json:"position"`
	Digest   string `json:"digest"`
}

// Checkpoints returns a merchant's newest checkpoint of each journal.
func (b *Books) Checkpoints(ctx context.Context, merchant int32) ([]Checkpoint, error) {
	return store.Query(ctx, b.store.Pool, pgx.RowToStructByPos[Checkpoint], `
		SELECT journal, sealed, encode(digest, 'hex') FROM semel.journal_heads WHERE merchant = $1 AND sealed > 0`, merchant)
}

// TrimAudit removes audit records that are older than retention, a whole checkpoint at a time, so that the rest can
// still be verified. A merchant's newest record stays, since the next position is counted from it.
func (b *Books) TrimAudit(ctx context.Context, retention time.Duration) error {
	type block struct {
		Merchant        int32
		After, Position int64
	}
	removed := map[int32]int64{}
	defer func() {
		for merchant, position := range removed {
			b.store.Note(merchant, store.Audit{Actor: store.System, Action: "audit.trim", Detail: "removed the records up to " + strconv.FormatInt(position, 10)})
		}
	}()
	for {
		blocks, err := store.Query(ctx, b.store.Pool, pgx.RowToStructByPos[block], `
			SELECT c.merchant, c.after, c.position
			FROM semel.journal_heads h LEFT JOIN semel.audit_trims t USING (merchant)
			JOIN semel.checkpoints c ON (c.merchant, c.journal, c.after) = (h.merchant, h.journal, coalesce(t.position, 0))
			WHERE h.journal = 'audit_records' AND c.position < h.head
			  AND (SELECT at FROM semel.audit_records a WHERE (a.merchant, a.position) = (c.merchant, c.position)) < now() - $1::interval`, retention)
		if err != nil || len(blocks) == 0 {
			return err
		}
		for _, old := range blocks {
			// A batch is one transaction.
			batch := &pgx.Batch{}
			batch.Queue("SELECT set_config('semel.retention', 'on', true)")
			batch.Queue("DELETE FROM semel.audit_records WHERE merchant = $1 AND position > $2 AND position <= $3", old.Merchant, old.After, old.Position)
			batch.Queue(`INSERT INTO semel.audit_trims AS t VALUES ($1, $2)
				ON CONFLICT (merchant) DO UPDATE SET position = greatest(t.position, excluded.position)`, old.Merchant, old.Position)
			if err := b.store.Pool.SendBatch(ctx, batch).Close(); err != nil {
				return err
			}
			removed[old.Merchant] = old.Position
		}
	}
}
