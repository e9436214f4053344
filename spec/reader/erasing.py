"""The body of an `erase`, as in history.md."""

from typing import NamedTuple

from encoding import Refused, decode, fields, items, optional, require, sized, uint
from entries import ENTRY_BYTES, Entry, Kind, read_extensions

TARGETS = 1024
POSITIONS = 1024


class Target(NamedTuple):
    clock: int
    entry: bytes
    positions: list[int]
    since: int | None


def read_targets(payload: bytes) -> list[Target]:
    """It raises `Refused` unless the body is sound."""
    body, extensions = items(decode(payload, ENTRY_BYTES), 2)
    read_extensions(extensions)
    targets = []
    for clock, entry, ranges, run in (fields(target, 4) for target in items(body)):
        positions: list[int] = []
        for first, last in (map(uint, items(pair, 2)) for pair in items(ranges)):
            require(max(positions, default=-1) < first <= last < POSITIONS)
            positions += range(first, last + 1)
        require(positions)
        targets.append(Target(uint(clock), sized(entry), positions, optional(run, uint)))
    names = [target[:2] for target in targets]
    require(1 <= len(names) <= TARGETS and names == sorted(set(names)))
    return targets


def targets_of(entry: Entry) -> list[Target]:
    """There are none unless it is an `erase` whose body is sound."""
    try:
        return read_targets(entry.payload) if entry.kind == Kind.ERASE else []
    except Refused:
        return []
