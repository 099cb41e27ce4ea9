package console

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/insight"
)

// chart is bars, or a line, in a box 100 high and 10 wide for each bucket.
type chart struct {
	Title, Value, Caption, Tone string
	// Top labels the height of the box, and From and To its ends.
	Top, From, To string
	Width         int
	Bars          []bar
	// Line is an SVG path, which replaces the bars.
	Line string
	// least is the lowest that the top may be.
	least float64
}

type bar struct {
	X         int
	Y, Height float64
	Label     string
}

// draw fills in a chart. A reading below zero is a gap.
func (c chart) draw(activity insight.Activity, read func(insight.Bucket) float64, format func(float64) string) chart {
	layout := "15:04"
	if activity.Period == "month" {
		layout = "2 Jan"
	}
	highest := 0.0
	for _, bucket := range activity.Buckets {
		highest = max(highest, read(bucket))
	}
	top := max(roundUp(highest), c.least)
	c.Width, c.From, c.To = 10*len(activity.Buckets), activity.Total.From.Format(layout), "now"
	if highest > 0 {
		c.Top = format(top)
	}
	for n, bucket := range activity.Buckets {
		if value := read(bucket); value >= 0 {
			height := math.Ceil(1000*value/top) / 10
			c.Bars = append(c.Bars, bar{10 * n, math.Round(1000-10*height) / 10, height, bucket.From.Format(layout) + " UTC: " + format(value)})
		}
	}
	return c
}

// joined turns the bars into a line, which breaks at gaps.
func (c chart) joined() chart {
	var line strings.Builder
	for n, b := range c.Bars {
		if n == 0 || c.Bars[n-1].X != b.X-10 {
			fmt.Fprintf(&line, "M%d %g", b.X+5, b.Y)
		}
		fmt.Fprintf(&line, "L%d %g", b.X+5, b.Y)
	}
	c.Line = line.String()
	return c
}

// roundUp returns a round number that is at least value.
func roundUp(value float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(max(value, 1))))
	return max(math.Ceil(value/unit), 1) * unit
}

func charts(activity insight.Activity, now insight.Counts) []chart {
	total := activity.Total
	count := func(value float64) string { return number(int64(value)) }
	percent := func(value float64) string { return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + "%" }
	var captured []string
	for _, currency := range slices.Sorted(maps.Keys(total.Captured)) {
		captured = append(captured, amount(total.Captured[currency], currency))
	}
	volume := chart{Title: "Payments", Value: number(total.Payments), Caption: "Nothing captured"}
	if captured != nil {
		volume.Caption = strings.Join(captured, " · ") + " captured"
	}
	approval := chart{Title: "Approval rate", Value: "–", least: 100, Caption: number(total.Approved) + " approved, " + number(total.Failed) + " failed"}
	if rate := total.ApprovalRate(); rate >= 0 {
		approval.Value = percent(rate)
	}
	oldest := chart{Title: "Oldest payment in doubt", Value: "None", Caption: "Unknown or parked, now", Tone: "warn"}
	if now.InDoubtSince != nil {
		oldest.Value = duration(time.Since(*now.InDoubtSince))
	}
	return []chart{
		volume.draw(activity, func(b insight.Bucket) float64 { return float64(b.Payments) }, count),
		approval.draw(activity, insight.Bucket.ApprovalRate, percent).joined(),
		chart{Title: "Duplicates absorbed", Value: number(total.Duplicates), Caption: "Repeated requests that charged nobody"}.
			draw(activity, func(b insight.Bucket) float64 { return float64(b.Duplicates) }, count),
		oldest.draw(activity, func(b insight.Bucket) float64 { return float64(b.OldestDoubtSeconds) / 60 },
			func(minutes float64) string { return duration(time.Duration(minutes * float64(time.Minute))) }),
		chart{Title: "Backlog", Value: counted(now.DueJobs), Caption: "Jobs waiting for a worker, now", Tone: "warn"}.
			draw(activity, func(b insight.Bucket) float64 { return float64(b.DueJobs) }, count),
		chart{Title: "Open discrepancies", Value: counted(now.OpenDiscrepancies), Caption: "Between the ledger and statements, now", Tone: "warn"}.
			draw(activity, func(b insight.Bucket) float64 { return float64(b.OpenDiscrepancies) }, count),
	}
}
