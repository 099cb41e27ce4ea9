package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/doctor"
	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[doctorCommand](groupOperate, "doctor", "Check durability, replication, keys and processors, and say what to change; exit 1 on a failure.")
}

// doctorPatience bounds each part of the examination, since what is examined may hang.
const doctorPatience = 20 * time.Second

type doctorCommand struct {
	databaseFlags
	app.ProcessorConfig `embed:""`
	RedisURL            string `placeholder:"URL" help:"The nodes' Redis."`
	Strict              bool   `help:"Exit 1 on a warning too."`
	outputFlags
}

type doctorReport struct {
	OK       bool             `json:"ok"`
	Findings []doctor.Finding `json:"findings"`
}

func (c *doctorCommand) Run(ctx context.Context) error {
	findings, err := c.examineDatabase(ctx)
	if err != nil {
		findings = append(findings, doctor.Finding{
			Check: "database", Status: doctor.Fail, Detail: err.Error(),
			Fix: "Give this command the nodes' SEMEL_DATABASE_URL or SEMEL_DATA_DIR, and see that a primary runs there.",
		})
	}
	if c.RedisURL != "" {
		ctx, cancel := context.WithTimeout(ctx, doctorPatience)
		defer cancel()
		findings = append(findings, doctor.Redis(ctx, c.RedisURL)...)
	}
	report := doctorReport{Findings: findings, OK: !slices.ContainsFunc(findings, func(f doctor.Finding) bool {
		return f.Status == doctor.Fail || c.Strict && f.Status == doctor.Warn
	})}
	err = show(c.outputFlags, report, func(w io.Writer) {
		for _, finding := range findings {
			fmt.Fprintf(w, "%s\t%s\t%s\n", finding.Status, finding.Check, finding.Detail)
			if finding.Fix != "" {
				fmt.Fprintf(w, "\t\t→ %s\n", finding.Fix)
			}
		}
	})
	if err == nil && !report.OK {
		return exitError{status: 1}
	}
	return err
}

// examineDatabase opens the store only once it knows that this will migrate nothing.
func (c *doctorCommand) examineDatabase(ctx context.Context) ([]doctor.Finding, error) {
	config := c.Config
	if config.DatabaseURL == "" {
		local, err := localdb.AttachExisting(ctx, config.DataDir)
		if err != nil {
			return nil, err
		}
		defer local.Stop()
		config.DatabaseURL = local.URL()
		if config.EncryptionKeys == "" {
			config.EncryptionKeys, _ = local.EncryptionKeys() // Their absence is a finding.
		}
	}
	pool, err := store.PoolConfig(config.DatabaseURL)
	if err != nil {
		return nil, err
	}
	bounded, cancel := context.WithTimeout(ctx, doctorPatience)
	defer cancel()
	conn, err := pgx.ConnectConfig(bounded, pool.ConnConfig)
	if err != nil {
		return nil, err
	}
	defer conn.Close(bounded)
	findings, err := doctor.Postgres(bounded, conn)
	if err != nil {
		return nil, err
	}
	more, openable, err := doctor.Installation(bounded, conn, config.EncryptionKeys)
	if findings = append(findings, more...); err != nil || !openable {
		return findings, err
	}
	a, err := app.Open(bounded, config, c.ProcessorConfig)
	if err != nil {
		return findings, err
	}
	defer a.Close()
	return append(findings, doctor.Processors(ctx, a.Engine, a.Store.Directory().Merchants, c.PublicURL, c.SandboxURL != "")...), nil
}
