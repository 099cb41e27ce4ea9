package api

import (
	"errors"
	"io"
	"net/http"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/internal/processor"
)

const maxWebhookBody = 1 << 20

// receiveWebhook acknowledges a processor's delivery once it is verified and stored.
func (s *Server) receiveWebhook(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxWebhookBody))
	if err != nil {
		problem.Write(w, problem.New(http.StatusRequestEntityTooLarge, idempotency.CodeRequestTooLarge, "A delivery may have 1 MiB."))
		return
	}
	switch err := s.Engine.Receive(r.Context(), r.PathValue("processor"), r.Header, body); {
	case errors.Is(err, processor.ErrUnverified):
		problem.Write(w, problem.New(http.StatusBadRequest, "invalid_signature", "The delivery is unreadable, or its signature is missing, wrong or stale."))
	case err != nil:
		new(call).failure(err).Send(w)
	default:
		// Adyen's older integrations want this text, and the others ignore it.
		_, _ = io.WriteString(w, "[accepted]")
	}
}
