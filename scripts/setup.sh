# shellcheck shell=bash
# Set-up shared by the scripts beside this file, which source it.

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$root/.venv

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# An ordinary user's PATH lacks sbin on Debian.
has() { PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null; }

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Runs as root. Debian starts and enables a server on install, but we only need its program.
install_without_services() {
  local policy=/usr/sbin/policy-rc.d services=() service output
  is_installed redis-server || services+=(redis-server)
  is_installed dovecot-core || services+=(dovecot)
  is_installed rabbitmq-server || services+=(rabbitmq-server)
  if [[ ! -e $policy ]]; then
    # shellcheck disable=SC2064
    trap "rm -f $policy" EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod 755 $policy
  fi

  export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 PATH=$PATH:/usr/sbin:/sbin
  # One broken third-party list fails the update, yet the install may well succeed.
  apt-get -qq update || true
  output=$(apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@" 2>&1) || {
    echo "$output" >&2
    return 1
  }

  for service in "${services[@]}"; do
    if [[ -d /run/systemd/system ]]; then
      if systemctl -q is-enabled "$service" 2>/dev/null; then
        systemctl -q disable --now "$service"
      fi
    elif [[ -e /etc/init.d/$service ]]; then
      update-rc.d "$service" disable
    fi
  done
}

install_packages() {
  local as_root=()
  has apt-get || die "Install these (Debian's names), then run this again: $*"
  if ((EUID != 0)); then
    { has sudo && sudo true; } || die "Run this as root, then try again: apt-get install $*"
    as_root=(sudo)
  fi
  say "Installing $*"
  "${as_root[@]}" bash -c \
    "$(declare -f is_installed install_without_services); install_without_services \"\$@\"" \
    install "$@" </dev/null || die "apt-get could not install: $*"
}

is_new_enough() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

# Prints the name of a Python that is new enough, or nothing.
find_python() {
  local python
  for python in python3 python3.{14..11}; do
    if is_new_enough "$python"; then
      echo "$python"
      return
    fi
  done
}

# Prints the package that is missing for making a virtual environment, or nothing.
missing_python_package() {
  local python
  python=$(find_python)
  if [[ -n $python ]]; then
    "$python" -c 'import ensurepip' 2>/dev/null || echo "$python-venv"
  elif ! has python3; then
    echo python3-venv
  elif grep -qsx VERSION_CODENAME=jammy /etc/os-release; then
    echo python3.11-venv
  else
    die "Postbell needs Python 3.11 or newer, and this is $(python3 -V). Install one, with venv."
  fi
}

venv_works() { is_new_enough "$venv/bin/python" && [[ -e $venv/bin/pip ]]; }

refresh_venv() {
  local stamp=$venv/installed-from wanted python
  # The path is part of it because an environment breaks when its folder moves.
  wanted=$(echo "$root" && cat "$root/pyproject.toml")
  if ! venv_works || [[ -f $stamp && $(head -n 1 "$stamp") != "$root" ]]; then
    python=$(find_python)
    [[ -n $python ]] || die "Postbell needs Python 3.11 or newer. Install one, with venv."
    "$python" -m venv --clear "$venv"
  fi
  if [[ ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
    say "Installing Python packages into $venv"
    (cd "$root" && "$venv/bin/python" -m pip install -q --disable-pip-version-check -e '.[dev]')
    echo "$wanted" >"$stamp"
  fi
}

# Usage: set_up PROGRAM:PACKAGE...
set_up() {
  local need missing=() python_package
  for need in "$@"; do
    has "${need%:*}" || missing+=("${need#*:}")
  done
  if ! venv_works; then
    python_package=$(missing_python_package)
    [[ -z $python_package ]] || missing+=("$python_package" ca-certificates)
  fi
  ((${#missing[@]} == 0)) || install_packages "${missing[@]}"
  refresh_venv
  export PATH=$venv/bin:$PATH
}
