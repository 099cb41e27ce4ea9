// Package nesting bounds the depth of JSON that comes from outside.
package nesting

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// Exceeds reports whether text nests more than limit levels deep. It says nothing about whether text is valid.
func Exceeds(text []byte, limit int) bool {
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= limit {
		return false
	}
	for decoder := jsontext.NewDecoder(bytes.NewBuffer(text)); decoder.StackDepth() <= limit; {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}
