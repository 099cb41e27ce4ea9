package main

import (
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/store"
)

// outputFlags is embedded by every command that prints a result.
type outputFlags struct {
	JSON bool `help:"Print JSON."`
}

// show prints value as JSON under --json. Otherwise text writes for a person, with tabs between columns.
func show[Value any](flags outputFlags, value Value, text func(io.Writer)) error {
	if flags.JSON {
		if err := json.MarshalWrite(os.Stdout, value, jsontext.WithIndent("  "), json.Deterministic(true)); err != nil {
			return err
		}
		_, err := fmt.Println()
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	text(table)
	return table.Flush()
}

func printHistory(w io.Writer, history []store.AuditRecord) {
	fmt.Fprintln(w, "\nTIME\tACTOR\tACTION\tDETAIL")
	for _, record := range history {
		fmt.Fprintf(w, "%s\t%s\t%s\t%q\n", record.At.Format(time.RFC3339), record.Actor, record.Action, record.Detail)
	}
}
