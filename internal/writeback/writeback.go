// Package writeback keeps growing files from piling up in the page cache. The kernel writes such a pile all at once,
// half a minute later or on anybody's sync, and every commit on that disk then waits behind it.
package writeback

import (
	"io/fs"
	"path/filepath"
	"time"
)

const (
	writeEvery = 250 * time.Millisecond
	// Looking at every file costs more than writing the few that grow.
	writesForEachLook = 8
)

// Trickle starts the writing of the files that grow under dir, a little at a time, until stop closes. Nothing's
// durability depends on it, so its errors are ignored.
func Trickle(dir string, stop <-chan struct{}) {
	for before := sizesUnder(dir); ; {
		now := sizesUnder(dir)
		for range writesForEachLook {
			for path, size := range now {
				if size > before[path] {
					startWriting(path)
				}
			}
			select {
			case <-stop:
				return
			case <-time.After(writeEvery):
			}
		}
		before = now
	}
}

func sizesUnder(dir string) map[string]int64 {
	sizes := map[string]int64{}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			sizes[path] = info.Size()
		}
		return nil
	})
	return sizes
}
