package main

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// spec is the part of OpenAPI that the clients need.
type spec struct {
	OpenAPI    string                          `json:"openapi"`
	Info       jsontext.Value                  `json:"info"`
	Paths      map[string]map[string]operation `json:"paths"`
	Components struct {
		Schemas map[string]*schema `json:"schemas"`
	} `json:"components"`
}

type operation struct {
	ID         string `json:"operationId"`
	Summary    string `json:"summary"`
	Parameters []struct {
		Name        string  `json:"name"`
		In          string  `json:"in"`
		Description string  `json:"description"`
		Required    bool    `json:"required"`
		Schema      *schema `json:"schema"`
	} `json:"parameters"`
	RequestBody message            `json:"requestBody"`
	Responses   map[string]message `json:"responses"`
}

type message struct {
	Content map[string]struct {
		Schema *schema `json:"schema"`
	} `json:"content"`
}

type schema struct {
	Ref         string             `json:"$ref,omitzero"`
	Type        jsontext.Value     `json:"type,omitzero"`
	Description string             `json:"description,omitzero"`
	Properties  map[string]*schema `json:"properties,omitzero"`
	Required    []string           `json:"required,omitzero"`
	Items       *schema            `json:"items,omitzero"`
	// Default is dropped from queries, since generators take a member that has one to be always present.
	Default jsontext.Value `json:"default,omitzero"`
	GoType  string         `json:"x-go-type,omitzero"`
	Rest    jsontext.Value `json:",embed"` //nolint:staticcheck // It does not know this option yet.
}

// route is what a template knows of an operation. Types are named by their schemas.
type route struct {
	ID, Summary, Method, Path string
	Parameters                []string
	Query, Body, Answer       string
	// QueryOptional and BodyOptional say that no member is required.
	QueryOptional, BodyOptional bool
	// FileBody and FileAnswer stand for content that is not JSON.
	FileBody, FileAnswer bool
	// Item and Cursor are set for a paged list: its items' type, and their member that `after` takes.
	Item, Cursor string
}

// routes lists the operations under /v1, and adds a schema for each one's query.
func (s *spec) routes() (routes []route, err error) {
	for _, path := range slices.Sorted(maps.Keys(s.Paths)) {
		if !strings.HasPrefix(path, "/v1/") {
			continue
		}
		for _, method := range slices.Sorted(maps.Keys(s.Paths[path])) {
			r, err := s.route(strings.ToUpper(method), path, s.Paths[path][method])
			if err != nil {
				return nil, fmt.Errorf("%s %s: %w", method, path, err)
			}
			routes = append(routes, r)
		}
	}
	return routes, nil
}

func (s *spec) route(method, path string, op operation) (r route, err error) {
	r = route{ID: op.ID, Summary: strings.TrimSuffix(op.Summary, "."), Method: method, Path: path}
	for _, match := range pathParameter.FindAllStringSubmatch(path, -1) {
		r.Parameters = append(r.Parameters, match[1])
	}
	query := op.query()
	if len(query.Properties) > 0 {
		r.Query, r.QueryOptional = pascal(op.ID)+"Query", len(query.Required) == 0
		s.Components.Schemas[r.Query] = query
	}
	if r.Body, r.FileBody, err = op.RequestBody.typeName(); err != nil {
		return r, err
	}
	if body := s.Components.Schemas[r.Body]; body != nil && len(body.Properties) == 0 {
		r.Body = ""
	} else if body != nil {
		r.BodyOptional = len(body.Required) == 0
	}

	statuses := slices.Sorted(maps.Keys(op.Responses))
	if len(statuses) == 0 || statuses[0][0] != '2' {
		return r, fmt.Errorf("no 2xx response among %v", statuses)
	}
	if r.Answer, r.FileAnswer, err = op.Responses[statuses[0]].typeName(); err != nil {
		return r, err
	}
	if list := s.Components.Schemas[r.Answer]; list != nil && list.Properties["has_more"] != nil && query.Properties["after"] != nil {
		r.Item, r.Cursor = list.Properties["data"].Items.name(), "id"
		if s.Components.Schemas[r.Item].Properties["position"] != nil {
			r.Cursor = "position"
		}
	}
	return r, nil
}

func (op operation) query() *schema {
	query := &schema{Type: jsontext.Value(`"object"`), Properties: map[string]*schema{}}
	for _, parameter := range op.Parameters {
		if parameter.In != "query" {
			continue
		}
		parameter.Schema.Description, parameter.Schema.Default = parameter.Description, nil
		query.Properties[parameter.Name] = parameter.Schema
		if parameter.Required {
			query.Required = append(query.Required, parameter.Name)
		}
	}
	return query
}

// typeName is empty for a file, and for no content.
func (m message) typeName() (name string, isFile bool, err error) {
	content, isJSON := m.Content["application/json"]
	switch {
	case !isJSON:
		return "", len(m.Content) > 0, nil
	case content.Schema != nil && content.Schema.Ref != "":
		return content.Schema.name(), false, nil
	case len(m.Content) > 1:
		return "", true, nil
	default:
		return "", false, errors.New("a JSON body needs a named schema")
	}
}

func (s *schema) name() string { return path.Base(s.Ref) }
