//go:build !race

package tuning

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// Socket returns conn with reads and writes that Go's scheduler is not told of. A socket never blocks, but a write
// to a neighbour on the same machine often yields the CPU to it; the scheduler takes that for blocking, and
// moves the thread's work to another thread, thousands of times a second.
func Socket(conn net.Conn) net.Conn {
	inner, ok := conn.(streamConn)
	if !ok {
		return conn
	}
	raw, err := inner.SyscallConn()
	if err != nil {
		return conn
	}
	s := &socket{streamConn: inner}
	s.in.open("read", syscall.SYS_READ, raw.Read)
	s.out.open("write", syscall.SYS_WRITE, raw.Write)
	return s
}

// streamConn is a TCP or Unix connection.
type streamConn interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

type socket struct {
	streamConn
	in, out direction
}

func (s *socket) Read(p []byte) (int, error) {
	s.in.Lock()
	defer s.in.Unlock()
	n, err := s.in.move(p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (s *socket) Write(p []byte) (written int, err error) {
	s.out.Lock()
	defer s.out.Unlock()
	for n := 0; written < len(p) && err == nil; written += n {
		n, err = s.out.move(p[written:])
	}
	return written, err
}

// direction holds a call's arguments and results, so that a call allocates nothing.
type direction struct {
	sync.Mutex
	name string
	// whenReady repeats try, each time that the socket is ready, until it reports true.
	whenReady func(try func(fd uintptr) bool) error
	try       func(fd uintptr) bool

	bytes []byte
	moved uintptr
	errno syscall.Errno
}

func (d *direction) open(name string, trap uintptr, whenReady func(func(uintptr) bool) error) {
	d.name, d.whenReady = name, whenReady
	d.try = func(fd uintptr) bool {
		for d.errno = syscall.EINTR; d.errno == syscall.EINTR; {
			d.moved, _, d.errno = syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(d.bytes))), uintptr(len(d.bytes)))
		}
		return d.errno != syscall.EAGAIN
	}
}

func (d *direction) move(p []byte) (int, error) {
	d.bytes = p
	err := d.whenReady(d.try)
	d.bytes = nil
	if failed, is := err.(*net.OpError); is { //nolint:errorlint // RawConn returns it bare.
		failed.Op = d.name // net/http knows a client that has gone by this.
	} else if d.errno != 0 {
		err = &net.OpError{Op: d.name, Err: os.NewSyscallError(d.name, d.errno)}
	}
	if err != nil {
		return 0, err
	}
	return int(d.moved), nil
}
