package main

import (
	"context"
	"fmt"
	"io"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/verify"
)

func init() {
	register[verifyCommand](groupBooks, "verify", "Recompute every invariant from the database; exit 0 only if all hold.")
}

type verifyCommand struct {
	databaseFlags
	outputFlags
}

func (c *verifyCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) error {
		report, err := verify.All(ctx, a.Store)
		if err != nil {
			return err
		}
		err = show(c.outputFlags, report, func(w io.Writer) {
			for _, check := range report.Checks {
				if check.Broken == 0 {
					fmt.Fprintf(w, "ok\t%s\n", check.Name)
					continue
				}
				fmt.Fprintf(w, "BROKEN\t%s (%d)\n", check.Name, check.Broken)
				for _, example := range check.Examples {
					fmt.Fprintf(w, "\t  %s\n", example)
				}
			}
			fmt.Fprintf(w, "\n%d payments checked.\n", report.Payments)
		})
		if err == nil && !report.OK {
			return exitError{status: 1}
		}
		return err
	})
}
