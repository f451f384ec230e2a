# shellcheck shell=bash
# The lab's daemons. A part such as `scheduler` or `n1/kubelet` has three files in the state
# folder: PART.cmd (its command line), PART.pid (as its own host sees it) and PART.log.

host_of() { if [[ $1 == */* ]]; then echo "${1%/*}"; else echo hub; fi; }

# define_part PART CMD...
define_part() { printf '%s\n' "${@:2}" >"$STATE/$1.cmd"; }

# start_part PART [ARGS]: ARGS come last, so they override the part's usual flags.
start_part() {
  local command
  [ -f "$STATE/$1.cmd" ] || die "$LAB_NAME has no part '$1'"
  [ ! -f "$STATE/$1.pid" ] || die "$1 is running; use 'lab restart'"
  mapfile -t command <"$STATE/$1.cmd"
  # shellcheck disable=SC2016 # the inner shell expands these
  on "$(host_of "$1")" setsid --fork sh -c 'echo $$ >"$0"; exec "$@"' "$STATE/$1.pid" \
    "${command[@]}" "${@:2}" >>"$STATE/$1.log" 2>&1 </dev/null
  await "$PATIENCE" test -s "$STATE/$1.pid"
}

signal_part() {
  [ -f "$STATE/$1.pid" ] || die "$1 is not running"
  on "$(host_of "$1")" kill "-$2" "$(<"$STATE/$1.pid")"
}

# A killed daemon holds its ports and locks until its last thread is gone, which can be well after its first.
has_ended() {
  local status
  status=$(on "$(host_of "$1")" cat "/proc/$(<"$STATE/$1.pid")/status") || return 0
  [[ $status == *$'State:\tZ'* && $status == *$'Threads:\t1\n'* ]]
}

stop_part() {
  [ -f "$STATE/$1.pid" ] || return 0
  signal_part "$1" KILL 2>/dev/null || true
  await "$PATIENCE" has_ended "$1"
  rm "$STATE/$1.pid"
}
