package drill

import (
	"context"
	"net/http"
	"time"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/sandbox"
)

// scripts are played at every shop, over and over. Each leans on one safeguard that chance alone might not test.
var scripts = []func(*visit, context.Context){(*visit).arriveLate, (*visit).payTwice, (*visit).loseTheKey}

// arriveLate holds a charge back until Semel has resent or voided it, and then lets it land. A resend must carry
// the same key, and a void that found nothing must not be taken for the end.
func (v *visit) arriveLate(ctx context.Context) {
	trap := v.inject(sandbox.HoldRequest, sandbox.CallAuthorize)
	hold := 3 * processorTimeout
	if time.Until(v.faultsEnd) > 30*processorTimeout && v.chance(50) {
		hold = 15 * processorTimeout // Past the watch window.
	}
	settled, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer trap.Release()
		select {
		case <-trap.Arrived():
			v.count("processor: request lands late")
			backoff.Sleep(settled, hold)
		case <-settled.Done():
		}
	}()
	v.race(ctx, v.newRequest(payments, v.paymentBody(sandbox.MethodOK, "")))
}

// payTwice pays for one order under two keys at once, and then under a third.
func (v *visit) payTwice(ctx context.Context) {
	body := v.paymentBody(sandbox.MethodOK, "")
	v.race(ctx, v.newRequest(payments, body), v.newRequest(payments, body))
	v.race(ctx, v.newRequest(payments, body))
}

// loseTheKey has the processor do a charge and a refund, answer 500 and keep no key. That breaks its promise, and
// only a look-up before the resend prevents a second effect.
func (v *visit) loseTheKey(ctx context.Context) {
	if v.shop.noLookUp {
		return
	}
	forget := func(kind sandbox.CallKind, r request) answer {
		trap := v.inject(sandbox.FailAfter, kind)
		told := v.race(ctx, r)[0]
		select {
		case <-trap.Arrived():
			v.count("processor: acts, fails and forgets the key")
		default:
		}
		return told
	}
	if told := forget(sandbox.CallAuthorize, v.newRequest(payments, v.paymentBody(sandbox.MethodOK, ""))); told.Status == http.StatusCreated {
		forget(sandbox.CallRefund, v.newRequest(payments+"/"+told.About.ID+"/refunds", `{"amount":300}`))
	}
}
