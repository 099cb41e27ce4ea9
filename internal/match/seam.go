package match

import "time"

// Edges are the times of a file's oldest and newest lines, and how many lines share the minute of each. In a file that
// gives only days, that is all of the day's.
type Edges struct {
	First, Last           time.Time
	FirstLines, LastLines int
}

// SameMinute reports whether two times are one as far as a line's key can tell.
func SameMinute(a, b time.Time) bool { return a.Unix()/60 == b.Unix()/60 }

func (e *Edges) add(at time.Time) {
	first, last := e.First, e.Last
	if Widen(&e.First, &e.Last, at); !SameMinute(first, e.First) {
		e.FirstLines = 0
	}
	if !SameMinute(last, e.Last) {
		e.LastLines = 0
	}
	if SameMinute(at, e.First) {
		e.FirstLines++
	}
	if SameMinute(at, e.Last) {
		e.LastLines++
	}
}

// Seam is where a file meets an earlier import, when all that they have in common is some rows without an id that
// have one time. Either the files overlap there, or identical rows have been split between them.
type Seam struct {
	At time.Time
	// Shared counts the rows that both have, and Different the different ones among those.
	Shared, Different int
	// Single says that one of them has no identical row in the new file, and Named that one has a reference or a balance.
	Single, Named bool
	// Adds says that the new file has other rows too.
	Adds bool
}

// Joint is how two files meet.
type Joint int

// Unclear rows count once, like those of an Overlap.
const (
	Overlap Joint = iota
	Split
	Unclear
)

// Judge relies on how statements are exported: one that overlaps another has all of the other's rows from its own
// first time on.
func (s Seam) Judge(file, earlier Edges) Joint {
	left := -1 // The rows at the seam that only the file that ends there has.
	for _, order := range [][2]Edges{{earlier, file}, {file, earlier}} {
		if ending, starting := order[0], order[1]; SameMinute(ending.Last, s.At) && SameMinute(starting.First, s.At) {
			if rows := max(0, ending.LastLines-s.Shared); left < 0 || rows < left {
				left = rows
			}
		}
	}
	switch {
	case left < 0 || s.Single && s.Different > 1 || s.Named && left == 0:
		return Overlap
	case left > 0 && s.Adds && !s.Named:
		return Split
	}
	return Unclear
}
