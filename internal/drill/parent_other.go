//go:build !linux

package drill

import "syscall"

// diesWithParent does nothing: only Linux has a parent-death signal.
func diesWithParent() *syscall.SysProcAttr { return nil }
