# shellcheck shell=bash
# What all checks share. A script that uses `eventually` sets `patience`, in seconds.

# enter_scratch STOP_COMMAND
# Moves to a temporary folder, `scratch`. At exit the command ends the check's processes, and the folder
# is kept only if the check has failed.
enter_scratch() {
  stop_command=$1
  scratch=$(mktemp -d)
  cd "$scratch" || exit
  trap leave_scratch EXIT
}

leave_scratch() {
  local status=$?
  "$stop_command"
  if ((status == 0)); then
    rm -rf "$scratch"
  else
    echo "The folders and logs of the failed check are in $scratch" >&2
  fi
}

step() {
  printf '\n== %s\n' "$*"
}

passed() {
  echo "ok: $*"
}

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect COMMAND...
expect() {
  "$@" || fail "not true: $*"
}

# eventually COMMAND...
# Repeats a command until it succeeds.
eventually() {
  local deadline=$((SECONDS + ${patience:?}))
  until "$@"; do
    ((SECONDS < deadline)) || fail "still not true after $patience s: $*"
    sleep 0.1
  done
}
