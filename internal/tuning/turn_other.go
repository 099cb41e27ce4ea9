//go:build !linux

package tuning

// WaitForTurn does nothing outside Linux.
func WaitForTurn() (end func()) { return func() {} }
