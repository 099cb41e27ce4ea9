package operators

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"golang.org/x/crypto/bcrypt"

	"github.com/semel/semel/internal/store"
)

const (
	// SessionLife is a long shift.
	SessionLife = 12 * time.Hour
	// MostGuesses passwords may be tried for one operator in guessWindow, on all nodes together.
	MostGuesses = 10
	guessWindow = 15 * time.Minute

	shortestPassword = 12
	// longestPassword is all that bcrypt reads.
	longestPassword = 72
)

// Refusal is a sign-in that was turned down, in words for whoever tried.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// The refusals. ErrWrong does not tell whether a name exists.
const (
	ErrWrong    Refusal = "The name or the password is wrong. After 10 tries, passwords are refused for 15 minutes."
	ErrLink     Refusal = "This link has been used or has expired. Make another with: semel operator link NAME"
	ErrPassword Refusal = "A password needs at least 12 characters, and at most 72 bytes."
	ErrBusy     Refusal = "Too many sign-ins are being tried. Try again in a moment, or use a link."
)

const startSession = `, started AS (INSERT INTO semel.operator_sessions (sha256, operator) SELECT session, id FROM r JOIN done USING (id))`

var (
	// Whoever takes a link may have lost the password, so it ends that password and the sessions that it opened.
	useLink = guarded(`done AS (UPDATE semel.operators o
		SET link_sha256 = NULL, link_expires_at = NULL, password_hash = password, guesses = 0, signed_in_at = now()
		FROM r WHERE o.id = r.id AND link_sha256 = link RETURNING o.id),
		ended AS (DELETE FROM semel.operator_sessions WHERE operator IN (SELECT id FROM done))` + startSession)
	usePassword = guarded(`done AS (UPDATE semel.operators o SET guesses = 0, signed_in_at = now()
		FROM r WHERE o.id = r.id AND password_hash = password RETURNING o.id)` + startSession)
	endSession = guarded(`done AS (DELETE FROM semel.operator_sessions USING r WHERE sha256 = session RETURNING operator AS id)`)
)

// decoy makes a name without a password take as long as one with.
var decoy = sync.OnceValue(func() string {
	hashed, _ := bcrypt.GenerateFromPassword([]byte(rand.Text()), bcrypt.DefaultCost) // Only a long password fails.
	return string(hashed)
})

func (r *Registry) one(ctx context.Context, rest, token string, age time.Duration) (Operator, error) {
	return store.QueryOne(ctx, r.store.Pool, pgx.RowToStructByPos[Operator], selectOperators+rest, hash(token), age)
}

func (r *Registry) session(ctx context.Context, token string, within time.Duration) (Operator, error) {
	return r.one(ctx, "JOIN semel.operator_sessions s ON s.operator = o.id WHERE s.sha256 = $1 AND s.created_at > now() - $2::interval", token, within)
}

// Session returns whose a session is, or store.ErrNotFound.
func (r *Registry) Session(ctx context.Context, token string) (Operator, error) {
	return r.session(ctx, token, SessionLife)
}

// Invited returns whose a link is, and leaves it unused.
func (r *Registry) Invited(ctx context.Context, link string) (Operator, error) {
	operator, err := r.one(ctx, "WHERE link_sha256 = $1 AND link_expires_at > now() - $2::interval", link, 0)
	if errors.Is(err, store.ErrNotFound) {
		err = ErrLink
	}
	return operator, err
}

// UseLink trades a link for a session, and sets the password, which may be empty for none. The session follows from
// the link and the form's random nonce, so the second click of a double-click gets the first one's.
func (r *Registry) UseLink(ctx context.Context, link, nonce, password string) (session string, err error) {
	if len(nonce) < len(rand.Text()) {
		return "", ErrLink
	}
	session = hex.EncodeToString(hash(link + " " + nonce))
	if err = r.takeLink(ctx, link, session, password); errors.Is(err, ErrLink) {
		if _, again := r.session(ctx, session, time.Minute); again == nil {
			return session, nil
		}
	}
	return session, err
}

func (r *Registry) takeLink(ctx context.Context, link, session, password string) error {
	operator, err := r.Invited(ctx, link)
	if err != nil {
		return err
	}
	var hashed []byte
	if password != "" {
		if utf8.RuneCountInString(password) < shortestPassword || len(password) > longestPassword {
			return ErrPassword
		}
		if hashed, err = bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost); err != nil {
			return err
		}
	}
	input := row{Name: operator.Name, Link: hash(link), Session: hash(session), Password: string(hashed)}
	// A rival in the same batch makes this one stale before the rival has committed, so it is sent once more.
	if err = r.commit(store.Operator(operator.Name), "use_link", useLink, input, ErrLink); errors.Is(err, ErrLink) {
		err = r.commit(store.Operator(operator.Name), "use_link", useLink, input, ErrLink)
	}
	return err
}

// SignIn trades a password for a session.
func (r *Registry) SignIn(ctx context.Context, name, password string) (session string, _ error) {
	if !r.hashing.Allow() {
		return "", ErrBusy
	}
	name = fold(name)
	// The guess is counted before it is checked, so that many at once gain nothing.
	stored, err := store.QueryOne(ctx, r.store.Pool, pgx.RowTo[string], `UPDATE semel.operators
		SET guesses = CASE WHEN guesses_since > now() - $2::interval THEN guesses + 1 ELSE 1 END,
		    guesses_since = CASE WHEN guesses > 0 AND guesses_since > now() - $2::interval THEN guesses_since ELSE now() END
		WHERE id = $1 AND password_hash IS NOT NULL AND (guesses < $3 OR guesses_since <= now() - $2::interval)
		RETURNING password_hash`, [16]byte(keyOf(name)), guessWindow, MostGuesses)
	if errors.Is(err, store.ErrNotFound) {
		_ = bcrypt.CompareHashAndPassword([]byte(decoy()), []byte(password))
		return "", ErrWrong
	} else if err != nil {
		return "", err
	}
	if bcrypt.CompareHashAndPassword([]byte(stored), []byte(password)) != nil {
		r.store.Note(0, store.Audit{Actor: store.System, Action: "operator.wrong_password", Detail: name})
		return "", ErrWrong
	}
	session = rand.Text()
	err = r.commit(store.Operator(name), "sign_in", usePassword, row{Name: name, Password: stored, Session: hash(session)}, ErrBusy)
	return session, err
}

// SignOut ends one session.
func (r *Registry) SignOut(name, session string) error {
	return r.commit(store.Operator(name), "sign_out", endSession, row{Name: name, Session: hash(session)}, nil)
}

// Expire deletes the sessions that have run out.
func (r *Registry) Expire(ctx context.Context) error {
	_, err := r.store.Pool.Exec(ctx, "DELETE FROM semel.operator_sessions WHERE created_at < now() - $1::interval", SessionLife)
	return err
}
