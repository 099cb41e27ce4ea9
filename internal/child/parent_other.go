//go:build !linux

package child

import "syscall"

// DiesWithParent does nothing: only Linux has a parent-death signal.
func DiesWithParent() *syscall.SysProcAttr { return nil }
