package orchestrator_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/inbox"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for retries and leases, so more of them fit than there are cores.
	_ = flag.Set("test.parallel", "8")
	testdb.Main(m)
}

const sagas = "/v1/sagas"

var (
	charged = []string{"authorize 1000", "capture 1000"}
	voided  = []string{"authorize 1000", "void 1000"}
	// impatient nodes give up and park after the fewest tries.
	impatient = []string{"--saga-give-up-after=1ms", "--saga-park-after=1ms"}
)

// world is an installation with a merchant's services. Each service adds a row to the table effects, and its
// compensation adds another, so a call that is wrongly let through shows.
type world struct {
	*testnode.Shop
	node *testnode.Node
	url  string

	mu     sync.Mutex
	faults map[string]fault
	calls  map[string][]received
}

type input struct {
	Order string `json:"order"`
	// Refuse names the service that says no.
	Refuse string `json:"refuse"`
}

type received struct {
	path   string
	header http.Header
	body   string
}

// fault handles the nth call, from 0, in place of the network. deliver passes it to the service.
type fault func(n int, w http.ResponseWriter, r *http.Request, deliver func(http.ResponseWriter))

func newWorld(t *testing.T) *world {
	w := &world{Shop: testnode.New(t), faults: map[string]fault{}, calls: map[string][]received{}}
	require.NoError(t, inbox.Migrate(t.Context(), w.Store.Pool))
	w.Exec("CREATE TABLE effects (n serial, order_id text, effect text)")
	secret, err := w.Sagas.Secret(t.Context(), w.Merchant, store.System)
	require.NoError(t, err)
	barrier, err := inbox.NewBarrier(w.Store.Pool, secret)
	require.NoError(t, err)

	services := http.NewServeMux()
	note := func(ctx context.Context, tx pgx.Tx, order, effect string) error {
		_, err := tx.Exec(ctx, "INSERT INTO effects (order_id, effect) VALUES ($1, $2)", order, effect)
		return err
	}
	services.Handle("/{service}", inbox.Step(barrier, func(ctx context.Context, tx pgx.Tx, call inbox.Call[input]) (map[string]string, error) {
		if err := note(ctx, tx, call.Input.Order, call.Step); err != nil || call.Input.Refuse != call.Step {
			return map[string]string{"made": call.Step}, err
		}
		return nil, &inbox.Refusal{Code: "out_of_stock", Detail: "None is left."}
	}))
	services.Handle("/{service}/undo", inbox.Compensation(barrier, func(ctx context.Context, tx pgx.Tx, call inbox.Call[input]) error {
		return note(ctx, tx, call.Input.Order, "undo "+call.Step)
	}))
	server := httptest.NewServer(w.network(services))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	w.url = server.URL
	return w
}

// start is a world with one node, in parallel with other tests.
func start(t *testing.T, flags ...string) *world {
	t.Parallel()
	w := newWorld(t)
	w.node = w.Start(flags...)
	return w
}

func (w *world) network(services http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var call inbox.Call[input]
		_ = json.Unmarshal(body, &call)
		n := len(w.callsTo(call.Input.Order, r.URL.Path))
		w.mu.Lock()
		w.calls[call.Input.Order] = append(w.calls[call.Input.Order], received{r.URL.Path, r.Header, string(body)})
		fault := w.faults[call.Input.Order+r.URL.Path]
		w.mu.Unlock()
		deliver := func(to http.ResponseWriter) {
			copied := r.Clone(context.Background())
			copied.Body = io.NopCloser(bytes.NewReader(body))
			services.ServeHTTP(to, copied)
		}
		if fault == nil {
			deliver(out)
			return
		}
		fault(n, out, r, deliver)
	})
}

// inject gives an order's calls to a path a fault, or with nil heals them.
func (w *world) inject(order, path string, f fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faults[order+path] = f
}

