package drill

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel/semel/internal/sandbox"
)

const payments = "/v1/payments"

// visit is the life of one order, from the side of a shop that follows the API's rules and is otherwise careless.
type visit struct {
	*run
	shop   *shop
	order  *order
	random *rand.Rand
	keys   int
	// passes says whether the buyer passes a challenge.
	passes bool
	// walksAway makes the shop cancel, once, a payment that it finds undecided.
	walksAway atomic.Bool
	traps     []*sandbox.Trap
}

// visit plays one order. The seed and its number decide what the shop means to do.
func (r *run) visit(ctx context.Context, shop *shop, play func(*visit, context.Context)) {
	r.mu.Lock()
	number := len(r.orders)
	v := &visit{run: r, shop: shop, random: rand.New(rand.NewPCG(r.config.Seed, uint64(number)))}
	if shop == nil {
		v.shop = pick(v.random, r.shops)
	}
	v.order = &order{Name: v.shop.name() + "-" + strconv.Itoa(number), Amount: 1000 + 100*v.random.Int64N(90)}
	r.orders = append(r.orders, v.order)
	r.mu.Unlock()

	v.passes = v.chance(75)
	r.visiting.Add(1)
	defer r.visiting.Add(-1)
	play(v, ctx)
	for _, trap := range v.traps {
		trap.Release()
	}
}

func pick[Item any](random *rand.Rand, items []Item) Item { return items[random.IntN(len(items))] }

func (v *visit) chance(percent float64) bool { return v.random.Float64()*100 < percent }

func (v *visit) note(told answer) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !slices.Contains(v.order.Answers, told) {
		v.order.Answers = append(v.order.Answers, told)
	}
}

func (v *visit) newRequest(path, body string) request {
	v.keys++
	return request{path: path, key: v.order.Name + "/" + strconv.Itoa(v.keys), body: body}
}

func (v *visit) paymentBody(method, more string) string {
	// Toss and Square are not told the order, but they keep the description.
	return fmt.Sprintf(`{"order_id":%q,"description":%[1]q,"amount":%d,"currency":%q,"payment_method":%q,"return_url":"https://shop.example/back"%s}`,
		v.order.Name, v.order.Amount, v.shop.currency, method, v.shop.more+more)
}

func (v *visit) inject(fault sandbox.Fault, kind sandbox.CallKind) *sandbox.Trap {
	trap := v.shop.sandbox.Inject(sandbox.Rule{Fault: fault, Kind: kind, OrderID: v.order.Name})
	v.traps = append(v.traps, trap)
	return trap
}

// race settles requests side by side, and returns their answers. Some are tapped twice, some abandoned and sent
// again, and some repeated afterwards, as they were or with another body.
func (v *visit) race(ctx context.Context, requests ...request) []answer {
	answers := make([]answer, len(requests))
	var sending sync.WaitGroup
	for i, r := range requests {
		taps, hangsUp, repeats, reuses := v.chance(30), v.chance(10), v.chance(40), v.chance(10)
		hangUpAfter := time.Duration(v.random.Int64N(int64(20 * time.Millisecond)))
		if taps {
			sending.Go(func() { v.settle(ctx, r) })
		}
		sending.Go(func() {
			if hangsUp {
				v.try(ctx, r, hangUpAfter)
			}
			answers[i] = v.settle(ctx, r)
			if repeats {
				v.settle(ctx, r)
			}
			if other := strings.Replace(r.body, `"amount":`, `"amount":1`, 1); reuses && other != r.body {
				v.settle(ctx, request{r.path, r.key, other, true})
			}
		})
	}
	sending.Wait()
	return answers
}

// meanwhile is what the buyer and the shop do while something is undecided.
func (v *visit) meanwhile(ctx context.Context, undecided object) {
	if undecided.isPayment() && v.walksAway.Swap(false) {
		v.settle(ctx, request{path: payments + "/" + undecided.ID + "/cancel", key: v.order.Name + "/away"})
	}
	if page := undecided.NextAction.URL; page != "" {
		name, _, _ := strings.Cut(path.Base(page), "?")
		_ = v.shop.sandbox.Authenticate(name, v.passes) // The buyer may have been there already.
	}
}

