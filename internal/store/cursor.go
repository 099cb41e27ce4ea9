package store

import (
	"errors"
	"strconv"
	"strings"
)

// Cursor is a place in one of a merchant's journals. The zero value is before the oldest row that is kept.
// Queries pass it through semel.resume_position.
type Cursor struct {
	Epoch, Position int64
}

// String is the public, opaque form. semel.apply_batch writes the same into events.
func (c Cursor) String() string {
	return strconv.FormatInt(c.Epoch, 16) + "-" + strconv.FormatInt(c.Position, 10)
}

// ParseCursor undoes String. The empty text is the zero Cursor.
func ParseCursor(text string) (Cursor, error) {
	if text == "" {
		return Cursor{}, nil
	}
	epochText, positionText, _ := strings.Cut(text, "-")
	epoch, epochErr := strconv.ParseInt(epochText, 16, 64)
	position, positionErr := strconv.ParseInt(positionText, 10, 64)
	if epochErr != nil || positionErr != nil || position < 0 {
		return Cursor{}, errors.New("not a position from an earlier page")
	}
	return Cursor{epoch, position}, nil
}
