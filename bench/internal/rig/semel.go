package rig

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/keyring"
)

// encryptionKey guards nothing real, and is fixed so that a kept database stays readable.
var encryptionKey = base64.StdEncoding.EncodeToString([]byte("a key for benchmark data only..."))

// Merchant is what `semel merchant create` prints.
type Merchant struct {
	ID     string `json:"id"`
	APIKey string `json:"api_key"`
}

// Env points semel at the stage's database, sandbox and Redis.
func (s *Stage) Env() []string {
	env := []string{
		"SEMEL_DATABASE_URL=" + s.DatabaseURL,
		"SEMEL_ENCRYPTION_KEYS=" + encryptionKey,
		"SEMEL_SANDBOX_URL=" + s.SandboxURL,
		"SEMEL_DATA_DIR=" + s.Dir,
	}
	if s.RedisURL != "" {
		env = append(env, "SEMEL_REDIS_URL="+s.RedisURL)
	}
	return env
}

// Serve starts `semel serve` with default settings and the given NAME=value entries, and waits until it is ready.
func (s *Stage) Serve(ctx context.Context, env ...string) (*Process, error) {
	server, err := s.Launch(ctx, Server, append(append(s.Env(), "SEMEL_LISTEN={addr}"), env...), s.rig.Semel, "serve")
	if err != nil {
		return nil, err
	}
	return server, server.await(ctx, func() bool { return Get(ctx, server.URL()+"/readyz", "", io.Discard) == nil })
}

// Semel runs a command against the stage's database and returns what it printed.
func (s *Stage) Semel(ctx context.Context, args ...string) ([]byte, error) {
	var complaints bytes.Buffer
	cmd := command(ctx, s.Env(), s.rig.Semel, args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("semel %s: %w: %s%s", strings.Join(args, " "), err, output, &complaints)
	}
	return output, nil
}

// NewMerchant creates a test merchant.
func (s *Stage) NewMerchant(ctx context.Context, name string) (Merchant, error) {
	var merchant Merchant
	output, err := s.Semel(ctx, "merchant", "create", name, "--json")
	if err == nil {
		err = json.Unmarshal(output, &merchant)
	}
	return merchant, err
}

// NewMerchants creates many test merchants and returns their API keys. A command for each would take minutes.
func (s *Stage) NewMerchants(ctx context.Context, count int) ([]string, error) {
	ring, err := keyring.Parse(encryptionKey)
	if err != nil {
		return nil, err
	}
	db, err := store.Open(ctx, s.DatabaseURL, ring)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	var creating errgroup.Group
	creating.SetLimit(100)
	apiKeys := make([]string, count)
	for i := range apiKeys {
		creating.Go(func() error {
			_, key, err := db.CreateMerchant(ctx, store.System, fmt.Sprint("Shop ", i), false)
			apiKeys[i] = key.Secret
			return err
		})
	}
	return apiKeys, creating.Wait()
}

// Get copies the body of a 200 to w. The API key may be empty.
func Get(ctx context.Context, url, apiKey string, w io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	if apiKey != "" {
		request.Header.Set("Authorization", "Bearer "+apiKey)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", url, response.Status)
	}
	_, err = io.Copy(w, response.Body)
	return err
}

// SaveProfile writes a CPU profile of the next span of time, from a server's SEMEL_METRICS_LISTEN address.
func SaveProfile(ctx context.Context, metricsAddr string, span time.Duration, path string) error {
	var profile bytes.Buffer
	url := fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", metricsAddr, max(1, span/time.Second))
	if err := Get(ctx, url, "", &profile); err != nil {
		return err
	}
	return os.WriteFile(path, profile.Bytes(), 0o600)
}
