package console

import (
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/insight"
	"github.com/semel/semel/internal/saga"
)

func (c *Console) sagaRoutes() {
	page(c, "/merchants/{merchant}/sagas", "sagas", func(v *visit) (listing[saga.View], error) {
		v.Title = "Sagas"
		sagas, err := c.Sagas.List(v.ctx, v.Merchant.Number, v.window(id.Saga))
		return paged(sagas, func(s saga.View) string { return s.ID }), err
	})
	page(c, "/sagas/{id}", "saga", c.saga)
	c.action("/sagas/{id}/retry", func(v *visit) (string, error) {
		_, err := c.Sagas.Retry(v.ctx, v.pathID(id.Saga), v.actor())
		return "The saga is trying again.", err
	})
	c.action("/sagas/{id}/cancel", func(v *visit) (string, error) {
		_, err := c.Sagas.Cancel(v.ctx, v.pathID(id.Saga), v.actor())
		return "The saga is canceled, and is undoing its steps.", err
	})
	c.action("/sagas/{id}/resolve", c.resolveSaga)
}

type sagaPage struct {
	saga.View
	Ended, Cancelable bool
	Timeline          insight.Timeline
}

func (c *Console) saga(v *visit) (shown sagaPage, _ error) {
	s, err := c.Sagas.Any(v.ctx, v.pathID(id.Saga))
	if err != nil {
		return shown, err
	}
	v.Title, shown = "Saga", sagaPage{View: s.WithoutSecrets(), Ended: s.Ended(), Cancelable: !s.Ended() && !s.Decided && s.Failure == nil}
	if v.Merchant, err = c.Store.Merchant(v.ctx, s.Merchant); err == nil {
		shown.Timeline, err = c.insight.Timeline(v.ctx, v.Merchant, s.ID)
	}
	return shown, err
}

func (c *Console) resolveSaga(v *visit) (_ string, err error) {
	word := saga.Resolution{Step: v.field("step"), Result: []byte(v.field("result"))}
	if word.Succeeded, err = v.succeeded(); err != nil {
		return "", err
	}
	if word.Note, err = v.note(); err != nil {
		return "", err
	}
	_, err = c.Sagas.Resolve(v.ctx, v.pathID(id.Saga), v.actor(), word)
	return "Your finding is recorded, and the saga goes on.", err
}
