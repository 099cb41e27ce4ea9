#!/usr/bin/env bash
# promtool, which tests the alert rules.
set -euo pipefail
. "$(dirname "$0")/../lib.sh"
apt_install prometheus
