package localdb

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

const (
	versionMin        = 15
	versionDownloaded = 18
)

var downloads = map[int]embedded.PostgresVersion{15: embedded.V15, 16: embedded.V16, 17: embedded.V17, 18: embedded.V18}

// installPatterns are where packages put the server programs, which are seldom on PATH.
var installPatterns = []string{
	"/usr/lib/postgresql/*/bin",                               // Debian, Ubuntu
	"/usr/pgsql-*/bin",                                        // Red Hat
	"/usr/libexec/postgresql[0-9]*",                           // Alpine
	"/opt/homebrew/opt/postgresql*/bin",                       // Homebrew
	"/usr/local/opt/postgresql*/bin",                          // Homebrew on Intel
	"/Applications/Postgres.app/Contents/Versions/[0-9]*/bin", // Postgres.app
	"/usr/local/pgsql/bin",                                    // from source
}

// findBinaries returns the directory of a PostgreSQL of the given major version (0 for any) that runner can run:
// the one on PATH, else the newest installed, else a download.
func findBinaries(ctx context.Context, version int, runner account) (string, error) {
	for _, dir := range installations() {
		if found := majorVersion(ctx, dir, runner); found >= versionMin && (version == 0 || found == version) {
			return dir, nil
		}
	}
	if err := ctx.Err(); err != nil {
		return "", err
	}
	wanted := fmt.Sprintf("the data needs PostgreSQL %d, which is not installed", version)
	if version == 0 {
		wanted, version = fmt.Sprintf("PostgreSQL %d or later is not installed", versionMin), versionDownloaded
	}
	dir, err := download(ctx, version, runner)
	if err != nil {
		return "", fmt.Errorf("%s and could not be downloaded (%w); install it, or set SEMEL_DATABASE_URL", wanted, err)
	}
	return dir, nil
}

func installations() []string {
	var dirs []string
	if program, err := exec.LookPath("postgres"); err == nil {
		if program, err = filepath.EvalSymlinks(program); err == nil {
			dirs = append(dirs, filepath.Dir(program))
		}
	}
	for _, pattern := range installPatterns {
		matches, _ := filepath.Glob(pattern)
		slices.Reverse(matches)
		dirs = append(dirs, matches...)
	}
	return dirs
}

var versionLine = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// majorVersion is 0 if runner cannot run the server in dir.
func majorVersion(ctx context.Context, dir string, runner account) int {
	cmd := exec.CommandContext(ctx, filepath.Join(dir, "postgres"), "--version")
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", environment(), &syscall.SysProcAttr{Credential: runner.credential()}
	output, _ := cmd.Output()
	match := versionLine.FindSubmatch(output)
	if match == nil {
		return 0
	}
	version, _ := strconv.Atoi(string(match[1]))
	return version
}

// download fetches a build whose checksum the provider pins, or finds it in the cache.
func download(ctx context.Context, version int, runner account) (string, error) {
	release, known := downloads[version]
	if !known {
		return "", fmt.Errorf("no build of version %d is known", version)
	}
	provider := embedded.DownloadProvider{Offline: true}
	if runner != (account{}) {
		provider.CacheDir = "/var/cache/semel" // Root's own cache is closed to the account.
	}
	request := embedded.BinaryRequest{Version: release, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH}
	installation, err := provider.Acquire(ctx, request)
	if err != nil {
		slog.Info("PostgreSQL is not installed; downloading it once", "version", release)
		provider.Offline = false
		if installation, err = provider.Acquire(ctx, request); err != nil {
			return "", err
		}
	}
	defer installation.Release() //nolint:errcheck // The lease only guards against pruning the cache.
	if provider.CacheDir != "" {
		if err := openToAll(provider.CacheDir); err != nil {
			return "", err
		}
	}
	dir := filepath.Join(installation.Dir, "bin")
	if majorVersion(ctx, dir, runner) != version {
		return "", fmt.Errorf("%s does not run on this system", filepath.Join(dir, "postgres"))
	}
	return dir, nil
}

// openToAll lets every user read the programs under dir, and run those that the owner can.
func openToAll(dir string) error {
	return filepath.Walk(dir, func(path string, info os.FileInfo, err error) error {
		if err != nil || info.Mode()&os.ModeSymlink != 0 {
			return err
		}
		owner := info.Mode().Perm() & 0o500
		return os.Chmod(path, info.Mode().Perm()|owner>>3|owner>>6)
	})
}

// environment keeps Semel's secrets, and the user's PG* variables, from PostgreSQL's programs.
func environment() []string {
	env := []string{"LC_ALL=C", "TZ=UTC"}
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH"} {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	return env
}
