#!/usr/bin/env bash
# The generated code is current, and the TypeScript and Python clients pass their linters and type checkers.
set -euo pipefail
PATH=$SEMEL_TOOLS/sdk-python/bin:$PATH

sdk/generate.sh --check
npm run --prefix sdk/typescript --silent check
if grep -q '"resolved"' sdk/typescript/package-lock.json; then
  echo "sdk/typescript/package-lock.json names a registry" >&2
  exit 1
fi
cd sdk/python
ruff check --quiet
ruff format --check --quiet
mypy