func (w *world) callsTo(order, path string) []received {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.calls[order]), func(r received) bool { return r.path != path })
}

func answering(status int) fault {
	return func(_ int, w http.ResponseWriter, _ *http.Request, _ func(http.ResponseWriter)) {
		w.WriteHeader(status)
	}
}

// losingReplies lets each call take effect, and drops the connection.
func losingReplies(_ int, _ http.ResponseWriter, _ *http.Request, deliver func(http.ResponseWriter)) {
	deliver(httptest.NewRecorder())
	panic(http.ErrAbortHandler)
}

func once(f fault) fault {
	return func(n int, w http.ResponseWriter, r *http.Request, deliver func(http.ResponseWriter)) {
		if n > 0 {
			deliver(w)
			return
		}
		f(n, w, r, deliver)
	}
}

// done lists what the services did for an order.
func (w *world) done(order string) []string {
	effects, err := store.Query(w.T.Context(), w.Store.Pool, pgx.RowTo[string], "SELECT effect FROM effects WHERE order_id = $1 ORDER BY n", order)
	require.NoError(w.T, err)
	return effects
}

func (w *world) compensable(name string) string {
	return fmt.Sprintf(`{"name":%q,"kind":"compensable","url":"%s/%[1]s","compensate_url":"%[2]s/%[1]s/undo"}`, name, w.url)
}

func (w *world) step(name string, kind saga.Kind) string {
	return fmt.Sprintf(`{"name":%q,"kind":%q,"url":"%s/%[1]s"}`, name, kind, w.url)
}

func pay(how, order, method string) string {
	return fmt.Sprintf(`{"name":"pay",%q:%s}`, how, testnode.PaymentBody(order, method))
}

const capture = `{"name":"capture","capture":"pay"}`

func define(order, refuse string, steps ...string) string {
	return fmt.Sprintf(`{"input":{"order":%q,"refuse":%q},"steps":[%s]}`, order, refuse, strings.Join(steps, ","))
}

func (w *world) checkout(order, method, refuse string) string {
	return define(order, refuse, w.compensable("order"), pay("authorize", order, method), w.compensable("stock"), capture, w.step("mail", saga.Retriable))
}

func view(r testnode.Response) saga.View { return testnode.Decode[saga.View](r) }

// run repeats a saga's request until the saga has ended.
func (w *world) run(key, body string) saga.View {
	w.T.Helper()
	return view(w.node.Settle(sagas, key, body).Expect(http.StatusCreated))
}

// until repeats a saga's request until the saga has a status that is not final.
func (w *world) until(status saga.Status, key, body string) (shown saga.View) {
	w.T.Helper()
	testnode.Eventually(w.T, key+" is "+string(status), func() bool {
		if response := w.node.Post(sagas, key, body); response.Status != http.StatusConflict {
			shown = view(response.Expect(http.StatusAccepted))
		}
		return shown.Status == status
	})
	return shown
}

func (w *world) authenticate(shown saga.View, passed bool) {
	step := shown.Steps[slices.IndexFunc(shown.Steps, func(s saga.StepView) bool { return s.Name == "pay" })]
	require.NoError(w.T, w.Sandbox.Authenticate(*w.node.Get("/v1/payments/" + step.PaymentID).Payment().ProcessorReference, passed))
}

func (w *world) sagaID(shown saga.View) id.ID {
	sagaID, err := id.Saga.Parse(shown.ID)
	require.NoError(w.T, err)
	return sagaID
}

func (w *world) audited(shown saga.View) (actions []string) {
	records, err := w.Store.AuditRecords(w.T.Context(), w.Merchant.Number, store.AuditFilter{Subject: w.sagaID(shown), Limit: 1000})
	require.NoError(w.T, err)
	for _, record := range records {
		actions = append(actions, record.Action)
	}
	// Retries of the request are audited too.
	return slices.DeleteFunc(actions, func(action string) bool { return action == "saga.create" })
}
