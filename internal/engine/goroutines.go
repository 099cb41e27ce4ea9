package engine

import "sync"

const mostIdleGoroutines = 512

// goroutines runs each task at once, on a goroutine that has run one before if there is any. A new goroutine
// spends a twentieth of a payment's time growing its stack.
type goroutines struct {
	mu sync.Mutex
	// idle has the latest last. That one goes first, since its stack is still in the cache.
	idle []chan func()
}

func (g *goroutines) run(task func()) {
	g.mu.Lock()
	last := len(g.idle) - 1
	if last < 0 {
		g.mu.Unlock()
		go g.work(task)
		return
	}
	next := g.idle[last]
	g.idle = g.idle[:last]
	g.mu.Unlock()
	next <- task
}

func (g *goroutines) work(task func()) {
	for next := make(chan func(), 1); task != nil; task = <-next {
		task()
		if !g.rest(next) {
			return
		}
	}
}

func (g *goroutines) rest(next chan func()) (hasRoom bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if hasRoom = len(g.idle) < mostIdleGoroutines; hasRoom {
		g.idle = append(g.idle, next)
	}
	return hasRoom
}

// stop ends the goroutines that are idle.
func (g *goroutines) stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, next := range g.idle {
		close(next)
	}
	g.idle = nil
}
