package report

import (
	"html/template"
	"io"
	"strings"
)

const (
	chartHeading = 48
	barPitch     = 32
	longestBar   = 440
)

var chart = template.Must(template.New("chart").Parse(
	`<svg xmlns="http://www.w3.org/2000/svg" role="img" width="720" height="{{.Height}}" viewBox="0 0 720 {{.Height}}" font-family="system-ui, sans-serif" font-size="14" fill="#1f2328">
<title>{{.Title}}</title>
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="16" y="28" font-weight="600">{{.Title}}</text>
{{range .Bars}}<g transform="translate(200 {{.Top}})">
<text x="-10" y="16" text-anchor="end">{{.Name}}</text>
<rect width="{{.Length}}" height="22" rx="2" fill="{{if .Ours}}#1f6f54{{else}}#9aa4ae{{end}}"/>
<text x="{{.Length}}" dx="8" y="16">{{.Value}}</text>
</g>
{{end}}</svg>
`))

// WriteSVG draws the medians of the first column as bars.
func (t *Table) WriteSVG(w io.Writer) error {
	type bar struct {
		Name, Value string
		Top, Length int
		Ours        bool
	}
	column, largest := t.Columns[0], 1e-9
	for _, row := range t.Rows {
		largest = max(largest, row.Median(column))
	}
	var bars []bar
	for i, row := range t.Rows {
		bars = append(bars, bar{
			Name:   row.Name,
			Value:  Number(row.Median(column)),
			Top:    chartHeading + i*barPitch,
			Length: int(row.Median(column) / largest * longestBar),
			Ours:   strings.HasPrefix(row.Name, "Semel"),
		})
	}
	return chart.Execute(w, struct {
		Title  string
		Height int
		Bars   []bar
	}{t.Title + ": " + column, chartHeading + len(bars)*barPitch + 8, bars})
}
