#!/usr/bin/env bash
# What others wrote about the processors' protocols: stripe-mock, localstripe and the vendors' SDKs.
set -euo pipefail
. "$(dirname "$0")/../lib.sh"

apt_install python3-venv
[ -x "$SEMEL_TOOLS/bin/stripe-mock" ] || GOBIN=$SEMEL_TOOLS/bin go install github.com/stripe/stripe-mock@v0.208.0

venv=$SEMEL_TOOLS/processors
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check \
  Adyen==16.0.0 localstripe==1.15.10 squareup==46.1.0.20261118 stripe==17.2.0
printf '#!/bin/sh\nexec "%s" "$@"\n' "$venv/bin/python" >"$SEMEL_TOOLS/bin/processors-python"
chmod +x "$SEMEL_TOOLS/bin/processors-python"
