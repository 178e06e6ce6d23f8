# shellcheck shell=bash
# Starting, watching and ending processes.

say() { echo "cluster: $*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

random_id() { od -An -N16 -tx1 /dev/urandom | tr -d ' \n'; }

# A zombie still answers `kill -0`, and in a container nothing may ever reap it.
alive() { grep -qs '^State:[[:space:]]*[^ZX[:space:]]' "/proc/$1/status"; }

declare -A components=()

# start PROGRAM ARGUMENT...
start() { start_as "$1" "$@"; }

# start_as NAME COMMAND...
start_as() {
  "${@:2}" >"$1.log" 2>&1 &
  components[$1]=$!
}

check_components() {
  local name
  for name in "${!components[@]}"; do
    alive "${components[$name]}" || die "$name died. Its log ends:"$'\n'"$(tail -n 15 "$name.log")"
  done
}

# await WHAT COMMAND...: repeats the command until it succeeds, a component dies or time is up. Only a
# start that has failed waits that long, so it can allow for an emulated machine.
await() {
  local deadline=$((SECONDS + 600)) output
  until output=$(timeout 60 "${@:2}" 2>&1); do
    check_components
    ((SECONDS < deadline)) || die "waited 10 minutes for $1: $output"
    sleep 0.2
  done
}

# A mark is a random NAME=VALUE in the environment. Unlike a process id it is never reused, and
# unlike a process group it follows a child that detaches itself.
has_mark() { grep -qszxF "$2" "/proc/$1/environ"; }

# members MARK [SESSION]. The session catches a child that has cleared its environment.
members() {
  {
    grep -lszxF "$1" /proc/[0-9]*/environ || true
    [[ -z ${2:-} ]] || grep -lsE "\) [^ZX] [0-9]+ [0-9]+ $2 " /proc/[0-9]*/stat || true
  } | cut -d/ -f3 | sort -u
}

# end_processes SIGNAL MARK [SESSION]: sends the signal, then SIGKILL after five seconds.
end_processes() {
  local signal=$1 started=$SECONDS pids
  while mapfile -t pids < <(members "${@:2}") && ((${#pids[@]})); do
    if ((SECONDS - started > 30)); then
      say "could not end the processes ${pids[*]}"
      return 1
    fi
    ((SECONDS - started < 5)) || signal=KILL
    kill "-$signal" "${pids[@]}" 2>/dev/null || true
    # Many programs take a second SIGTERM as an order to skip their own cleaning up.
    [[ $signal == KILL ]] || signal=0
    sleep 0.1
  done
}
