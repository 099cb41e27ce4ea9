package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	// webhooksWaitingMax bounds the webhooks that are held or on their way. More are lost, as real ones can be.
	webhooksWaitingMax = 10_000
	deliveriesAtOnce   = 16
	deliveryAttempts   = 8
	deliveryTimeout    = 10 * time.Second
)

// Endpoint is where one face's webhooks go. A second one with the same face and URL replaces the first.
type Endpoint struct {
	Face   Face   `json:"face"`
	URL    string `json:"url"`
	Secret string `json:"secret"`
	// Held keeps webhooks for TakeWebhooks instead of sending them, so a test decides their order and fate.
	Held bool `json:"held,omitzero"`
}

// Webhook is one signed delivery.
type Webhook struct {
	URL    string
	Header http.Header
	Body   []byte
}

// notice is an event to be told, with its payment as it stands just afterwards.
type notice struct {
	event
	id      string
	at      time.Time
	payment *Payment
}

func (n notice) part() Part { return n.payment.Parts[n.Part-1] }

// renderers return a webhook without a body for an event that their vendor does not tell.
var renderers = map[Face]func(Endpoint, notice) (Webhook, error){
	Native: nativeWebhook, Stripe: stripeWebhook, Toss: tossWebhook, Adyen: adyenWebhook, Square: squareWebhook,
}

type webhookState struct {
	endpoints []Endpoint
	held      []Webhook
	sending   int
	slots     chan struct{}
}

func (w *webhookState) register(to Endpoint) {
	w.endpoints = slices.DeleteFunc(w.endpoints, func(old Endpoint) bool { return old.Face == to.Face && old.URL == to.URL })
	w.endpoints = append(w.endpoints, to)
	if w.slots == nil {
		w.slots = make(chan struct{}, deliveriesAtOnce)
	}
}

// Register sends a face's webhooks to an endpoint from now on.
func (s *Sandbox) Register(to Endpoint) error {
	render := renderers[to.Face]
	if render == nil {
		return fmt.Errorf("face must be one of %v", slices.Sorted(maps.Keys(renderers)))
	}
	if !to.Held && !isWebURL(to.URL) {
		return errors.New("url must start with http:// or https://")
	}
	if _, err := render(to, notice{payment: &Payment{}}); err != nil {
		return fmt.Errorf("secret: %w", err)
	}
	return s.update(func(t *tx) error {
		t.webhooks.register(to)
		t.record.Endpoint = &to
		return nil
	})
}

// TakeWebhooks returns, oldest first, the webhooks held since it was last called.
func (s *Sandbox) TakeWebhooks() []Webhook {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.webhooks.held
	s.webhooks.held = nil
	return held
}

// announce tells of a record's events, which are already in the history.
func (s *Sandbox) announce(r *record) {
	if len(s.webhooks.endpoints) == 0 || s.log.flush() != nil {
		return
	}
	for i, e := range r.Events {
		position := len(s.history) - len(r.Events) + i
		s.tell(r.Payment.Face, func(to Endpoint) (Webhook, error) {
			return renderers[to.Face](to, notice{e, "evt_" + r.Payment.serial() + "e" + strconv.Itoa(position), time.UnixMilli(e.AtMs), r.Payment})
		})
	}
}

// tell sends a webhook to each endpoint of a face. The caller holds the lock.
func (s *Sandbox) tell(face Face, render func(Endpoint) (Webhook, error)) {
	for _, to := range s.webhooks.endpoints {
		if to.Face != face || len(s.webhooks.held)+s.webhooks.sending >= webhooksWaitingMax {
			continue
		}
		webhook, err := render(to)
		if err != nil || webhook.Body == nil { // Register has tried the secret, which is all that can fail.
			continue
		}
		if webhook.URL = to.URL; to.Held {
			s.webhooks.held = append(s.webhooks.held, webhook)
			continue
		}
		s.webhooks.sending++
		s.deliveries.Go(func() { s.deliver(webhook) })
	}
}

func (s *Sandbox) deliver(webhook Webhook) {
	for attempt := range deliveryAttempts {
		s.webhooks.slots <- struct{}{}
		status, err := webhook.Send(s.open)
		<-s.webhooks.slots
		if err == nil && status/100 == 2 || !s.sleep(250*time.Millisecond<<attempt) {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.webhooks.sending--
}

var webhookTransport = &http.Transport{MaxIdleConnsPerHost: deliveriesAtOnce, IdleConnTimeout: deliveryTimeout}

// Send posts the webhook once, and returns the receiver's status.
func (w Webhook) Send(ctx context.Context) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.URL, bytes.NewReader(w.Body))
	if err != nil {
		return 0, err
	}
	maps.Copy(request.Header, w.Header)
	request.Header.Set("Content-Type", "application/json")
	response, err := webhookTransport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func unixText(at time.Time) string { return strconv.FormatInt(at.Unix(), 10) }
