// Command sizing measures what one payment takes in PostgreSQL, its log, Redis and a backup.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/bench/internal/load"
	"github.com/semel/semel/bench/internal/rig"
)

func main() {
	payments := flag.Int("payments", 100_000, "how many to make")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *payments)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, payments int) error {
	dir, err := os.MkdirTemp("/var/tmp", "semel-sizing-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	r, err := rig.Start(ctx, rig.Options{DataDir: filepath.Join(dir, "data")})
	if err != nil {
		return err
	}
	defer r.Close()
	// The built-in database's own name, so that semel backup finds it.
	stage, err := r.NewStage(ctx, rig.Setup{Kept: "semel", Redis: true})
	if err != nil {
		return err
	}
	defer stage.Close()
	merchant, err := stage.NewMerchant(ctx, "Shop")
	if err != nil {
		return err
	}
	server, err := stage.Serve(ctx)
	if err != nil {
		return err
	}
	workload := load.NewPayments(merchant.APIKey)
	measured, err := stage.Measure(ctx, load.Plan{Addr: server.Addr, Connections: 256, Duration: time.Hour, Requests: payments}, workload)
	if err != nil {
		return err
	}
	made := len(workload.Acknowledged())
	row := func(name string, bytes int64) { fmt.Printf("| %s | %.0f |\n", name, float64(bytes)/float64(made)) }

	fmt.Printf("| Over %d payments | Bytes each |\n|---|--:|\n", made)
	if err := tableSizes(ctx, stage, made, row); err != nil {
		return err
	}
	row("Write-ahead log", measured.WALBytes)
	cached, err := redisBytes(ctx, stage.RedisURL)
	if err != nil {
		return err
	}
	row("Redis", cached)

	file := filepath.Join(dir, "backup")
	backup, err := timed(ctx, stage, "backup", file, "--data-dir", filepath.Join(dir, "data"))
	if err != nil {
		return err
	}
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	row("Backup", info.Size())
	restore, err := timed(ctx, stage, "restore", file, "--data-dir", filepath.Join(dir, "restored"))
	fmt.Printf("\nThe backup took %.1f s, and its restore %.1f s.\n", backup.Seconds(), restore.Seconds())
	return err
}

// tableSizes reports the tables that grow with payments, indexes and dead rows included.
func tableSizes(ctx context.Context, stage *rig.Stage, payments int, row func(string, int64)) error {
	rows, _ := stage.DB.Query(ctx, `
		SELECT oid::regclass::text, pg_total_relation_size(oid) FROM pg_class
		WHERE relkind = 'r' AND relnamespace::regnamespace::text IN ('semel', 'idempotency')
		  AND pg_total_relation_size(oid) > 5 * $1::bigint ORDER BY 1`, payments)
	var name string
	var bytes int64
	_, err := pgx.ForEachRow(rows, []any{&name, &bytes}, func() error { row(name, bytes); return nil })
	return err
}

func redisBytes(ctx context.Context, url string) (int64, error) {
	info, err := exec.CommandContext(ctx, "redis-cli", "-u", url, "INFO", "memory").Output()
	match := regexp.MustCompile(`used_memory:(\d+)`).FindSubmatch(info)
	if match == nil {
		return 0, fmt.Errorf("redis-cli did not report used_memory: %w", err)
	}
	return strconv.ParseInt(string(match[1]), 10, 64)
}

// timed runs a command on the built-in database.
func timed(ctx context.Context, stage *rig.Stage, args ...string) (time.Duration, error) {
	began := time.Now()
	_, err := stage.Semel(ctx, append(args, "--database-url=")...)
	return time.Since(began), err
}
