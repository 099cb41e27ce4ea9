package insight

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/store"
)

const (
	// TallyEvery is how often a node runs Tally, and TallyWithin how long it lets it catch up.
	TallyEvery, TallyWithin = 5 * time.Second, 20 * time.Second
	// tallyBudget is the rows of each journal in one transaction: ten seconds of 5,000 payments a second.
	tallyBudget = 100_000
	// tallyRest is how many times as long as it worked a tally rests before it goes on catching up.
	tallyRest = 20
)

// Period is a stretch of time that ends now, in buckets.
type Period struct {
	Name    string
	Width   time.Duration
	Buckets int
}

// Periods are those that are kept.
var Periods = []Period{{"hour", time.Minute, 60}, {"day", 30 * time.Minute, 48}, {"month", 24 * time.Hour, 30}}

// PeriodNamed returns one of Periods, by default the first.
func PeriodNamed(name string) Period {
	return Periods[max(slices.IndexFunc(Periods, func(p Period) bool { return p.Name == name }), 0)]
}

// Bucket is what happened in a stretch of time.
type Bucket struct {
	From     time.Time `json:"from"`
	Payments int64     `json:"payments"`
	Approved int64     `json:"approved"`
	Failed   int64     `json:"failed"`
	// Duplicates were answered from the stored reply, or told that the first request was still running.
	Duplicates int64                    `json:"duplicates"`
	Captured   map[money.Currency]int64 `json:"captured"`
	// The rest are the highest readings, for live and test merchants together.
	OldestDoubtSeconds int64 `json:"oldest_doubt_seconds"`
	DueJobs            int64 `json:"due_jobs"`
	OpenDiscrepancies  int64 `json:"open_discrepancies"`
}

// ApprovalRate is the percentage of decided payments that were approved, or -1 if there is none.
func (b Bucket) ApprovalRate() float64 {
	if b.Approved+b.Failed == 0 {
		return -1
	}
	return 100 * float64(b.Approved) / float64(b.Approved+b.Failed)
}

func (b *Bucket) add(measure string, value int64) {
	switch measure, currency, _ := strings.Cut(measure, " "); measure {
	case "payments":
		b.Payments += value
	case "approved":
		b.Approved += value
	case "failed":
		b.Failed += value
	case "duplicates":
		b.Duplicates += value
	case "captured":
		if b.Captured == nil {
			b.Captured = map[money.Currency]int64{}
		}
		b.Captured[money.Currency(currency)] += value
	case "oldest_doubt":
		b.OldestDoubtSeconds = max(b.OldestDoubtSeconds, value)
	case "due_jobs":
		b.DueJobs = max(b.DueJobs, value)
	case "discrepancies":
		b.OpenDiscrepancies = max(b.OpenDiscrepancies, value)
	}
}

// Activity is the traffic of all live, or all test, merchants.
type Activity struct {
	Period  string   `json:"period"`
	Live    bool     `json:"live"`
	Total   Bucket   `json:"total"`
	Buckets []Bucket `json:"buckets"`
	// CatchingUp says that the sums lack some of the journals' rows.
	CatchingUp bool `json:"catching_up"`
}

// HasLive reports whether any merchant takes real money.
func (i *Insight) HasLive() bool {
	return slices.ContainsFunc(i.services.Store.Directory().Merchants, func(m *store.Merchant) bool { return m.Live })
}

// Activity reads a period's buckets. They are about TallyEvery behind.
func (i *Insight) Activity(ctx context.Context, period Period, live bool) (Activity, error) {
	now := time.Now().UTC()
	from := now.Truncate(period.Width).Add(-time.Duration(period.Buckets-1) * period.Width)
	activity := Activity{Period: period.Name, Live: live, Total: Bucket{From: from}, Buckets: make([]Bucket, period.Buckets)}
	for n := range activity.Buckets {
		activity.Buckets[n].From = from.Add(time.Duration(n) * period.Width)
	}
	type reading struct {
		At      time.Time
		Measure string
		Value   int64
	}
	readings, err := store.Query(ctx, i.services.Store.Pool, pgx.RowToStructByPos[reading], `
		SELECT at, measure, value::bigint FROM semel.activity WHERE width = $1 AND live = $2 AND at >= $3 AND at <= $4
		UNION ALL SELECT at, measure, 0 FROM semel.activity WHERE width = '0' AND at > now() - interval '1 minute'`, period.Width, live, from, now)
	for _, r := range readings {
		if r.Measure == "behind" {
			activity.CatchingUp = true
			continue
		}
		activity.Total.add(r.Measure, r.Value)
		activity.Buckets[r.At.Sub(from)/period.Width].add(r.Measure, r.Value)
	}
	return activity, err
}

// Tally adds the journals' new rows to the buckets, and takes a reading of what is waiting.
func (i *Insight) Tally(ctx context.Context) error {
	var widths, kept []time.Duration
	for _, period := range Periods {
		widths, kept = append(widths, period.Width), append(kept, period.Width*time.Duration(period.Buckets))
	}
	remaining, err := i.addNewRows(ctx, widths)
	if err != nil {
		return err
	}
	counts, err := i.Counts(ctx)
	if err != nil {
		return err
	}
	// A row of width 0 says that rows remain.
	_, err = i.services.Store.Pool.Exec(ctx, `WITH expired AS (
			DELETE FROM semel.activity a USING unnest($1::interval[] || interval '0', $2::interval[] || interval '0') p (width, kept)
			WHERE a.width = p.width AND a.at < now() - p.kept
		) INSERT INTO semel.activity AS stored
		SELECT width, date_bin(width, now(), 'epoch'), live, measure, value
		FROM unnest($1::interval[]) width, unnest(ARRAY[true, false]) live, (VALUES
			('oldest_doubt', extract(epoch FROM now() - $3::timestamptz)::bigint), ('due_jobs', $4), ('discrepancies', $5)) v (measure, value)
		WHERE value > 0
		UNION ALL SELECT '0', now(), true, 'behind', $6::bigint WHERE $6::bigint > 0
		ON CONFLICT (width, live, at, measure) DO UPDATE SET value = excluded.value WHERE excluded.value > stored.value`,
		widths, kept, counts.InDoubtSince, counts.DueJobs, counts.OpenDiscrepancies, remaining)
	return err
}

// addNewRows goes on for part of TallyWithin if it is behind, so gently that payments do not notice.
func (i *Insight) addNewRows(ctx context.Context, widths []time.Duration) (remaining int64, err error) {
	for until := time.Now().Add(TallyWithin / 2); ; {
		began := time.Now()
		remaining, err = store.QueryOne(ctx, i.services.Store.Pool, pgx.RowTo[int64], "SELECT semel.tally_activity($1, $2)", widths, tallyBudget)
		rest := tallyRest * time.Since(began)
		if err != nil || remaining == 0 || time.Until(until) < rest || !backoff.Sleep(ctx, rest) {
			return remaining, err
		}
	}
}
