# shellcheck shell=bash
# Runs the lab's daemons. Each leaves its command, process id and log in LAB_STATE/run, so that a
# test can stop it and start it again.

launch() { # NAME COMMAND...
  local name=$1
  shift
  mkdir -p "$LAB_STATE/run"
  printf '%s\0' "$@" >"$LAB_STATE/run/$name.command"
  relaunch "$name"
}

relaunch() { # NAME
  local run=$LAB_STATE/run/$1 command
  mapfile -d '' command <"$run.command"
  setsid "${command[@]}" >>"$run.log" 2>&1 </dev/null &
  echo $! >"$run.pid"
  disown
}

# A process id is ours only while it still writes to our log: ids are reused.
is_running() { # NAME
  local run=$LAB_STATE/run/$1
  [[ -f $run.pid && /proc/$(<"$run.pid")/fd/1 -ef $run.log ]]
}

signal() { # NAME SIGNAL
  is_running "$1" || die "$1 is not running"
  kill -s "$2" "$(<"$LAB_STATE/run/$1.pid")"
}

has_exited() { # PID
  ! grep -qs '^State:\s*[^Z[:space:]]' /proc/"$1"/task/*/status
}

halt() { # NAME
  is_running "$1" || return 0
  signal "$1" KILL
  await "the end of $1" has_exited "$(<"$LAB_STATE/run/$1.pid")"
}

show_logs() {
  tail -n 15 "$LAB_STATE"/run/*.log
}

await() { # WHAT COMMAND...
  local what=$1 deadline=$((SECONDS + 180))
  shift
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)); then
      show_logs >&2
      die "gave up waiting for $what"
    fi
    sleep 0.2
  done
}

down() {
  local file nested
  # Tests keep their private labs inside the shared one, so that even a killed run leaves none behind.
  for nested in "$LAB_STATE"/labs/{*,.[!.]*}/; do
    [[ ! -d $nested ]] || LAB_STATE=$nested down
  done
  [[ -d $LAB_STATE/run ]] || return 0
  for file in "$LAB_STATE"/run/*.pid; do
    halt "$(basename "$file" .pid)"
  done
  rm -rf "$LAB_STATE"
}
