package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/store"
)

const (
	lagBytesMax       = 64 << 20
	slotBytesMax      = 1 << 30
	snapshotAgeMax    = 15 * time.Minute
	clockSkewMax      = 2 * time.Second
	transactionAgeMax = 1_000_000_000 // PostgreSQL stops writing near twice this.
)

// server is what PostgreSQL says of itself.
type server struct {
	Settings        map[string]string `json:"settings"`
	InRecovery      bool              `json:"in_recovery"`
	Standbys        []standby         `json:"standbys"`
	Slots           []slot            `json:"slots"`
	Unlogged        []string          `json:"unlogged"`
	SnapshotSeconds float64           `json:"snapshot_seconds"`
	TransactionAge  int64             `json:"transaction_age"`
	ConnectionsUsed float64           `json:"connections_used"`
	Now             time.Time         `json:"now"`
	skew            time.Duration
}

type standby struct {
	Name string `json:"name"`
	// SyncState is empty for a role that may not see it.
	SyncState string `json:"sync_state"`
	LagBytes  int64  `json:"lag_bytes"`
}

type slot struct {
	Name      string `json:"name"`
	Logical   bool   `json:"logical"`
	Active    bool   `json:"active"`
	WALStatus string `json:"wal_status"`
	HeldBytes int64  `json:"held_bytes"`
}

const serverQuery = `
WITH wal AS (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END AS head)
SELECT json_build_object(
    'settings', (SELECT json_object_agg(name, setting) FROM pg_settings),
    'in_recovery', pg_is_in_recovery(),
    'standbys', (
        SELECT json_agg(json_build_object('name', application_name, 'sync_state', sync_state, 'lag_bytes', head - flush_lsn))
        FROM pg_stat_replication WHERE state IS DISTINCT FROM 'backup'
            AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = pid AND slot_type = 'logical')),
    'slots', (
        SELECT json_agg(json_build_object('name', slot_name, 'logical', slot_type = 'logical', 'active', active,
            'wal_status', wal_status, 'held_bytes', head - restart_lsn))
        FROM pg_replication_slots),
    'unlogged', ARRAY(
        SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname IN ('semel', 'idempotency') AND relkind = 'r' AND relpersistence = 'u'),
    'snapshot_seconds', (
        SELECT extract(epoch FROM now() - min(xact_start)) FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend'
            AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)),
    'transaction_age', (SELECT max(age(datfrozenxid)) FROM pg_database),
    'connections_used', (SELECT sum(numbackends) / current_setting('max_connections')::float FROM pg_stat_database),
    'now', clock_timestamp()
)::text FROM wal`

// Postgres checks durability, replication, slots and upkeep.
func Postgres(ctx context.Context, db store.Querier) ([]Finding, error) {
	var s server
	asked := time.Now()
	text, err := store.QueryOne(ctx, db, pgx.RowTo[[]byte], serverQuery)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &s); err != nil {
		return nil, err
	}
	s.skew = max(asked.Sub(s.Now), time.Until(s.Now), 0) // However long the query took.
	return s.findings(), nil
}

func (s server) findings() []Finding {
	return slices.Concat(s.primary(), s.durability(), s.replication(), s.slots(), s.upkeep())
}

func set(name, value string) string {
	return fmt.Sprintf("ALTER SYSTEM SET %s = '%s'; SELECT pg_reload_conf();", name, value)
}

func (s server) primary() []Finding {
	c := check{name: "database"}
	if s.InRecovery || s.Settings["default_transaction_read_only"] == "on" {
		c.add(Fail, "Point SEMEL_DATABASE_URL at the primary, or list every host in it.", "the server is read-only")
	}
	if s.skew > clockSkewMax {
		c.add(Warn, "Run NTP on both machines: webhook signatures and resend windows go by the clock.",
			"its clock and this machine's differ by %s", s.skew.Round(time.Second))
	}
	version, _, _ := strings.Cut(s.Settings["server_version"], " ")
	return c.orElse("PostgreSQL %s, primary", version)
}

func (s server) durability() []Finding {
	c := check{name: "durability"}
	for _, name := range []string{"fsync", "full_page_writes"} {
		if s.Settings[name] != "on" {
			c.add(Fail, set(name, "on"), "%s is off, so a power cut can lose or corrupt acknowledged payments", name)
		}
	}
	if s.Settings["synchronous_commit"] == "off" {
		c.add(Warn, set("synchronous_commit", "on"),
			"synchronous_commit is off; payments override it, but a crash can undo other changes, such as a revoked key")
	}
	for _, table := range s.Unlogged {
		c.add(Fail, "ALTER TABLE "+table+" SET LOGGED;", "%s is unlogged, so a crash empties it", table)
	}
	if s.Settings["data_checksums"] != "on" {
		c.add(Warn, "Stop the server and run pg_checksums --enable.", "data checksums are off, so a damaged page can go unnoticed")
	}
	return c.orElse("fsync, synchronous_commit, full_page_writes and data checksums are on")
}

