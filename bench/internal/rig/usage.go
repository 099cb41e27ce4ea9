package rig

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/prometheus/procfs"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
)

// clockTick is the unit of CPU time in /proc on every Linux port that Go has.
const clockTick = 10 * time.Millisecond

// Usage is what one part of the stage used.
type Usage struct {
	Name string
	CPU  time.Duration
	// PeakRSS is in bytes, since the process started. It says little of PostgreSQL, whose memory is shared.
	PeakRSS uint64
}

// Measurement is a run of load with what it cost.
type Measurement struct {
	load.Result
	Usage    []Usage
	WALBytes int64
}

// Measure runs load against a server and records what each process used meanwhile.
func (s *Stage) Measure(ctx context.Context, plan load.Plan, workload load.Workload) (m Measurement, err error) {
	var logStart string
	if err := s.DB.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn()::text").Scan(&logStart); err != nil {
		return m, err
	}
	before, err := s.Usage()
	if err != nil {
		return m, err
	}
	if m.Result, err = load.Run(ctx, plan, workload); err != nil {
		return m, err
	}
	if m.Usage, err = s.Usage(); err != nil {
		return m, err
	}
	for i := range before {
		m.Usage[i].CPU -= before[i].CPU
	}
	err = s.DB.QueryRow(ctx, "SELECT (pg_current_wal_insert_lsn() - $1::pg_lsn)::bigint", logStart).Scan(&m.WALBytes)
	return m, err
}

// Speed is the rate of counted replies under the given heading, then Latency.
func (m Measurement) Speed(heading string) []report.Figure {
	return append([]report.Figure{{Name: heading, Value: m.PerSecond()}}, m.Latency()...)
}

// Latency is that of counted replies, and how many requests did not count.
func (m Measurement) Latency() []report.Figure {
	return []report.Figure{
		{Name: "p50 ms", Value: m.Counted.Percentile(50)},
		{Name: "p99 ms", Value: m.Counted.Percentile(99)},
		{Name: "not counted", Value: float64(m.Missed())},
	}
}

// Cost is each process's CPU time per counted reply, and the server's peak memory.
func (m Measurement) Cost() []report.Figure {
	counted := float64(max(1, len(m.Counted)))
	figures := []report.Figure{{Name: "server peak MB"}, {Name: "WAL bytes", Value: float64(m.WALBytes) / counted}}
	for _, usage := range m.Usage {
		if usage.Name == Server {
			figures[0].Value = float64(usage.PeakRSS) / 1e6
		}
		figures = append(figures, report.Figure{Name: usage.Name + " µs", Value: float64(usage.CPU.Microseconds()) / counted})
	}
	return figures
}

// Usage is the use so far of this process, of PostgreSQL and of each process that the stage launched.
func (s *Stage) Usage() ([]Usage, error) {
	self, _, err := readUsage(Generator, os.Getpid())
	if err != nil {
		return nil, err
	}
	postgres, err := s.rig.postgresUsage()
	if err != nil {
		return nil, err
	}
	all := []Usage{self, postgres}
	for _, process := range s.processes {
		usage, _, err := readUsage(process.name, process.cmd.Process.Pid)
		if err != nil {
			return nil, fmt.Errorf("%s has gone; its log ends:\n%s", process.name, process.LogTail())
		}
		all = append(all, usage)
	}
	return all, nil
}

// postgresUsage adds up the postmaster, its living children and those that have ended.
func (r *Rig) postgresUsage() (Usage, error) {
	total, stat, err := readUsage(PostgreSQL, r.postmaster)
	if err != nil {
		return total, err
	}
	total.CPU += time.Duration(stat.CUTime+stat.CSTime) * clockTick
	processes, err := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PPID == r.postmaster {
			total.CPU += ownCPU(stat)
		}
	}
	return total, err
}

func readUsage(name string, pid int) (Usage, procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return Usage{}, procfs.ProcStat{}, err
	}
	stat, err := process.Stat()
	if err != nil {
		return Usage{}, stat, err
	}
	status, err := process.NewStatus()
	return Usage{Name: name, CPU: ownCPU(stat), PeakRSS: status.VmHWM}, stat, err
}

func ownCPU(stat procfs.ProcStat) time.Duration {
	return time.Duration(stat.UTime+stat.STime) * clockTick //nolint:gosec // Far from overflow.
}
