package orchestrator

import (
	"context"
	"encoding/base64"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
)

const lostRows = ` SELECT ARRAY(SELECT id FROM n EXCEPT SELECT id FROM written)`

var (
	insertSaga = &store.Statement{Guard: true, SQL: `
		WITH n AS (SELECT * FROM json_to_recordset($1) AS r (id uuid, root uuid, merchant integer, status text, definition text, state text)),
		written AS (
			INSERT INTO semel.saga_definitions SELECT id, root, merchant, decode(definition, 'base64') FROM n ORDER BY root
			ON CONFLICT (root) DO NOTHING RETURNING id),
		states AS (INSERT INTO semel.sagas SELECT id, 1, status, decode(state, 'base64') FROM n)` + lostRows}
	updateSaga = &store.Statement{Guard: true, SQL: `
		WITH n AS (SELECT * FROM json_to_recordset($1) AS r (id uuid, version integer, status text, state text)),
		written AS (
			UPDATE semel.sagas s SET version = n.version, status = n.status, state = decode(n.state, 'base64')
			FROM n WHERE s.id = n.id AND s.version = n.version - 1 RETURNING s.id)` + lostRows}
)

// encode writes our own types. Text from a participant may be any bytes, and must not stop a commit.
func encode[Value any](value Value) ([]byte, error) {
	return json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

// write stores a saga if its Version is 1, or one more than the stored one.
func (o *Orchestrator) write(s *saga.Saga) (store.Write, error) {
	state, err := encode(&s.State)
	if err != nil {
		return store.Write{}, err
	}
	// Nothing in the row needs escaping, and an encoder would search the sealed values for it at every step.
	row := fmt.Appendf(make([]byte, 0, 256+2*len(state)), `{"id":"%x","version":%d,"status":"%s","state":"`, s.ID[:], s.Version, s.Status())
	row = base64.StdEncoding.AppendEncode(row, o.store.Ring.Seal(state, s.ID[:]))
	statement := updateSaga
	if s.Version == 1 {
		definition, err := encode(s.Definition)
		if err != nil {
			return store.Write{}, err
		}
		statement, row = insertSaga, fmt.Appendf(row, `","root":"%x","merchant":%d,"definition":"`, s.Root[:], s.Merchant)
		row = base64.StdEncoding.AppendEncode(row, o.store.Ring.Seal(definition, s.ID[:]))
	}
	return store.Write{Statement: statement, ID: s.ID, Row: append(row, `"}`...)}, nil
}

const selectSagas = "SELECT id, root, merchant, version, definition, state FROM semel.saga_definitions JOIN semel.sagas USING (id) "

func (o *Orchestrator) scan(r pgx.CollectableRow) (*saga.Saga, error) {
	var (
		s                 saga.Saga
		version           int32
		definition, state []byte
	)
	if err := r.Scan((*[16]byte)(&s.ID), (*[16]byte)(&s.Root), &s.Merchant, &version, &definition, &state); err != nil {
		return nil, err
	}
	err := unseal(o.store, definition, s.ID, &s.Definition)
	if err == nil {
		err = unseal(o.store, state, s.ID, &s.State)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", id.Saga.Format(s.ID), err)
	}
	s.Version = version
	return &s, nil
}

func unseal[Value any](s *store.Store, sealed []byte, sagaID id.ID, into *Value) error {
	plain, err := s.Ring.Open(sealed, sagaID[:])
	if err != nil {
		return err
	}
	return json.Unmarshal(plain, into)
}

// Any loads a saga whatever its merchant, for operators.
func (o *Orchestrator) Any(ctx context.Context, sagaID id.ID) (*saga.Saga, error) {
	return store.QueryOne(ctx, o.store.Pool, o.scan, selectSagas+"WHERE id = $1", [16]byte(sagaID))
}

// Get loads one of a merchant's sagas.
func (o *Orchestrator) Get(ctx context.Context, merchant int32, sagaID id.ID) (*saga.Saga, error) {
	s, err := o.Any(ctx, sagaID)
	if err == nil && s.Merchant != merchant {
		return nil, store.ErrNotFound
	}
	return s, err
}

func (o *Orchestrator) byRoot(ctx context.Context, root payment.Root) (*saga.Saga, error) {
	return store.QueryOne(ctx, o.store.Pool, o.scan, selectSagas+"WHERE root = $1", [16]byte(root))
}

// List sums up a merchant's sagas, newest first.
func (o *Orchestrator) List(ctx context.Context, merchant int32, window store.Window) ([]saga.View, error) {
	from, below := window.Bounds()
	summary := func(r pgx.CollectableRow) (saga.View, error) {
		s, err := o.scan(r)
		if err != nil {
			return saga.View{}, err
		}
		return s.Summary(), nil
	}
	return store.Query(ctx, o.store.Pool, summary, selectSagas+"WHERE merchant = $1 AND id >= $2 AND id < $3 ORDER BY id DESC LIMIT $4",
		merchant, [16]byte(from), [16]byte(below), window.Limit)
}

// Parked lists every merchant's sagas that wait for an operator, oldest first.
func (o *Orchestrator) Parked(ctx context.Context, limit int) ([]*saga.Saga, error) {
	return o.unfinished(ctx, "IS NULL", limit)
}

// Running lists every merchant's sagas that are neither ended nor parked, oldest first.
func (o *Orchestrator) Running(ctx context.Context, limit int) ([]*saga.Saga, error) {
	return o.unfinished(ctx, "IS NOT NULL", limit)
}

func (o *Orchestrator) unfinished(ctx context.Context, due string, limit int) ([]*saga.Saga, error) {
	return store.Query(ctx, o.store.Pool, o.scan, selectSagas+`WHERE id = ANY (ARRAY(
		SELECT id FROM semel.outbox WHERE kind = $1 AND due_at `+due+` ORDER BY id LIMIT $2)) ORDER BY id`, Job, limit)
}
