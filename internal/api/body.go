package api

import (
	"errors"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
)

// PathID is the id in a route's path.
type PathID struct {
	ID string `path:"id"`
}

// onlyBody is the input of a POST that makes an object.
type onlyBody[Body any] struct{ Body Body }

// withBody is the input of a POST to an object. The body may be empty.
type withBody[Body any] struct {
	PathID
	Body *Body
}

func (in *withBody[Body]) body() (body Body) {
	if in.Body != nil {
		body = *in.Body
	}
	return body
}

// jsonInput is onlyBody or withBody.
type jsonInput interface {
	fill(request *http.Request, body []byte) error
}

func (in *onlyBody[Body]) fill(_ *http.Request, body []byte) error { return decodeBody(body, &in.Body) }

func (in *withBody[Body]) fill(request *http.Request, body []byte) error {
	if in.ID = request.PathValue("id"); len(body) == 0 {
		return nil
	}
	return decodeBody(body, &in.Body)
}

// bodyRules are a route's part of the OpenAPI document. They are applied to the body that the middleware has already
// read, since huma's own handler, which is made for any kind of input, costs as much again.
type bodyRules struct {
	schemas  huma.Registry
	schema   *huma.Schema
	required bool
}

func (s *Server) bodyRules(path string) *bodyRules {
	document := s.huma.OpenAPI()
	schemas, body := document.Components.Schemas, document.Paths[path].Post.RequestBody
	return &bodyRules{schemas, schemas.SchemaFromRef(body.Content[jsonType].Schema.Ref), body.Required}
}

func (rules *bodyRules) read(request *http.Request, body []byte, into jsonInput) error {
	findings := rules.check(request, body)
	if len(findings) == 0 {
		if err := into.fill(request, body); err != nil {
			findings = append(findings, &huma.ErrorDetail{Location: "body", Message: err.Error()})
		}
	}
	if len(findings) > 0 {
		return describeFindings("", findings)
	}
	return nil
}

func (rules *bodyRules) check(request *http.Request, body []byte) (findings []error) {
	if request.URL.RawQuery != "" {
		for name := range request.URL.Query() {
			findings = append(findings, &huma.ErrorDetail{Location: "query." + name, Message: "unknown query parameter"})
		}
	}
	switch {
	case len(findings) > 0 || len(body) == 0 && !rules.required:
		return findings
	case len(body) == 0:
		return []error{errors.New("request body is required")}
	}
	var untyped any
	if err := decodeBody(body, &untyped); err != nil {
		return []error{&huma.ErrorDetail{Location: "body", Message: err.Error()}}
	}
	place, result := huma.NewPathBuffer(make([]byte, 0, 32), 0), huma.ValidateResult{}
	place.Push("body")
	huma.Validate(rules.schemas, rules.schema, place, huma.ModeWriteToServer, untyped, &result)
	return result.Errors
}
