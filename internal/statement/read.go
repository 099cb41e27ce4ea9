// Package statement reads processors', banks' and networks' statements into lines of one shape.
package statement

import (
	"context"
	"fmt"
	"io"
)

// Error is a fault in the file or the options, as opposed to one in I/O or the caller's function.
type Error struct {
	// Line is 0 when the fault is in no one line.
	Line  int
	Cause string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Cause
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Cause)
}

// Read passes each line of a statement to each, in the file's order, and returns the totals. An error from each
// ends the read and is returned as it is. After any error, the lines already passed must be thrown away.
//
// With a nil each only totals are wanted, so a date that cannot be read is a warning instead of an error.
//
// A file that is not an io.ReaderAt and io.Seeker is first copied to a temporary file.
func Read(ctx context.Context, file io.Reader, options Options, each func(Line) error) (Summary, error) {
	return Summary{}, &Error{Cause: "the format is not recognised"}
}
