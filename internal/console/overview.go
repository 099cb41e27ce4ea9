package console

import (
	"slices"
	"strings"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/insight"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/operators"
	"github.com/semel/semel/internal/store"
)

// overviewRows is how many of each sort of work the overview lists.
const overviewRows = 5

func (c *Console) overviewRoutes() {
	page(c, "/{$}", "overview", c.overview)
	page(c, "/attention", "attention", func(v *visit) (insight.Attention, error) {
		v.Title = "Needs attention"
		return c.insight.Attention(v.ctx, pageSize)
	})
	page(c, "/search", "search", c.search)
	page(c, "/merchants", "merchants", c.merchants)
	page(c, "/merchants/{merchant}/audit", "audit", func(v *visit) ([]store.AuditRecord, error) {
		v.Title = "Audit log"
		return c.insight.NewestRecords(v.ctx, v.Merchant.Number, 2*pageSize)
	})
	page(c, "/operators", "operators", c.staff)
}

type overview struct {
	insight.Attention
	Activity insight.Activity
	HasLive  bool
	Charts   []chart
}

func (c *Console) overview(v *visit) (o overview, err error) {
	v.Title, o.HasLive = "Overview", c.insight.HasLive()
	if o.Attention, err = c.insight.Attention(v.ctx, overviewRows); err != nil {
		return o, err
	}
	o.Activity, err = c.insight.Activity(v.ctx, insight.PeriodNamed(v.Query.Get("period")), o.HasLive && !v.Query.Has("test"))
	o.Charts = charts(o.Activity, o.Counts)
	return o, err
}

func (c *Console) search(v *visit) (found insight.Found, err error) {
	v.Title = "Search"
	text := strings.TrimSpace(v.Query.Get("q"))
	if _, err := ledger.DiscrepancyPrefix.Parse(text); err == nil {
		return found, elsewhere(pathOf(text))
	}
	if event, err := id.Event.Parse(text); err == nil {
		subject, _ := event.Parent()
		if _, err := c.Reconciler.MerchantOf(v.ctx, subject); err == nil {
			return found, elsewhere(pathOf(ledger.DiscrepancyPrefix.Format(subject)))
		}
	}
	if slices.ContainsFunc(c.Store.Directory().Merchants, func(m *store.Merchant) bool { return m.ID == text }) {
		return found, elsewhere(root + "merchants/" + text + "/payments")
	}
	if within := v.Query.Get("merchant"); within != "" {
		if v.Merchant, err = c.Store.MerchantByID(v.ctx, within); err != nil {
			return found, err
		}
	}
	switch found, err = c.insight.Search(v.ctx, text, v.Merchant); {
	case err != nil || len(found.Payments)+len(found.Sagas) != 1:
		return found, err
	case len(found.Payments) == 1:
		return found, elsewhere(pathOf(found.Payments[0].Item.ID))
	}
	return found, elsewhere(pathOf(found.Sagas[0].Item.ID))
}

func (c *Console) merchants(v *visit) (listing[*store.Merchant], error) {
	v.Title = "Merchants"
	all, wanted := c.Store.Directory().Merchants, strings.ToLower(strings.TrimSpace(v.Query.Get("name")))
	if len(all) == 1 {
		return listing[*store.Merchant]{}, elsewhere(root + "merchants/" + all[0].ID + "/payments")
	}
	all = all[slices.IndexFunc(all, func(m *store.Merchant) bool { return m.ID == v.Query.Get("after") })+1:]
	matching := slices.DeleteFunc(slices.Clone(all), func(m *store.Merchant) bool {
		return !strings.Contains(strings.ToLower(m.Name), wanted) && m.ID != wanted
	})
	return paged(matching, func(m *store.Merchant) string { return m.ID }), nil
}

type staff struct {
	Operators []operators.Operator
	Records   []store.AuditRecord
}

func (c *Console) staff(v *visit) (s staff, err error) {
	v.Title = "Operators"
	if s.Operators, err = c.operators.List(v.ctx); err == nil {
		s.Records, err = c.insight.NewestRecords(v.ctx, 0, pageSize)
	}
	return s, err
}
