package localdb

import (
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

// inheritedHome is the first descriptor that a runner passes on, as a path.
const inheritedHome = "/proc/self/fd/3"

func stopWithParent(process *syscall.SysProcAttr) { process.Pdeathsig = syscall.SIGINT }

// memoryBytes is the machine's memory, or the container's limit if that is lower.
func memoryBytes() uint64 {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info)                         // It fails only on a bad pointer.
	total := uint64(info.Totalram) * uint64(info.Unit) //nolint:unconvert // Narrower on 32-bit systems.
	text, _ := os.ReadFile("/sys/fs/cgroup/memory.max")
	if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return min(total, limit)
	}
	return total
}

func childrenOf(parent int) (pids []int, _ error) {
	all, err := procfs.AllProcs()
	for _, process := range all {
		if stat, gone := process.Stat(); gone == nil && stat.PPID == parent {
			pids = append(pids, process.PID)
		}
	}
	return pids, err
}
