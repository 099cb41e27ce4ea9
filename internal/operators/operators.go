// Package operators keeps the people who may use the console, and their sessions. Everything is in the database, so
// it holds on every node at once, and only hashes of links, passwords and sessions are stored.
package operators

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"golang.org/x/time/rate"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/store"
)

// Role is what an operator may do.
type Role string

// A Viewer sees everything, and changes nothing.
const (
	Viewer Role = "viewer"
	Acting Role = "operator"
)

const (
	// FirstName is the operator that a node makes when there is none.
	FirstName = "admin"
	// FirstLinkLife is short, because that link may end up in a log.
	FirstLinkLife = time.Hour
)

// Operator is a person with access to the console.
type Operator struct {
	Name        string     `json:"name"`
	Role        Role       `json:"role"`
	HasPassword bool       `json:"has_password"`
	CreatedAt   time.Time  `json:"created_at"`
	SignedInAt  *time.Time `json:"signed_in_at"`
}

const selectOperators = "SELECT name, role, password_hash IS NOT NULL, o.created_at, signed_in_at FROM semel.operators o "

// Link lets an operator sign in once, and choose a password.
type Link struct {
	Token     string
	ExpiresAt time.Time
}

// Registry is safe for concurrent use.
type Registry struct {
	store *store.Store
	// hashing bounds the CPU that strangers can take from payments.
	hashing *rate.Limiter
}

// New returns the operators that a store holds.
func New(s *store.Store) *Registry { return &Registry{s, rate.NewLimiter(1, 20)} }

// row is the input of every statement here.
type row struct {
	ID          uuid.UUID `json:"id"`
	Name        string    `json:"name"`
	Role        Role      `json:"role,omitzero"`
	Password    string    `json:"password,omitzero"`
	Link        []byte    `json:"link,omitzero"`
	LinkExpires time.Time `json:"link_expires,omitzero"`
	Session     []byte    `json:"session,omitzero"`
}

// guarded makes a statement from queries that read the rows r, of which the one called done returns the ids that won.
func guarded(queries string) *store.Statement {
	return &store.Statement{Guard: true, SQL: `WITH r AS (
		SELECT id, name, role, password, decode(link, 'base64') AS link, link_expires, decode(session, 'base64') AS session
		FROM json_to_recordset($1) r (id uuid, name text, role text, password text, link text, link_expires timestamptz, session text)
	), ` + queries + ` SELECT array_agg(id) FROM r WHERE id NOT IN (SELECT id FROM done)`}
}

var (
	addOperator = guarded(`done AS (INSERT INTO semel.operators (id, name, role, link_sha256, link_expires_at)
		SELECT id, name, role, link, link_expires FROM r ON CONFLICT DO NOTHING RETURNING id)`)
	setLink = guarded(`done AS (UPDATE semel.operators o SET link_sha256 = link, link_expires_at = link_expires
		FROM r WHERE o.id = r.id RETURNING o.id)`)
	setRole        = guarded(`done AS (UPDATE semel.operators o SET role = r.role FROM r WHERE o.id = r.id RETURNING o.id)`)
	removeOperator = guarded(`done AS (DELETE FROM semel.operators o USING r WHERE o.id = r.id RETURNING o.id)`)
)

var (
	wellFormed = regexp.MustCompile(`^[\pL\pN][\pL\pN._@+-]{0,63}$`)
	errExists  = errors.New("there is already an operator of that name")
	errUnknown = errors.New("there is no operator of that name; see semel operator list")
)

func fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func keyOf(name string) id.ID { return id.Named("operator:" + name) }

func hash(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

// commit runs a statement with its record in the installation's audit log. It fails with lost if the guard does.
func (r *Registry) commit(by store.Actor, action string, statement *store.Statement, input row, lost error) error {
	if input.Name = fold(input.Name); !wellFormed.MatchString(input.Name) {
		return errors.New("an operator's name is up to 64 letters, digits and the signs . _ @ + -")
	}
	input.ID = uuid.UUID(keyOf(input.Name))
	err := r.store.Commit(&store.Change{
		Writes: []store.Write{store.NewWrite(statement, id.ID(input.ID), input)},
		Audits: []store.Audit{{Actor: by, Action: "operator." + action, Detail: strings.TrimSpace(input.Name + " " + string(input.Role))}},
	})
	if errors.Is(err, store.ErrStale) {
		return lost
	}
	return err
}

func (r *Registry) withLink(by store.Actor, action string, statement *store.Statement, input row, life time.Duration, lost error) (Link, error) {
	if life <= 0 || life > 7*24*time.Hour {
		return Link{}, fmt.Errorf("a link may be valid for up to 168h, not %s", life)
	}
	link := Link{Token: rand.Text(), ExpiresAt: time.Now().Add(life).UTC()}
	input.Link, input.LinkExpires = hash(link.Token), link.ExpiresAt
	return link, r.commit(by, action, statement, input, lost)
}

// Add makes an operator, with a link that is valid for life.
func (r *Registry) Add(by store.Actor, name string, role Role, life time.Duration) (Link, error) {
	return r.withLink(by, "add", addOperator, row{Name: name, Role: role}, life, errExists)
}

// AddFirst makes the operator FirstName if there is none at all. Of several callers, one is told that it did.
func (r *Registry) AddFirst(ctx context.Context) (_ Link, added bool, _ error) {
	exists, err := store.QueryOne(ctx, r.store.Pool, pgx.RowTo[bool], "SELECT EXISTS (SELECT FROM semel.operators)")
	if err != nil || exists {
		return Link{}, false, err
	}
	link, err := r.Add(store.System, FirstName, Acting, FirstLinkLife)
	if errors.Is(err, errExists) {
		return Link{}, false, nil
	}
	return link, err == nil, err
}

// NewLink replaces an operator's link.
func (r *Registry) NewLink(by store.Actor, name string, life time.Duration) (Link, error) {
	return r.withLink(by, "link", setLink, row{Name: name}, life, errUnknown)
}

// SetRole takes effect with the operator's next request.
func (r *Registry) SetRole(by store.Actor, name string, role Role) error {
	return r.commit(by, "set", setRole, row{Name: name, Role: role}, errUnknown)
}

// Remove ends an operator's sessions too.
func (r *Registry) Remove(by store.Actor, name string) error {
	return r.commit(by, "remove", removeOperator, row{Name: name}, errUnknown)
}

// List returns all operators, by name.
func (r *Registry) List(ctx context.Context) ([]Operator, error) {
	return store.Query(ctx, r.store.Pool, pgx.RowToStructByPos[Operator], selectOperators+"ORDER BY name")
}
