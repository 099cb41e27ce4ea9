package localdb

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
)

// settings are durable, and tuned for thousands of small batched inserts a second on a machine shared with Semel.
func settings(memoryBytes uint64) map[string]string {
	megabytes := memoryBytes >> 20
	all := map[string]string{
		"fsync":              "on",
		"synchronous_commit": "on",
		"full_page_writes":   "on",

		"listen_addresses":        "",
		"unix_socket_directories": socketSetting,
		"max_connections":         "200",

		// Indexes on random keys should stay in memory.
		"shared_buffers":       fmt.Sprint(min(max(megabytes/4, 128), 8192), "MB"),
		"effective_cache_size": fmt.Sprint(max(megabytes/2, 256), "MB"),
		"maintenance_work_mem": fmt.Sprint(min(max(megabytes/32, 64), 512), "MB"),
		"work_mem":             "16MB",
		"random_page_cost":     "1.1",
		"jit":                  "off",

		// The first change to a page after a checkpoint logs all of it, so checkpoints are far apart.
		"checkpoint_timeout": "15min",
		"max_wal_size":       "8GB",
		"min_wal_size":       "1GB",
		"wal_buffers":        "64MB",

		// Change data capture can be set up without a restart, and a forgotten slot cannot fill the disk.
		"wal_level":              "logical",
		"max_slot_wal_keep_size": "8GB",

		// The outbox and the key table turn over all the time.
		"autovacuum_naptime":             "10s",
		"autovacuum_vacuum_scale_factor": "0.05",
		"autovacuum_vacuum_cost_limit":   "1000",

		"timezone":        "UTC",
		"log_timezone":    "UTC",
		"log_checkpoints": "off",
	}
	if runtime.GOOS == "darwin" {
		all["wal_sync_method"] = "fsync_writethrough" // Nothing less flushes the drive's cache.
	}
	return all
}

const (
	settingsHeader = "# Semel rewrites this file at every start. Change a setting with ALTER SYSTEM.\n"
	// Whoever can enter the socket's directory can read the data files too.
	accessRules = `# Semel rewrites this file at every start.
local all         all              trust
local replication all              trust
host  all         all 127.0.0.1/32 scram-sha-256
host  replication all 127.0.0.1/32 scram-sha-256
`
)

func (s *Server) configure() error {
	all := settings(memoryBytes())
	all["port"] = cmp.Or(s.port, "5432")
	if s.options.TCP {
		all["listen_addresses"] = loopback
	}
	all["semel.copy"] = s.dir.copyMark()
	maps.Copy(all, s.options.Settings)
	quote := strings.NewReplacer(`'`, `''`, `\`, `\\`, "\n", `\n`)
	var text strings.Builder
	text.WriteString(settingsHeader)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		fmt.Fprintf(&text, "%s = '%s'\n", name, quote.Replace(all[name]))
	}
	// The files belong to the server's account, so root must not follow a link out of them.
	cluster, err := os.OpenRoot(s.dir.path(homeDir))
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := cluster.WriteFile(clusterDir+"/postgresql.conf", []byte(text.String()), 0o600); err != nil {
		return err
	}
	return cluster.WriteFile(clusterDir+"/pg_hba.conf", []byte(accessRules), 0o600)
}
