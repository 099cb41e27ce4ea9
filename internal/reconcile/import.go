package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

// File is a statement to import. Without Content it lists nothing.
type File struct {
	Content io.Reader
	Name    string
	// Processor is the id or kind of the account that the file is about. By default the format decides.
	Processor string
	Options   statement.Options
	Terms     match.Terms
}

// Statement is the record of one import.
type Statement struct {
	ID         string            `json:"id"`
	Name       string            `json:"name,omitzero"`
	Format     statement.Format  `json:"format"`
	Level      statement.Level   `json:"level" doc:"processor, bank or network."`
	Processor  string            `json:"processor,omitzero" doc:"The processor account's id."`
	Totals     []statement.Total `json:"totals"`
	Warnings   []string          `json:"warnings"`
	Lines      LineCounts        `json:"lines"`
	ImportedAt time.Time         `json:"imported_at"`
	ImportedBy string            `json:"imported_by"`
}

// LineCounts says what became of a statement's lines when it was imported.
type LineCounts struct {
	Read      int64 `json:"read"`
	Known     int64 `json:"known" doc:"Imported before, perhaps in another kind of report, and not counted again."`
	Matched   int64 `json:"matched" doc:"Tied to a ledger entry."`
	Booked    int64 `json:"booked" doc:"Fees and payouts."`
	SetAside  int64 `json:"set_aside" doc:"Not made through Semel, or moving no money."`
	Differing int64 `json:"differing"`
	Stored    int64 `json:"stored" doc:"A bank's or network's lines, kept to be compared with payouts."`
}

// Import stores and judges a file's lines, all or none. Nothing is posted or reported until Compare, which nodes
// also run by themselves. A fault in the file is a *statement.Error, and one in the rest of File an *Error.
func (r *Reconciler) Import(ctx context.Context, merchant *store.Merchant, by store.Actor, file File) (*Statement, error) {
	im := &importer{Reconciler: r, merchant: merchant, file: file, id: id.New(now()), batches: map[batchKey]*batch{}, standing: map[id.ID]bool{}}
	if file.Processor != "" {
		var err error
		if im.account, err = im.accountFor(""); err != nil {
			return nil, err
		}
	}
	if terms := file.Terms; terms.Delay != nil && *terms.Delay < 0 {
		return nil, &Error{"settlement delay", "must not be negative"}
	} else if !terms.To.IsZero() && !terms.From.Before(terms.To) {
		return nil, &Error{"to", "must be after from"}
	}
	im.result = Statement{
		ID: ledger.StatementPrefix.Format(im.id), Name: cut(pan.Redact(strings.ToValidUTF8(file.Name, "?")), longestName),
		Level: statement.Processor, ImportedAt: im.id.Time(), ImportedBy: by.Name,
	}
	err := r.locked(ctx, merchant, func(tx pgx.Tx) (err error) {
		if im.finder, err = newFinder(ctx, tx, merchant); err != nil {
			return err
		}
		if err := im.run(ctx, tx); err != nil {
			return err
		}
		return im.finish(ctx, tx)
	})
	if err != nil {
		return nil, err
	}
	linesImported.Add(float64(im.result.Lines.Read - im.result.Lines.Known))
	return &im.result, r.store.Commit(&store.Change{Merchant: merchant.Number, Audits: []store.Audit{{
		Actor: by, Action: "stmt.import", Subject: im.id,
		Detail: fmt.Sprintf("%s %q: %d lines, %d known", im.result.Format, im.result.Name, im.result.Lines.Read, im.result.Lines.Known),
	}}})
}

// importer is the state of one Import.
type importer struct {
	*Reconciler
	merchant *store.Merchant
	file     File
	id       id.ID
	account  *store.Processor
	finder   *finder

	matcher   match.Matcher
	span      match.Span
	postings  postings
	unsettled bool
	buffer    copyData
	series    []statement.Series
	batches   map[batchKey]*batch
	seam      seam
	// These number some of the lines that were imported before with other amounts.
	corrected, uncorrected []int
	// standing has the corrected lines that the books had before, so that no other report can count instead.
	standing map[id.ID]bool
	// bookedFees says that the file has posted a line that is a fee, and withoutIDs that a new line has no id.
	bookedFees, withoutIDs bool
	result                 Statement
}

// processor numbers the account that the file is about, and is 0 for a bank's or a network's.
func (im *importer) processor() int32 {
	if im.account == nil || im.result.Level != statement.Processor {
		return 0
	}
	return im.account.Number
}

