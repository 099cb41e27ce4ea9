package wire

import (
	"crypto/hmac"
	"crypto/sha256"
	"strconv"
	"time"
)

// signatureTolerance is how far a webhook's signed time may be from ours.
const signatureTolerance = 5 * time.Minute

// Fresh reports whether a signed time, in Unix seconds, is close to now.
func Fresh(timestamp string, now time.Time) bool {
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	return err == nil && now.Sub(time.Unix(seconds, 0)).Abs() <= signatureTolerance
}

// Signed reports whether signature is the HMAC-SHA256 of prefix and body. Nothing is signed by an empty key.
func Signed(key, signature []byte, prefix string, body []byte) bool {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(prefix))
	mac.Write(body)
	return len(key) > 0 && hmac.Equal(mac.Sum(nil), signature)
}
