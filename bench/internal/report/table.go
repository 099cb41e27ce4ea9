// Package report turns rounds of measurements into medians, and those into Markdown, JSON and charts.
package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Figure is one measured number. Its name is a column heading, unit included.
type Figure struct {
	Name  string
	Value float64
}

// Table holds a scenario's figures. Rows and columns keep the order in which they were first added.
type Table struct {
	Title   string   `json:"title"`
	Method  string   `json:"method"`
	Columns []string `json:"columns"`
	Rows    []*Row   `json:"rows"`
}

// Row holds each round's value, by column.
type Row struct {
	Name   string               `json:"name"`
	Rounds map[string][]float64 `json:"rounds"`
}

// Add records one round of a row.
func (t *Table) Add(name string, figures ...Figure) {
	row := t.Row(name)
	if row == nil {
		row = &Row{Name: name, Rounds: map[string][]float64{}}
		t.Rows = append(t.Rows, row)
	}
	for _, figure := range figures {
		if !slices.Contains(t.Columns, figure.Name) {
			t.Columns = append(t.Columns, figure.Name)
		}
		row.Rounds[figure.Name] = append(row.Rounds[figure.Name], figure.Value)
	}
}

// Row is nil if there is none of that name.
func (t *Table) Row(name string) *Row {
	if i := slices.IndexFunc(t.Rows, func(row *Row) bool { return row.Name == name }); i >= 0 {
		return t.Rows[i]
	}
	return nil
}

// Median is over the rounds, and 0 for a column that the row lacks.
func (r *Row) Median(column string) float64 {
	values := slices.Sorted(slices.Values(r.Rounds[column]))
	if len(values) == 0 {
		return 0
	}
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// WriteMarkdown prints the medians, with the range of the first column's rounds.
func (t *Table) WriteMarkdown(w io.Writer) error {
	var out strings.Builder
	fmt.Fprintf(&out, "### %s\n\n%s\n\n", t.Title, t.Method)
	fmt.Fprintf(&out, "| | %s |\n|---|%s\n", strings.Join(t.Columns, " | "), strings.Repeat("--:|", len(t.Columns)))
	for _, row := range t.Rows {
		cells := make([]string, len(t.Columns))
		for i, column := range t.Columns {
			rounds := row.Rounds[column]
			if len(rounds) > 0 {
				cells[i] = Number(row.Median(column))
			}
			if len(rounds) > 1 && i == 0 {
				cells[i] += fmt.Sprintf(" (%s to %s)", Number(slices.Min(rounds)), Number(slices.Max(rounds)))
			}
		}
		fmt.Fprintf(&out, "| %s | %s |\n", row.Name, strings.Join(cells, " | "))
	}
	_, err := fmt.Fprintln(w, out.String())
	return err
}

// Number keeps at least three significant digits.
func Number(value float64) string {
	decimals := 2
	switch size := math.Abs(value); {
	case size >= 100 || size == math.Trunc(size):
		decimals = 0
	case size >= 10:
		decimals = 1
	}
	return message.NewPrinter(language.English).Sprintf(fmt.Sprintf("%%.%df", decimals), value)
}
