#!/usr/bin/env bash
# The servers that most tests use, a C compiler for the race detector, and the linter.
set -euo pipefail
# shellcheck source=.ci/lib.sh
. "$(dirname "$0")/../lib.sh"

apt_install ca-certificates curl gcc git jq libc6-dev pgbouncer postgresql redis-server redis-sentinel

version=2.12.2
lint=$SEMEL_TOOLS/bin/golangci-lint
if [ ! -x "$lint" ]; then
  prefix=$SEMEL_TOOLS/golangci-lint
  # A ready-made build saves some minutes of compiling.
  if command -v micromamba >/dev/null &&
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "golangci-lint=$version"; then
    ln -sf "$prefix/bin/golangci-lint" "$lint"
  else
    GOBIN=$SEMEL_TOOLS/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
  fi
fi
