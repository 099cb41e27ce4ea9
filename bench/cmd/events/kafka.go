package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/prometheus/procfs"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/internal/testkafka"
)

const partitions = 6

// The parallel collector has the best throughput on two cores.
var brokerJVM, connectJVM = []string{"-Xms512m", "-Xmx512m"}, []string{"-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"}

// publisher is a running relay or Kafka Connect.
type publisher struct {
	pid  int
	stop func()
}

// startRelay publishes to the topic <name>.payment.
func (s *shop) startRelay(broker *testkafka.Broker, name, source string) (publisher, error) {
	cmd := exec.Command(s.program, "relay", "--kafka-brokers="+broker.Addr, "--relay-name="+name, "--topic-prefix="+name+".", "--relay-source="+source, "--log-level=warn")
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = s.Env(), os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return publisher{}, err
	}
	return publisher{cmd.Process.Pid, func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	}}, nil
}

func (s *shop) startDebezium(broker *testkafka.Broker, name string) (publisher, error) {
	connect, err := broker.StartDebezium(s.tcpURL, connectJVM, map[string]string{
		"slot.name": name, "snapshot.mode": "no_data", "transforms.outbox.route.topic.replacement": name + ".${routedByValue}",
		"database.dbname": s.DB.Config().ConnConfig.Database,
	})
	if err != nil {
		return publisher{}, err
	}
	return publisher{connect.PID(), connect.Kill}, nil
}

// contender is one way to drain the backlog. prepare runs before the backlog exists.
type contender struct {
	row, name string
	prepare   func() error
	start     func() (publisher, error)
}

