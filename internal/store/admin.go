package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/id"
)

// SandboxKind is the processor that every test merchant starts with.
const SandboxKind = "sandbox"

// The statements of the directory. Each commits with its audit record.
var (
	insertMerchant = &Statement{SQL: `INSERT INTO semel.merchants (number, id, name, live) OVERRIDING SYSTEM VALUE
		SELECT * FROM json_to_recordset($1) r (number integer, id text, name text, live boolean)`}
	updateMerchant = &Statement{SQL: `UPDATE semel.merchants m
		SET key_ttl = coalesce(r.key_ttl_ms * interval '1 ms', m.key_ttl), key_scope = coalesce(r.key_scope, m.key_scope),
			mismatch_status = coalesce(r.mismatch_status, m.mismatch_status),
			on_timeout = coalesce(r.on_timeout, m.on_timeout), rate_limit = coalesce(r.rate_limit, m.rate_limit)
		FROM json_to_recordset($1) r (number integer, key_ttl_ms bigint, key_scope text, mismatch_status integer, on_timeout text, rate_limit integer)
		WHERE m.number = r.number`}
	insertKey = &Statement{Rank: 1, SQL: `INSERT INTO semel.api_keys (id, merchant, sha256, lineage, read_only)
		SELECT id, merchant, decode(sha256, 'base64'), lineage, read_only
		FROM json_to_recordset($1) r (id text, merchant integer, sha256 text, lineage text, read_only boolean)`}
	expireKey = &Statement{Rank: 1, SQL: `UPDATE semel.api_keys k SET expires_at = least(k.expires_at, r.at)
		FROM json_to_recordset($1) r (id text, at timestamptz) WHERE k.id = r.id`}
	putProcessor = &Statement{Rank: 1, SQL: `INSERT INTO semel.processors AS p (id, merchant, kind, base_url, options, secrets, credential)
		SELECT id, merchant, kind, base_url, options, decode(secrets, 'base64'), credential
		FROM json_to_recordset($1) r (id text, merchant integer, kind text, base_url text, options jsonb, secrets text, credential integer)
		ON CONFLICT (id) DO UPDATE SET options = excluded.options, secrets = excluded.secrets,
			credential = greatest(p.credential, excluded.credential)`}
)

