package api

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

const (
	// maxStatement holds some five million lines.
	maxStatement = 1 << 30
	// A node keeps so many uploads on its disk at once.
	mostUploads = 8
	// An upload gets uploadWithin to arrive, and importWithin from then on.
	uploadWithin, importWithin = 15 * time.Minute, 15 * time.Minute
)

// StatementImport is the answer to an upload.
type StatementImport struct {
	reconcile.Statement
	OpenDiscrepancies int64 `json:"open_discrepancies" doc:"How many of the merchant's discrepancies are open now."`
}

type importRequest struct {
	statement.Options
	Name            string    `query:"name" maxLength:"255" doc:"The file's name, to find it by later."`
	Processor       string    `query:"processor" maxLength:"64" doc:"The id or kind of the account that the file is about. Needed only where the format does not tell."`
	From            time.Time `query:"from" doc:"When the statement's period begins. By default its lines tell."`
	To              time.Time `query:"to" doc:"When the statement's period ends."`
	SettlementDelay string    `query:"settlement_delay" maxLength:"32" example:"48h" doc:"How long a line may take to appear before it is missing."`
}

func init() {
	schemaNames[reflect.TypeFor[statement.Total]()] = "StatementTotal"
	schemaNames[reflect.TypeFor[reconcile.Evidence]()] = "DiscrepancyEvidence"
	schemaNames[reflect.TypeFor[reconcile.Resolution]()] = "DiscrepancyResolution"
}

func (s *Server) reconciliationRoutes() {
	const tag, statements = "Reconciliation", "/v1/statements"
	handle(s, route{
		id: "import-statement", method: http.MethodPost, path: statements, tag: tag, action: "stmt.upload", prepare: spoolUploads(),
		summary: "Import a processor's, bank's or network's statement, and reconcile it",
		detail:  "The body is the file itself, up to 1 GiB. A file that cannot be read leaves nothing. Lines that were imported before count once.",
		returns: map[int]reflect.Type{http.StatusCreated: reflect.TypeFor[StatementImport]()},
	}, s.importStatement)
	s.huma.OpenAPI().Paths[statements].Post.RequestBody = &huma.RequestBody{Required: true, Content: map[string]*huma.MediaType{
		"application/octet-stream": {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}},
	}}
	get(s, route{id: "list-statements", path: statements, tag: tag, summary: "List imported statements, newest first"}, s.listStatements)
	get(s, route{id: "list-discrepancies", path: "/v1/discrepancies", tag: tag, summary: "List discrepancies, newest first"}, s.listDiscrepancies)
	get(s, route{id: "get-discrepancy", path: "/v1/discrepancies/{id}", tag: tag, summary: "Get a discrepancy"}, s.getDiscrepancy)
	get(s, route{id: "list-settlements", path: "/v1/payments/{id}/settlements", tag: tag,
		summary: "Follow a payment to the processor's lines, the payouts and the bank"}, s.listSettlements)
}

type uploadKey struct{}

