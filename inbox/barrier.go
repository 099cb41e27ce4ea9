package inbox

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"
)

// Barrier makes a saga's participant safe against the order and number of Semel's calls. It records each step in
// the transaction of the step's own work, so that:
//
//   - a duplicate gets the first reply, and runs nothing;
//   - a compensation for a step that never ran, or was refused, succeeds and runs nothing;
//   - a step that arrives after its compensation is refused, and runs nothing.
//
// Call [Migrate] first, then serve [Step] and [Compensation] handlers.
type Barrier struct {
	db       DB
	verifier verifier
}

// NewBarrier returns a barrier that accepts calls signed with any of the secrets, which `semel saga secret` shows.
func NewBarrier(db DB, secrets ...string) (*Barrier, error) {
	v, err := newVerifier(secrets)
	if err != nil {
		return nil, err
	}
	return &Barrier{db: db, verifier: v}, nil
}

// Call is a saga's call of a step or of its compensation.
type Call[Input any] struct {
	SagaID string `json:"saga_id"`
	Step   string `json:"step"`
	// StepKey is the same in a step and its compensation, and differs between two sagas for one order. Keep it with
	// what the step makes, and undo only that.
	StepKey string `json:"step_key"`
	Input   Input  `json:"input"`
	// Results holds the replies of the finished steps, by name. A compensation always finds its own step's.
	Results map[string]jsontext.Value `json:"results"`
}

// Refusal is the error with which a step says no for good. Its work is rolled back, and the saga is undone.
type Refusal struct {
	Code   string `json:"code"`
	Detail string `json:"detail"`
}

func (r *Refusal) Error() string { return r.Code + ": " + r.Detail }

const (
	stepDone        = "done"
	stepRefused     = "refused"
	stepCompensated = "compensated"
)

// Step serves a step's url. run's work in tx takes effect once, and its result is the reply. An error other than a
// *Refusal rolls the work back and has Semel try again.
func Step[Input, Result any](b *Barrier, run func(ctx context.Context, tx pgx.Tx, call Call[Input]) (Result, error)) http.Handler {
	return b.serve("run", func(ctx context.Context, tx pgx.Tx, key string, body []byte) (state string, reply []byte, err error) {
		first, err := enter(ctx, tx, key, stepDone)
		if err != nil {
			return "", nil, err
		}
		if !first {
			err = tx.QueryRow(ctx, "SELECT state, reply FROM inbox.steps WHERE step_key = $1", key).Scan(&state, &reply)
			return state, reply, err
		}
		state = stepDone
		// A savepoint lets a refusal be recorded without the work that led to it.
		err = pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
			var call Call[Input]
			if err := json.Unmarshal(body, &call); err != nil {
				return &Refusal{Code: "invalid_input", Detail: "The saga's input is not of the form that this step takes."}
			}
			result, err := run(ctx, tx, call)
			if err == nil {
				reply, err = json.Marshal(result)
			}
			return err
		})
		if refusal := (*Refusal)(nil); errors.As(err, &refusal) {
			state = stepRefused
			reply, err = json.Marshal(refusal, jsontext.AllowInvalidUTF8(true))
		}
		if err == nil {
			_, err = tx.Exec(ctx, "UPDATE inbox.steps SET state = $2, reply = $3 WHERE step_key = $1", key, state, reply)
		}
		return state, reply, err
	})
}

// Compensation serves a step's compensate_url. undo's work in tx takes effect once, and only if the step's did.
// Any error rolls it back and has Semel try again. The step must use the same database.
func Compensation[Input any](b *Barrier, undo func(ctx context.Context, tx pgx.Tx, call Call[Input]) error) http.Handler {
	return b.serve("compensate", func(ctx context.Context, tx pgx.Tx, key string, body []byte) (string, []byte, error) {
		if first, err := enter(ctx, tx, key, stepCompensated); first || err != nil {
			return stepDone, nil, err
		}
		var result []byte
		err := tx.QueryRow(ctx, "UPDATE inbox.steps SET state = $2 WHERE step_key = $1 AND state = $3 RETURNING reply",
			key, stepCompensated, stepDone).Scan(&result)
		if errors.Is(err, pgx.ErrNoRows) {
			return stepDone, nil, nil
		}
		call := Call[Input]{Results: map[string]jsontext.Value{}}
		if err == nil {
			err = json.Unmarshal(body, &call)
		}
		if err != nil {
			return "", nil, err
		}
		// Semel lacks the result if the step's reply was lost.
		call.Results[call.Step] = result
		return stepDone, nil, undo(ctx, tx, call)
	})
}

// enter records a step unless it is known. It waits for a transaction that is recording the same step.
func enter(ctx context.Context, tx pgx.Tx, key, state string) (first bool, err error) {
	tag, err := tx.Exec(ctx, "INSERT INTO inbox.steps (step_key, state) VALUES ($1, $2) ON CONFLICT DO NOTHING", key, state)
	return tag.RowsAffected() == 1, err
}

// serve runs work in a transaction for each signed call of one action, and answers as the state that it returns.
func (b *Barrier) serve(action string, work func(ctx context.Context, tx pgx.Tx, key string, body []byte) (state string, reply []byte, err error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, signed := b.verifier.read(w, r)
		if !signed {
			return
		}
		var head struct {
			Action  string `json:"action"`
			StepKey string `json:"step_key"`
		}
		if json.Unmarshal(body, &head) != nil || head.Action != action || head.StepKey == "" {
			answerCall(w, http.StatusBadRequest, []byte(`{"code":"wrong_url","detail":"This URL takes only saga calls whose action is `+action+`."}`))
			return
		}
		var state string
		var reply []byte
		err := pgx.BeginFunc(r.Context(), b.db, func(tx pgx.Tx) (err error) {
			state, reply, err = work(r.Context(), tx, head.StepKey, body)
			return err
		})
		switch {
		case err != nil:
			slog.ErrorContext(r.Context(), "a saga call failed and will be sent again", "path", r.URL.Path, "error", err)
			answerCall(w, http.StatusInternalServerError, []byte(`{"detail":"The participant failed; see its log."}`))
		case state == stepCompensated:
			answerCall(w, http.StatusGone, []byte(`{"code":"already_compensated","detail":"The step has been compensated."}`))
		case state == stepRefused:
			answerCall(w, http.StatusUnprocessableEntity, reply)
		case reply == nil:
			w.WriteHeader(http.StatusNoContent)
		default:
			answerCall(w, http.StatusOK, reply)
		}
	})
}

func answerCall(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body) // Semel asks again for a reply that it has not had.
}

// Prune forgets the steps that are older than age, and returns how many. The age must be above that of any
// unfinished saga, parked ones included: a forgotten step is not compensated.
func (b *Barrier) Prune(ctx context.Context, age time.Duration) (forgotten int64, err error) {
	err = pgx.BeginFunc(ctx, b.db, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, "DELETE FROM inbox.steps WHERE created_at < now() - $1::interval", age)
		forgotten = tag.RowsAffected()
		return err
	})
	return forgotten, err
}
