# shellcheck shell=bash
# What the packaging tests share: a lab of their own, assertions, and the blocks of the docs.
# Sourced from the repository's top.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tests/lab/tools.sh
source tests/lab/tools.sh
# shellcheck source=tests/lab/daemons.sh
source tests/lab/daemons.sh
# shellcheck source=tests/packaging/lib/assertions.sh
source tests/packaging/lib/assertions.sh
# shellcheck source=tests/packaging/lib/docs.sh
source tests/packaging/lib/docs.sh

LAB=$PWD/tests/lab/lab
SCRIPT=$PWD/tests/packaging/${0##*/}

open_lab() {
  need_packages jq curl
  LAB_STATE=$(mktemp -d "${TMPDIR:-/tmp}/rbd-packaging.XXXXXX")
  reserve_ports
  export LAB_STATE HELM_CACHE_HOME=$LAB_STATE/helm HELM_CONFIG_HOME=$LAB_STATE/helm
  mkdir "$LAB_STATE/run"
  trap close_lab EXIT
  load_lab
}

load_lab() {
  local variables
  variables=$("$LAB" env)
  eval "$variables"
}

close_lab() {
  local status=$?
  if ((status)); then
    say "FAILED: ${current_check:-setting up}"
    find "$LAB_STATE/run" -name '*.log' ! -name 'etcd*' ! -name 'kube-*' ! -name 'mon-*' ! -name 'osd*' \
      -exec tail -v -n 25 {} + >&2 || true
  fi
  "$LAB" down
}

# Runs a function whose name says what must be true.
check() { # FUNCTION [RUNNER]
  local started=$SECONDS
  current_check=${1//_/ }
  "${@:2}" "$1"
  say "ok  $current_check ($((SECONDS - started)) s)"
  current_check=
}

lines() { printf '%s\n' "$@"; }

to_json() { # a stream of YAML documents on standard input
  /usr/bin/python3 -c 'import json, sys, yaml
for document in filter(None, yaml.safe_load_all(sys.stdin)): print(json.dumps(document))'
}

# Starts this script again as root, with the caller's tools.
become_root() {
  ((EUID == 0)) || exec sudo --preserve-env env PATH="$PATH" HOME="$HOME" LAB_TOOLS="$LAB_TOOLS" "$SCRIPT"
}
