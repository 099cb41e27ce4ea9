package tuning

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
)

func connectedPair(t *testing.T) (near net.Conn, far *net.TCPConn) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer inner.Close()
	dialed, err := net.Dial("tcp", inner.Addr().String())
	require.NoError(t, err)
	near, err = Listener(inner).Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = near.Close(), dialed.Close() })
	return near, dialed.(*net.TCPConn)
}

func TestASocketKeepsThePromisesOfAConn(t *testing.T) {
	nettest.TestConn(t, func() (_, _ net.Conn, stop func(), _ error) {
		near, far := connectedPair(t)
		return near, Socket(far), func() { _, _ = near.Close(), far.Close() }, nil
	})
}

func TestAWriteLargerThanTheKernelsBuffersArrivesWhole(t *testing.T) {
	near, far := connectedPair(t)
	sent := bytes.Repeat([]byte("0123456789"), 2<<20)
	go func() {
		_, _ = near.Write(sent)
		_ = near.Close()
	}()
	received, err := io.ReadAll(Socket(far))
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, received))
}

func TestASocketsErrorsKeepTheirCause(t *testing.T) {
	near, far := connectedPair(t)
	read := func() error { _, err := near.Read(make([]byte, 1)); return err }
	require.NoError(t, near.SetDeadline(time.Now()))
	require.ErrorIs(t, read(), os.ErrDeadlineExceeded)

	require.NoError(t, errors.Join(near.SetDeadline(time.Time{}), far.SetLinger(0), far.Close()))
	require.ErrorIs(t, read(), syscall.ECONNRESET)
	require.NoError(t, near.Close())
	require.ErrorIs(t, read(), net.ErrClosed)
}
