// Package testnode gives tests a whole installation: a database, a sandbox that witnesses what was charged, a
// merchant, and nodes that run in the test's process or as processes of their own. Its users need testdb.Main.
package testnode

import (
	"context"
	"fmt"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/verify"
	"github.com/semel/semel/keyring"
)

// Patience is how long a test waits for something that must happen. It is generous, because no test asserts a timing.
const Patience = 60 * time.Second

// Shop is one installation with one test merchant.
type Shop struct {
	T testing.TB
	// App is connected as a command is: it reads and writes, but calls no processor.
	*app.App
	Config app.Config

	Sandbox    *sandbox.Sandbox
	SandboxURL string
	Merchant   *store.Merchant
	APIKey     string
	// Tampered turns off the check, when the test ends, that every invariant holds.
	Tampered bool
}

// New sets up a shop on a fresh database.
func New(t testing.TB) *Shop { return NewOn(t, testdb.URL(t), sandbox.Options{}) }

// NewOn is New with a database and sandbox settings of the test's choosing.
func NewOn(t testing.TB, databaseURL string, options sandbox.Options) *Shop {
	t.Helper()
	s := &Shop{T: t, Config: app.Config{DataDir: t.TempDir(), DatabaseURL: databaseURL, EncryptionKeys: keyring.Generate()}}
	var err error
	options.Control = true
	s.Sandbox, err = sandbox.Open(options)
	require.NoError(t, err)
	server := httptest.NewServer(s.Sandbox.Handler())
	s.SandboxURL = server.URL
	t.Cleanup(func() {
		_ = s.Sandbox.Close()
		server.CloseClientConnections()
		server.Close()
	})

	s.App, err = app.Open(t.Context(), s.Config, app.ProcessorConfig{SandboxURL: s.SandboxURL})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	t.Cleanup(s.verify)
	s.Merchant, s.APIKey = s.NewMerchant(false)
	return s
}

// NewMerchant creates another merchant and returns its API key.
func (s *Shop) NewMerchant(live bool) (*store.Merchant, string) {
	merchant, key, err := s.Store.CreateMerchant(s.T.Context(), store.System, "Shop", live)
	require.NoError(s.T, err)
	return merchant, key.Secret
}

// SetPolicy changes the merchant's policy. Call it before starting nodes, which take a moment to notice.
func (s *Shop) SetPolicy(policy store.Policy) {
	require.NoError(s.T, s.Store.SetPolicy(s.T.Context(), store.System, s.Merchant, policy))
}

// Effects lists what the sandbox did for an order, such as "authorize 1000".
func (s *Shop) Effects(orderID string) []string {
	effects := []string{}
	for _, effect := range s.Sandbox.EffectsOf(orderID) {
		effects = append(effects, fmt.Sprint(effect.Kind, " ", effect.Amount))
	}
	return effects
}

// Eventually waits until condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (s *Shop) verify() {
	if s.Tampered || s.T.Failed() {
		return
	}
	types, err := store.Query(context.Background(), s.Store.Pool, pgx.RowTo[string], "SELECT DISTINCT type FROM semel.events")
	require.NoError(s.T, err)
	require.NoError(s.T, feed.CheckTypes(types), "a filter cannot name one of %v", types)

	report, err := verify.All(context.Background(), s.Store)
	require.NoError(s.T, err)
	for _, check := range report.Checks {
		require.Empty(s.T, check.Examples, check.Name)
	}
}
