package wire

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/processor"
)

// Object is a JSON object whose members pass through unread.
type Object map[string]jsontext.Value

// ObjectOf reads raw, and takes anything but an object for an empty one.
func ObjectOf(raw jsontext.Value) Object {
	var object Object
	if json.Unmarshal(raw, &object) != nil || object == nil {
		return Object{}
	}
	return object
}

// JSON encodes a value of one of our own types.
func JSON[Value any](value Value) jsontext.Value {
	encoded, _ := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true)) // Those cannot fail.
	return encoded
}

// Set adds a string member unless it is empty.
func (o Object) Set(name, text string) {
	if text != "" {
		o[name] = JSON(text)
	}
}

// Default is Set for a member that the user's own value overrules.
func (o Object) Default(name, text string) {
	if o[name] == nil {
		o.Set(name, text)
	}
}

// Text returns a string member, or a number as it is spelled.
func (o Object) Text(name string) string {
	if o[name].Kind() == '0' {
		return string(o[name])
	}
	var text string
	_ = json.Unmarshal(o[name], &text) // Anything else counts as absent.
	return text
}

// Refuse returns an error if a member, in any letter case, is one that Semel must decide.
func (o Object) Refuse(path string, reserved ...string) error {
	for name := range o {
		if slices.ContainsFunc(reserved, func(r string) bool { return strings.EqualFold(r, name) }) {
			return Reserved(path + "." + name)
		}
	}
	return nil
}

// Reserved is the error for an option that could change a payment's amount, capture or references.
func Reserved(field string) error {
	return &processor.UnsupportedError{Field: field, Reason: "cannot be passed through, since Semel decides a payment's amount, currency, capture and references"}
}

// Clip shortens text to so many characters.
func Clip(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most])
	}
	return text
}
