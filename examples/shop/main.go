// Command shop is a small shop whose checkout is a saga. It starts a PostgreSQL and a Semel of its own, and erases
// both when it stops. Only this file uses Semel's internals: the rest is what any shop would write.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/client"
	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/keyring"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8090", "the shop's address, on loopback")
	patience := flag.Duration("patience", 15*time.Minute, "how long a buyer has for a challenge")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := run(ctx, *listen, *patience, func(s *shop, semel client.Config) {
		fmt.Printf("The shop is open at %s\n\nWhat was really charged: %s/sandbox/effects\nThe sagas: curl %[2]s/v1/sagas -H 'Authorization: Bearer %s'\n",
			s.url, semel.URL, semel.APIKey)
	})
	if err != nil {
		log.Fatal(err)
	}
}

// run serves the shop until ctx ends.
func run(ctx context.Context, listen string, patience time.Duration, ready func(*shop, client.Config)) error {
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -listen", err)
	}
	defer listener.Close()
	dir, err := os.MkdirTemp("", "semel-shop-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	postgres, err := localdb.Start(ctx, dir, localdb.Options{Temporary: true})
	if err != nil {
		return err
	}
	defer postgres.Stop()
	semel, stopSemel, err := startSemel(ctx, app.Config{DataDir: dir, DatabaseURL: postgres.URL(), EncryptionKeys: keyring.Generate()})
	if err != nil {
		return err
	}
	defer stopSemel()

	s := &shop{url: "http://" + listener.Addr().String(), patience: max(patience, time.Second)}
	if s.semel, err = client.New(semel); err != nil {
		return err
	}
	// The shop shares the server only for convenience: it reads none of Semel's tables.
	if s.db, err = pgxpool.New(ctx, postgres.URL()); err != nil {
		return err
	}
	defer s.db.Close()
	routes, err := s.open(ctx)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	ready(s, semel)
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// startSemel does what `semel merchant create` and `semel serve` do.
func startSemel(ctx context.Context, database app.Config) (semel client.Config, stop func(), err error) {
	command, err := app.Open(ctx, database, app.ProcessorConfig{})
	if err != nil {
		return semel, nil, err
	}
	_, key, err := command.Store.CreateMerchant(ctx, store.System, "Once & Only", false)
	command.Close()
	var config app.ServeConfig
	if err == nil {
		_, err = kong.Must(&config).Parse([]string{"--listen=127.0.0.1:0"})
	}
	if err != nil {
		return semel, nil, err
	}
	config.Config = database

	ctx, cancel := context.WithCancel(ctx)
	output, input := io.Pipe()
	go func() { input.CloseWithError(app.Serve(ctx, config, input)) }()
	welcome := bufio.NewReader(output)
	stop = func() {
		cancel()
		_, _ = io.Copy(io.Discard, welcome) // It ends when the node has stopped.
	}
	line, err := welcome.ReadString('\n')
	if err != nil {
		stop()
		return semel, nil, fmt.Errorf("starting Semel: %w", err)
	}
	return client.Config{URL: strings.TrimSpace(line[strings.Index(line, "http"):]), APIKey: key.Secret}, stop, nil
}