// run reads the next lines while the last are stored. It keeps one database process busy and no more, since
// payments share the server.
func (im *importer) run(ctx context.Context, tx pgx.Tx) error {
	if im.file.Content == nil {
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	chunks := make(chan []*row)
	var summary statement.Summary
	group.Go(func() (err error) {
		defer close(chunks)
		// The channel has no buffer, so once it has taken one half, the other has been stored.
		filling, storing := newChunk(), newChunk()
		filled := 0
		send := func() error {
			select {
			case chunks <- filling[:filled]:
				filling, storing, filled = storing, filling, 0
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		currencies := func(format statement.Format) ([]money.Currency, error) { return im.currencies(ctx, format) }
		summary, err = statement.ReadFor(ctx, currencies, im.file.Content, im.file.Options, func(line statement.Line) error {
			*filling[filled] = newRow(im.merchant.Number, line)
			if filled++; filled == linesPerChunk {
				return send()
			}
			return nil
		})
		if err != nil || filled == 0 {
			return err
		}
		return send()
	})
	group.Go(func() error {
		for rows := range chunks {
			if err := im.storeChunk(ctx, tx, rows); err != nil {
				return err
			}
		}
		return nil
	})
	err := group.Wait()
	im.result.Format, im.result.Totals, im.result.Warnings = summary.Format, summary.Totals, summary.Warnings
	return err
}

func newChunk() []*row {
	rows, chunk := make([]row, linesPerChunk), make([]*row, linesPerChunk)
	for i := range rows {
		chunk[i] = &rows[i]
	}
	return chunk
}

func (im *importer) storeChunk(ctx context.Context, tx pgx.Tx, rows []*row) (err error) {
	first := rows[0]
	if im.result.Level, im.unsettled = first.Level, first.Unsettled; first.Level == statement.Processor {
		if im.account, err = im.accountFor(first.Format); err != nil {
			return err
		}
	}
	if err := markKnown(ctx, tx, rows); err != nil {
		return err
	}
	for _, r := range rows {
		if im.result.Lines.Read++; r.known {
			im.result.Lines.Known++
			im.seam.note(r)
		}
		if im.span.Observe(&r.Line); !slices.Contains(im.series, r.Series) {
			im.series = append(im.series, r.Series)
		}
	}
	return im.storeLines(ctx, tx, rows)
}

// storeLines judges and stores the lines that are not known, and takes from the others what they add.
func (im *importer) storeLines(ctx context.Context, tx pgx.Tx, rows []*row) error {
	corrections, err := im.inherit(ctx, tx, rows)
	if err != nil {
		return err
	}
	fresh, later := slices.DeleteFunc(slices.Clone(rows), func(r *row) bool { return r.known }), amendments{}
	if err := im.finder.find(ctx, tx, fresh); err != nil {
		return err
	}
	for _, r := range rows {
		if r.statement = im.id; !r.known {
			if err := im.judge(ctx, tx, r); err != nil {
				return err
			}
		}
		if later.note(r) {
			im.addToBatch(r)
		}
	}
	if err := im.replaceLines(ctx, tx, fresh, corrections); err != nil {
		return err
	}
	if len(im.batches) >= linesPerChunk {
		err = im.storeBatches(ctx, tx)
	}
	return cmp.Or(err, later.apply(ctx, tx, im.merchant.Number))
}

func (im *importer) judge(ctx context.Context, tx pgx.Tx, r *row) error {
	if r.Level == statement.Processor {
		r.processor = im.account.Number
		r.judge(&im.matcher)
	} else {
		r.verdict.State = match.Outside
	}
	im.span.ObserveMatch(r.verdict.BookedAt)
	if r.Time.IsZero() {
		r.Time = im.result.ImportedAt
	}
	im.withoutIDs = im.withoutIDs || r.ID == ""
	im.bookedFees = im.bookedFees || r.Kind == statement.Fee && r.verdict.State == match.Booked
	if r.Kind == statement.Payout && r.verdict.State == match.Booked && len(r.past.Posted) == 0 {
		if err := im.storePayout(ctx, tx, r); err != nil {
			return err
		}
	}
	im.count(r, 1)
	return nil
}

// count adds a line that has its verdict to the postings and the counts, or with a sign of -1 takes it out.
func (im *importer) count(r *row, sign int64) {
	counts := &im.result.Lines
	if r.Level != statement.Processor {
		counts.Stored += sign
		return
	}
	im.postings.addLine(r, r.verdict.State, sign)
	switch r.verdict.State {
	case match.Matched, match.Relisted, match.Resolved:
		counts.Matched += sign
	case match.Booked:
		counts.Booked += sign
	case match.Differs:
		counts.Differing += sign
	default:
		counts.SetAside += sign
	}
}

func (im *importer) warn(format string, args ...any) {
	im.result.Warnings = append(im.result.Warnings, fmt.Sprintf(format, args...))
}

func (im *importer) finish(ctx context.Context, tx pgx.Tx) error {
	for _, step := range []func(context.Context, pgx.Tx) error{im.joinSeam, im.storeBatches, im.mergeReports} {
		if err := step(ctx, tx); err != nil {
			return err
		}
	}
	if err := im.postings.queue(ctx, tx, im.merchant.Number); err != nil {
		return err
	}
	if im.processor() != 0 {
		im.result.Processor = im.account.ID
	}
	if slices.Sort(im.corrected); im.corrected != nil {
		im.warn("lines such as %v were imported before with other amounts, and replace those", im.corrected)
	}
	if slices.Sort(im.uncorrected); im.uncorrected != nil {
		im.warn("lines such as %v were imported before with other amounts, which stand: an operator or another report has accounted for them", im.uncorrected)
	}
	currencies := []money.Currency{}
	for _, total := range im.result.Totals {
		currencies = append(currencies, total.Currency)
	}
	body, err := json.Marshal(im.result)
	if err != nil {
		return err
	}
	coverage := im.span.Coverage(im.result.Level, im.file.Terms)
	_, err = tx.Exec(ctx, "INSERT INTO semel.statements VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, false, $14)",
		im.merchant.Number, optionalID(im.id), im.processor(), im.result.Level, im.unsettled, currencies, append([]statement.Series{}, im.series...),
		im.span.First, im.span.Last, im.span.FirstLines, im.span.LastLines, coverage.From, coverage.To, body)
	return err
}

// Statements lists a merchant's imports, newest first.
func (r *Reconciler) Statements(ctx context.Context, merchant int32, window store.Window) ([]Statement, error) {
	from, below := window.Bounds()
	return store.Query(ctx, r.store.Pool, scanBody[Statement],
		"SELECT body FROM semel.statements WHERE merchant = $1 AND id >= $2 AND id < $3 ORDER BY id DESC LIMIT $4",
		merchant, [16]byte(from), [16]byte(below), window.Limit)
}

func scanBody[Body any](source pgx.CollectableRow) (body Body, err error) {
	var encoded []byte
	if err := source.Scan(&encoded); err != nil {
		return body, err
	}
	return body, json.Unmarshal(encoded, &body)
}
