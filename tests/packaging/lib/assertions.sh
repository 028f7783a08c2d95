# shellcheck shell=bash
# Assertions about a command, which may be a shell function.
#
# Bash ignores `set -e` in all that runs under `if`, `until`, `&&`, `||` or `!`, so a function would go on
# after a failed step and might end well. Hence no assertion runs its command there, and none may be put there.

PATIENCE=60

# Sets the caller's `output` and `status`. A function stops at its first failed step.
capture() { # COMMAND...
  set +e
  output=$(set -e; "$@")
  status=$?
  set -e
}

with_errors() { "$@" 2>&1; }

quietly() { # COMMAND...
  local output status
  capture with_errors "$@"
  ((status == 0)) || die "$* failed: $output"
}

prints() { # TEXT COMMAND...
  local output status
  capture "${@:2}"
  ((status == 0)) || die "${*:2} failed: $output"
  [[ $output == "$1" ]] || die "${*:2} printed '$output', not '$1'"
}

mentions() { # PATTERN COMMAND...
  local output status
  capture with_errors "${@:2}"
  ((status == 0)) || die "${*:2} failed: $output"
  [[ $output =~ ${1:?an empty pattern matches anything} ]] || die "${*:2} did not print '$1', but: $output"
}

fails_with() { # PATTERN COMMAND...
  local output status
  capture with_errors "${@:2}"
  ((status != 0)) || die "${*:2} succeeded, but should have failed with '$1'"
  [[ $output =~ ${1:?an empty pattern matches anything} ]] || die "${*:2} did not fail with '$1', but: $output"
}

eventually() { # COMMAND...
  local deadline=$((SECONDS + PATIENCE)) output status
  capture with_errors "$@"
  while ((status != 0)); do
    ((SECONDS < deadline)) || die "after $PATIENCE s, still not: $*"$'\n'"$output"
    sleep "${POLL:-0.2}"
    capture with_errors "$@"
  done
}

all_true() { # JSON_FILE FILTER...
  local filter
  for filter in "${@:2}"; do
    prints true jq "$filter" "$1"
  done
}
