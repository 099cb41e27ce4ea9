#!/usr/bin/env bash
# hledger checks the ledger's export.
set -euo pipefail
. "$(dirname "$0")/../lib.sh"
apt_install hledger
