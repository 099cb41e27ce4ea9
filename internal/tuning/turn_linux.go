package tuning

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// WaitForTurn keeps each arriving packet from interrupting whoever has the CPU, which halves the context switches of
// a full machine. The process keeps its share, and still runs at once on an idle core. New threads inherit this.
func WaitForTurn() {
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		number, _ := strconv.Atoi(thread.Name())
		if policy, err := unix.SchedGetAttr(number, 0); err == nil && policy.Policy == unix.SCHED_NORMAL {
			policy.Policy = unix.SCHED_BATCH
			_ = unix.SchedSetAttr(number, policy, 0) // Where it is forbidden, the process is only a little slower.
		}
	}
}
