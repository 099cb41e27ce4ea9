package main

import (
	"context"
	"fmt"
	"io"

	"github.com/semel/semel/internal/app"
)

func init() {
	register[resealCommand](groupOperate, "reseal", "Encrypt everything anew under the first encryption key, so that the others can go.")
}

type resealCommand struct {
	databaseFlags
	outputFlags
}

func (c *resealCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(a *app.App) error {
		resealed, err := a.Store.Reseal(ctx, operator())
		if err != nil {
			return err
		}
		return show(c.outputFlags, map[string]int64{"resealed": resealed}, func(w io.Writer) {
			fmt.Fprintf(w, "Resealed %d values. Only the first key is needed now, but keep the others for older backups.\n", resealed)
		})
	})
}
