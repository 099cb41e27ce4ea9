package main

import (
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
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
