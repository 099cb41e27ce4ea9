package child

import "syscall"

// DiesWithParent has a process killed when this one ends, even by SIGKILL.
func DiesWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
