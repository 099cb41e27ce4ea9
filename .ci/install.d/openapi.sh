#!/usr/bin/env bash
# schemathesis, which makes requests from the OpenAPI document.
set -euo pipefail
. "$(dirname "$0")/../lib.sh"
[ -x "$SEMEL_TOOLS/bin/schemathesis" ] && exit
apt_install python3-venv
python3 -m venv "$SEMEL_TOOLS/schemathesis"
"$SEMEL_TOOLS/schemathesis/bin/pip" install --quiet --disable-pip-version-check schemathesis==4.32.5
ln -sf "$SEMEL_TOOLS/schemathesis/bin/schemathesis" "$SEMEL_TOOLS/bin/schemathesis"
