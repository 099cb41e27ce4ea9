package sandbox

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/gofrs/flock"
)

const logName = "sandbox.log"

var errClosed = errors.New("the sandbox is closed")

// record is one line of the log.
type record struct {
	Payment    *Payment   `json:"payment,omitzero"`
	Events     []event    `json:"events,omitzero"`
	Key        *keyRecord `json:"key,omitzero"`
	ForgetKeys bool       `json:"forget_keys,omitzero"`
	Endpoint   *Endpoint  `json:"endpoint,omitzero"`
}

func (r *record) empty() bool {
	return r.Payment == nil && r.Key == nil && !r.ForgetKeys && r.Endpoint == nil
}

// log is written before each reply but not synced: it outlives the process, though not a power cut.
type log struct {
	file      *os.File
	lock      *flock.Flock
	unwritten bytes.Buffer
	// broken stops all further changes, since memory may be ahead of the file.
	broken error
}

// DirFor names a directory under root for the sandbox at an address, so that several can share root.
func DirFor(root string, address net.Addr) string {
	return filepath.Join(root, "sandbox-"+strings.NewReplacer(":", "-", "[", "", "]", "").Replace(address.String()))
}

func lockDir(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "sandbox.lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = fmt.Errorf("another sandbox is using %s", dir)
	}
	return lock, err
}

// Erase empties the state in a directory that no sandbox is using.
func Erase(dir string) error {
	lock, err := lockDir(dir)
	if err != nil {
		return err
	}
	if err = os.Remove(filepath.Join(dir, logName)); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, lock.Unlock())
}

func openLog(dir string, restore func(*record)) (*log, error) {
	if dir == "" {
		return &log{}, nil
	}
	lock, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, logName), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	l := &log{file: file, lock: lock}
	if err := l.replay(restore); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *log) replay(restore func(*record)) error {
	lines := bufio.NewReaderSize(l.file, 1<<16)
	var whole int64
	for number := 1; ; number++ {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			// A line without its end was cut short by a kill, and so was never acknowledged.
			return l.file.Truncate(whole)
		}
		var r record
		if err == nil {
			err = json.Unmarshal(line, &r)
		}
		if err != nil {
			return fmt.Errorf("%s, line %d: %w", l.file.Name(), number, err)
		}
		restore(&r)
		whole += int64(len(line))
	}
}

// append adds a record to those that the next flush writes.
func (l *log) append(r *record) {
	if l.file != nil && !r.empty() {
		l.broken = json.MarshalWrite(&l.unwritten, r, lenientText)
		l.unwritten.WriteByte('\n')
	}
}

func (l *log) flush() error {
	if l.broken == nil && l.unwritten.Len() > 0 {
		_, l.broken = l.unwritten.WriteTo(l.file)
	}
	return l.broken
}

func (l *log) close() error {
	l.broken = errClosed
	file := l.file
	if l.file = nil; file == nil {
		return nil
	}
	return errors.Join(file.Close(), l.lock.Unlock())
}
