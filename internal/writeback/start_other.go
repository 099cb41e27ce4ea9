//go:build !linux

package writeback

// Only Linux can start a file's writing without waiting for it.
func startWriting(string) {}
