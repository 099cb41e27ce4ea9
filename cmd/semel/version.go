package main

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
)

func init() { register[versionCommand](groupSetUp, "version", "Print the version.") }

// releaseVersion is set by the linker in a release.
var releaseVersion string

type versionCommand struct{ outputFlags }

type buildInfo struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// version is the release, or else what Go recorded: a tag or a commit's pseudo-version, or "(devel)".
func version() string {
	var recorded string
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = info.Main.Version
	}
	return cmp.Or(releaseVersion, recorded, "(devel)")
}

func (c *versionCommand) Run() error {
	build := buildInfo{Version: version(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	return show(c.outputFlags, build, func(w io.Writer) {
		fmt.Fprintf(w, "semel %s (%s, %s)\n", build.Version, build.Go, build.Platform)
	})
}
