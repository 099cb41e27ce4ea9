package sandbox

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
)

type controlRequest struct {
	Amount int64  `json:"amount"`
	Method string `json:"method"`
}

type controlResult struct {
	ID string `json:"id,omitzero"`
}

// control serves one route whose body is In.
func control[In, Out any](mux *http.ServeMux, pattern string, do func(name string, in In) (Out, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		in, _, err := readJSON[In](w, r)
		var out Out
		if err == nil {
			out, err = do(r.PathValue("name"), in)
		}
		if err != nil {
			nativeError(err).write(w)
			return
		}
		answer(http.StatusOK, out).write(w)
	})
}

func (s *Sandbox) controlHandler() http.Handler {
	mux := http.NewServeMux()
	for path, do := range map[string]func(name string) error{
		"payments/{name}/pass":   func(name string) error { return s.Authenticate(name, true) },
		"payments/{name}/fail":   func(name string) error { return s.Authenticate(name, false) },
		"payments/{name}/settle": s.SettleDebit,
		"payments/{name}/return": s.ReturnDebit,
		"payments/{name}/lapse":  s.Lapse,
		"refunds/{name}/fail":    s.FailRefund,
		"disputes/{name}/win":    func(name string) error { return s.CloseDispute(name, true) },
		"disputes/{name}/lose":   func(name string) error { return s.CloseDispute(name, false) },
		"forget_keys":            func(string) error { return s.ForgetKeys() },
	} {
		control(mux, "POST /control/"+path, func(name string, _ struct{}) (struct{}, error) { return struct{}{}, do(name) })
	}
	for path, do := range map[string]func(string, int64) (string, error){"refund": s.Refund, "dispute": s.OpenDispute} {
		control(mux, "POST /control/payments/{name}/"+path, func(name string, in controlRequest) (controlResult, error) {
			made, err := do(name, in.Amount)
			return controlResult{made}, err
		})
	}
	control(mux, "POST /control/payments/{name}/choose", func(name string, in controlRequest) (struct{}, error) {
		return struct{}{}, s.Choose(name, in.Method)
	})
	control(mux, "POST /control/faults", func(_ string, in Faults) (struct{}, error) { return struct{}{}, s.SetFaults(in) })
	control(mux, "POST /control/webhooks", func(_ string, in Endpoint) (struct{}, error) { return struct{}{}, s.Register(in) })
	control(mux, "GET /control/movements", func(string, struct{}) ([]Movement, error) { return s.Movements(), nil })
	control(mux, "GET /control/calls", func(string, struct{}) (map[CallKind]int, error) { return s.Calls(), nil })
	s.routeRules(mux)
	// A web page that a developer happens to visit must not be able to steer the sandbox.
	return http.NewCrossOriginProtection().Handler(mux)
}

type ruleState struct {
	Arrived bool `json:"arrived"`
}

func (s *Sandbox) routeRules(mux *http.ServeMux) {
	var mu sync.Mutex
	var traps []*Trap
	control(mux, "POST /control/rules", func(_ string, rule Rule) (controlResult, error) {
		if known := slices.Concat(randomFaults, []Fault{HoldRequest, HoldReply}); !slices.Contains(known, rule.Fault) {
			return controlResult{}, fmt.Errorf("fault must be one of %v", known)
		}
		mu.Lock()
		defer mu.Unlock()
		traps = append(traps, s.Inject(rule))
		return controlResult{strconv.Itoa(len(traps))}, nil
	})
	for pattern, do := range map[string]func(*Trap){
		"GET /control/rules/{name}":          func(*Trap) {},
		"POST /control/rules/{name}/release": (*Trap).Release,
	} {
		control(mux, pattern, func(name string, _ struct{}) (ruleState, error) {
			mu.Lock()
			defer mu.Unlock()
			n, err := strconv.Atoi(name)
			if err != nil || n < 1 || n > len(traps) {
				return ruleState{}, errors.New("no such rule")
			}
			do(traps[n-1])
			return ruleState{isClosed(traps[n-1].arrived)}, nil
		})
	}
}
