package rig

import (
	"context"
	"errors"

	"github.com/semel/semel/internal/localdb"
)

// WithStandby runs f while every commit waits for a second PostgreSQL on this machine to flush it.
func (r *Rig) WithStandby(ctx context.Context, f func() error) (err error) {
	standby, err := startPostgres(ctx, "", localdb.Options{StandbyOf: r.postgres.TCPURL()})
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, r.reconfigure(context.WithoutCancel(ctx), "RESET synchronous_standby_names"), standby.Stop())
	}()
	if err := r.reconfigure(ctx, "SET synchronous_standby_names = '*'"); err != nil {
		return err
	}
	err = poll(ctx, func() (waited bool, err error) {
		err = r.admin.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')").Scan(&waited)
		return waited, err
	})
	if err != nil {
		return err
	}
	return f()
}

func (r *Rig) reconfigure(ctx context.Context, change string) error {
	if _, err := r.admin.Exec(ctx, "ALTER SYSTEM "+change); err != nil {
		return err
	}
	_, err := r.admin.Exec(ctx, "SELECT pg_reload_conf()")
	return err
}
