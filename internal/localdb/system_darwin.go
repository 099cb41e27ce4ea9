package localdb

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// inheritedHome is empty because macOS has no path through a descriptor.
const inheritedHome = ""

// stopWithParent does nothing: macOS has no parent-death signal.
func stopWithParent(*syscall.SysProcAttr) {}

func memoryBytes() uint64 {
	total, _ := unix.SysctlUint64("hw.memsize")
	return total
}

func childrenOf(parent int) (pids []int, _ error) {
	all, err := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range all {
		if int(all[i].Eproc.Ppid) == parent {
			pids = append(pids, int(all[i].Proc.P_pid))
		}
	}
	return pids, err
}
