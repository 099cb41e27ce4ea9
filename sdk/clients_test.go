//go:build integration

// Package sdk runs one set of cases on every client, against a real server behind a proxy that loses replies.
package sdk

import (
	"bufio"
	"cmp"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestEveryClientPassesTheSharedCases(t *testing.T) {
	root, err := filepath.Abs("..")
	require.NoError(t, err)
	// A slow payment must outlast the 2 s after which the server answers 202.
	server := testnode.NewOn(t, testdb.URL(t), sandbox.Options{SlowBy: 2500 * time.Millisecond, DebitDelay: time.Hour})
	url := server.StartProcess().URL

	// The cases mostly wait, so all languages run at once, whatever -parallel allows.
	var languages sync.WaitGroup
	defer languages.Wait()
	for language, install := range installers {
		languages.Go(func() {
			t.Run(language, func(t *testing.T) {
				driver := startDriver(t, install(t, root, t.TempDir()))
				for _, name := range slices.Sorted(maps.Keys(cases)) {
					t.Run(name, func(t *testing.T) {
						_, apiKey := server.NewMerchant(false)
						cases[name](&shop{require.New(t), t, server, driver, url, apiKey, uuid.NewString()})
					})
				}
			})
		})
	}
}

type fields = map[string]any

// command is one call of a client's method.
type command struct {
	Call  string  `json:"call"`
	ID    string  `json:"id,omitzero"`
	Input fields  `json:"input,omitzero"`
	Key   *string `json:"key,omitzero"`

	URL              string `json:"url"`
	APIKey           string `json:"apiKey"`
	TimeoutMs        int    `json:"timeoutMs"`
	AttemptTimeoutMs int    `json:"attemptTimeoutMs"`

	Secret  string            `json:"secret"`
	Headers map[string]string `json:"headers"`
	Payload string            `json:"payload"`
}

// outcome is what a call returned or failed with.
type outcome struct {
	// Error is empty, or api, declined, unsettled, webhook or usage.
	Error  string `json:"error"`
	Status int    `json:"status"`
	Code   string `json:"code"`
	Key    string `json:"key"`
	// Value is the result, or the payment that the error carries.
	Value jsontext.Value `json:"value"`

	shop     *shop
	attempts []attempt
}

// object is the part of a payment, refund or event that the cases look at.
type object struct {
	ID             string `json:"id"`
	Status         string `json:"status"`
	Position       string `json:"position"`
	Secret         string `json:"secret"`
	AmountRefunded int    `json:"amount_refunded"`
	NextAction     struct {
		URL string `json:"url"`
	} `json:"next_action"`
}

func (o outcome) object() object { return parse[object](o.shop, o.Value) }

func (o outcome) ids() (ids []string) {
	for _, item := range parse[[]object](o.shop, o.Value) {
		ids = append(ids, item.ID)
	}
	return ids
}

func parse[T any](s *shop, text []byte) (value T) {
	s.t.Helper()
	s.NoError(json.Unmarshal(text, &value), "%s", text)
	return value
}

// driver is a running program from testdata.
type driver struct {
	commands io.Writer
	outcomes *bufio.Reader
}

func startDriver(t *testing.T, cmd *exec.Cmd) driver {
	commands, err := cmd.StdinPipe()
	require.NoError(t, err)
	outcomes, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = os.Stderr
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		require.NoError(t, commands.Close())
		require.NoError(t, cmd.Wait())
	})
	return driver{commands, bufio.NewReader(outcomes)}
}

// shop is one case's merchant and order.
type shop struct {
	*require.Assertions
	t      *testing.T
	server *testnode.Shop
	driver driver

	url, apiKey, order string
}

func (s *shop) pay(method string) command {
	return command{Call: "create_payment", Input: fields{"order_id": s.order, "amount": 1200, "currency": "USD", "payment_method": method}}
}

// do makes a call through a proxy with the given faults, and checks that a POST kept its key and body throughout.
func (s *shop) do(c command, faults ...fault) outcome {
	s.t.Helper()
	proxy := startProxy(s.t, s.url, faults)
	c.URL, c.APIKey = proxy.url, cmp.Or(c.APIKey, s.apiKey)
	c.TimeoutMs, c.AttemptTimeoutMs = cmp.Or(c.TimeoutMs, 60_000), cmp.Or(c.AttemptTimeoutMs, 30_000)
	s.NoError(json.MarshalEncode(jsontext.NewEncoder(s.driver.commands), c))
	line, err := s.driver.outcomes.ReadBytes('\n')
	s.NoError(err)
	s.t.Logf("%s: %s", c.Call, line)

	got := parse[outcome](s, line)
	got.shop, got.attempts = s, proxy.seen()
	if !strings.HasPrefix(c.Call, "list") {
		for _, attempt := range got.attempts {
			attempt.at = got.attempts[0].at
			s.Equal(got.attempts[0], attempt)
		}
	}
	return got
}

func (s *shop) effectsAre(effects ...string) {
	s.t.Helper()
	s.ElementsMatch(effects, s.server.Effects(s.order))
}
