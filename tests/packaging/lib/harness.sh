# shellcheck shell=bash
# What the packaging tests share: a lab of their own, and assertions. Sourced from the repository's top.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tests/lab/tools.sh
source tests/lab/tools.sh
# shellcheck source=tests/lab/daemons.sh
source tests/lab/daemons.sh

LAB=$PWD/tests/lab/lab
SCRIPT=$PWD/tests/packaging/${0##*/}
PATIENCE=60

# A run gets 50 ports: the lab's 10, then its own servers'.
free_ports() {
  local first
  for first in $(seq 17000 50 17950 | shuf); do
    if [[ ! $(ss -Hltn "sport >= :$first and sport < :$((first + 50))") ]]; then
      echo "$first"
      return
    fi
  done
  die "no free ports between 17000 and 18000"
}

open_lab() {
  need_packages iproute2 jq curl
  LAB_STATE=$(mktemp -d "${TMPDIR:-/tmp}/rbd-packaging.XXXXXX")
  LAB_PORT=$(free_ports)
  export LAB_STATE LAB_PORT HELM_CACHE_HOME=$LAB_STATE/helm HELM_CONFIG_HOME=$LAB_STATE/helm
  mkdir "$LAB_STATE/run"
  trap close_lab EXIT
  load_lab
}

load_lab() { eval "$("$LAB" env)"; }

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
check() { # FUNCTION
  local started=$SECONDS
  current_check=${1//_/ }
  "$1"
  say "ok  $current_check ($((SECONDS - started)) s)"
  current_check=
}

quietly() { # COMMAND...
  "$@" >"$LAB_STATE/output" 2>&1 || die "$* failed: $(<"$LAB_STATE/output")"
}

prints() { # TEXT COMMAND...
  local output
  output=$("${@:2}") || return
  [[ $output == "$1" ]] || { say "${*:2} printed '$output', not '$1'"; return 1; }
}

mentions() { # PATTERN COMMAND...
  local output
  output=$("${@:2}" 2>&1) || { say "$output"; return 1; }
  [[ $output =~ $1 ]] || { say "${*:2} did not print '$1', but: $output"; return 1; }
}

fails_with() { # PATTERN COMMAND...
  local output
  if output=$("${@:2}" 2>&1); then
    say "${*:2} succeeded, but should have failed with '$1'"
    return 1
  fi
  [[ $output =~ $1 ]] || { say "${*:2} did not fail with '$1', but: $output"; return 1; }
}

eventually() { # COMMAND...
  local deadline=$((SECONDS + PATIENCE)) output
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || die "after $PATIENCE s, still not: $*"$'\n'"$output"
    sleep "${POLL:-0.2}"
  done
}

# Runs the shell block that follows `<!-- tested: NAME -->` in a page, so that the page cannot rot.
from_docs() { # PAGE NAME
  local block
  block=$(sed -n "/^<!-- tested: $2 -->/,/^\`\`\`$/{/^<!--/d;/^\`\`\`/d;p}" "docs/$1.md")
  [[ $block ]] || die "docs/$1.md has no block named $2"
  bash -euo pipefail -c "$block"
}

to_json() { # a stream of YAML documents on standard input
  /usr/bin/python3 -c 'import json, sys, yaml
for document in filter(None, yaml.safe_load_all(sys.stdin)): print(json.dumps(document))'
}

all_true() { # JSON_FILE FILTER...
  local filter
  for filter in "${@:2}"; do
    prints true jq "$filter" "$1"
  done
}

# Starts this script again as root, with the caller's tools.
become_root() {
  ((EUID == 0)) || exec sudo --preserve-env env PATH="$PATH" HOME="$HOME" LAB_TOOLS="$LAB_TOOLS" "$SCRIPT"
}
