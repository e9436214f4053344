# shellcheck shell=bash
# What the scripts that run on the network's hosts share. Source it in a subshell, since it sets a trap. It
# works in a temporary folder, which is kept only if the check fails.
#
# Below, a DEVICE is the name of a node's folder, and `home` says which host it is on.
set -euo pipefail
shopt -s inherit_errexit
unset KINLOG_DIR KINLOG_IDENTITY_FILE KINLOG_RELAY KINLOG_RELAY_CA {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

# Only a failing check waits this many seconds.
patience=90

# shellcheck source=SCRIPTDIR/../checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../checks.sh"

relay=https://10.99.0.1
declare -A home=([ann]=neighbour [bob]=a [carol]=b [store]=b [spare]=a)

kill_all() {
  local file
  for file in *.pid; do
    [[ ! -s $file ]] || kill -KILL "$(<"$file")" 2>/dev/null || true
  done
  wait 2>/dev/null
}

enter_scratch kill_all
echo 'nameserver 10.99.0.1' >resolv.conf

# run_on HOST PID_FILE COMMAND...
# The command's only nameserver is the public host, on which none runs.
run_on() {
  # shellcheck disable=SC2016
  on "$1" unshare --mount sh -c \
    'mount --bind resolv.conf /etc/resolv.conf && echo $$ >"$0" && exec "$@"' "${@:2}"
}

# start NAME HOST COMMAND...
# Runs a command in the background. Its output goes to NAME.out, and its log to NAME.log.
start() {
  rm -f "$1.out"
  run_on "$2" "$1.pid" "${@:3}" >"$1.out" 2>"$1.log" &
}

stop() {
  local name pid
  for name; do
    pid=$(<"$name.pid")
    kill "$pid"
    eventually test ! -e "/proc/$pid"
    rm "$name.pid"
  done
}

# try_kinlog DEVICE ARGUMENT...
try_kinlog() {
  run_on "${home[$1]}" /dev/null timeout --foreground "$patience" "$KINLOG" --json --dir "$@" 2>stderr
}

# kinlog DEVICE ARGUMENT...
# Runs one command and prints its JSON. Its notes and warnings are shown only if it fails.
kinlog() {
  try_kinlog "$@" || fail "$1's \`kinlog $2\` said: $(<stderr)"
}

quietly() {
  kinlog "$@" >/dev/null
}

# field NAME DEVICE ARGUMENT...
field() {
  kinlog "${@:2}" | jq --exit-status --raw-output ".$1"
}

# shows CONDITION DEVICE ARGUMENT...
# Succeeds if the array of the objects that the command prints meets a condition written in jq.
shows() {
  local output
  output=$(kinlog "${@:2}") || exit 1
  jq --exit-status --slurp "$1" <<<"$output" >/dev/null
}

# start_watch DEVICE FLAG...
# Returns once the node waits at the relay.
start_watch() {
  start "$1" "${home[$1]}" "$KINLOG" --json --dir "$1" watch --iroh --relay "$relay" "${@:2}"
  eventually test -s "$1.out"
  eventually grep -q 'connected to the relay' "$1.log"
}

# A relay tells each node its outside address only over QUIC, which needs a certificate.
start_relay() {
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
  "${new[@]}" -subj /CN=authority -keyout authority.key -out authority.crt 2>openssl.log
  "${new[@]}" -subj /CN=relay -keyout default.key -out default.crt -CA authority.crt -CAkey authority.key \
    -addext subjectAltName=IP:10.99.0.1 -addext basicConstraints=critical,CA:FALSE 2>>openssl.log
  export KINLOG_RELAY_CA=$scratch/authority.crt
  printf '%s\n' 'http_bind_addr = "10.99.0.1:80"' 'enable_quic_addr_discovery = true' \
    'enable_metrics = false' '[tls]' 'cert_mode = "Manual"' >relay.toml
  start relay public "$IROH_RELAY" --config-path relay.toml
  eventually relay_listens
}

relay_listens() {
  [[ -n $(on public ss --no-header --listening --tcp 'sport = 443') ]]
}

# count HOST NAME input|output MATCH
# Counts, from now on, the IPv4 packets that a host receives or sends and that meet an nftables match.
count() {
  on "$1" nft "
    add table ip check
    add counter ip check $2
    add chain ip check on_$3 { type filter hook $3 priority filter; }
    add rule ip check on_$3 $4 counter name $2"
}

# bytes HOST NAME
bytes() {
  on "$1" nft --json list counter ip check "$2" | jq --exit-status '.nftables[].counter.bytes // empty'
}

# path_is direct|relayed DEVICE PEER_ID
path_is() {
  local words=direct
  [[ $1 == direct ]] || words=relay
  grep "the path .*peer=$3" "$2.log" | tail -n 1 | grep -q "$words"
}

expected_path() {
  if [[ -z ${MODE:-} ]]; then echo direct; else echo relayed; fi
}
