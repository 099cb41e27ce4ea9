package relay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/semel/semel/internal/store"
)

const publication = "semel_events"

// slotOf is SQL for the name of a relay's slot. Slots are named across a cluster, which may hold several
// installations.
func slotOf(relayName string) string {
	return `format('semel_%s_%s', ` + relayName + `::text, (SELECT oid FROM pg_database WHERE datname = current_database()))`
}

var errNoLog = errors.New("logical replication is not available")

// refused marks the errors with which a server or a pooler says that it does not offer replication to us.
func refused(err error) error {
	var pgErr *pgconn.PgError
	// No privilege, no pg_hba.conf entry, an unknown startup parameter, or no slot left.
	if errors.As(err, &pgErr) && slices.Contains([]string{"42501", "28000", "08P01", "53400"}, pgErr.Code) {
		return fmt.Errorf("%w: %w", errNoLog, err)
	}
	return err
}

// logState is what the database says about replication.
type logState struct {
	WALLevel  string
	Published bool
	Slot      string
	// Usable means that the slot exists, has its log, and is of this epoch.
	Usable bool
	// HadSlot means that the relay has made one before.
	HadSlot bool
}

// openLog returns a replication connection and a slot that nobody else reads. made says that the slot is new.
func (p *publisher) openLog(ctx context.Context) (conn *pgconn.PgConn, slot string, made bool, err error) {
	state, err := store.QueryOne(ctx, p.store.Pool, pgx.RowToStructByPos[logState], `
		SELECT current_setting('wal_level'), EXISTS (SELECT FROM pg_publication WHERE pubname = $2), `+slotOf("name")+`,
		       coalesce(slot_epoch = $3 AND s.wal_status <> 'lost', false), slot_epoch IS NOT NULL
		FROM semel.relays LEFT JOIN pg_replication_slots s ON s.slot_name = `+slotOf("name")+` WHERE name = $1`, p.RelayName, publication, p.epoch)
	switch {
	case err != nil:
		return nil, "", false, err
	case state.WALLevel != "logical":
		return nil, "", false, fmt.Errorf("%w: wal_level is %s", errNoLog, state.WALLevel)
	case !state.Published:
		return nil, "", false, fmt.Errorf("%w: first run CREATE PUBLICATION %s FOR TABLE semel.events WITH (publish = 'insert')", errNoLog, publication)
	}
	if conn, err = p.dialLog(ctx); err != nil {
		return nil, "", false, refused(err)
	}
	if state.Usable {
		err = evictReader(ctx, p.store, p.RelayName)
	} else {
		if state.HadSlot {
			slog.Warn("the replication slot is lost; making another and repairing the gap from the event table", "slot", state.Slot)
		}
		err = p.makeSlot(ctx, conn, state.Slot)
	}
	if err != nil {
		_ = conn.Conn().Close()
	}
	return conn, state.Slot, !state.Usable, err
}

func (p *publisher) dialLog(ctx context.Context) (*pgconn.PgConn, error) {
	config := p.store.Pool.Config()
	if p.ReplicationURL != "" {
		var err error
		if config, err = store.PoolConfig(p.ReplicationURL); err != nil {
			return nil, err
		}
	}
	config.ConnConfig.RuntimeParams["replication"], config.ConnConfig.RuntimeParams["application_name"] = "database", "semel-relay"
	config.ConnConfig.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(bufio.NewReaderSize(&unhurried{Reader: r}, 256<<10), w)
	}
	return pgconn.ConnectConfig(ctx, &config.ConnConfig.Config)
}

// unhurried lets messages gather after a small read. The server writes each row by itself, and to be woken for each
// costs both sides more than the row does.
type unhurried struct {
	io.Reader
	small bool
}

func (u *unhurried) Read(into []byte) (int, error) {
	if u.small {
		time.Sleep(200 * time.Microsecond)
	}
	n, err := u.Reader.Read(into)
	u.small = n < 16<<10
	return n, err
}

func (p *publisher) makeSlot(ctx context.Context, conn *pgconn.PgConn, slot string) error {
	if err := dropSlot(ctx, p.store, p.RelayName); err != nil {
		return err
	}
	// This waits for the transactions that are open.
	_, err := pglogrepl.CreateReplicationSlot(ctx, conn, slot, "pgoutput", pglogrepl.CreateReplicationSlotOptions{SnapshotAction: "NOEXPORT_SNAPSHOT"})
	if err != nil {
		return refused(err)
	}
	_, err = p.store.Pool.Exec(ctx, `UPDATE semel.relays SET slot_epoch = $2 WHERE name = $1`, p.RelayName, p.epoch)
	return err
}

// evictReader ends the connection of a relay that has lost its lease and not let go, being frozen or cut off.
func evictReader(ctx context.Context, s *store.Store, name string) error {
	// A server process whose socket is full blocks on its farewell, and needs a second signal.
	for range 10 {
		tag, err := s.Pool.Exec(ctx, `SELECT pg_terminate_backend(active_pid, 200) FROM pg_replication_slots WHERE active AND slot_name = `+slotOf("$1"), name)
		if tag.RowsAffected() == 0 {
			return err
		}
	}
	return errors.New("the replication slot's last reader does not let go")
}

func dropSlot(ctx context.Context, s *store.Store, name string) error {
	if err := evictReader(ctx, s, name); err != nil {
		return err
	}
	_, err := s.Pool.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = `+slotOf("$1"), name)
	return err
}
