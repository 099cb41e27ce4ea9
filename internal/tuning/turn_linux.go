package tuning

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// WaitForTurn keeps each arriving packet from interrupting whoever has the CPU, which halves the context switches of
// a full machine. The process keeps its share, and still runs at once on an idle core. New threads and child
// processes inherit this. It holds until the function that it returns is called.
func WaitForTurn() (end func()) {
	if !changePolicy(unix.SCHED_NORMAL, unix.SCHED_BATCH) {
		return func() {}
	}
	return func() { changePolicy(unix.SCHED_BATCH, unix.SCHED_NORMAL) }
}

// changePolicy leaves alone a policy that the operator has chosen. Where it is forbidden, the process is only a
// little slower.
func changePolicy(from, to uint32) (changed bool) {
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		number, _ := strconv.Atoi(thread.Name())
		if policy, err := unix.SchedGetAttr(number, 0); err == nil && policy.Policy == from {
			policy.Policy = to
			changed = unix.SchedSetAttr(number, policy, 0) == nil || changed
		}
	}
	return changed
}
