// Package drill runs a throw-away installation under traffic and faults, heals it, and judges it by what the
// processors did and what the clients were told.
package drill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/store"
)

const (
	// startPatience is how long a busy machine may take to start a node.
	startPatience = 2 * time.Minute
	// shortPatience takes the place of Config.Patience once waiting can no longer change the verdict.
	shortPatience = 5 * time.Second
)

// Config describes one run.
type Config struct {
	// Seed decides the orders and the faults, but not how they interleave.
	Seed uint64
	// Duration is how long traffic and faults last.
	Duration time.Duration
	// Patience is how long nothing may move afterwards, before what is still open counts as a breach.
	Patience   time.Duration
	Clients    int
	Processors []string
	// Progress is told once a second how things stand.
	Progress func(string)
}

// Processors lists the kinds that Config takes.
func Processors() []string { return slices.Sorted(maps.Keys(vendors)) }

// Report is the result of a run, or the sum of several.
type Report struct {
	OK         bool             `json:"ok"`
	Seeds      []uint64         `json:"seeds"`
	Processors []string         `json:"processors"`
	Redis      bool             `json:"redis"`
	Requests   int64            `json:"requests"`
	Faults     map[string]int64 `json:"faults"`
	Checks     []*Check         `json:"checks"`
	// Records is the directory in which a failed run leaves its logs and the orders concerned.
	Records string `json:"records,omitzero"`
}

// Add counts a later run in.
func (r *Report) Add(later *Report) {
	r.OK, r.Records = r.OK && later.OK, later.Records
	r.Seeds, r.Requests = append(r.Seeds, later.Seeds...), r.Requests+later.Requests
	for name, count := range later.Faults {
		r.Faults[name] += count
	}
	for i, c := range r.Checks {
		c.Checked += later.Checks[i].Checked
		c.Broken += later.Checks[i].Broken
		c.Examples = append(c.Examples, later.Checks[i].Examples...)
	}
}

// FaultCount sums the faults of all kinds.
func (r *Report) FaultCount() int64 { return sum(r.Faults) }

func sum(counts map[string]int64) (total int64) {
	for _, count := range counts {
		total += count
	}
	return total
}

type run struct {
	stage
	config             Config
	started, faultsEnd time.Time
	requests, visiting atomic.Int64

	mu          sync.Mutex
	orders      []*order
	faults      map[string]int64
	lastFault   string
	staleWrites []staleWrite
}

// Run makes one drill, with this program as its nodes. An error means that it reached no verdict.
func Run(ctx context.Context, config Config) (report *Report, err error) {
	for _, kind := range config.Processors {
		if _, known := vendors[kind]; !known {
			return nil, fmt.Errorf("there is no processor %q; there are %s", kind, strings.Join(Processors(), ", "))
		}
	}
	r := &run{config: config, started: time.Now(), faults: map[string]int64{}}
	if r.dir, err = os.MkdirTemp("", "semel-drill-"); err != nil {
		return nil, err
	}
	defer func() {
		r.close()
		if err == nil && report.OK || ctx.Err() != nil || len(r.nodes) == 0 && r.redis == nil {
			err = errors.Join(err, os.RemoveAll(r.dir))
		} else if err != nil {
			err = fmt.Errorf("%w (the logs are in %s)", err, r.dir)
		}
	}()
	config.Progress(fmt.Sprintf("seed %d: starting PostgreSQL and %d nodes", config.Seed, nodeCount))
	if err := r.open(ctx, config); err != nil {
		return nil, err
	}
	checks, err := r.exercise(ctx)
	if err != nil {
		return nil, err
	}
	for _, audit := range []func(context.Context) (*Check, error){r.reconcile, r.verify} {
		c, err := audit(ctx)
		if err != nil {
			return nil, err
		}
		checks = append(checks, c)
	}
	report = &Report{
		OK: !slices.ContainsFunc(checks, isBroken), Seeds: []uint64{config.Seed}, Processors: config.Processors, Redis: r.redis != nil,
		Requests: r.requests.Load(), Faults: r.faults, Checks: checks,
	}
	if report.OK {
		return report, nil
	}
	report.Records = r.dir
	return report, r.keepRecords(ctx, checks)
}