func (s *shop) drain(ctx context.Context) (*report.Table, error) {
	s.server.Kill()
	broker, err := testkafka.StartBroker(s.Dir, brokerJVM)
	if err != nil {
		return nil, err
	}
	defer broker.Kill()
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	stored := func(name string) (total int64, err error) {
		ends, err := kadm.NewClient(client).ListEndOffsets(ctx, name+".payment")
		ends.Each(func(end kadm.ListedOffset) { total += max(end.Offset, 0) })
		return total, err
	}
	relay := func(row, source string, round int) contender {
		name := fmt.Sprint(source, round)
		start := func() (publisher, error) { return s.startRelay(broker, name, source) }
		return contender{row, name, func() error {
			first, err := start()
			if err != nil {
				return err
			}
			defer first.stop()
			return await(ctx, "the relay has begun", func() (bool, error) { n, err := stored(name); return n > 0, err })
		}, start}
	}
	// The relay goes first, and so meets the colder broker.
	var contenders []contender
	for round := range s.Rounds {
		name := fmt.Sprint("debezium", round)
		contenders = append(contenders, relay("semel relay, from the log", "log", round), relay("semel relay, from the table", "table", round),
			contender{"Debezium", name, func() error {
				_, err := s.DB.Exec(ctx, `SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, name)
				return err
			}, func() (publisher, error) { return s.startDebezium(broker, name) }})
	}
	for _, c := range contenders {
		if err := broker.CreateTopics(ctx, partitions, c.name+".payment"); err != nil {
			return nil, err
		}
		if err := c.prepare(); err != nil {
			return nil, err
		}
	}
	if err := s.fill(ctx, s.Backlog); err != nil {
		return nil, err
	}
	table := &report.Table{
		Title:  fmt.Sprintf("Draining %d events to Kafka", s.Backlog),
		Method: "One backlog, one broker, one contender at a time. The clock runs from the first record at the broker to the last, so start-up is not counted.",
	}
	for _, c := range contenders {
		figures, err := timeDrain(ctx, c, int64(s.Backlog), stored)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.row, err)
		}
		log.Print(c.row, figures)
		table.Add(c.row, figures...)
	}
	return table, nil
}

func timeDrain(ctx context.Context, c contender, backlog int64, stored func(string) (int64, error)) ([]report.Figure, error) {
	before, err := stored(c.name)
	if err != nil {
		return nil, err
	}
	running, err := c.start()
	if err != nil {
		return nil, err
	}
	defer running.stop()
	var (
		began        time.Time
		first, total int64
	)
	err = await(ctx, "the backlog is drained", func() (done bool, err error) {
		if total, err = stored(c.name); began.IsZero() && total > before {
			began, first = time.Now(), total
		}
		return total >= before+backlog, err
	})
	if err == nil && total != before+backlog {
		err = fmt.Errorf("%d records for %d events", total-before, backlog)
	}
	if err != nil {
		return nil, err
	}
	took := time.Since(began)
	process, err := procfs.NewProc(running.pid)
	if err != nil {
		return nil, err
	}
	status, statusErr := process.NewStatus()
	stat, statErr := process.Stat()
	return []report.Figure{
		{Name: "events/s", Value: float64(total-first) / took.Seconds()}, {Name: "seconds", Value: took.Seconds()}, {Name: "peak MB", Value: float64(status.VmHWM) / 1e6},
		{Name: "own CPU seconds", Value: stat.CPUTime()},
	}, errors.Join(statusErr, statErr)
}

func (s *shop) latency(ctx context.Context) (*report.Table, error) {
	broker, err := testkafka.StartBroker(s.Dir, brokerJVM)
	if err != nil {
		return nil, err
	}
	defer broker.Kill()
	if err := broker.CreateTopics(ctx, partitions, "live.payment"); err != nil {
		return nil, err
	}
	consumer, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr), kgo.ConsumeTopics("live.payment"))
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	table := &report.Table{
		Title:  fmt.Sprintf("From commit to Kafka at %d payments a second", s.Rate),
		Method: "From the event's created_at, which is taken before its commit is queued, until a consumer has it from the broker. The rounds that warm up the broker and the relay are left out.",
	}
	warmUps := 2
	for _, source := range []string{"log", "table"} {
		relay, err := s.startRelay(broker, "live", source)
		if err != nil {
			return nil, err
		}
		for round := -warmUps; round < s.Rounds && err == nil; round++ {
			var figures []report.Figure
			if figures, err = s.timeLatency(ctx, consumer); round >= 0 {
				table.Add("semel relay, from the "+source, figures...)
			}
			log.Print(source, figures)
		}
		warmUps = 1
		if relay.stop(); err != nil {
			return nil, err
		}
	}
	return table, nil
}

func (s *shop) timeLatency(ctx context.Context, consumer *kgo.Client) ([]report.Figure, error) {
	var (
		result load.Result
		want   atomic.Int64
		lags   load.Latencies
	)
	want.Store(math.MaxInt64)
	began := time.Now().Truncate(time.Millisecond)
	ctx, cancel := context.WithTimeout(ctx, s.Duration+time.Minute)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		result, err = load.Run(ctx, load.Plan{Addr: s.server.Addr, Connections: 256, Duration: s.Duration, Rate: s.Rate}, load.NewPayments(s.APIKey))
		want.Store(int64(len(result.Counted)))
		return err
	})
	group.Go(func() error {
		for int64(len(lags)) < want.Load() && ctx.Err() == nil {
			polling, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			records, arrived := consumer.PollFetches(polling).Records(), time.Now()
			cancel()
			for _, record := range records {
				var event struct {
					CreatedAt time.Time `json:"created_at"`
				}
				if err := json.Unmarshal(record.Value, &event); err != nil {
					return err
				}
				if !event.CreatedAt.Before(began) {
					lags = append(lags, arrived.Sub(event.CreatedAt))
				}
			}
		}
		return ctx.Err()
	})
	err := group.Wait()
	slices.Sort(lags)
	return []report.Figure{
		{Name: "p99 ms", Value: lags.Percentile(99)}, {Name: "p50 ms", Value: lags.Percentile(50)}, {Name: "max ms", Value: lags.Percentile(100)},
		{Name: "payments/s", Value: result.PerSecond()}, {Name: "payment p99 ms", Value: result.Counted.Percentile(99)},
	}, err
}
