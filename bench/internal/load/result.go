package load

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"
)

// Result is what one run saw.
type Result struct {
	// Elapsed runs until the last reply.
	Elapsed time.Duration
	Sent    int
	// Unsent is how many of an open loop's requests never found a free connection.
	Unsent int
	// Statuses counts every reply.
	Statuses map[int]int
	// Counted holds the latency of each reply that the workload counted.
	Counted Latencies
	// Refused holds the time from sending to each 429 or 503.
	Refused Latencies
	// Surprise is the first reply that was not a success, for diagnosis.
	Surprise string
}

// PerSecond is the rate of counted replies.
func (r Result) PerSecond() float64 { return float64(len(r.Counted)) / r.Elapsed.Seconds() }

// Missed is the number of requests, sent or only scheduled, that did not count.
func (r Result) Missed() int { return r.Sent + r.Unsent - len(r.Counted) }

func (r *Result) record(reply Reply, counts bool, sinceDue, sinceSent time.Duration) {
	r.Sent++
	r.Statuses[reply.Status]++
	switch {
	case counts:
		r.Counted = append(r.Counted, sinceDue)
	case reply.Status == http.StatusServiceUnavailable || reply.Status == http.StatusTooManyRequests:
		r.Refused = append(r.Refused, sinceSent)
	}
	if r.Surprise == "" && reply.Status != http.StatusOK && reply.Status != http.StatusCreated {
		r.Surprise = fmt.Sprintf("%d %.300s", reply.Status, reply.Body)
	}
}

func (r *Result) finish(elapsed time.Duration, scheduled int) {
	r.Elapsed = elapsed
	r.Unsent = max(0, scheduled-r.Sent)
	slices.Sort(r.Counted)
	slices.Sort(r.Refused)
}

// Latencies are in ascending order.
type Latencies []time.Duration

// Percentile is by nearest rank, in milliseconds, and 0 if there are none.
func (l Latencies) Percentile(percent float64) float64 {
	if len(l) == 0 {
		return 0
	}
	rank := max(1, int(math.Ceil(percent*float64(len(l))/100)))
	return float64(l[rank-1]) / float64(time.Millisecond)
}
