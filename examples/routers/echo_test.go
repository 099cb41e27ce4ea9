package routers_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/labstack/echo/v5"
)

func TestErrorUnderWrapMiddlewareIsNeverReplayedAsASuccess(t *testing.T) {
	e := echo.New()
	e.Use(echo.WrapMiddleware(newMiddleware().Leased))
	e.POST("/", func(*echo.Context) error { return echo.NewHTTPError(http.StatusPaymentRequired, "declined") })
	for _, want := range []int{http.StatusPaymentRequired, http.StatusConflict} {
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header = http.Header{"Authorization": {"a"}, "Idempotency-Key": {"k"}}
		w := httptest.NewRecorder()
		e.ServeHTTP(w, r)
		if w.Code != want {
			t.Fatalf("got %d, want %d", w.Code, want)
		}
	}
}
