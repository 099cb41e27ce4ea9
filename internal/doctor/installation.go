package doctor

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/keyring"
)

// overdueMax is far longer than a running node leaves due work unclaimed.
const overdueMax = time.Minute

// Installation checks the schema, the encryption keys and the outbox. openable reports that opening the store
// would succeed and change nothing.
func Installation(ctx context.Context, db store.Querier, keys string) (findings []Finding, openable bool, err error) {
	stored, known, err := store.SchemaVersions(ctx, db)
	if err != nil {
		return nil, false, err
	}
	schema := check{name: "schema"}
	switch {
	case stored > known:
		schema.add(Fail, "Upgrade this program.", "the database is at version %d, and this release knows only %d", stored, known)
	case stored < known:
		schema.add(Warn, "semel serve migrates it.", "the database is at version %d of %d, so keys and processors were not checked", stored, known)
	}
	findings = schema.orElse("version %d", stored)
	if stored != known {
		return findings, false, nil
	}
	keyFindings, openable, err := encryptionKeys(ctx, db, keys)
	if err != nil {
		return nil, false, err
	}
	outboxFindings, err := outbox(ctx, db)
	return slices.Concat(findings, keyFindings, outboxFindings), openable, err
}

func encryptionKeys(ctx context.Context, db store.Querier, keys string) (_ []Finding, adopted bool, _ error) {
	c := check{name: "keys"}
	inUse, err := store.Query(ctx, db, pgx.RowTo[[]byte], "SELECT id FROM semel.encryption_keys")
	if err != nil {
		return nil, false, err
	}
	const fix = "Set SEMEL_ENCRYPTION_KEYS to the keys that the nodes use."
	if keys == "" {
		c.add(Fail, fix, "there is no encryption key")
		return c.findings, false, nil
	}
	ring, err := keyring.Parse(keys)
	if err == nil {
		err = store.CheckKeyRing(ctx, db, ring)
	}
	if err != nil {
		c.add(Fail, fix, "%v", err)
		return c.findings, false, nil
	}
	first := ring.IDs()[0]
	adopted = slices.ContainsFunc(inUse, func(id []byte) bool { return keyring.KeyID(id) == first })
	switch {
	case !adopted:
		c.add(Warn, "Restart the nodes with this ring, then run semel reseal.", "no node has used the first key, %x, so processors were not checked", first)
	case len(inUse) > 1:
		c.add(Warn, "Run semel reseal.", "a rotation is unfinished: data is encrypted under %d keys", len(inUse))
	}
	return c.orElse("everything is encrypted under key %x", first), adopted, nil
}

func outbox(ctx context.Context, db store.Querier) ([]Finding, error) {
	// Periodic jobs have no merchant. One that has been turned off stays due for ever.
	type counts struct{ Overdue, Parked int64 }
	found, err := store.QueryOne(ctx, db, pgx.RowToStructByPos[counts], `
		SELECT count(*) FILTER (WHERE due_at < now() - $1::interval), count(*) FILTER (WHERE parked IS NOT NULL)
		FROM semel.outbox WHERE merchant <> 0`, overdueMax)
	c := check{name: "outbox"}
	if found.Overdue > 0 {
		c.add(Warn, "Start semel serve, or add a node if those that run are busy.", "%d jobs are more than %s overdue", found.Overdue, overdueMax)
	}
	if found.Parked > 0 {
		c.add(Warn, "Work through the parked queue in the console.", "%d jobs are parked and wait for an operator", found.Parked)
	}
	return c.orElse("nothing is overdue or parked"), err
}
