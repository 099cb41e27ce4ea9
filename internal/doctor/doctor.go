// Package doctor examines an installation, changes nothing, and says what to change.
package doctor

import "fmt"

// Status grades a finding.
type Status string

const (
	// OK needs nothing.
	OK Status = "ok"
	// Warn is a risk that an operator may have chosen to take.
	Warn Status = "warn"
	// Fail can lose acknowledged payments, or keeps new ones from being taken.
	Fail Status = "fail"
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitzero"`
}

// check gathers the findings under one name.
type check struct {
	name     string
	findings []Finding
}

func (c *check) add(status Status, fix, format string, args ...any) {
	c.findings = append(c.findings, Finding{Check: c.name, Status: status, Detail: fmt.Sprintf(format, args...), Fix: fix})
}

// orElse returns the problems found or, if there are none, what is well.
func (c *check) orElse(format string, args ...any) []Finding {
	if len(c.findings) == 0 {
		c.add(OK, "", format, args...)
	}
	return c.findings
}
