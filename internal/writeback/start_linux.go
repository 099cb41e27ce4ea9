package writeback

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriting does not wait. A wait would also take a disk's error away from the owner's own fsync.
func startWriting(path string) {
	if file, err := os.Open(path); err == nil {
		_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
		_ = file.Close()
	}
}
