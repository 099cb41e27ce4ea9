package main

import (
	"context"
	"maps"

	"github.com/jackc/pgx/v5"
)

// diskUse is in bytes, indexes included. The outbox is also part of payments.
type diskUse struct{ payments, keys, outbox float64 }

func (t *trial) sizes(ctx context.Context) (size diskUse, err error) {
	err = t.DB.QueryRow(ctx, `
		SELECT sum(bytes) FILTER (WHERE schema = 'semel'),
		       sum(bytes) FILTER (WHERE schema = 'idempotency'),
		       pg_total_relation_size('semel.outbox')
		FROM (SELECT relnamespace::regnamespace::text AS schema, pg_total_relation_size(oid) AS bytes
		      FROM pg_class WHERE relkind = 'r') tables`).Scan(&size.payments, &size.keys, &size.outbox)
	return size, err
}

func (b *bench) postgresSettings() map[string]string {
	settings := map[string]string{}
	if b.SQLProfile {
		settings["shared_preload_libraries"] = "pg_stat_statements"
		settings["pg_stat_statements.track"] = "all"
		settings["pg_stat_statements.track_planning"] = "on"
	}
	maps.Copy(settings, b.Postgres)
	return settings
}

func (t *trial) runProfilingSQL(ctx context.Context) error {
	if _, err := t.DB.Exec(ctx, "CREATE EXTENSION IF NOT EXISTS pg_stat_statements; SELECT pg_stat_statements_reset()"); err != nil {
		return err
	}
	if err := t.scenario.run(t, ctx); err != nil {
		return err
	}
	rows, _ := t.DB.Query(ctx, `
		SELECT format('%8s ms run %6s ms planned %7s calls %8s rows  %s', round(total_exec_time), round(total_plan_time),
		              calls, rows, left(regexp_replace(query, '\s+', ' ', 'g'), 120))
		FROM pg_stat_statements JOIN pg_database ON oid = dbid AND datname = current_database()
		ORDER BY total_exec_time + total_plan_time DESC LIMIT 16`)
	var line string
	_, err := pgx.ForEachRow(rows, []any{&line}, func() error { progress("%s", line); return nil })
	return err
}
