package console

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/statement"
)

const (
	maxUpload   = 1<<30 + maxForm
	mostUploads = 4
	// importWithin bounds the upload, and then the import.
	importWithin = 30 * time.Minute
)

func (c *Console) bookRoutes() {
	page(c, "/merchants/{merchant}/balances", "balances", c.balances)
	page(c, "/merchants/{merchant}/statements", "statements", func(v *visit) (listing[reconcile.Statement], error) {
		v.Title = "Statements"
		statements, err := c.Reconciler.Statements(v.ctx, v.Merchant.Number, v.window(ledger.StatementPrefix))
		return paged(statements, func(s reconcile.Statement) string { return s.ID }), err
	})
	page(c, "/merchants/{merchant}/discrepancies", "discrepancies", c.discrepancies)
	page(c, "/discrepancies/{id}", "discrepancy", c.discrepancy)
	c.action("/discrepancies/{id}/resolve", c.resolveDiscrepancy)
	c.acting("/merchants/{merchant}/statements/upload", c.upload)
}

// trialBalance is the accounts of one currency.
type trialBalance struct {
	books.Total
	Accounts []books.Balance
}

func (c *Console) balances(v *visit) (trials []trialBalance, _ error) {
	v.Title = "Balances"
	at, err := parseTime(v.Query.Get("at"))
	if err != nil {
		return nil, err
	}
	balances, err := c.Books.Balances(v.ctx, v.Merchant.Number, books.BalanceFilter{At: at})
	for _, total := range books.Totals(balances) {
		trial := trialBalance{Total: total}
		for _, balance := range balances {
			if balance.Currency == total.Currency {
				trial.Accounts = append(trial.Accounts, balance)
			}
		}
		trials = append(trials, trial)
	}
	return trials, err
}

func (c *Console) discrepancies(v *visit) (listing[reconcile.Discrepancy], error) {
	v.Title = "Discrepancies"
	status := map[string]reconcile.Status{"resolved": reconcile.Resolved, "closed": reconcile.Closed}[v.Query.Get("status")]
	filter := reconcile.Filter{Window: v.window(ledger.DiscrepancyPrefix), Status: cmp.Or(status, reconcile.Open)}
	v.Query.Set("status", string(filter.Status))
	found, err := c.Reconciler.Discrepancies(v.ctx, v.Merchant.Number, filter)
	return paged(found, func(d reconcile.Discrepancy) string { return d.ID }), err
}

func (c *Console) discrepancy(v *visit) (_ reconcile.Discrepancy, err error) {
	v.Title = "Discrepancy"
	discrepancyID := v.pathID(ledger.DiscrepancyPrefix)
	if v.Merchant, err = c.Reconciler.MerchantOf(v.ctx, discrepancyID); err != nil {
		return reconcile.Discrepancy{}, err
	}
	return c.Reconciler.Discrepancy(v.ctx, v.Merchant.Number, discrepancyID)
}

func (c *Console) resolveDiscrepancy(v *visit) (string, error) {
	discrepancyID := v.pathID(ledger.DiscrepancyPrefix)
	merchant, err := c.Reconciler.MerchantOf(v.ctx, discrepancyID)
	if err != nil {
		return "", err
	}
	decision := reconcile.Resolution{Action: reconcile.Action(v.field("action"))}
	if decision.Note, err = v.note(); err != nil {
		return "", err
	}
	if decision.Amount, err = strconv.ParseInt(cmp.Or(v.field("amount"), "0"), 10, 64); err != nil {
		return "", mistake("The amount must be a whole number of minor units, such as 1250 for 12.50.")
	}
	_, err = c.Reconciler.Resolve(v.ctx, merchant, v.actor(), discrepancyID, decision)
	return "The discrepancy is resolved.", err
}

func (c *Console) upload(v *visit) {
	select {
	case c.uploads <- struct{}{}:
		defer func() { <-c.uploads }()
	default:
		v.refuse(http.StatusServiceUnavailable, "Too many statements are being imported. Try again in a moment.")
		return
	}
	// A connection that has no deadlines needs no longer ones.
	connection := http.NewResponseController(v.w)
	_ = connection.SetReadDeadline(time.Now().Add(importWithin))
	_ = connection.SetWriteDeadline(time.Now().Add(2 * importWithin))
	read := v.readForm(maxUpload)
	if v.r.MultipartForm != nil {
		defer func() { _ = v.r.MultipartForm.RemoveAll() }()
	}
	if !read {
		return
	}
	content, header, err := v.r.FormFile("file")
	if err != nil {
		v.fail(mistake("Choose a file."))
		return
	}
	defer content.Close()
	digest := sha256.New()
	if _, err := io.Copy(digest, content); err != nil {
		v.fail(err)
		return
	}
	c.once(v, string(digest.Sum(nil)), func(v *visit) (string, error) {
		return c.importStatement(v, reconcile.File{
			Content: io.NewSectionReader(content, 0, header.Size), Name: header.Filename, Processor: v.field("processor"),
			Options: statement.Options{
				Format: v.field("format"), TimeZone: v.field("time_zone"), Currency: v.field("currency"), DateOrder: v.field("date_order"),
				Decimal: v.field("decimal"), Encoding: v.field("encoding"), Sheet: v.field("sheet"), Level: v.field("level"), Account: v.field("account"),
				Columns: strings.FieldsFunc(v.field("columns"), func(r rune) bool { return r == '\r' || r == '\n' }),
			},
		})
	})
}

func (c *Console) importStatement(v *visit, file reconcile.File) (string, error) {
	imported, err := c.Reconciler.Import(v.ctx, v.Merchant, v.actor(), file)
	if err != nil {
		return "", err
	}
	done := fmt.Sprintf("Lines read: %s, of which already known: %s.", number(imported.Lines.Read), number(imported.Lines.Known))
	var open int64
	if err = c.Reconciler.Compare(v.ctx, v.Merchant); err == nil {
		open, err = c.Reconciler.CountOpen(v.ctx, v.Merchant.Number)
	}
	if err != nil {
		return done + " A node will finish comparing them: " + err.Error(), nil
	}
	return done + " Open discrepancies: " + number(open) + ".", nil
}
