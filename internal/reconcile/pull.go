package reconcile

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
)

const (
	// PullEvery is how often a node asks whether a day has ended, and PullWithin bounds one try at pulling.
	PullEvery, PullWithin = time.Hour, 50 * time.Minute
	// A day in UTC is pulled this long after its end, and once more with the next, for lines that were listed late.
	pullAfter, pullOverlap = time.Hour, 24 * time.Hour
	// firstPullDays is how far back an account's first pull goes.
	firstPullDays = 30
)

// PullAll pulls each account's days that have ended since its last pull.
func (r *Reconciler) PullAll(ctx context.Context, now time.Time) error {
	until := now.Add(-pullAfter).UTC().Truncate(24 * time.Hour)
	return r.eachMerchant(ctx, "pull", PullWithin, func(ctx context.Context, merchant *store.Merchant) error {
		var errs []error
		pulled := false
		for _, account := range merchant.Processors {
			days, err := r.pullDays(ctx, account, until)
			errs, pulled = append(errs, err), pulled || days > 0
		}
		if pulled {
			errs = append(errs, r.Compare(ctx, merchant))
		}
		return errors.Join(errs...)
	})
}

func (r *Reconciler) pullDays(ctx context.Context, stored *store.Processor, until time.Time) (days int, _ error) {
	account, err := r.engine.Account(ctx, stored.Number)
	if err != nil {
		return 0, err
	}
	if _, settles := account.Adapter.(processor.Settler); !settles {
		return 0, nil
	}
	var first time.Time
	var cursor *time.Time
	err = r.store.Pool.QueryRow(ctx, `SELECT created_at, (SELECT pulled_until FROM semel.processor_cursors WHERE processor = number)
		FROM semel.processors WHERE number = $1`, account.Number).Scan(&first, &cursor)
	if err != nil {
		return 0, err
	}
	if oldest := until.AddDate(0, 0, -firstPullDays); cursor == nil && first.Before(oldest) {
		first = oldest
	}
	from := first.UTC().Truncate(24 * time.Hour)
	if cursor != nil {
		from = cursor.UTC()
	} else if used, err := r.isUsed(ctx, account, from); !used {
		return 0, err
	}
	for ; from.Before(until); days++ {
		to := from.AddDate(0, 0, 1)
		if _, err := r.pull(ctx, account, store.System, from.Add(-pullOverlap), to); err != nil {
			return days, err
		}
		_, err = r.store.Pool.Exec(ctx, `INSERT INTO semel.processor_cursors (processor, pulled_until) VALUES ($1, $2)
			ON CONFLICT (processor) DO UPDATE SET pulled_until = excluded.pulled_until`, account.Number, to)
		if from = to; err != nil {
			return days, err
		}
	}
	return days, nil
}

// isUsed spares an account without payments, such as a test merchant's idle sandbox, its daily empty statement.
func (r *Reconciler) isUsed(ctx context.Context, account *engine.Account, since time.Time) (bool, error) {
	return store.QueryOne(ctx, r.store.Pool, pgx.RowTo[bool], `SELECT EXISTS (
		SELECT FROM (SELECT processor FROM semel.payments WHERE merchant = $1 AND id >= $3 ORDER BY id DESC LIMIT 100000) p WHERE processor = $2)`,
		account.Merchant.Number, account.Number, [16]byte(id.Earliest(since)))
}

// Pull imports a period from the named processor account, or from each that has an API for it. Call Compare next.
func (r *Reconciler) Pull(ctx context.Context, merchant *store.Merchant, by store.Actor, name string, from, to time.Time) (pulled []*Statement, _ error) {
	for _, stored := range merchant.Processors {
		account, err := r.engine.Account(ctx, stored.Number)
		if err != nil {
			return pulled, err
		}
		if _, settles := account.Adapter.(processor.Settler); !settles || name != "" && name != account.ID && name != account.Kind {
			continue
		}
		imported, err := r.pull(ctx, account, by, from, to)
		if err != nil {
			return pulled, err
		}
		pulled = append(pulled, imported)
	}
	if len(pulled) == 0 {
		return nil, &Error{"processor", "the merchant has no such account from which settlements can be pulled; import its file instead"}
	}
	return pulled, nil
}

// pull downloads to a file first, so that no transaction waits for the network.
func (r *Reconciler) pull(ctx context.Context, account *engine.Account, by store.Actor, from, to time.Time) (*Statement, error) {
	file, err := statement.NewSpool()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	settler, _ := account.Adapter.(processor.Settler)
	buffered := bufio.NewWriter(file)
	if err := errors.Join(settler.Settlements(ctx, from, to, buffered), buffered.Flush()); err != nil {
		return nil, fmt.Errorf("pulling settlements from %s: %w", account.ID, err)
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	download := File{
		Name:      fmt.Sprintf("%s from %s to %s", account.Kind, from.UTC().Format(time.RFC3339), to.UTC().Format(time.RFC3339)),
		Processor: account.ID, Terms: match.Terms{From: from, To: to},
	}
	if size > 0 {
		download.Content = io.NewSectionReader(file, 0, size)
	}
	return r.Import(ctx, account.Merchant, by, download)
}
