package api

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/telemetry"
)

// answerWithin leaves a little of the promised 2 s for the network.
const answerWithin = 1900 * time.Millisecond

// call is one authenticated request.
type call struct {
	route     *route
	merchant  *store.Merchant
	apiKey    *store.APIKey
	requestID int64
	arrived   time.Time
	// claim is set for a POST.
	claim *idempotency.Claim
	// subject and refusal are for the audit record of a request that commits nothing.
	subject id.ID
	refusal string

	http.ResponseWriter
	status int
}

type callKey struct{}

func callFrom(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

func (c *call) WriteHeader(status int) {
	c.status = status
	c.ResponseWriter.WriteHeader(status)
}

// Unwrap lets http.ResponseController reach the connection.
func (c *call) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *call) actor() store.Actor {
	actor := store.Actor{Name: c.apiKey.ID, RequestID: c.requestID}
	if c.claim != nil {
		actor.IdempotencyKey = pan.Redact(c.claim.Key)
	}
	return actor
}

// deadline is when a POST that is not decided answers 202.
func (c *call) deadline() time.Time { return c.arrived.Add(answerWithin) }

// origin hashes who asks, on which route, under which key, and for what. Processor keys are derived from it, so
// its form must never change, and a new field may be hashed only when it is set.
func (c *call) origin(fields ...string) payment.Root {
	form := make([]byte, 0, 512)
	for _, fields := range [][]string{{c.claim.Scope, c.route.path, c.claim.Key}, fields} {
		for _, field := range fields {
			form = append(binary.AppendUvarint(form, uint64(len(field))), field...)
		}
	}
	sum := sha256.Sum256(form)
	return payment.Root(sum[:len(payment.Root{})])
}

func (c *call) engineRequest(fields ...string) engine.Request {
	return engine.Request{Merchant: c.merchant, Actor: c.actor(), Origin: c.origin(fields...), Claim: c.claim, Deadline: c.deadline()}
}

// admit authenticates a request, bounds the load, and measures what follows.
func (s *Server) admit(r *route, next http.Handler) http.Handler {
	name := r.method + " " + r.path
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		c := &call{route: r, requestID: rand.Int64() | 1, arrived: time.Now(), ResponseWriter: w, status: http.StatusOK}
		if s.congested(c.arrived) {
			telemetry.RequestSeconds.WithLabelValues(name, "503").Observe(time.Since(c.arrived).Seconds())
			overloaded.Send(w)
			return
		}
		requestID := store.FormatRequestID(c.requestID)
		w.Header()["Request-Id"] = []string{requestID}
		ctx, span := telemetry.Tracer.Start(telemetry.ResumeTrace(request.Context(), request.Header.Get("Traceparent")), name, serverSpan...)
		defer func() {
			telemetry.RequestSeconds.WithLabelValues(name, strconv.Itoa(c.status)).Observe(time.Since(c.arrived).Seconds())
			if span.IsRecording() {
				span.SetAttributes(attribute.String("http.route", r.path), attribute.Int("http.response.status_code", c.status),
					attribute.String("semel.request_id", requestID))
			}
			span.End()
			c.log(ctx, name)
		}()
		if err := s.authenticate(ctx, c, request); err != nil {
			c.failure(err).Send(c)
			return
		}
		load := s.loadOf(c.merchant)
		s.inFlight.Add(1)
		defer s.inFlight.Add(-1)
		defer load.inFlight.Add(-1)
		if refused := c.turnAway(load.inFlight.Add(1), load); refused != nil {
			problem.Write(c, refused)
			if r.method == http.MethodPost && refused.Status != http.StatusServiceUnavailable {
				s.note(c, request.Header.Get(idempotency.HeaderKey), "refused: "+refused.Code)
			}
			return
		}
		if r.prepare == nil {
			// curl -d sends a form's type unless told otherwise, and these routes take only JSON.
			request.Header["Content-Type"] = jsonHeader["Content-Type"]
		}
		next.ServeHTTP(c, request.WithContext(context.WithValue(ctx, callKey{}, c)))
	})
}

var serverSpan = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindServer)}

func (s *Server) authenticate(ctx context.Context, c *call, r *http.Request) (err error) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	err = store.ErrNotFound
	if strings.EqualFold(scheme, "Bearer") {
		c.apiKey, err = s.Store.Authenticate(ctx, strings.TrimSpace(secret))
	}
	if errors.Is(err, store.ErrNotFound) {
		c.Header().Set("WWW-Authenticate", "Bearer")
		return problem.New(http.StatusUnauthorized, idempotency.CodeUnauthorized, "Send a valid API key as Authorization: Bearer <key>.")
	}
	if err == nil {
		c.merchant, err = s.Store.Merchant(ctx, c.apiKey.Merchant)
	}
	return err
}

// KeyScope names whose idempotency keys a request shares: the merchant's, or those of one line of rolled API keys.
func KeyScope(merchant *store.Merchant, key *store.APIKey) string {
	if merchant.KeyScope == "api-key" {
		return merchant.ID + "/" + key.Lineage
	}
	return merchant.ID
}

func keyPolicy(r *http.Request) (idempotency.Policy, error) {
	c := callFrom(r.Context())
	return idempotency.Policy{Scope: KeyScope(c.merchant, c.apiKey), Retention: c.merchant.KeyTTL, MismatchStatus: c.merchant.MismatchStatus}, nil
}

func foldCase(r *http.Request) []string { return callFrom(r.Context()).route.fold }

// observeKey audits the requests that committed nothing. Those that did were audited in their commit.
func (s *Server) observeKey(r *http.Request, seen idempotency.Observation) {
	telemetry.IdempotencyOutcomes.WithLabelValues(seen.Outcome.String()).Inc()
	if span := telemetry.Tracer.SpanFrom(r.Context()); span.IsRecording() {
		span.SetAttributes(attribute.String("semel.idempotency", seen.Outcome.String()))
	}
	if seen.Outcome == idempotency.OutcomeExecuted || seen.Outcome == idempotency.OutcomeResumed && seen.Status < http.StatusBadRequest || seen.Status == http.StatusServiceUnavailable {
		return
	}
	c := callFrom(r.Context())
	if seen.Operation != [16]byte{} {
		c.subject, _ = id.ID(seen.Operation).Parent()
	}
	detail := seen.Outcome.String() + ": " + strconv.Itoa(seen.Status)
	if seen.Outcome == idempotency.OutcomeNotStored {
		detail = strings.TrimSpace("refused: " + strconv.Itoa(seen.Status) + " " + c.refusal)
	}
	s.note(c, seen.Key, detail)
}

func (s *Server) note(c *call, key, detail string) {
	actor := c.actor()
	actor.IdempotencyKey = pan.Redact(key[:min(len(key), 255)])
	s.Store.Note(c.merchant.Number, store.Audit{Actor: actor, Action: c.route.action, Subject: c.subject, Detail: detail})
}
