package api

import (
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"
)

// allowNullObjects corrects the document for a pointer to a struct that is written even when nil, which huma
// describes as never null.
func allowNullObjects(schemas huma.Registry) {
	for name, schema := range schemas.Map() {
		t := schemas.TypeFromRef("#/components/schemas/" + name)
		if t == nil || t.Kind() != reflect.Struct {
			continue
		}
		for _, field := range reflect.VisibleFields(t) {
			member, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			if property := schema.Properties[member]; property != nil && property.Ref != "" && field.Type.Kind() == reflect.Pointer && options == "" {
				schema.Properties[member] = &huma.Schema{AnyOf: []*huma.Schema{property, {Type: "null"}}}
			}
		}
	}
}
