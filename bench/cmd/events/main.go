// Command events measures how events leave Semel: to Kafka beside Debezium, and to webhooks. Kafka and Debezium come
// from `.ci/run install`.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/alecthomas/kong"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/report"
	"github.com/semel/semel/bench/internal/rig"
)

type flags struct {
	Scenarios []string      `arg:"" default:"drain,latency,webhooks" enum:"drain,latency,webhooks" help:"drain, latency or webhooks."`
	Rounds    int           `default:"3"`
	Backlog   int           `default:"500000" help:"Events to drain to Kafka. Webhooks get a fifth as many."`
	Rate      int           `default:"2000" help:"Payments a second while latency is measured."`
	Duration  time.Duration `default:"10s" help:"Of one round of latency."`
	Semel     string        `type:"path" help:"A program to measure in place of a build of this tree."`
}

// shop is a stage with a node, and a merchant that has taken one payment.
type shop struct {
	flags
	*rig.Stage
	rig.Merchant
	program, tcpURL string
	server          *rig.Process
}

func main() {
	var f flags
	kong.Parse(&f)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := f.run(ctx); err != nil {
		log.Fatal(err)
	}
}

func (f flags) run(ctx context.Context) (err error) {
	r, err := rig.Start(ctx, rig.Options{Semel: f.Semel, Settings: map[string]string{"max_replication_slots": "32"}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	scenarios := map[string]func(*shop, context.Context) (*report.Table, error){"drain": (*shop).drain, "latency": (*shop).latency, "webhooks": (*shop).webhooks}
	for _, name := range f.Scenarios {
		stage, err := r.NewStage(ctx, rig.Setup{})
		if err != nil {
			return err
		}
		s := &shop{flags: f, Stage: stage, program: r.Semel, tcpURL: r.TCPURL()}
		var table *report.Table
		if err = s.open(ctx); err == nil {
			table, err = scenarios[name](s, ctx)
		}
		if err == nil {
			err = table.WriteMarkdown(os.Stdout)
		}
		if err = errors.Join(err, stage.Close()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (s *shop) open(ctx context.Context) (err error) {
	if s.Merchant, err = s.NewMerchant(ctx, "Bench"); err != nil {
		return err
	}
	if s.server, err = s.Serve(ctx); err != nil {
		return err
	}
	_, err = load.Run(ctx, load.Plan{Addr: s.server.Addr, Connections: 1, Duration: time.Minute, Requests: 1}, load.NewPayments(s.APIKey))
	return err
}

// fill commits copies of the first payment's event, each about a payment of its own, 50 to a transaction.
func (s *shop) fill(ctx context.Context, events int) error {
	_, err := s.DB.Exec(ctx, fmt.Sprintf(`DO $$
		DECLARE head bigint := (SELECT max(position) FROM semel.events);
		BEGIN
			FOR lowest IN 1..%d BY 50 LOOP
				SET LOCAL synchronous_commit = off;
				INSERT INTO semel.events
				SELECT (lpad(to_hex(n), 12, '0') || left(md5(n::text), 20))::uuid, n, now(), merchant, aggregatetype, 'pay_' || left(md5(n::text), 26), type,
				       replace(payload, substr(aggregateid, 5, 19), left(md5(n::text), 19))
				FROM semel.events, generate_series(head + lowest, head + least(lowest + 49, %[1]d)) n WHERE merchant = 1 AND position = 1;
				COMMIT;
			END LOOP;
		END $$`, events))
	if err == nil {
		_, err = s.DB.Exec(ctx, "CHECKPOINT")
	}
	return err
}

// await polls until done.
func await(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(25 * time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
	}
	return fmt.Errorf("waiting until %s: %w", what, ctx.Err())
}
