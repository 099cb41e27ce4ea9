package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A seed is what sets one copy of a payment apart from the others.
const createSeeds = `CREATE TEMPORARY TABLE seeds (
	n bigint, at timestamptz, id uuid, stem text, order_id text, order_digest uuid, random uuid) ON COMMIT DROP`

var seedColumns = []string{"n", "at", "id", "stem", "order_id", "order_digest", "random"}

// copiedTable says how to copy a payment's rows in one table. In its SQL, o is bench.original, t one of the
// original's rows, and s a seed. Columns that it does not mention keep the original's values.
type copiedTable struct {
	schema, name string
	// owner is the column that holds the payment's id, or a child of it.
	owner    string
	changes  map[string]string
	checksum string
}

const (
	// nextPosition follows the journal's head, which is filled in for {head}.
	nextPosition = `{head} + s.n * t.per_payment + t.nth`
	newReference = `o.processor_reference || s.stem`
)

func childID(column string) string {
	return fmt.Sprintf("(left(s.id::text, 28) || right(t.%s::text, 8))::uuid", column)
}

var copiedTables = []copiedTable{
	{schema: "semel", name: "payments", owner: "id", changes: map[string]string{
		"id": "s.id", "order_id": "s.order_id", "order_digest": "s.order_digest", "root": "s.random",
	}},
	{schema: "semel", name: "payment_states", owner: "id", changes: map[string]string{
		"id": "s.id", "processor_reference": newReference,
	}},
	{schema: "semel", name: "events", owner: "id", changes: map[string]string{
		"id": childID("id"), "position": nextPosition, "created_at": "s.at",
		"aggregateid": "replace(t.aggregateid, o.stem, s.stem)",
		"payload": `replace(replace(replace(replace(t.payload, o.stem, s.stem), o.order_id, s.order_id),
			o.processor_reference, ` + newReference + `), '-' || t.position || '",', '-' || ` + nextPosition + ` || '",')`,
	}},
	{
		schema: "semel", name: "ledger_entries", owner: "subject",
		changes:  map[string]string{"subject": "s.id", "position": nextPosition, "booked_at": "s.at", "effective_at": "s.at"},
		checksum: "semel.entry_checksum",
	},
	{
		schema: "semel", name: "audit_records", owner: "subject",
		changes:  map[string]string{"subject": "s.id", "position": nextPosition, "at": "s.at", "idempotency_key": "s.random::text"},
		checksum: "semel.audit_checksum",
	},
	// A copied key takes the room of a real one, but cannot be replayed.
	{schema: "idempotency", name: "keys", owner: "operation", changes: map[string]string{
		"id": "s.random", "operation": childID("operation"), "expires_at": "s.at + interval '30 days'",
	}},
}

// setAside keeps the original's rows in schema bench, numbered for nextPosition.
func setAside(ctx context.Context, tx pgx.Tx) error {
	for _, table := range copiedTables {
		_, err := tx.Exec(ctx, fmt.Sprintf(`
			CREATE TABLE bench.%[2]s AS SELECT t.*, row_number() OVER () AS nth, count(*) OVER () AS per_payment
			FROM %[1]s.%[2]s t, bench.original o WHERE left(t.%[3]s::text, 28) = left(o.id::text, 28);
			ANALYZE bench.%[2]s, bench.original`, table.schema, table.name, table.owner))
		if err != nil {
			return err
		}
	}
	return nil
}

// copyStatements each copy one table's rows once per seed.
func copyStatements(ctx context.Context, db *pgxpool.Pool) (statements []string, err error) {
	for _, table := range copiedTables {
		statement, err := table.statement(ctx, db)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", table.name, err)
		}
		statements = append(statements, statement)
	}
	return statements, nil
}

func (c copiedTable) statement(ctx context.Context, db *pgxpool.Pool) (string, error) {
	table := c.schema + "." + c.name
	var columns, checked []string
	err := db.QueryRow(ctx, `
		SELECT array_agg(attname::text ORDER BY attnum),
		       (SELECT array_replace(proargnames, 'pos', 'position') FROM pg_proc WHERE oid = to_regproc(nullif($2, '')))
		FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped`, table, c.checksum).Scan(&columns, &checked)
	if err != nil {
		return "", err
	}
	var head string
	if c.changes["position"] != "" {
		query := "SELECT max(position)::text FROM " + table + " WHERE merchant = (SELECT merchant FROM bench.original)"
		if err := db.QueryRow(ctx, query).Scan(&head); err != nil {
			return "", err
		}
	}

	values := func(columns []string, checksum string) string {
		var list []string
		for _, column := range columns {
			if column == "checksum" {
				list = append(list, checksum)
			} else {
				list = append(list, cmp.Or(c.changes[column], "t."+column))
			}
		}
		return strings.ReplaceAll(strings.Join(list, ", "), "{head}", head)
	}
	return fmt.Sprintf("INSERT INTO %s SELECT %s FROM seeds s, bench.%s t, bench.original o",
		table, values(columns, c.checksum+"("+values(checked, "")+")"), c.name), nil
}
