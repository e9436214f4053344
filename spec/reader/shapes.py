"""Validation against formats.cddl, and the records of a log file, as in log.md."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from struct import unpack_from

import cbor2
import pycddl
from blake3 import blake3

import crypto
from encoding import require
from entries import Ext, Kind, read_entry

SPEC = Path(__file__).resolve().parent.parent


@cache
def schema(rule: str) -> pycddl.Schema:
    # A schema's first rule is the one that is checked.
    return pycddl.Schema(f"start = {rule}\n" + (SPEC / "formats.cddl").read_text("utf-8"))


def fits(rule: str, data: bytes) -> bool:
    try:
        schema(rule).validate_cbor(data)
    except pycddl.ValidationError:
        return False
    return True


def entry_fits(data: bytes) -> bool:
    """For an entry that is neither malformed nor inert."""
    header, _, payload = cbor2.loads(data)
    entry = read_entry(data)
    parts = [("entry", data), ("header", header)]
    is_in_its_log = (entry.kind in (Kind.MESSAGE, Kind.ERASE)) == bool(entry.stamp)
    if entry.kind <= max(Kind) and is_in_its_log and not entry.is_stub:
        parts.append((rule_name(Kind(entry.kind)) + "-payload", payload))
    return all(fits(rule, part) for rule, part in parts)


def extensions_fit(data: bytes) -> bool:
    """For an entry that an honest writer made."""
    entry = read_entry(data)
    maps = [entry.extensions, entry.body.extensions, *(it.extensions for it in entry.body.items)]
    later = [it for it in Ext if Ext.DEVICE_KEY <= it <= Ext.EXPIRES]
    return all(
        fits(rule_name(known) + "-extension", extensions[known].value)
        for extensions in maps
        for known in (Ext.FORMAT, Ext.CARD, Ext.SEAT, Ext.CUTS, *later)
        if known in extensions
    )


def rule_name(number: Kind | Ext) -> str:
    return number.name.lower().replace("_", "-")


def records(log: bytes) -> Iterator[tuple[int, bytes]]:
    """Each record's kind and data, from a log that is whole. There is no recovery."""

    def short(data: bytes, key: bytes | None = None) -> bytes:
        return (blake3(data, key=key) if key else blake3(data)).digest()[:8]

    require(log[:12] == b"\x89kinlog\n\x01\0\0\0" and log[44:52] == short(log[:44]), "log")
    batch_key = crypto.derive("kinlog log v1 batch", log[12:44])
    record_key = crypto.derive("kinlog log v1 record", log[12:44])
    at, last = 52, bytes(8)
    while at < len(log):
        magic, length, _, previous, digest, check = unpack_from("<4sIQ8s8s8s", log, at)
        expected = short(log[at : at + 32] + at.to_bytes(8, "little"), batch_key)
        require((magic, previous, check) == (b"\xf5klb", last, expected), "batch")
        at, end, last, checksums = at + 40, at + 40 + length, check, b""
        while at < end:
            checksum, size, _, kind = unpack_from("<8sIQB", log, at)
            require(checksum == short(log[at + 8 : at + 21 + size], record_key), "record")
            yield kind, log[at + 21 : at + 21 + size]
            at, checksums = at + 21 + size, checksums + checksum
        require(at == end and digest == short(checksums), "batch")
