package engine

import "sync/atomic"

const mostIdleGoroutines = 512

// goroutines runs each task at once, on a goroutine that has run one before if there is any. A new goroutine
// spends a twentieth of a payment's time growing its stack.
type goroutines struct {
	tasks chan func()
	idle  atomic.Int64
}

func newGoroutines() *goroutines { return &goroutines{tasks: make(chan func())} }

func (g *goroutines) run(task func()) {
	select {
	case g.tasks <- task:
	default:
		go g.work(task)
	}
}

func (g *goroutines) work(task func()) {
	for task != nil {
		task()
		task = nil
		if g.idle.Add(1) <= mostIdleGoroutines {
			task = <-g.tasks
		}
		g.idle.Add(-1)
	}
}

// stop ends the goroutines that are idle.
func (g *goroutines) stop() {
	for {
		select {
		case g.tasks <- nil:
		default:
			return
		}
	}
}
