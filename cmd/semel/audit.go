package main

import (
	"context"
	"fmt"
	"os"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/store"
)

func init() {
	register[auditCommand](groupBooks, "audit", "Export the audit log.")
}

type auditCommand struct {
	Export auditExport `cmd:"" help:"Write a merchant's audit records, oldest first, as JSON lines or CSV."`
}

type auditExport struct {
	databaseFlags
	Merchant     string `required:"" xor:"whose" placeholder:"ID" help:"The merchant's id."`
	Installation bool   `required:"" xor:"whose" help:"Export the records that concern no one merchant instead."`
	periodFlags
	After  string `placeholder:"POSITION" help:"Go on from the last record of an earlier export."`
	Format string `default:"jsonl" enum:"jsonl,csv" env:"SEMEL_AUDIT_FORMAT" help:"jsonl or csv."`
}

func (c *auditExport) Run(ctx context.Context) error {
	period, _, err := c.period()
	if err != nil {
		return err
	}
	filter := store.AuditFilter{From: period.From, To: period.To}
	if filter.After, err = store.ParseCursor(c.After); err != nil {
		return fmt.Errorf("--after: %w", err)
	}
	return c.with(ctx, func(a *app.App) (err error) {
		merchant := &store.Merchant{}
		if !c.Installation {
			if merchant, err = a.Store.MerchantByID(ctx, c.Merchant); err != nil {
				return err
			}
		}
		if c.Format == "csv" {
			return a.Books.ExportAuditCSV(ctx, os.Stdout, merchant.Number, filter)
		}
		return a.Books.ExportAuditJSON(ctx, os.Stdout, merchant.Number, filter)
	})
}
