#!/usr/bin/env bash
# dynalite speaks DynamoDB's protocol, for the tests of dynamostore and the proxy.
set -euo pipefail
. "$(dirname "$0")/../lib.sh"

[ -x "$SEMEL_TOOLS/bin/dynalite" ] && exit
command -v npm >/dev/null || apt_install nodejs npm
npm install --prefix "$SEMEL_TOOLS/dynalite" --no-audit --no-fund --ignore-scripts dynalite@4.0.0
ln -sf "$SEMEL_TOOLS/dynalite/node_modules/.bin/dynalite" "$SEMEL_TOOLS/bin/dynalite"
