package problem

import (
	"net/http"
	"strconv"
	"time"
)

// RetryAfter reads the value of a Retry-After header, in seconds or as a date. Anything else is no wait.
func RetryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(time.Until(at), 0)
	}
	return 0
}
