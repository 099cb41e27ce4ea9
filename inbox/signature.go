package inbox

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// maxBody is well above the largest event or saga call.
const maxBody = 4 << 20

// verifier accepts requests that Semel signed with any of its secrets in the last five minutes.
type verifier []*standardwebhooks.Webhook

func newVerifier(secrets []string) (verifier, error) {
	if len(secrets) == 0 {
		return nil, errors.New("inbox: a signing secret is needed")
	}
	v := make(verifier, len(secrets))
	for i, secret := range secrets {
		var err error
		if v[i], err = standardwebhooks.NewWebhook(secret); err != nil {
			return nil, fmt.Errorf("inbox: signing secret %d: %w", i+1, err)
		}
	}
	return v, nil
}

// read returns a signed request's body. Any other request it answers itself.
func (v verifier) read(w http.ResponseWriter, r *http.Request) (body []byte, signed bool) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		http.Error(w, "the body cannot be read", http.StatusBadRequest)
		return nil, false
	}
	for _, secret := range v {
		if secret.Verify(body, r.Header) == nil {
			return body, true
		}
	}
	http.Error(w, "the signature is wrong or too old", http.StatusUnauthorized)
	return nil, false
}
