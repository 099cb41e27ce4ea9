//go:build integration

package localdb

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBackupAndRestore(t *testing.T) {
	ctx, dir, target := t.Context(), t.TempDir(), t.TempDir()
	file := filepath.Join(t.TempDir(), "shop.backup")
	accept := func(string) error { return nil }
	require.ErrorContains(t, Backup(ctx, dir, file, true), "there is no database")

	source := start(t, dir, cheap())
	mustAsk(t, source.URL(), "CREATE TABLE kept AS SELECT md5(g::text) FROM generate_series(1, 5000) g")
	keys, err := source.EncryptionKeys()
	require.NoError(t, err)
	require.NoError(t, Backup(ctx, dir, file, true))
	dump, err := os.ReadFile(file)
	require.NoError(t, err)
	saved, err := os.ReadFile(file + KeysSuffix)
	require.NoError(t, err)
	require.Equal(t, keys+"\n", string(saved))

	require.ErrorContains(t, Backup(ctx, dir, file, true), "exists already")
	require.ErrorContains(t, Restore(ctx, dir, file, keys, accept), "overwrites nothing")

	require.NoError(t, os.WriteFile(file+".cut", dump[:len(dump)-100], 0o600))
	require.ErrorContains(t, Restore(ctx, target, file+".cut", keys, accept), "could not be restored")
	refusal := errors.New("wrong key")
	require.ErrorIs(t, Restore(ctx, target, file, keys, func(string) error { return refusal }), refusal)
	left, err := filepath.Glob(filepath.Join(target, "*"))
	require.NoError(t, err)
	require.Equal(t, []string{filepath.Join(target, runningLock)}, left)

	require.NoError(t, os.WriteFile(filepath.Join(target, keysFile), []byte("older\n"), 0o600))
	require.NoError(t, Restore(ctx, target, file, keys, accept))
	require.ErrorContains(t, Restore(ctx, target, file, keys, accept), "overwrites nothing")
	restored := start(t, target, cheap())
	require.Equal(t, "5000", mustAsk(t, restored.URL(), "SELECT count(*) FROM kept"))
	ring, err := restored.EncryptionKeys()
	require.NoError(t, err)
	require.Equal(t, keys+",older", ring)
	const identity = "SELECT system_identifier FROM pg_control_system()"
	require.NotEqual(t, mustAsk(t, source.URL(), identity), mustAsk(t, restored.URL(), identity))
}
