#!/usr/bin/env bash
# The clients' generators, linters and build tools. Node.js 20 and Python 3.11, or later, must be on PATH.
set -euo pipefail
. "$(dirname "$0")/../lib.sh"

command -v npm >/dev/null || apt_install npm
python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv

GOBIN=$SEMEL_TOOLS/bin go install github.com/oapi-codegen/oapi-codegen/v2/cmd/oapi-codegen@v2.9.0
npm ci --prefix sdk/typescript --no-audit --no-fund --loglevel=error
python3 -m venv "$SEMEL_TOOLS/sdk-python"
"$SEMEL_TOOLS/sdk-python/bin/pip" install --quiet --disable-pip-version-check -r sdk/python/requirements-dev.txt
