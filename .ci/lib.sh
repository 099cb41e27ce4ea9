# shellcheck shell=bash
# Sourced by the scripts in install.d.

# apt_install installs those of the named Debian packages that are missing.
apt_install() {
  local package missing=() sudo=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || sudo=(sudo DEBIAN_FRONTEND=noninteractive)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" apt-get install -qq --no-install-recommends "${missing[@]}"
}
