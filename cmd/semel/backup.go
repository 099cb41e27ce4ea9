package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/keyring"
)

func init() {
	register[backupCommand](groupOperate, "backup", "Copy the built-in database to a new file, while it runs or not.")
	register[restoreCommand](groupOperate, "restore", "Make the built-in database from a backup; it never overwrites one.")
}

var errNotBuiltIn = errors.New("backup and restore are for the built-in database, and SEMEL_DATABASE_URL is set; use pg_dump and pg_restore, or your provider's backups")

type backupCommand struct {
	File string `arg:"" type:"path" help:"The file to write. The data directory's encryption keys go beside it, in FILE.keys."`
	databaseFlags
	outputFlags
}

type backupResult struct {
	File  string `json:"file"`
	Bytes int64  `json:"bytes"`
	// KeysFile is empty where the operator keeps the keys.
	KeysFile string `json:"keys_file,omitzero"`
}

func (c *backupCommand) Run(ctx context.Context) error {
	if c.DatabaseURL != "" {
		return errNotBuiltIn
	}
	withKeys := c.EncryptionKeys == ""
	if err := localdb.Backup(ctx, c.DataDir, c.File, withKeys); err != nil {
		return err
	}
	info, err := os.Stat(c.File)
	if err != nil {
		return err
	}
	result, advice := backupResult{File: c.File, Bytes: info.Size()}, "A restore also needs today's SEMEL_ENCRYPTION_KEYS, which are not in it."
	if withKeys {
		result.KeysFile = c.File + localdb.KeysSuffix
		advice = "A restore also needs the encryption keys in " + result.KeysFile + ". Store the two apart."
	}
	return show(c.outputFlags, result, func(w io.Writer) {
		fmt.Fprintf(w, "Wrote %s (%.1f MB).\n%s\n", result.File, float64(result.Bytes)/1e6, advice)
	})
}

type restoreCommand struct {
	File string `arg:"" type:"existingfile" help:"What semel backup wrote. Its keys come from SEMEL_ENCRYPTION_KEYS, or else FILE.keys."`
	databaseFlags
}

func (c *restoreCommand) Run(ctx context.Context) error {
	if c.DatabaseURL != "" {
		return errNotBuiltIn
	}
	// Keys that the operator keeps elsewhere are not written to the data directory.
	keys, keysToKeep := c.EncryptionKeys, ""
	if keys == "" {
		text, err := os.ReadFile(c.File + localdb.KeysSuffix)
		if err != nil {
			return fmt.Errorf("the backup's encryption keys are needed: %w; put that file back, or set SEMEL_ENCRYPTION_KEYS", err)
		}
		keys = strings.TrimSpace(string(text))
		keysToKeep = keys
	}
	ring, err := keyring.Parse(keys)
	if err != nil {
		return err
	}
	err = localdb.Restore(ctx, c.DataDir, c.File, keysToKeep, func(databaseURL string) error {
		conn, err := pgx.Connect(ctx, databaseURL)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		if err := store.CheckKeyRing(ctx, conn, ring); err != nil {
			return fmt.Errorf("nothing was restored: %w", err)
		}
		return nil
	})
	if err == nil {
		fmt.Println("Restored. Run semel verify, then semel serve. docs/backup.md says how to account for what happened after the backup.")
	}
	return err
}
