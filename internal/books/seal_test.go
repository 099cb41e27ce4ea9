package books_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testnode"
	"github.com/semel/semel/internal/verify"
)

// post commits so many random fees, payouts and adjustments, and one audit record.
func post(shop *testnode.Shop, random *rand.Rand, entries int) {
	change := &store.Change{Merchant: shop.Merchant.Number, Audits: []store.Audit{{Actor: store.System, Action: "stmt.import", Detail: "=1+1"}}}
	for range entries {
		entry := ledger.Post([]ledger.Kind{ledger.Fee, ledger.Payout, ledger.Adjustment}[random.IntN(3)],
			money.Money{Amount: 2*random.Int64N(5000) - 2001, Currency: []money.Currency{"USD", "KRW", "KWD"}[random.IntN(3)]})
		entry.Subject = id.New(time.Now())
		change.Entries = append(change.Entries, entry)
	}
	require.NoError(shop.T, shop.Store.Commit(change))
}

func broken(shop *testnode.Shop) (names []string) {
	report, err := verify.All(shop.T.Context(), shop.Store)
	require.NoError(shop.T, err)
	for _, check := range report.Checks {
		if check.Broken > 0 {
			names = append(names, check.Name)
		}
	}
	return names
}

func TestABalanceAtAnyTimeIsTheSumOfItsEntries(t *testing.T) {
	t.Parallel()
	shop, random := testnode.New(t), rand.New(rand.NewPCG(1, 2))
	// The first checkpoint ends inside a commit, and the last commits are not sealed.
	for n, entries := range []int{3, 6000, 6000, 1, 20, 5, 7} {
		if post(shop, random, entries); n == 2 || n == 4 {
			require.NoError(t, shop.Books.Seal(t.Context(), 0))
		}
	}
	entries, err := shop.Books.Entries(t.Context(), shop.Merchant, books.EntryFilter{Limit: 20_000})
	require.NoError(t, err)
	want := map[string]int64{}
	for i, entry := range entries {
		for _, line := range entry.Lines {
			want[line.Account+" "+string(entry.Currency)] += line.Amount
		}
		if i+1 == len(entries) || entries[i+1].BookedAt.After(entry.BookedAt) {
			balances, err := shop.Books.Balances(t.Context(), shop.Merchant.Number, books.BalanceFilter{At: entry.BookedAt})
			require.NoError(t, err)
			require.Equal(t, want, byAccount(balances), "after entry %d", entry.Number)
		}
	}
	var file strings.Builder
	require.NoError(t, shop.Books.ExportCSV(t.Context(), &file, shop.Merchant, books.Period{From: entries[3].BookedAt}, time.UTC))
	require.Equal(t, 1+len(entries)-3, strings.Count(file.String(), "\n"))
}

func TestTheDatabaseRefusesToChangeTheLedger(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	post(shop, rand.New(rand.NewPCG(1, 2)), 1)
	require.NoError(t, shop.Books.Seal(t.Context(), 0))
	for sql, refusal := range map[string]string{
		"UPDATE semel.ledger_entries SET amount = 1":                         "append-only",
		"SET LOCAL semel.retention = 'on'; DELETE FROM semel.ledger_entries": "append-only",
		"TRUNCATE semel.ledger_entries":                                      "append-only",
		"DELETE FROM semel.checkpoints":                                      "append-only",
		"DELETE FROM semel.audit_records":                                    "append-only",
		`INSERT INTO semel.ledger_entries SELECT 2, booked_at, effective_at, amount, checksum, subject, merchant, processor, debit, 0, part, currency, kind
		 FROM semel.ledger_entries`: "balanced",
	} {
		_, err := shop.Store.Pool.Exec(t.Context(), sql)
		require.ErrorContains(t, err, refusal, sql)
	}
}

func TestVerifyFindsWhatWasDoneBehindTheTriggers(t *testing.T) {
	t.Parallel()
	shop, random := testnode.New(t), rand.New(rand.NewPCG(1, 2))
	for range 2 {
		post(shop, random, 3)
		require.NoError(t, shop.Books.Seal(t.Context(), 0))
	}
	const chain, sums = "every checkpoint has the rows that it sealed", "every checkpoint's balances add up"
	const resum = `; UPDATE semel.ledger_entries SET checksum =
		semel.entry_checksum(merchant, position, booked_at, effective_at, amount, subject, processor, debit, credit, part, currency, kind)`
	const tables = "ledger_entries audit_records checkpoints"
	each := func(format string) (sql string) {
		for table := range strings.FieldsSeq(tables) {
			sql += fmt.Sprintf(format, table)
		}
		return sql
	}
	tamper := func(sql string) {
		require.NoError(t, pgx.BeginFunc(t.Context(), shop.Store.Pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(t.Context(), "SET LOCAL session_replication_role = replica;"+sql)
			return err
		}))
	}
	tamper(each("CREATE TABLE public.%[1]s AS TABLE semel.%[1]s;"))
	for sql, want := range map[string][]string{
		"UPDATE semel.ledger_entries SET amount = amount + 1 WHERE position = 2":                           {"no ledger entry is altered", sums},
		"UPDATE semel.ledger_entries SET amount = amount + 1 WHERE position = 2" + resum:                   {chain, sums},
		"UPDATE semel.ledger_entries SET effective_at = effective_at - interval '1 day'" + resum:           {chain},
		"DELETE FROM semel.ledger_entries WHERE position = 6":                                              {chain, sums},
		"DELETE FROM semel.audit_records WHERE position = (SELECT max(position) FROM semel.audit_records)": {chain},
		"DELETE FROM semel.audit_records WHERE position = 1":                                               {"no audit record is missing", chain},
		"UPDATE semel.audit_records SET actor = 'somebody else'":                                           {"no audit record is altered"},
		"DELETE FROM semel.checkpoints WHERE after = 0 AND journal = 'audit_records'":                      {chain},
		"UPDATE semel.checkpoints SET flows[1].amount = 1 WHERE after > 0 AND journal = 'ledger_entries'":  {sums},
	} {
		tamper(sql)
		require.Equal(t, want, broken(shop), sql)
		tamper(each("DELETE FROM semel.%[1]s; INSERT INTO semel.%[1]s TABLE public.%[1]s;"))
	}
}

func TestRetentionRemovesOnlyOldSealedAuditRecords(t *testing.T) {
	t.Parallel()
	shop, random := testnode.New(t), rand.New(rand.NewPCG(1, 2))
	export := func() []string {
		var file strings.Builder
		require.NoError(t, shop.Books.ExportAuditCSV(t.Context(), &file, shop.Merchant.Number, store.AuditFilter{}))
		return strings.Split(strings.TrimSpace(file.String()), "\n")[1:]
	}
	for range 3 {
		post(shop, random, 1)
		require.NoError(t, shop.Books.Seal(t.Context(), 0))
	}
	all := export()
	require.NoError(t, shop.Books.TrimAudit(t.Context(), time.Hour))
	require.Equal(t, all, export())

	require.NoError(t, shop.Books.TrimAudit(t.Context(), time.Microsecond))
	testnode.Eventually(t, "the trim is audited", func() bool { return len(export()) == 2 })
	require.Equal(t, all[len(all)-1], export()[0], "the newest record stays")
	require.Contains(t, export()[0], ",'=1+1")
	require.Contains(t, export()[1], "audit.trim")
	require.Empty(t, broken(shop))
}
