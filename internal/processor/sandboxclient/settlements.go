package sandboxclient

import (
	"context"
	"encoding/csv"
	"io"
	"net/url"
	"time"

	"github.com/semel/semel/internal/processor/wire"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/statement"
)

func (a *adapter) Settlements(ctx context.Context, from, to time.Time, w io.Writer) error {
	out := csv.NewWriter(w)
	err := out.Write(statement.SandboxHeader())
	query := url.Values{"account": {a.account}, "from": {from.Format(time.RFC3339Nano)}, "to": {to.Format(time.RFC3339Nano)}}
	for err == nil && len(query) > 0 {
		var page sandbox.StatementPage
		if page, err = wire.Read[sandbox.StatementPage](ctx, a.Client, "/statement", query); err != nil {
			return err
		}
		if err = out.WriteAll(page.Rows); err == nil {
			query, err = url.ParseQuery(page.Next)
		}
	}
	return err
}
