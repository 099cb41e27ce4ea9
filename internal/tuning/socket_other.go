//go:build !linux || race

package tuning

import "net"

// Socket changes nothing outside Linux, or where the race detector must see the order of reads and writes.
func Socket(conn net.Conn) net.Conn { return conn }
