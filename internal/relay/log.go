package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/store"
)

const (
	auditEvery = 2 * time.Second
	// Every status asks for a reply, so a connection that stays silent this long is dead. A server that is busy
	// decoding answers within half of wal_sender_timeout.
	longestSilence = time.Minute
)

// logReader follows a slot.
type logReader struct {
	*publisher
	conn *pgconn.PgConn
	// columns are the places in a row of eventColumns.
	columns       [len(eventColumns)]int
	inTransaction bool
	// read is the end of the last transaction, or of the log if the server has said that nothing else is ours.
	read pglogrepl.LSN

	mark mark
	// visible is where the table is known to have got to.
	visible store.EventHeads
}

// mark checks the log against the table: once the log has been read up to LSN, each merchant must be at its head.
type mark struct {
	heads store.EventHeads
	LSN   pglogrepl.LSN
	// Synchronous says that commits wait for a standby.
	Synchronous bool
	takenAt     time.Time
}

var eventColumns = [...]string{"id", "merchant", "position", "aggregatetype", "aggregateid", "type", "payload"}

func (r *relay) followLog(ctx context.Context, p *publisher) error {
	conn, slot, made, err := p.openLog(ctx)
	if err != nil {
		return err
	}
	defer conn.Conn().Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Conn().Close() })()
	slog.Info("the relay is active", "relay", r.RelayName, "source", "log", "slot", slot)
	l := &logReader{publisher: p, conn: conn}
	if err := l.takeMark(ctx); err != nil {
		return err
	}
	// Whatever was committed before the slot is in the table by now.
	if made {
		if err := p.catchUp(ctx, l.mark.heads.Positions); err != nil {
			return err
		}
	}
	err = pglogrepl.StartReplication(ctx, conn, slot, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'"},
	})
	for heard := time.Now(); err == nil; {
		var messages int
		if messages, err = l.receive(ctx, time.Now().Add(checkpointEvery)); messages > 0 {
			heard = time.Now()
		} else if err == nil && time.Since(heard) > longestSilence {
			err = errors.New("the replication connection has gone silent")
		}
		if err == nil {
			err = l.keepUp(ctx)
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// receive handles messages until a deadline.
func (l *logReader) receive(ctx context.Context, deadline time.Time) (messages int, err error) {
	// One deadline for the socket is much cheaper than a context for each message.
	if err := l.conn.Conn().SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	for ; err == nil && time.Now().Before(deadline); messages++ {
		var message pgproto3.BackendMessage
		if message, err = l.conn.ReceiveMessage(context.Background()); pgconn.Timeout(err) {
			return messages, nil
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			err = l.handle(ctx, message.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the database has ended replication")
		}
	}
	return messages, err
}

func (l *logReader) handle(ctx context.Context, data []byte) error {
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		// Confirming this keeps the slot moving while only other tables change.
		if !l.inTransaction {
			l.read = max(l.read, keepalive.ServerWALEnd)
		}
		return err
	}
	record, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return err
	}
	message, err := pglogrepl.Parse(record.WALData)
	switch message := message.(type) {
	case *pglogrepl.RelationMessage:
		for i, name := range eventColumns {
			l.columns[i] = slices.IndexFunc(message.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == name })
			if l.columns[i] < 0 {
				return fmt.Errorf("publication %s must hold semel.events alone, with all its columns", publication)
			}
		}
	case *pglogrepl.BeginMessage:
		l.inTransaction = true
	case *pglogrepl.InsertMessage:
		return l.insert(ctx, message.Tuple.Columns)
	case *pglogrepl.CommitMessage:
		l.inTransaction, l.read = false, message.TransactionEndLSN
	}
	return err
}

func (l *logReader) insert(ctx context.Context, row []*pglogrepl.TupleDataColumn) error {
	column := func(i int) []byte { return row[l.columns[i]].Data }
	eventID, idErr := uuid.ParseBytes(column(0))
	number, merchantErr := strconv.ParseInt(string(column(1)), 10, 32)
	position, positionErr := strconv.ParseInt(string(column(2)), 10, 64)
	if err := errors.Join(idErr, merchantErr, positionErr); err != nil {
		return err
	}
	merchant := int32(number)
	if position <= l.sent[merchant] {
		return nil
	}
	gap := position > l.sent[merchant]+1
	if gap || l.mark.Synchronous {
		if err := l.awaitVisible(ctx, merchant, position); err != nil {
			return err
		}
	}
	if gap {
		if err := l.catchUp(ctx, map[int32]int64{merchant: position - 1}); err != nil || position <= l.sent[merchant] {
			return err
		}
	}
	l.publish(merchant, store.StoredEvent{
		ID: id.ID(eventID), Position: position, Aggregate: string(column(3)), Subject: string(column(4)), Type: string(column(5)),
		Payload: bytes.Clone(column(6)), // The row is the connection's buffer.
	})
	publishedFromLog.Inc()
	return nil
}

// awaitVisible holds an event back until its commit has ended. The log has a commit before a synchronous standby
// does, and a failover in between would undo it.
func (l *logReader) awaitVisible(ctx context.Context, merchant int32, position int64) (err error) {
	for pause := time.Duration(0); l.visible.Positions[merchant] < position; pause = min(2*pause+time.Millisecond, time.Second) {
		if !backoff.Sleep(ctx, pause) {
			return ctx.Err()
		}
		if l.visible, err = l.heads(ctx, l.visible); err != nil {
			return err
		}
	}
	return nil
}

// keepUp repairs what the log has left out, and tells the server what the brokers have.
func (l *logReader) keepUp(ctx context.Context) error {
	if l.read >= l.mark.LSN {
		if err := l.catchUp(ctx, l.mark.heads.Positions); err != nil {
			return err
		}
		if time.Since(l.mark.takenAt) > auditEvery {
			if err := l.takeMark(ctx); err != nil {
				return err
			}
		}
	}
	l.open.lsn = l.read
	l.checkpoint()
	// Until the first checkpoint this is zero, which the server takes for no news.
	confirmed := pglogrepl.LSN(l.confirmed.Load())
	return pglogrepl.SendStandbyStatusUpdate(ctx, l.conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: confirmed, ReplyRequested: true})
}

func (l *logReader) takeMark(ctx context.Context) error {
	heads, err := l.heads(ctx, l.mark.heads)
	if err != nil {
		return err
	}
	// Second, so that it lies beyond the commits that the heads show.
	l.mark, err = store.QueryOne(ctx, l.store.Pool, pgx.RowToStructByPos[mark],
		`SELECT pg_current_wal_flush_lsn()::text, current_setting('synchronous_standby_names') <> ''`)
	l.mark.heads, l.mark.takenAt = heads, time.Now()
	return err
}
