// Command settlement keeps, in its own database, the money that is due from the processors before their fees. It
// takes Semel's events from the feed, a webhook or Kafka, and may be killed at any moment.
package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel/semel/inbox"
	"github.com/semel/semel/inbox/kafka"
)

type flags struct {
	DatabaseURL string `required:"" env:"DATABASE_URL" help:"Settlement's own PostgreSQL."`

	Feed    fromFeed    `cmd:"" help:"Follow GET /v1/events."`
	Webhook fromWebhook `cmd:"" help:"Serve a webhook endpoint."`
	Kafka   fromKafka   `cmd:"" help:"Consume the topic semel.payment."`
}

type fromFeed struct {
	URL    string `default:"http://127.0.0.1:8080"`
	APIKey string `required:"" env:"SEMEL_API_KEY"`
}

func (f fromFeed) Run(ctx context.Context, box *inbox.Inbox) error {
	return box.Follow(ctx, inbox.Feed{URL: f.URL, APIKey: f.APIKey})
}

type fromWebhook struct {
	Listen string `default:"127.0.0.1:8090"`
	Secret string `required:"" env:"SEMEL_WEBHOOK_SECRET"`
}

func (f fromWebhook) Run(ctx context.Context, box *inbox.Inbox) error {
	handler, err := box.Webhook(f.Secret)
	if err != nil {
		return err
	}
	server := &http.Server{Addr: f.Listen, Handler: handler, ReadTimeout: 30 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return server.ListenAndServe()
}

type fromKafka struct {
	Brokers  []string `default:"127.0.0.1:9092"`
	Instance string   `default:"settlement-1" help:"Differs between replicas. One that restarts under its name gets its partitions back at once."`
}

func (f fromKafka) Run(ctx context.Context, box *inbox.Inbox) error {
	return kafka.Consume(ctx, box, kgo.SeedBrokers(f.Brokers...), kgo.ConsumeTopics("semel.payment"), kgo.ConsumerGroup("settlement"), kgo.InstanceID(f.Instance))
}

func run(ctx context.Context, args []string) error {
	var f flags
	command, err := kong.Must(&f, kong.BindTo(ctx, (*context.Context)(nil))).Parse(args)
	if err != nil {
		return err
	}
	pool, err := pgxpool.New(ctx, f.DatabaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, schema); err != nil {
		return err
	}
	if err := inbox.Migrate(ctx, pool); err != nil {
		return err
	}
	return command.Run(inbox.New(pool, "settlement", settle))
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Args[1:]); err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		log.Fatal(err)
	}
}
