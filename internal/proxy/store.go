package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/dynamostore"
	"github.com/semel/semel/idempotency/pgstore"
	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/keyring"
)

// StoreConfig says where keys are kept. Its tags are the command line's.
type StoreConfig struct {
	Store          string `group:"Store" env:"SEMEL_STORE,SEMEL_DATABASE_URL" placeholder:"URL" help:"postgres://… or dynamodb://TABLE?region=REGION (default: a built-in PostgreSQL)."`
	DataDir        string `group:"Store" type:"path" placeholder:"DIR" help:"Where the built-in PostgreSQL lives (default: semel-proxy in the user's data directory)."`
	EncryptionKeys string `group:"Store" placeholder:"KEYS" help:"Comma-separated, each the base64 of 32 bytes; the first encrypts. Required with --store. Prefer the variable: arguments are visible to other users."`
}

func (c StoreConfig) dataDir() string { return cmp.Or(c.DataDir, localdb.DefaultDir()+"-proxy") }

// Storage is an open store, with whatever runs it.
type Storage struct {
	Store idempotency.Store

	ring    *keyring.Ring
	stopped <-chan struct{} // Closed if the built-in PostgreSQL exits.
	closers []func()
}

// Open opens the store, and starts the built-in one if need be. Its errors never quote a password.
func Open(ctx context.Context, config StoreConfig) (*Storage, error) {
	s := new(Storage)
	if err := s.open(ctx, config); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// OpenExisting is Open for a command that has no use for a new, empty built-in store.
func OpenExisting(ctx context.Context, config StoreConfig) (*Storage, error) {
	if config.Store == "" {
		if err := localdb.CheckExists(config.dataDir()); err != nil {
			return nil, err
		}
	}
	return Open(ctx, config)
}

// Close undoes Open.
func (s *Storage) Close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

func (s *Storage) open(ctx context.Context, config StoreConfig) (err error) {
	if config.Store == "" {
		if config, err = s.startBuiltIn(ctx, config); err != nil {
			return err
		}
	} else if !strings.HasPrefix(config.Store, dynamoDBScheme) && !postgresScheme.MatchString(config.Store) {
		return errors.New("--store must be a URL such as postgres://user@host/database or dynamodb://table")
	}
	if config.EncryptionKeys == "" {
		return errors.New("--store needs SEMEL_ENCRYPTION_KEYS, the same on every proxy; make a key with: openssl rand -base64 32")
	}
	if s.ring, err = keyring.Parse(config.EncryptionKeys); err != nil {
		return err
	}
	if !strings.HasPrefix(config.Store, dynamoDBScheme) {
		return s.openPostgres(ctx, config.Store)
	}
	store, err := openDynamoDB(ctx, config.Store, s.ring)
	if err == nil {
		s.Store, s.closers = store, append(s.closers, store.Close)
	}
	return err
}

const dynamoDBScheme = "dynamodb://"

var postgresScheme = regexp.MustCompile(`^postgres(ql)?://`)

// startBuiltIn fills in config. Proxies that name one directory share its PostgreSQL.
func (s *Storage) startBuiltIn(ctx context.Context, config StoreConfig) (StoreConfig, error) {
	local, err := localdb.Attach(ctx, config.dataDir())
	if err != nil {
		return config, err
	}
	s.stopped, s.closers = local.Done(), append(s.closers, func() { _ = local.Stop() })
	config.Store = local.URL()
	if config.EncryptionKeys == "" {
		config.EncryptionKeys, err = local.EncryptionKeys()
	}
	return config, err
}

func (s *Storage) openPostgres(ctx context.Context, rawURL string) error {
	pool, err := pgxpool.New(ctx, rawURL)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, pool.Close)
	if err := pgstore.Migrate(ctx, pool); err != nil {
		return err
	}
	store := pgstore.New(pool, s.ring)
	s.Store, s.closers = store, append(s.closers, store.Close)
	return nil
}

// List returns the keys whose outcome is unknown, oldest first.
func (s *Storage) List(ctx context.Context) (keys []idempotency.Stuck, _ error) {
	for key, err := range s.Store.Stuck(ctx) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b idempotency.Stuck) int { return a.Since.Compare(b.Since) })
	return keys, nil
}

// Reseal succeeds once nothing needs an encryption key other than the first.
func (s *Storage) Reseal(ctx context.Context) error {
	store, can := s.Store.(*pgstore.Store)
	if !can {
		return errors.New("only PostgreSQL can be resealed; on DynamoDB, keep the old encryption key for one retention period")
	}
	if _, err := store.Reseal(ctx); err != nil {
		return err
	}
	left, err := store.CountUnderOldKeys(ctx)
	if left > 0 {
		return fmt.Errorf("%d keys are still under an old encryption key; give every proxy the new one first, then run this again", left)
	}
	return err
}

func openDynamoDB(ctx context.Context, rawURL string, ring *keyring.Ring) (*dynamostore.Store, error) {
	parsed, err := url.Parse(rawURL)
	if err != nil || parsed.Host == "" || parsed.User != nil || strings.Trim(parsed.Path, "/") != "" {
		return nil, errors.New("a DynamoDB store is dynamodb://TABLE?region=REGION; credentials come from the usual AWS settings")
	}
	table, query := parsed.Host, parsed.Query()
	for name := range query {
		if !slices.Contains([]string{"region", "endpoint", "create"}, name) {
			return nil, fmt.Errorf("the DynamoDB URL has the unknown option %q; it takes region, endpoint and create", name)
		}
	}
	settings, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(query.Get("region")))
	if err != nil {
		return nil, fmt.Errorf("reading the AWS settings: %w", err)
	}
	if settings.Region == "" {
		return nil, errors.New("DynamoDB needs a region: add ?region=REGION to the store's URL, or set AWS_REGION")
	}
	if endpoint := query.Get("endpoint"); endpoint != "" {
		settings.BaseEndpoint = &endpoint
	}
	client := dynamodb.NewFromConfig(settings)
	// Never by default: a second region that made a table of its own would run every request again.
	if query.Get("create") == "true" {
		if err := dynamostore.CreateTable(ctx, client, table); err != nil {
			return nil, err
		}
	}
	store, err := dynamostore.Open(ctx, client, table, ring)
	if _, missing := errors.AsType[*types.ResourceNotFoundException](err); missing {
		return nil, fmt.Errorf("there is no DynamoDB table %s in %s; add create=true to the store's URL to make it", table, settings.Region)
	}
	return store, err
}
