version: 2
project_name: semel

builds:
  - main: ./cmd/semel
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.releaseVersion=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    wrap_in_directory: true
    files: [LICENSE, README*, docs, deploy/semel.service]

checksum:
  name_template: checksums.txt

release:
  draft: true
