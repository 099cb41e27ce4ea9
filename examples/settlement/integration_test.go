//go:build integration

package main

import (
	"context"
	"flag"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/relay"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testkafka"
	"github.com/semel/semel/internal/testnode"
)

// victim is a process that is killed and started again.
type victim struct {
	t       *testing.T
	command func() *exec.Cmd
	running *exec.Cmd
	kills   int
}

func startVictim(t *testing.T, command func() *exec.Cmd) *victim {
	v := &victim{t: t, command: command}
	v.start()
	t.Cleanup(v.kill)
	return v
}

func (v *victim) start() {
	v.running = v.command()
	v.running.Stderr = v.t.Output()
	require.NoError(v.t, v.running.Start())
}

func (v *victim) kill() {
	_ = v.running.Process.Kill()
	require.EqualError(v.t, v.running.Wait(), "signal: killed", "it ended by itself")
	v.kills++
}

// restart waits for progress, so that each kill lands on a process that is at work.
func (v *victim) restart(what string, progress func() int64) {
	before := progress()
	testnode.Eventually(v.t, what+" makes progress", func() bool { return progress() > before })
	time.Sleep(rand.N(150 * time.Millisecond))
	v.kill()
	v.start()
}

func counter(t *testing.T, db *pgxpool.Pool, sql string) func() int64 {
	return func() (n int64) {
		require.NoError(t, db.QueryRow(context.Background(), sql).Scan(&n))
		return n
	}
}

var rounds = flag.Int("rounds", 9, "how often each relay and consumer is killed")

func TestEveryEventArrivesOnceWhileRelayBrokerAndConsumersAreKilled(t *testing.T) {
	program := filepath.Join(t.TempDir(), "settlement")
	built := testnode.Run(t, exec.Command("go", "build", "-o", program, "."))
	require.Zero(t, built.Status, built.Stderr)
	broker, shop := testkafka.Start(t, "semel.payment"), testnode.New(t)
	node := shop.Start()

	var relays [2]*victim
	for i := range relays {
		relays[i] = startVictim(t, func() *exec.Cmd {
			return shop.Command("relay", "--kafka-brokers="+broker.Addr, "--relay-lease=1s", "--log-level=warn")
		})
	}
	acknowledged := counter(t, shop.Store.Pool, `SELECT coalesce(sum(position), 0) FROM semel.relay_cursors`)
	type consumer struct {
		*victim
		db *pgxpool.Pool
	}
	consumers := map[string]consumer{}
	for _, args := range [][]string{{"kafka", "--brokers=" + broker.Addr}, {"feed", "--url=" + node.URL, "--api-key=" + node.APIKey}, webhookArgs(t, node.Client)} {
		url, db := newDatabase(t)
		consumers[args[0]] = consumer{startVictim(t, func() *exec.Cmd { return exec.Command(program, append(args, "--database-url="+url)...) }), db}
	}

	var (
		orders  atomic.Int64
		traders sync.WaitGroup
	)
	trading, stopTrading := context.WithCancel(t.Context())
	defer traders.Wait()
	defer stopTrading()
	for range 4 {
		traders.Go(func() {
			for backoff.Sleep(trading, 100*time.Millisecond) {
				trade(node.Client, int(orders.Add(1)))
			}
		})
	}
	for round := range *rounds {
		relays[0].restart("the relay", acknowledged)
		relays[1].restart("the relay", acknowledged)
		for source, c := range consumers {
			c.restart("the consumer of "+source, counter(t, c.db, `SELECT count(*) FROM settlement.lines`))
		}
		switch round {
		case 2, 6:
			// Relays die too, with records that the dead broker has not acknowledged.
			broker.Kill()
			require.NoError(t, broker.Start())
			for _, r := range relays[:round/3] {
				time.Sleep(time.Second)
				r.kill()
				r.start()
			}
			require.NoError(t, broker.CreateTopics(t.Context(), testkafka.Partitions, "semel.payment"))
		case 4:
			// One of the two is the active relay. It wakes up deposed, with records to send.
			for _, r := range relays {
				thaw := testenv.Freeze(t, r.running.Process)
				frozenAt := int64(len(shop.Payloads(shop.Merchant)))
				testnode.Eventually(t, "the other relay has taken over", func() bool { return acknowledged() > frozenAt })
				thaw()
			}
		}
	}
	stopTrading()
	traders.Wait()

	for source, c := range consumers {
		requireSettled(t, shop, c.db)
		// A webhook that is retried may come after a later one.
		if source != "webhook" {
			requireInOrder(t, c.db)
		}
	}
	statuses, err := relay.Statuses(t.Context(), shop.Store)
	require.NoError(t, err)
	require.NotEmpty(t, statuses[0].Slot, "the relays read the log")
	t.Logf("%d orders; %d kills of relays, 2 of the broker, %d of each consumer", orders.Load(), relays[0].kills+relays[1].kills, *rounds)
}
