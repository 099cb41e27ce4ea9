package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
)

// DirectoryLag is the longest that a node in touch with the database goes on with old merchants, keys or accounts.
const DirectoryLag = 2 * directoryPoll

const directoryPoll = 200 * time.Millisecond

// Merchant is a shop, with its policy.
type Merchant struct {
	Number int32
	ID     string
	Name   string
	Live   bool
	KeyTTL time.Duration
	// KeyScope is "merchant" or "api-key".
	KeyScope       string
	MismatchStatus int
	// OnTimeout is "finish" or "cancel".
	OnTimeout string
	RateLimit int
	CreatedAt time.Time

	Processors []*Processor `db:"-"`
}

// APIKey is a credential of a merchant's backend. Only its hash is stored.
type APIKey struct {
	ID        string     `json:"id"`
	Merchant  int32      `json:"-"`
	SHA256    []byte     `json:"-"`
	Lineage   string     `json:"-"`
	ReadOnly  bool       `json:"read_only"`
	CreatedAt time.Time  `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
}

// Valid reports whether the key works at the given time.
func (k *APIKey) Valid(now time.Time) bool { return k.ExpiresAt == nil || now.Before(*k.ExpiresAt) }

// Processor is a merchant's account at a processor.
type Processor struct {
	Number     int32
	ID         string
	Merchant   int32
	Kind       string
	BaseURL    string
	Options    map[string]string
	Secrets    ProcessorSecrets
	Credential int32
}

// WebhookPath is where the processor sends the account's events.
func (p *Processor) WebhookPath() string { return "/webhooks/" + p.ID }

// ProcessorSecrets are stored encrypted.
type ProcessorSecrets struct {
	API     string `json:"api"`
	Webhook string `json:"webhook"`
}

// Epoch is the database's present unbroken history.
type Epoch struct {
	Number int64
	// ChangedAt is when a restore or promotion began it. It is zero for a database that has had neither.
	ChangedAt time.Time
}

// Directory is a snapshot of the small tables. Nothing in it may be changed.
type Directory struct {
	Epoch Epoch
	// Merchants are in order of creation.
	Merchants []*Merchant
	Keys      []*APIKey

	version    int64
	readAt     time.Time
	merchants  map[int32]*Merchant
	keys       map[[sha256.Size]byte]*APIKey
	processors map[int32]*Processor
	byID       map[string]int32
}

// Directory returns the latest snapshot, which is at most DirectoryLag old while the database is reachable.
func (s *Store) Directory() *Directory { return s.directory.Load() }

// Reachable reports whether the primary has answered in the last few seconds.
func (s *Store) Reachable() bool { return time.Since(s.Directory().readAt) < 3*time.Second }

// KnowsEpoch reports whether the epoch was confirmed a moment ago. If not, a failover may be under way.
func (s *Store) KnowsEpoch() bool {
	return !s.refreshFailed.Load() && time.Since(s.Directory().readAt) < DirectoryLag
}

// find looks in the snapshot, and then in a fresh one: what was made a moment ago works at once.
func find[Found any](ctx context.Context, s *Store, in func(*Directory) *Found) (*Found, error) {
	asked := time.Now()
	for {
		directory := s.Directory()
		if found := in(directory); found != nil {
			return found, nil
		}
		if directory.readAt.After(asked) {
			return nil, ErrNotFound
		}
		if err := s.Refresh(ctx); err != nil {
			return nil, err
		}
	}
}

// Merchant finds a merchant by number.
func (s *Store) Merchant(ctx context.Context, number int32) (*Merchant, error) {
	return find(ctx, s, func(d *Directory) *Merchant { return d.merchants[number] })
}

// MerchantByID finds a merchant by its public id.
func (s *Store) MerchantByID(ctx context.Context, merchantID string) (*Merchant, error) {
	merchant, err := find(ctx, s, func(d *Directory) *Merchant {
		if m := d.merchants[d.byID[merchantID]]; m != nil && m.ID == merchantID {
			return m
		}
		return nil
	})
	return merchant, named("merchant", merchantID, err)
}

// Processor finds a processor account by number.
func (s *Store) Processor(ctx context.Context, number int32) (*Processor, error) {
	return find(ctx, s, func(d *Directory) *Processor { return d.processors[number] })
}

// ProcessorByID finds a processor account by its public id.
func (s *Store) ProcessorByID(ctx context.Context, processorID string) (*Processor, error) {
	account, err := find(ctx, s, func(d *Directory) *Processor {
		if p := d.processors[d.byID[processorID]]; p != nil && p.ID == processorID {
			return p
		}
		return nil
	})
	return account, named("processor account", processorID, err)
}

func named(what, name string, err error) error {
	if err != nil {
		return fmt.Errorf("%s %q: %w", what, name, err)
	}
	return nil
}

// Authenticate finds the valid API key with this secret.
func (s *Store) Authenticate(ctx context.Context, secret string) (*APIKey, error) {
	hash := sha256.Sum256([]byte(secret))
	key, err := find(ctx, s, func(d *Directory) *APIKey { return d.keys[hash] })
	if err == nil && !key.Valid(time.Now()) {
		return nil, ErrNotFound
	}
	return key, err
}

// Refresh reads the directory again. Callers at the same time share one read.
func (s *Store) Refresh(ctx context.Context) error {
	_, err, _ := s.refreshes.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readWait)
		defer cancel()
		err := s.refreshDirectory(ctx)
		if failedBefore := s.refreshFailed.Swap(err != nil); err != nil && !failedBefore {
			slog.Error("lost touch with the database", "error", err)
		} else if err == nil && failedBefore {
			slog.Info("the database is back")
		}
		return nil, err
	})
	return unavailable(err)
}

func (s *Store) watchDirectory(ctx context.Context) {
	ticker := time.NewTicker(directoryPoll)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		_ = s.Refresh(ctx) // It logs.
	}
}

func (s *Store) refreshDirectory(ctx context.Context) error {
	return s.link.withScout(ctx, func(conn *pgx.Conn) error { return s.readDirectory(ctx, conn) })
}

func (s *Store) readDirectory(ctx context.Context, conn *pgx.Conn) error {
	next, last := Directory{}, s.Directory()
	if last != nil {
		next = *last
	}
	next.readAt = time.Now()
	var version, epoch int64
	if err := conn.QueryRow(ctx, "SELECT version, semel.current_epoch() FROM semel.directory_version").Scan(&version, &epoch); err != nil {
		return err
	}
	if version != next.version || epoch != next.Epoch.Number {
		err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
			return s.loadDirectory(ctx, tx, &next)
		})
		if err != nil {
			return err
		}
	}
	s.directory.Store(&next)
	if last != nil && last.Epoch.Number != next.Epoch.Number {
		slog.Warn("the database was restored or a standby was promoted", "epoch", next.Epoch.Number)
		s.link.sever()
		s.writers.Reset()
		s.Pool.Reset()
	}
	return nil
}

func (s *Store) loadDirectory(ctx context.Context, tx pgx.Tx, d *Directory) (err error) {
	var epochs int
	err = tx.QueryRow(ctx, `SELECT version, epoch, started_at, count(*) OVER ()
		FROM semel.directory_version, semel.epochs ORDER BY epoch DESC LIMIT 1`).Scan(&d.version, &d.Epoch.Number, &d.Epoch.ChangedAt, &epochs)
	if err != nil {
		return err
	}
	if epochs == 1 {
		d.Epoch.ChangedAt = time.Time{}
	}
	if d.Merchants, err = Query(ctx, tx, pgx.RowToAddrOfStructByName[Merchant], "SELECT * FROM semel.merchants ORDER BY number"); err != nil {
		return err
	}
	if d.Keys, err = Query(ctx, tx, pgx.RowToAddrOfStructByName[APIKey], "SELECT * FROM semel.api_keys ORDER BY created_at"); err != nil {
		return err
	}
	processors, err := Query(ctx, tx, s.scanProcessor,
		"SELECT number, id, merchant, kind, base_url, options, secrets, credential FROM semel.processors ORDER BY number")
	if err != nil {
		return err
	}
	d.merchants, d.processors, d.byID = map[int32]*Merchant{}, map[int32]*Processor{}, map[string]int32{}
	d.keys = map[[sha256.Size]byte]*APIKey{}
	for _, m := range d.Merchants {
		d.merchants[m.Number], d.byID[m.ID] = m, m.Number
	}
	for _, key := range d.Keys {
		d.keys[[sha256.Size]byte(key.SHA256)] = key
	}
	for _, p := range processors {
		d.processors[p.Number], d.byID[p.ID] = p, p.Number
		d.merchants[p.Merchant].Processors = append(d.merchants[p.Merchant].Processors, p)
	}
	return nil
}

func (s *Store) scanProcessor(row pgx.CollectableRow) (*Processor, error) {
	var p Processor
	var sealed []byte
	if err := row.Scan(&p.Number, &p.ID, &p.Merchant, &p.Kind, &p.BaseURL, &p.Options, &sealed, &p.Credential); err != nil {
		return nil, err
	}
	plain, err := s.Ring.Open(sealed, []byte(p.ID))
	if err == nil {
		err = json.Unmarshal(plain, &p.Secrets)
	}
	return &p, named("processor account", p.ID, err)
}
