package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func healthy() server {
	return server{
		Settings: map[string]string{
			"fsync": "on", "full_page_writes": "on", "synchronous_commit": "on", "data_checksums": "on",
			"autovacuum": "on", "synchronous_standby_names": "ANY 1 (a, b)", "max_slot_wal_keep_size": "8192",
		},
		Standbys: []standby{{Name: "a", SyncState: "quorum"}},
		Slots:    []slot{{Name: "events", Active: true, WALStatus: "reserved"}},
	}
}

func problems(findings []Finding) (found []Finding) {
	for _, finding := range findings {
		if finding.Status != OK {
			found = append(found, finding)
		}
	}
	return found
}

func TestEachFaultGivesOneFindingWithItsFix(t *testing.T) {
	require.Empty(t, problems(healthy().findings()))
	setting := func(name, value string) func(*server) { return func(s *server) { s.Settings[name] = value } }
	for detail, fault := range map[string]struct {
		cause  func(*server)
		status Status
	}{
		"fsync is off":                 {setting("fsync", "off"), Fail},
		"full_page_writes is off":      {setting("full_page_writes", "off"), Fail},
		"synchronous_commit is off":    {setting("synchronous_commit", "off"), Warn},
		"do not wait for the standbys": {setting("synchronous_commit", "local"), Warn},
		"needs 2 synchronous standbys": {setting("synchronous_standby_names", "first 2 (a, b)"), Fail},
		"can fill the disk":            {setting("max_slot_wal_keep_size", "-1"), Warn},
		"autovacuum is off":            {setting("autovacuum", "off"), Fail},
		"read-only":                    {func(s *server) { s.InRecovery = true }, Fail},
		"semel.outbox is unlogged":     {func(s *server) { s.Unlogged = []string{"semel.outbox"} }, Fail},
		"commits are blocked":          {func(s *server) { s.Standbys = nil }, Fail},
		"may not see":                  {func(s *server) { s.Standbys[0].SyncState = "" }, Warn},
		"100 MB behind":                {func(s *server) { s.Standbys[0].LagBytes = 100 << 20 }, Warn},
		"has no reader":                {func(s *server) { s.Slots[0].Active = false }, Warn},
		"has lost log":                 {func(s *server) { s.Slots[0].WALStatus = "lost" }, Fail},
		"open for 1h0m0s":              {func(s *server) { s.SnapshotSeconds = 3600 }, Warn},
		"differ by 1m0s":               {func(s *server) { s.skew = time.Minute }, Warn},
		"every standby is asynchronous": {func(s *server) {
			s.Settings["synchronous_standby_names"], s.Standbys[0].SyncState = "", "async"
		}, Warn},
	} {
		s := healthy()
		fault.cause(&s)
		found := problems(s.findings())
		require.Len(t, found, 1, detail)
		require.Contains(t, found[0].Detail, detail)
		require.Equal(t, fault.status, found[0].Status, detail)
		require.NotEmpty(t, found[0].Fix, detail)
	}
}
