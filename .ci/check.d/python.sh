#!/usr/bin/env bash
# The Python that tests use passes its linter too.
set -euo pipefail
git ls-files -z '*.py' ':!sdk/python' | xargs -0 "$SEMEL_TOOLS/sdk-python/bin/ruff" check --quiet --no-cache --line-length 120
