package orchestrator

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/store"
)

// SecretLag is the longest that a node goes on signing with secrets that have been rolled.
const SecretLag = time.Second

type signingSecrets struct {
	sync.Mutex
	secrets []egress.Secret
	readAt  time.Time
}

// signingSecrets returns what a merchant's calls are signed with, the newest first.
func (o *Orchestrator) signingSecrets(ctx context.Context, merchant *store.Merchant) ([]egress.Secret, error) {
	found, _ := o.secrets.LoadOrStore(merchant.Number, &signingSecrets{})
	cached, _ := found.(*signingSecrets)
	cached.Lock()
	defer cached.Unlock()
	if now := time.Now(); now.Sub(cached.readAt) > SecretLag {
		secrets, err := o.readSecrets(ctx, merchant)
		if err != nil {
			return nil, err
		}
		cached.secrets, cached.readAt = secrets, now
	}
	return cached.secrets, nil
}

// readSecrets makes the merchant's first secret if it has none.
func (o *Orchestrator) readSecrets(ctx context.Context, merchant *store.Merchant) ([]egress.Secret, error) {
	read := func() ([][]byte, error) {
		return store.QueryOne(ctx, o.store.Pool, pgx.RowTo[[][]byte], `
			SELECT array_remove(ARRAY[secret, CASE WHEN previous_until > now() THEN previous END], NULL)
			FROM semel.saga_secrets WHERE id = $1`, merchant.ID)
	}
	sealed, err := read()
	if errors.Is(err, store.ErrNotFound) {
		if err = o.putSecret(merchant, firstSecret, 0); err == nil {
			sealed, err = read()
		}
	}
	secrets := make([]egress.Secret, len(sealed))
	for i := 0; i < len(sealed) && err == nil; i++ {
		secrets[i], err = o.store.Ring.Open(sealed[i], []byte(merchant.ID))
	}
	return secrets, err
}

const insertSecret = `INSERT INTO semel.saga_secrets AS s (id, secret, previous_until)
	SELECT DISTINCT ON (id) id, decode(secret, 'base64'), now() + overlap * interval '1 second'
	FROM json_to_recordset($1) AS r (id text, secret text, overlap float8) ORDER BY id ON CONFLICT (id) DO `

var (
	firstSecret = &store.Statement{SQL: insertSecret + "NOTHING"}
	nextSecret  = &store.Statement{SQL: insertSecret + "UPDATE SET secret = excluded.secret, previous = s.secret, previous_until = excluded.previous_until"}
)

func (o *Orchestrator) putSecret(merchant *store.Merchant, statement *store.Statement, overlap time.Duration, audits ...store.Audit) error {
	write := store.NewWrite(statement, [16]byte{}, struct {
		ID      string  `json:"id"`
		Secret  []byte  `json:"secret"`
		Overlap float64 `json:"overlap"`
	}{merchant.ID, o.store.Ring.Seal(egress.NewSecret(), []byte(merchant.ID)), overlap.Seconds()})
	return o.store.Commit(&store.Change{Merchant: merchant.Number, Writes: []store.Write{write}, Audits: audits})
}

// Secret returns the secret that a merchant's participants verify calls with, and audits that it was read.
func (o *Orchestrator) Secret(ctx context.Context, merchant *store.Merchant, by store.Actor) (string, error) {
	secrets, err := o.readSecrets(ctx, merchant)
	if err != nil {
		return "", err
	}
	o.store.Note(merchant.Number, store.Audit{Actor: by, Action: "saga.read_secret"})
	return secrets[0].Reveal(), nil
}

// RollSecret replaces a merchant's secret. Calls carry the old one's signature too until overlap has passed.
func (o *Orchestrator) RollSecret(merchant *store.Merchant, by store.Actor, overlap time.Duration) error {
	return o.putSecret(merchant, nextSecret, overlap, store.Audit{Actor: by, Action: "saga.roll_secret", Detail: "the old one signs for " + overlap.String()})
}
