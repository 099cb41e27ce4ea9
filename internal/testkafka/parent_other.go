//go:build !linux

package testkafka

import "syscall"

func diesWithParent() *syscall.SysProcAttr { return nil }
