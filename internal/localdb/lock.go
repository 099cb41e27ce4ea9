package localdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// These are bare flock(2) locks because child processes must inherit them.
const (
	serveLock   = "serve.lock"   // exclusive: the process that serves
	usersLock   = "users.lock"   // shared: every user; exclusive: the supervisor, while it shuts down
	runningLock = "running.lock" // exclusive: inherited by every PostgreSQL process, so free only when all are gone
)

var errLocked = errors.New("locked by another process")

func tryLock(path string, mode int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), mode|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, errLocked
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}

func waitLock(ctx context.Context, path string, mode int) (file *os.File, err error) {
	err = poll(ctx, func() (bool, error) {
		var err error
		if file, err = tryLock(path, mode); errors.Is(err, errLocked) {
			return false, nil
		}
		return true, err
	})
	return file, err
}

// unlock releases the lock at once, even if a child between fork and exec shares the descriptor.
func unlock(file *os.File) {
	if file != nil {
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
		file.Close()
	}
}

// wouldBlock reports whether somebody holds a lock that conflicts with mode.
func wouldBlock(path string, mode int) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer unlock(file)
	return errors.Is(syscall.Flock(int(file.Fd()), mode|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

func (d dataDir) running() bool { return wouldBlock(d.path(runningLock), syscall.LOCK_SH) }

func (d dataDir) used() bool {
	return wouldBlock(d.path(usersLock), syscall.LOCK_EX) && !wouldBlock(d.path(usersLock), syscall.LOCK_SH)
}