func (s server) replication() []Finding {
	if s.InRecovery {
		return nil
	}
	c := check{name: "replication"}
	var synchronous, hidden int
	for _, standby := range s.Standbys {
		switch standby.SyncState {
		case "sync", "quorum":
			synchronous++
		case "":
			hidden++
		}
		if standby.LagBytes > lagBytesMax {
			c.add(Warn, "Look at that standby's disk and network.", "standby %q is %d MB behind", standby.Name, standby.LagBytes>>20)
		}
	}
	names := s.Settings["synchronous_standby_names"]
	switch required := standbysRequired(names); {
	case hidden > 0:
		c.add(Warn, "GRANT pg_monitor TO the role in SEMEL_DATABASE_URL.", "this role may not see the state of %d standbys", hidden)
	case required > 0 && s.Settings["synchronous_commit"] == "local":
		c.add(Warn, set("synchronous_commit", "on"), "synchronous_commit is local, so commits do not wait for the standbys")
	case synchronous < required:
		c.add(Fail, "Bring a standby back, or change synchronous_standby_names.",
			"commits are blocked: %q needs %d synchronous standbys and has %d", names, required, synchronous)
	case len(s.Standbys) == 0:
		c.add(Warn, "Add a synchronous standby, unless the storage itself is replicated; see docs/database.md.",
			"there is no standby, so losing this disk loses everything since the last backup")
	case synchronous == 0:
		c.add(Warn, set("synchronous_standby_names", "ANY 1 (*)"),
			"every standby is asynchronous, so a promotion can lose the last acknowledged payments")
	}
	return c.orElse("%d of %d standbys are synchronous", synchronous, len(s.Standbys))
}

// standbysRequired reads the count in "ANY 2 (a, b, c)", "FIRST 2 (...)", "2 (...)" or a bare list, which means 1.
func standbysRequired(names string) int {
	if strings.TrimSpace(names) == "" {
		return 0
	}
	count := 1
	if before, _, counted := strings.Cut(names, "("); counted {
		_, _ = fmt.Sscan(strings.TrimLeft(strings.ToUpper(before), "ANYFIRST "), &count)
	}
	return count
}

func (s server) slots() []Finding {
	c := check{name: "slots"}
	for _, slot := range s.Slots {
		drop := fmt.Sprintf("SELECT pg_drop_replication_slot('%s');", slot.Name)
		switch {
		case slot.WALStatus == "lost":
			c.add(Fail, drop+" Then start its reader from a new snapshot.", "slot %s has lost log that its reader needs", slot.Name)
		case !slot.Active:
			c.add(Warn, "Start its reader, or: "+drop, "slot %s has no reader and holds %d MB of log", slot.Name, slot.HeldBytes>>20)
		case slot.HeldBytes > slotBytesMax || slot.WALStatus == "unreserved":
			c.add(Warn, "Find what slows its reader.", "slot %s is %d MB behind", slot.Name, slot.HeldBytes>>20)
		}
	}
	if len(s.Slots) > 0 && s.Settings["max_slot_wal_keep_size"] == "-1" {
		c.add(Warn, set("max_slot_wal_keep_size", "8GB"), "a slot whose reader has stopped can fill the disk")
	}
	return c.orElse("%d replication slots, none behind", len(s.Slots))
}

func (s server) upkeep() []Finding {
	c := check{name: "upkeep"}
	if s.Settings["autovacuum"] != "on" {
		c.add(Fail, set("autovacuum", "on"), "autovacuum is off, so the outbox and the key table grow without end")
	}
	if age := time.Duration(s.SnapshotSeconds) * time.Second; age > snapshotAgeMax {
		c.add(Warn, "Find it in pg_stat_activity, by xact_start.", "a transaction has been open for %s, which keeps vacuum from cleaning the outbox", age)
	}
	if s.TransactionAge > transactionAgeMax {
		c.add(Fail, "Run VACUUM in every database.", "the oldest unfrozen row is %d transactions old; writes stop at about 2 billion", s.TransactionAge)
	}
	if s.ConnectionsUsed > 0.8 {
		c.add(Warn, "Raise max_connections, or put PgBouncer in front.", "%.0f%% of max_connections are in use", 100*s.ConnectionsUsed)
	}
	return c.orElse("autovacuum is on, and nothing holds it back")
}
