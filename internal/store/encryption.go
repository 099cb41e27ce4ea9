package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/keyring"
)

// KeyHeartbeat is how often a serving node calls UseKey.
const KeyHeartbeat = 2 * time.Second

// keyIdle is how long after its last heartbeat a key is taken to be out of use.
const keyIdle = 3 * KeyHeartbeat

// CheckKeyRing refuses a ring that lacks a key which stored data may need.
func CheckKeyRing(ctx context.Context, q Querier, ring *keyring.Ring) error {
	needed, err := Query(ctx, q, pgx.RowTo[[]byte], "SELECT id FROM semel.encryption_keys")
	for _, keyID := range needed {
		if !slices.Contains(ring.IDs(), keyring.KeyID(keyID)) {
			return fmt.Errorf("SEMEL_ENCRYPTION_KEYS lacks the encryption key with id %x, which this database's data is encrypted with", keyID)
		}
	}
	return err
}

// adoptKeyRing checks the ring, and records the key that will encrypt.
func (s *Store) adoptKeyRing(ctx context.Context) error {
	// An ordinary start takes no lock, so one that freezes holds up no other.
	known, err := QueryOne(ctx, s.Pool, pgx.RowTo[bool], "SELECT EXISTS (SELECT FROM semel.encryption_keys WHERE id = $1)", s.Ring.IDs()[0][:])
	if err != nil {
		return err
	}
	if known {
		return CheckKeyRing(ctx, s.Pool, s.Ring)
	}
	return pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
		// Of two first starts with different keys, one must lose.
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('semel encryption keys'))"); err != nil {
			return err
		}
		if err := CheckKeyRing(ctx, tx, s.Ring); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "INSERT INTO semel.encryption_keys VALUES ($1) ON CONFLICT DO NOTHING", s.Ring.IDs()[0][:])
		return err
	})
}

// UseKey records that this process still encrypts with the ring's first key.
func (s *Store) UseKey(ctx context.Context) error {
	_, err := s.Pool.Exec(ctx, "INSERT INTO semel.encryption_keys VALUES ($1) ON CONFLICT (id) DO UPDATE SET last_used_at = now()", s.Ring.IDs()[0][:])
	return err
}

// sealedColumn is a column whose comment is 'sealed'. Its values are bound to their row's id column.
type sealedColumn struct {
	Table, Column, IDType string
}

// Reseal encrypts everything anew under the ring's first key, while nodes run, and then lets the other keys go.
// It returns the number of values rewritten.
func (s *Store) Reseal(ctx context.Context, by Actor) (int64, error) {
	first := s.Ring.IDs()[0][:]
	if err := s.awaitIdleKeys(ctx, first); err != nil {
		return 0, err
	}
	columns, err := Query(ctx, s.Pool, pgx.RowToStructByPos[sealedColumn], `
		SELECT a.attrelid::regclass::text, quote_ident(a.attname), key.atttypid::regtype::text
		FROM pg_description d
		JOIN pg_attribute a ON a.attrelid = d.objoid AND a.attnum = d.objsubid
		JOIN pg_attribute key ON key.attrelid = d.objoid AND key.attname = 'id'
		WHERE d.classoid = 'pg_class'::regclass AND d.description = 'sealed'`)
	if err != nil {
		return 0, err
	}
	total, err := s.Keys.Reseal(ctx)
	if err != nil {
		return total, err
	}
	for _, column := range columns {
		n, err := s.resealColumn(ctx, column, first)
		if total += n; err != nil {
			return total, fmt.Errorf("resealing %s: %w", column.Table, err)
		}
	}
	if _, err := s.Pool.Exec(ctx, "DELETE FROM semel.encryption_keys WHERE id <> $1 AND last_used_at < now() - $2::interval", first, keyIdle); err != nil {
		return total, err
	}
	return total, s.Commit(&Change{Audits: []Audit{{Actor: by, Action: "encryption.reseal", Detail: fmt.Sprintf("%d values under key %x", total, first)}}})
}

// awaitIdleKeys waits out the last heartbeat of a node that has just stopped, and fails if one still runs.
func (s *Store) awaitIdleKeys(ctx context.Context, first []byte) error {
	for deadline := time.Now().Add(keyIdle + KeyHeartbeat); ; time.Sleep(KeyHeartbeat / 4) {
		busy, err := Query(ctx, s.Pool, pgx.RowTo[[]byte],
			"SELECT id FROM semel.encryption_keys WHERE id <> $1 AND last_used_at >= now() - $2::interval", first, keyIdle)
		if err != nil || len(busy) == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("a node still encrypts with key %x: restart it with the new key first in SEMEL_ENCRYPTION_KEYS", busy[0])
		}
	}
}

func (s *Store) resealColumn(ctx context.Context, c sealedColumn, first []byte) (total int64, err error) {
	type value struct {
		ID            string
		Bound, Sealed []byte
	}
	bound, after := "convert_to(id, 'UTF8')", ""
	if c.IDType == "uuid" {
		bound, after = "uuid_send(id)", "00000000-0000-0000-0000-000000000000"
	}
	for {
		values, err := Query(ctx, s.Pool, pgx.RowToStructByPos[value], fmt.Sprintf(
			`SELECT t.id::text AS name, %[3]s, %[2]s FROM %[1]s t WHERE id > $1::text::%[4]s AND %[2]s IS NOT NULL AND substr(%[2]s, 1, $3) <> $2 ORDER BY id LIMIT 500`,
			c.Table, c.Column, bound, c.IDType), after, first, len(first))
		if err != nil || len(values) == 0 {
			return total, err
		}
		for _, v := range values {
			plain, err := s.Ring.Open(v.Sealed, v.Bound)
			if err != nil {
				return total, err
			}
			// One row at a time, so that no group commit deadlocks with it. A row that changed meanwhile was
			// written under the first key.
			tag, err := s.Pool.Exec(ctx, fmt.Sprintf(`UPDATE %[1]s SET %[2]s = $3 WHERE id = $1::text::%[3]s AND %[2]s = $2`, c.Table, c.Column, c.IDType),
				v.ID, v.Sealed, s.Ring.Seal(plain, v.Bound))
			if err != nil {
				return total, err
			}
			total, after = total+tag.RowsAffected(), v.ID
		}
	}
}