// spoolUploads moves a body to a temporary file, and leaves its SHA-256 in its place for the idempotency middleware.
func spoolUploads() func(http.Handler) http.Handler {
	var uploads atomic.Int64
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer uploads.Add(-1)
			if uploads.Add(1) > mostUploads {
				problem.Write(w, problem.New(http.StatusServiceUnavailable, idempotency.CodeUnavailable, "Too many statements are being imported. Retry with the same key."))
				return
			}
			file, err := statement.NewSpool()
			if err == nil {
				defer file.Close()
				r, err = spool(w, r, file)
			}
			if err != nil {
				callFrom(r.Context()).failure(err).Send(w)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

func spool(w http.ResponseWriter, r *http.Request, file *statement.Spool) (*http.Request, error) {
	tooLarge := problem.New(http.StatusRequestEntityTooLarge, idempotency.CodeRequestTooLarge, "A statement may have up to 1 GiB. Split it, or use semel reconcile.")
	switch {
	case r.ContentLength > maxStatement:
		return r, tooLarge
	case strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/"):
		return r, invalid("body", "send the file itself, not a form; with curl, use --data-binary @FILE")
	}
	// A connection that has no deadlines needs no longer ones.
	connection, digest := http.NewResponseController(w), sha256.New()
	_ = connection.SetReadDeadline(time.Now().Add(uploadWithin + importWithin))
	_ = connection.SetWriteDeadline(time.Now().Add(uploadWithin + importWithin))
	size, err := io.Copy(io.MultiWriter(file, digest), http.MaxBytesReader(w, r.Body, maxStatement))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return r, tooLarge
	} else if _, ourDisk := errors.AsType[*os.PathError](err); ourDisk {
		return r, err
	} else if err != nil {
		return r, invalid("body", "the upload broke off")
	}
	r = r.WithContext(context.WithValue(r.Context(), uploadKey{}, io.NewSectionReader(file, 0, size)))
	sum := hex.EncodeToString(digest.Sum(nil))
	r.Body, r.ContentLength = io.NopCloser(strings.NewReader(sum)), int64(len(sum))
	r.Header.Set("Content-Type", "application/octet-stream")
	return r, nil
}

func (s *Server) importStatement(ctx context.Context, c *call, in *importRequest) (reply, error) {
	// An import cannot share the claim's commit, so a key that is taken must stop it here. If two nodes both get
	// past this, each line still counts once.
	if record, err := s.Store.Keys.Get(ctx, c.claim.ID); err != nil {
		return reply{}, errors.Join(store.ErrUnavailable, err)
	} else if record != nil {
		return reply{}, store.ErrClaimLost
	}
	upload, _ := ctx.Value(uploadKey{}).(*io.SectionReader)
	file := reconcile.File{
		Content: io.NewSectionReader(upload, 0, upload.Size()), Name: in.Name, Processor: in.Processor, Options: in.Options,
		Terms: match.Terms{From: in.From, To: in.To},
	}
	if in.SettlementDelay != "" {
		delay, err := time.ParseDuration(in.SettlementDelay)
		if err != nil {
			return reply{}, invalid("settlement_delay", "not a duration such as 48h")
		}
		file.Terms.Delay = &delay
	}
	// The import goes on if the client gives up waiting, so that its retry gets the answer.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), importWithin)
	defer cancel()
	imported, err := s.Reconciler.Import(ctx, c.merchant, c.actor(), file)
	if fault, ok := errors.AsType[*statement.Error](err); ok {
		return reply{}, invalid("statement", fault.Error())
	} else if fault, ok := errors.AsType[*reconcile.Error](err); ok {
		return reply{}, invalid(fault.Field, fault.Reason)
	} else if err != nil {
		return reply{}, err
	}
	if err := s.Reconciler.Compare(ctx, c.merchant); err != nil {
		return reply{}, err
	}
	open, err := s.Reconciler.CountOpen(ctx, c.merchant.Number)
	if err != nil {
		return reply{}, err
	}
	subject, _ := ledger.StatementPrefix.Parse(imported.ID)
	return s.commitAnswer(c, &store.Change{}, subject, render(http.StatusCreated, StatementImport{*imported, open}))
}

func (s *Server) listStatements(ctx context.Context, c *call, in *Paging) (list[reconcile.Statement], error) {
	window, err := in.window(ledger.StatementPrefix)
	if err != nil {
		return list[reconcile.Statement]{}, err
	}
	statements, err := s.Reconciler.Statements(ctx, c.merchant.Number, window)
	return page(statements, in.Limit, asIs), err
}

func (s *Server) listDiscrepancies(ctx context.Context, c *call, in *struct {
	Paging
	Status    string `query:"status" enum:"open,closed,resolved"`
	Kind      string `query:"kind" enum:"missing_in_statement,missing_in_ledger,duplicate,amount_mismatch,currency_mismatch,status_mismatch,forgotten_payment,ledger_mismatch,unconfirmed_payment"`
	PaymentID string `query:"payment_id" maxLength:"64"`
},
) (list[reconcile.Discrepancy], error) {
	filter := reconcile.Filter{Status: reconcile.Status(in.Status), Kind: match.Problem(in.Kind)}
	var err error
	if filter.Window, err = in.window(ledger.DiscrepancyPrefix); err != nil {
		return list[reconcile.Discrepancy]{}, err
	}
	if in.PaymentID != "" {
		if filter.Payment, err = id.Payment.Parse(in.PaymentID); err != nil {
			return list[reconcile.Discrepancy]{}, invalid("payment_id", err.Error())
		}
	}
	found, err := s.Reconciler.Discrepancies(ctx, c.merchant.Number, filter)
	return page(found, in.Limit, asIs), err
}

func (s *Server) getDiscrepancy(ctx context.Context, c *call, in *PathID) (reconcile.Discrepancy, error) {
	discrepancyID, err := parseID(ledger.DiscrepancyPrefix, in.ID)
	if err != nil {
		return reconcile.Discrepancy{}, err
	}
	return s.Reconciler.Discrepancy(ctx, c.merchant.Number, discrepancyID)
}

func (s *Server) listSettlements(ctx context.Context, c *call, in *PathID) (list[reconcile.Settlement], error) {
	paymentID, err := parseID(id.Payment, in.ID)
	if err == nil {
		_, err = s.Store.Payment(ctx, c.merchant.Number, paymentID)
	}
	if err != nil {
		return list[reconcile.Settlement]{}, err
	}
	settlements, err := s.Reconciler.Settlements(ctx, c.merchant.Number, paymentID)
	return page(settlements, len(settlements), asIs), err
}
