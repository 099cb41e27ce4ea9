package routers_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v5"

	"github.com/semel/semel/idempotency"
)

func Example_chi() {
	once, runs := newMiddleware(), 0
	router := chi.NewRouter()
	router.With(once.Leased).Post("/orders/{id}/pay", func(w http.ResponseWriter, r *http.Request) {
		runs++
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprintf(w, "order %s, run %d", chi.URLParam(r, "id"), runs)
	})
	postTwice(router)
	// Output:
	// 201 order 7, run 1, replayed: ""
	// 201 order 7, run 1, replayed: "true"
}

// gin has no adapter for net/http middleware, so the whole engine is wrapped. Its own middleware, authentication
// included, then runs inside, and not at all for a replay.
func Example_gin() {
	once, runs := newMiddleware(), 0
	gin.SetMode(gin.ReleaseMode)
	engine := gin.New()
	engine.POST("/orders/:id/pay", func(c *gin.Context) {
		runs++
		c.String(http.StatusCreated, "order %s, run %d", c.Param("id"), runs)
	})
	postTwice(once.Leased(engine))
	// Output:
	// 201 order 7, run 1, replayed: ""
	// 201 order 7, run 1, replayed: "true"
}

// The whole router is wrapped here too. Under echo.WrapMiddleware, an error that a handler returns is written only
// after the middleware has finished, too late to be stored.
func Example_echo() {
	once, runs := newMiddleware(), 0
	e := echo.New()
	e.POST("/orders/:id/pay", func(c *echo.Context) error {
		runs++
		return echo.NewHTTPError(http.StatusPaymentRequired, fmt.Sprintf("order %s, run %d", c.Param("id"), runs))
	})
	postTwice(once.Leased(e))
	// Output:
	// 402 {"message":"order 7, run 1"}, replayed: ""
	// 402 {"message":"order 7, run 1"}, replayed: "true"
}

func newMiddleware() *idempotency.Middleware {
	store := new(idempotency.MemoryStore) // In production, pgstore or dynamostore.
	once, err := idempotency.New(idempotency.Config{Store: store, Scope: idempotency.ScopeByHeader("Authorization")})
	if err != nil {
		log.Fatal(err)
	}
	return once
}

func postTwice(handler http.Handler) {
	for range 2 {
		r := httptest.NewRequest(http.MethodPost, "/orders/7/pay", nil)
		r.Header.Set("Authorization", "Bearer alice")
		r.Header.Set("Idempotency-Key", "8e03978e-40d5-43e8-bc93-6894a57f9324")
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		fmt.Printf("%d %s, replayed: %q\n", w.Code, strings.TrimSpace(w.Body.String()), w.Header().Get("Idempotent-Replayed"))
	}
}
