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
