# shellcheck shell=bash
# What the checks of two binaries share. Such a check takes the paths of the released binary and of
# ours as its arguments, and works in a temporary folder, which is kept only if the check fails.
#
# Below, a VERSION is `old` or `new`, and a DEVICE is the name of a node's folder.
set -euo pipefail
shopt -s inherit_errexit
unset KINLOG_DIR KINLOG_IDENTITY_FILE

if (($# != 2)); then
  echo "usage: $0 OLD_BINARY NEW_BINARY" >&2
  exit 2
fi

# Only a failing check waits this many seconds.
patience=60

# shellcheck source=SCRIPTDIR/../checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../checks.sh"

declare -A binary
binary[old]=$(realpath "$1")
binary[new]=$(realpath "$2")

# The process id of each running `watch`, by device.
declare -A watching=()

kill_all() {
  if ((${#watching[@]} > 0)); then
    kill -KILL "${watching[@]}" 2>/dev/null || true
  fi
}

enter_scratch kill_all

# kinlog VERSION DEVICE ARGUMENT...
# Runs one command and prints its JSON. Its notes and warnings are shown only if it fails.
kinlog() {
  local version=$1 device=$2
  shift 2
  timeout --foreground "$patience" "${binary[$version]}" --json --dir "$device" "$@" 2>stderr && return
  cat stderr >&2
  fail "the $version binary exited with an error on $device's folder: kinlog $*"
}

# quietly VERSION DEVICE ARGUMENT...
quietly() {
  kinlog "$@" >/dev/null
}

# field NAME VERSION DEVICE ARGUMENT...
# Runs one command, and prints a field of its JSON, which must not be null or false.
field() {
  local name=$1
  shift
  kinlog "$@" | jq --exit-status --raw-output ".$name"
}

# shows CONDITION VERSION DEVICE ARGUMENT...
# Succeeds if the array of the objects that the command prints meets a condition written in jq.
shows() {
  local condition=$1 output
  shift
  output=$(kinlog "$@") || exit 1
  jq --exit-status --slurp "$condition" <<<"$output" >/dev/null
}

# Succeeds unless the old binary is of the first release.
old_knows_format_2() {
  [[ $("${binary[old]}" create --help) == *--format* ]]
}

# start_watch VERSION DEVICE FLAG...
# Returns once `watch` is ready. Its first line is then in DEVICE.ready, and its log in DEVICE.log.
start_watch() {
  local version=$1 device=$2
  shift 2
  rm -f "$device.ready"
  "${binary[$version]}" --json --dir "$device" watch "$@" >"$device.ready" 2>>"$device.log" &
  watching[$device]=$!
  eventually test -s "$device.ready"
}

# stop_watch DEVICE
stop_watch() {
  local device=$1
  local pid=${watching[$device]}
  kill "$pid"
  eventually has_ended "$pid"
  unset "watching[$device]"
  wait "$pid" || fail "$device's watch exited with an error"
}

has_ended() {
  ! kill -0 "$1" 2>/dev/null
}
