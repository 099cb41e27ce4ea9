package statement

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/money"
)

var (
	vssReport   = regexp.MustCompile(`REPORT ID: +(\S+)`)
	vssEntity   = regexp.MustCompile(`REPORTING FOR: +(\S+)`)
	vssParent   = regexp.MustCompile(`(?:ROLL ?UP TO|FUNDS XFER ENTITY): +(\d+)`)
	vssDate     = regexp.MustCompile(`(?:PROC|REPORT) DATE: +(\d\S+)`)
	vssCurrency = regexp.MustCompile(`SETTLEMENT CURRENCY: +(\S+)`)
	vssTotal    = regexp.MustCompile(`^(TOTAL (?:INTERCHANGE VALUE|REIMBURSEMENT FEES|VISA CHARGES)|NET SETTLEMENT AMOUNT)(.*)`)
	vssSide     = strings.NewReplacer(" CR", "CR", " DB", "DB")
)

// A year of daily reports for a hundred entities has about 110,000.
const maxVSSTotals = 300_000

// vss reads the VSS-110 pages of a print file, which may hold many other reports.
type vss struct {
	*reader
	inSummary, found bool
	entity           string
	// parents are the entities into which this one rolls up, nearest first.
	parents    []string
	date, code string
	// totals wait for the end of the file, since an entity's parent may come after it.
	totals []*entry
	// The section totals since the last net amount.
	sections      int
	credit, debit int64
}

func readVSS(r *reader) error {
	v := &vss{reader: r}
	if err := r.eachLine(func(number int, line string) error { return v.line(number, tidy(line)) }); err != nil {
		return err
	}
	if !v.found {
		return faultAt(0, "the file has no VSS-110 report")
	}
	if v.sections > 0 {
		r.warn(0, "the last report has no NET SETTLEMENT AMOUNT; the file may be cut short")
	}
	return v.addTopmost()
}

// addTopmost leaves out the entities whose amounts are part of another's report.
func (v *vss) addTopmost() error {
	type report struct {
		entity   string
		day      int64
		currency money.Currency
	}
	reports := map[report]bool{}
	for _, e := range v.totals {
		reports[report{e.Account, e.Time.Unix(), e.Currency}] = true
	}
	for _, e := range v.totals {
		if slices.ContainsFunc(e.References, func(parent string) bool { return reports[report{parent, e.Time.Unix(), e.Currency}] }) {
			continue
		}
		if err := v.add(e); err != nil {
			return err
		}
	}
	return nil
}

func (v *vss) line(number int, line string) error {
	if id := vssReport.FindStringSubmatch(line); id != nil {
		// VSS-110-M repeats the month's days.
		v.inSummary = id[1] == "VSS-110"
		v.found, v.date = v.found || v.inSummary, ""
	}
	if !v.inSummary {
		return nil
	}
	if entity := vssEntity.FindStringSubmatch(line); entity != nil {
		v.entity, v.parents = entity[1], nil
	}
	if parent := vssParent.FindStringSubmatch(line); parent != nil && parent[1] != v.entity && len(v.parents) < 2 {
		v.parents = append(v.parents, parent[1])
	}
	if date := vssDate.FindStringSubmatch(line); date != nil {
		v.date = cmp.Or(v.date, date[1])
	}
	if code := vssCurrency.FindStringSubmatch(line); code != nil {
		v.code = code[1]
	}
	total := vssTotal.FindStringSubmatch(line)
	if total == nil {
		return nil
	}
	e := &entry{Line: Line{Number: number, Level: Network, Kind: Fee, Type: total[1], Account: v.entity}}
	if err := v.readColumns(e, total[2]); err != nil {
		return placed(number, err)
	}
	if e.Type == "NET SETTLEMENT AMOUNT" {
		if e.credit != v.credit || e.debit != v.debit {
			v.warn(number, "the net settlement is %s less %s, but the sections come to %s less %s",
				e.money(e.credit), e.money(e.debit), e.money(v.credit), e.money(v.debit))
		}
		v.sections, v.credit, v.debit = 0, 0, 0
		return nil
	}
	v.sections, v.credit, v.debit = v.sections+1, v.credit+e.credit, v.debit+e.debit
	if e.Type == "TOTAL INTERCHANGE VALUE" {
		e.Kind = Other
	}
	if err := v.setISOTime(e, v.date, ""); err != nil {
		return err
	}
	// Money moves once a day for the topmost entity.
	e.refer(v.parents...)
	topmost := v.entity
	if len(v.parents) > 0 {
		topmost = v.parents[len(v.parents)-1]
	}
	e.Payout, e.content = topmost+"/"+e.Time.Format(time.DateOnly), []string{e.Type}
	if v.totals = append(v.totals, e); len(v.totals) > maxVSSTotals {
		return faultAt(number, "the file has more than %d totals; split it", maxVSSTotals)
	}
	return nil
}

// readColumns reads the credit, debit and total that end a line. A count may come before them.
func (v *vss) readColumns(e *entry, text string) (err error) {
	if v.code == "" && v.currency == "" {
		return faultAt(0, "the report has no SETTLEMENT CURRENCY; set --currency")
	}
	if e.Currency, err = parseCurrency(cmp.Or(v.code, string(v.currency))); err != nil {
		return err
	}
	columns := strings.Fields(vssSide.Replace(text))
	if len(columns) != 3 && (len(columns) != 4 || e.Type != "TOTAL INTERCHANGE VALUE") {
		return faultAt(0, "%s is not followed by a credit, a debit and a total", e.Type)
	}
	var amounts [3]int64
	for i, column := range columns[len(columns)-3:] {
		if amounts[i], err = parseAmount(column, cmp.Or(v.mark, '.'), e.Currency); err != nil {
			return err
		}
	}
	e.credit, e.debit = max(amounts[0], -amounts[0]), max(amounts[1], -amounts[1])
	e.Gross, e.Net = e.credit-e.debit, e.credit-e.debit
	if amounts[2] != e.Net {
		v.warn(e.Number, "the total is %s, but credit less debit is %s", e.money(amounts[2]), e.money(e.Net))
	}
	return nil
}