func isBroken(c *Check) bool { return c.Broken > 0 }

// exercise runs clients and saboteurs, and returns the verdict on what they leave behind.
func (r *run) exercise(ctx context.Context) ([]*Check, error) {
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	r.faultsEnd = time.Now().Add(r.config.Duration)
	repeat := func(shop *shop, play func(*visit, context.Context), pause time.Duration) {
		clients.Go(func() {
			for r.visit(ctx, shop, play); backoff.Sleep(ctx, pause) && time.Now().Before(r.faultsEnd); {
				r.visit(ctx, shop, play)
			}
		})
	}
	for _, shop := range r.shops {
		for _, script := range scripts {
			repeat(shop, script, 2*time.Second)
		}
	}
	for range r.config.Clients {
		repeat(nil, (*visit).browse, 0)
	}
	clients.Go(func() {
		for backoff.Sleep(ctx, time.Second) {
			r.config.Progress(r.status())
		}
	})

	lists := [][]fault{nodeFaults, databaseFaults, leaseFaults, remoteFaults}
	if r.redis != nil {
		lists = append(lists, redisFaults)
	}
	saboteurs, sabotage := errgroup.WithContext(ctx)
	for n, faults := range lists {
		s := &saboteur{r, rand.New(rand.NewPCG(^r.config.Seed, uint64(n)))}
		saboteurs.Go(func() error { return s.work(sabotage, faults) })
	}
	if err := saboteurs.Wait(); err != nil {
		return nil, err
	}
	return r.awaitVerdict(ctx)
}

func (r *run) count(fault string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults[fault]++
	r.lastFault = fault
}

func (r *run) status() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	doing := r.lastFault
	if time.Now().After(r.faultsEnd) {
		doing = fmt.Sprintf("settling, %d orders open", r.visiting.Load())
	}
	return fmt.Sprintf("%3.0f s %7d requests %4d faults  %s", time.Since(r.started).Seconds(), r.requests.Load(), sum(r.faults), doing)
}

// awaitVerdict judges until all is well, or nothing moves any more. A slow machine only makes it wait longer.
func (r *run) awaitVerdict(ctx context.Context) ([]*Check, error) {
	// A dead node's webhook endpoints would wait 25 s for their next owner.
	if _, err := r.Store.Pool.Exec(ctx, "UPDATE semel.outbox SET due_at = now() WHERE kind = 'webhook' AND leased"); err != nil {
		return nil, err
	}
	var last [2]int64
	for moved := time.Now(); backoff.Sleep(ctx, time.Second/2); {
		if now := [2]int64{r.visiting.Load(), int64(r.services.received())}; now != last {
			last, moved = now, time.Now()
		}
		still, atRest := time.Since(moved), r.visiting.Load() == 0 && r.processorCalls.Load() == 0
		if !atRest && still < shortPatience {
			continue
		}
		jobs, err := store.QueryOne(ctx, r.Store.Pool, pgx.RowTo[int],
			"SELECT count(*) FROM semel.outbox WHERE kind IN ('payment', 'saga', 'notice', 'webhook') AND parked IS NULL")
		var e *evidence
		if err == nil {
			e, err = r.gather(ctx)
		}
		if err != nil {
			if still > r.config.Patience {
				return nil, err
			}
			continue
		}
		checks := judge(e)
		hopeless := jobs == 0 && atRest || slices.ContainsFunc(checks, func(c *Check) bool { return c.lasting && isBroken(c) })
		if atRest && !slices.ContainsFunc(checks, isBroken) || hopeless && still > shortPatience || still > r.config.Patience {
			return checks, nil
		}
	}
	return nil, ctx.Err()
}

// insist repeats work that a busy machine may refuse.
func insist(ctx context.Context, work func() error) error {
	for deadline := time.Now().Add(startPatience); ; {
		if err := work(); err == nil || time.Now().After(deadline) || !backoff.Sleep(ctx, time.Second/5) {
			return err
		}
	}
}
