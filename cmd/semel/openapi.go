package main

import (
	"fmt"

	"github.com/semel/semel/internal/api"
)

func init() {
	register[openAPICommand](groupSetUp, "openapi", "Print the API's OpenAPI document.")
}

type openAPICommand struct{}

func (openAPICommand) Run() error {
	spec, err := api.Spec()
	if err == nil {
		_, err = fmt.Printf("%s\n", spec)
	}
	return err
}
