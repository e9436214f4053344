# shellcheck shell=bash
# How a check states what must hold. The script that sources this sets `patience`, in seconds.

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