func (v *visit) method() string {
	if !v.chance(15) {
		return sandbox.MethodOK
	}
	methods := []string{
		sandbox.MethodDecline, sandbox.MethodDecline, sandbox.MethodDecline, sandbox.MethodLostReply,
		sandbox.MethodError, sandbox.MethodSlow, sandbox.MethodLate, sandbox.MethodBankDebit,
	}
	if !v.shop.noChallenges {
		methods = append(methods, sandbox.Method3DS)
	}
	return pick(v.random, methods)
}

// browse is the random traffic.
func (v *visit) browse(ctx context.Context) {
	if v.chance(12) {
		v.checkOut(ctx)
		return
	}
	more := ""
	if !v.shop.noHolds && v.chance(40) {
		more = `,"capture":"manual"`
	}
	v.walksAway.Store(v.chance(10))
	for range 2 {
		attempts := []request{v.newRequest(payments, v.paymentBody(v.method(), more))}
		if v.chance(15) {
			attempts = append(attempts, v.newRequest(payments, v.paymentBody(v.method(), more)))
		}
		paid := false
		for _, told := range v.race(ctx, attempts...) {
			if told.Status == http.StatusCreated {
				paid = true
				v.fulfil(ctx, told.About)
			}
		}
		if paid {
			return
		}
	}
}

// fulfil ends a payment's hold, and may refund it.
func (v *visit) fulfil(ctx context.Context, p object) {
	action := func(name, body string) request { return v.newRequest(payments+"/"+p.ID+"/"+name, body) }
	amount := func(tenths int64) string { return fmt.Sprintf(`{"amount":%d}`, v.order.Amount*tenths/10) }
	if p.Status == "authorized" {
		if v.chance(3) {
			v.inject(sandbox.Refuse, sandbox.CallCapture)
		}
		whole, part, cancel := action("capture", ""), action("capture", amount(8)), action("cancel", "")
		ends := pick(v.random, [][]request{{whole}, {whole}, {part}, {cancel}, {whole, cancel}, {whole, part}})
		answers := v.race(ctx, ends...)
		i := slices.IndexFunc(answers, func(told answer) bool { return told.Status == http.StatusOK })
		if i < 0 {
			v.race(ctx, action("cancel", ""))
			return
		}
		p = answers[i].About
	}
	if p.Status != "captured" || !v.chance(40) {
		return
	}
	if v.chance(5) {
		v.inject(pick(v.random, []sandbox.Fault{sandbox.Refuse, sandbox.DropReply, sandbox.Late}), sandbox.CallRefund)
	}
	// Together these often ask for more than there is.
	var refunds []request
	for range 1 + v.random.IntN(3) {
		refunds = append(refunds, action("refunds", pick(v.random, []string{amount(1), amount(3), amount(6), ""})))
	}
	v.race(ctx, refunds...)
}

// sagaSteps is how many of a checkout's steps are the shop's own.
const sagaSteps = 3

// checkOut runs a saga, one of whose steps may refuse.
func (v *visit) checkOut(ctx context.Context) {
	undoable := func(name string) string {
		return fmt.Sprintf(`{"name":%q,"url":"%s/step","compensate_url":"%[2]s/undo"}`, name, v.services.url)
	}
	how, capture, last := "authorize", `{"name":"capture","capture":"pay"},`, "retriable"
	refuse := pick(v.random, []string{"", "", "", "stock"})
	if v.shop.noHolds || v.chance(30) {
		how, capture, last = "charge", "", "pivot"
	}
	v.race(ctx, v.newRequest("/v1/sagas", fmt.Sprintf(
		`{"input":{"order":%q,"refuse":%q},"steps":[%s,{"name":"pay",%q:%s},%s,%s{"name":"ship","kind":%q,"url":"%s/step"}]}`,
		v.order.Name, refuse, undoable("order"), how, v.paymentBody(v.method(), ""), undoable("stock"), capture, last, v.services.url)))
}
