#!/bin/sh
# Wraps rustc, and keeps coverage counters and debug assertions to kinlog and the two decoders that
# it uses. In the curve arithmetic they guide nothing, and every execution signs and verifies.
case "$CARGO_PKG_NAME" in
kinlog* | serde_cbor | bech32) exec "$@" ;;
esac
for argument; do
    shift
    case "$argument" in
    -Cpasses=sancov* | -Cllvm-args=-sanitizer-coverage* | -Cdebug-assertions) ;;
    *) set -- "$@" "$argument" ;;
    esac
done
exec "$@"
