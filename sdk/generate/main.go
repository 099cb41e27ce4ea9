// Command generate reads Semel's OpenAPI spec from standard input and writes each client's one-line method per
// route. On standard output it prints the spec's schemas, with one added for each route's query, for the type
// generators that sdk/generate.sh runs.
package main

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"

	"github.com/go-json-experiment/json"
)

//go:embed *.tmpl
var templates embed.FS

// outputs maps each template to its file.
var outputs = map[string]string{
	"go.tmpl":         "client/routes.gen.go",
	"typescript.tmpl": "sdk/typescript/src/routes.gen.ts",
	"python.tmpl":     "sdk/python/src/semel_client/_routes.py",
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("give the directory to write under")
	}
	text, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	var s spec
	if err := json.Unmarshal(text, &s); err != nil {
		return err
	}
	routes, err := s.routes()
	if err != nil {
		return err
	}
	parsed, err := template.New("").Funcs(template.FuncMap{
		"pascal": pascal, "camel": camel, "snake": snake, "fill": fill,
	}).ParseFS(templates, "*.tmpl")
	if err != nil {
		return err
	}
	for name, path := range outputs {
		var code bytes.Buffer
		if err := parsed.ExecuteTemplate(&code, name, routes); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(args[0], path), code.Bytes(), 0o644); err != nil {
			return err
		}
	}
	s.Paths = nil
	// Left raw, so that it can be decoded as what the event's type says.
	s.Components.Schemas["Event"].Properties["data"].GoType = "json.RawMessage"
	return json.MarshalWrite(os.Stdout, s, json.Deterministic(true))
}

var (
	wordPattern   = regexp.MustCompile(`[A-Za-z][a-z0-9]*`)
	pathParameter = regexp.MustCompile(`\{([^}]+)\}`)
)

func snake(name string) string {
	return strings.ToLower(strings.Join(wordPattern.FindAllString(name, -1), "_"))
}

func camel(name string) string {
	first, rest, _ := strings.Cut(snake(name), "_")
	return first + pascal(rest)
}

func pascal(name string) (spelled string) {
	for _, word := range wordPattern.FindAllString(name, -1) {
		spelled += strings.ToUpper(word[:1]) + word[1:]
	}
	return spelled
}

// fill replaces each parameter of a path with format, whose %[1]s is the name in camel case and %[2]s in snake case.
func fill(path, format string) string {
	return pathParameter.ReplaceAllStringFunc(path, func(name string) string {
		return fmt.Sprintf(format, camel(name), snake(name))
	})
}