// administer commits a change to the directory, and sees it at once.
func (s *Store) administer(ctx context.Context, merchant int32, audit Audit, writes ...Write) error {
	if err := s.Commit(&Change{Merchant: merchant, Writes: writes, Audits: []Audit{audit}}); err != nil {
		return err
	}
	// A look for nothing returns once the directory has been read anew.
	if _, err := find(ctx, s, func(*Directory) *Merchant { return nil }); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

// NewKey is an API key at the one moment when its secret is known.
type NewKey struct {
	ID     string `json:"id"`
	Secret string `json:"api_key"`
}

func newKey(merchant *Merchant, lineage string, readOnly bool) (NewKey, Write) {
	prefix := id.Prefix("semel_test")
	if merchant.Live {
		prefix = "semel_live"
	}
	key := NewKey{ID: id.Prefix("key").Token(5), Secret: prefix.Token(30)}
	hash := sha256.Sum256([]byte(key.Secret))
	return key, NewWrite(insertKey, id.ID{}, struct {
		ID       string `json:"id"`
		Merchant int32  `json:"merchant"`
		SHA256   []byte `json:"sha256"`
		Lineage  string `json:"lineage"`
		ReadOnly bool   `json:"read_only"`
	}{key.ID, merchant.Number, hash[:], cmp.Or(lineage, key.ID), readOnly})
}

// CreateMerchant makes a merchant with its first API key. A test merchant gets the sandbox.
func (s *Store) CreateMerchant(ctx context.Context, by Actor, name string, live bool) (*Merchant, NewKey, error) {
	number, err := QueryOne(ctx, s.Pool, pgx.RowTo[int32], "SELECT nextval(pg_get_serial_sequence('semel.merchants', 'number'))::integer")
	if err != nil {
		return nil, NewKey{}, err
	}
	merchant := &Merchant{Number: number, ID: id.Prefix("mer").Token(10), Live: live}
	key, keyWrite := newKey(merchant, "", false)
	writes := []Write{keyWrite, NewWrite(insertMerchant, id.ID{}, struct {
		Number int32  `json:"number"`
		ID     string `json:"id"`
		Name   string `json:"name"`
		Live   bool   `json:"live"`
	}{number, merchant.ID, storable(name), live})}
	if !live {
		writes = append(writes, s.processorWrite(&Processor{ID: NewProcessorID(), Merchant: number, Kind: SandboxKind}))
	}
	if err := s.administer(ctx, number, Audit{Actor: by, Action: "merchant.create", Detail: name}, writes...); err != nil {
		return nil, NewKey{}, err
	}
	merchant, err = s.Merchant(ctx, number)
	return merchant, key, err
}

// Policy changes those of a merchant's settings that are not zero.
type Policy struct {
	KeyTTLMillis   int64  `json:"key_ttl_ms,omitzero"`
	KeyScope       string `json:"key_scope,omitzero"`
	MismatchStatus int    `json:"mismatch_status,omitzero"`
	OnTimeout      string `json:"on_timeout,omitzero"`
	RateLimit      *int   `json:"rate_limit,omitzero"`
}

// SetPolicy changes a merchant's settings. Operations that are already accepted keep theirs.
func (s *Store) SetPolicy(ctx context.Context, by Actor, merchant *Merchant, policy Policy) error {
	if policy.KeyScope != "" && policy.KeyScope != merchant.KeyScope {
		used, err := QueryOne(ctx, s.Pool, pgx.RowTo[bool], `SELECT EXISTS (SELECT FROM semel.payments WHERE merchant = $1)
			OR EXISTS (SELECT FROM semel.audit_records WHERE merchant = $1 AND idempotency_key IS NOT NULL)`, merchant.Number)
		if err != nil {
			return err
		}
		if used {
			return errors.New("the key scope is fixed after first use: under another scope, a retry would be a new request")
		}
	}
	return s.administer(ctx, merchant.Number, Audit{Actor: by, Action: "merchant.set", Detail: string(mustMarshal(policy))},
		NewWrite(updateMerchant, id.ID{}, struct {
			Number int32 `json:"number"`
			Policy
		}{merchant.Number, policy}))
}

// CreateKey gives a merchant another API key.
func (s *Store) CreateKey(ctx context.Context, by Actor, merchant *Merchant, readOnly bool) (NewKey, error) {
	key, write := newKey(merchant, "", readOnly)
	return key, s.administer(ctx, merchant.Number, Audit{Actor: by, Action: "api_key.create", Detail: key.ID}, write)
}

// RollKey replaces an API key by one with the same rights and idempotency scope. The old one works for overlap.
func (s *Store) RollKey(ctx context.Context, by Actor, keyID string, overlap time.Duration) (NewKey, error) {
	old, err := s.apiKey(ctx, keyID)
	if err != nil {
		return NewKey{}, err
	}
	merchant, err := s.Merchant(ctx, old.Merchant)
	if err != nil {
		return NewKey{}, err
	}
	key, write := newKey(merchant, old.Lineage, old.ReadOnly)
	return key, s.administer(ctx, old.Merchant, Audit{Actor: by, Action: "api_key.roll", Detail: keyID + " to " + key.ID},
		write, keyExpiry(keyID, time.Now().Add(overlap)))
}

// RevokeKey ends an API key.
func (s *Store) RevokeKey(ctx context.Context, by Actor, keyID string) error {
	key, err := s.apiKey(ctx, keyID)
	if err != nil {
		return err
	}
	// A minute back, for a node whose clock is behind.
	return s.administer(ctx, key.Merchant, Audit{Actor: by, Action: "api_key.revoke", Detail: keyID}, keyExpiry(keyID, time.Now().Add(-time.Minute)))
}

func (s *Store) apiKey(ctx context.Context, keyID string) (*APIKey, error) {
	key, err := find(ctx, s, func(d *Directory) *APIKey {
		if i := slices.IndexFunc(d.Keys, func(k *APIKey) bool { return k.ID == keyID }); i >= 0 {
			return d.Keys[i]
		}
		return nil
	})
	if err != nil {
		// The text is not quoted, in case it is the secret.
		return nil, fmt.Errorf("API key id (key_…): %w", err)
	}
	return key, nil
}

func keyExpiry(keyID string, at time.Time) Write {
	return NewWrite(expireKey, id.ID{}, struct {
		ID string    `json:"id"`
		At time.Time `json:"at"`
	}{keyID, at})
}

// NewProcessorID returns an id for a new account. It is long, because it is also the account's webhook path.
func NewProcessorID() string { return id.Prefix("prc").Token(15) }

// PutProcessor adds an account, or changes its options and secrets. Its kind and address never change, because
// open operations must go on meeting the same processor.
func (s *Store) PutProcessor(ctx context.Context, by Actor, account Processor) error {
	action := "processor.add"
	if stored, err := s.ProcessorByID(ctx, account.ID); err == nil {
		action, account.Credential = "processor.set", stored.Credential
		if stored.Secrets.API != account.Secrets.API {
			account.Credential++
		}
	} else if !errors.Is(err, ErrNotFound) {
		return err
	}
	return s.administer(ctx, account.Merchant, Audit{Actor: by, Action: action, Detail: account.Kind + " " + account.ID}, s.processorWrite(&account))
}

func (s *Store) processorWrite(p *Processor) Write {
	return NewWrite(putProcessor, id.ID{}, struct {
		ID         string            `json:"id"`
		Merchant   int32             `json:"merchant"`
		Kind       string            `json:"kind"`
		BaseURL    string            `json:"base_url"`
		Options    map[string]string `json:"options"`
		Secrets    []byte            `json:"secrets"`
		Credential int32             `json:"credential"`
	}{p.ID, p.Merchant, p.Kind, p.BaseURL, p.Options, s.Ring.Seal(mustMarshal(p.Secrets), []byte(p.ID)), p.Credential})
}
