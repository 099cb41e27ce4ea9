#!/usr/bin/env bash
# Chromium, for the tests of the example shop and the console.
set -euo pipefail
. "$(dirname "$0")/../lib.sh"

apt_install chromium
