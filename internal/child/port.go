// Package child helps to run other servers as child processes.
package child

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports come from below the ranges from which Linux and macOS serve outgoing connections and listeners on port 0.
const firstPort, ports = 20_000, 10_000

// reservations keeps their sockets from the garbage collector.
var reservations sync.Map

// FreeAddr returns a loopback address for a server that cannot bind port 0, or must come back at the same address.
// No other caller gets it while this process lives, in whichever process: the UDP port of that number is the lock.
func FreeAddr() (address string, err error) {
	for range 100 {
		address = "127.0.0.1:" + strconv.Itoa(firstPort+rand.IntN(ports))
		if err = reserve(address); err == nil {
			return address, nil
		}
	}
	return "", fmt.Errorf("no loopback port is free: %w", err)
}

// FreePort is FreeAddr without the host.
func FreePort() (string, error) {
	address, err := FreeAddr()
	_, port, _ := net.SplitHostPort(address)
	return port, err
}

func reserve(address string) error {
	lock, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		_ = lock.Close()
		return err
	}
	reservations.Store(address, lock)
	return listener.Close()
}
