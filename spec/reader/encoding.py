"""Canonical CBOR and Bech32, as in encoding.md and text.md."""

from collections.abc import Callable
from typing import Any, TypeVar

import bech32
import cbor2

T = TypeVar("T")
DEPTH = 12
QUOTES = "\"'`<>\u00ab\u00bb\u2039\u203a\u300c\u300d" + "".join(map(chr, range(0x2018, 0x2020)))
INVISIBLE = "\u00ad\ufeff" + "".join(
    map(chr, [*range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A)])
)


class Refused(Exception):
    """The input is not acceptable. The argument is the specification's name for the fault."""


def require(holds: object, fault: str = "encoding") -> None:
    if not holds:
        raise Refused(fault)


def decode(data: bytes, limit: int) -> Any:
    require(len(data) <= limit)
    try:
        value = cbor2.loads(data)
    except cbor2.CBORDecodeError as error:
        raise Refused("encoding") from error
    require(is_plain(value, DEPTH) and encode(value) == data)
    return value


def encode(value: object) -> bytes:
    return cbor2.dumps(value, canonical=True)


def is_plain(value: object, depth: int) -> bool:
    if type(value) is dict:
        return all(type(key) is int for key in value) and is_plain([*value, *value.values()], depth)
    if type(value) is list:
        return depth > 0 and all(is_plain(item, depth - 1) for item in value)
    if type(value) is int:
        return 0 <= value < 2**64
    return value is None or type(value) in (bool, bytes, str)


def exactly(kind: type[T], value: Any) -> T:
    if type(value) is not kind:
        raise Refused("encoding")
    return value


def uint(value: object, bits: int = 64) -> int:
    number = exactly(int, value)
    require(number < 2**bits)
    return number


def sized(value: object, length: int = 32) -> bytes:
    data = exactly(bytes, value)
    require(len(data) == length)
    return data


def items(value: object, count: int | None = None) -> list[Any]:
    found: list[Any] = exactly(list, value)
    require(count in (None, len(found)))
    return found


def fields(value: object, count: int) -> list[Any]:
    """A structure's values, in order."""
    found: dict[int, Any] = exactly(dict, value)
    require(list(found) == list(range(count)))
    return list(found.values())


def optional(value: object, read: Callable[[Any], T]) -> T | None:
    return None if value is None else read(value)


def is_white_space(character: str) -> bool:
    """Python also counts four control characters that Unicode's White_Space does not."""
    return character.isspace() and character not in "\x1c\x1d\x1e\x1f"


def from_text(text: str, prefix: str, length: int | None = None) -> bytes:
    clean = "".join(c for c in text if not is_white_space(c) and c not in QUOTES + INVISIBLE)
    require(clean.isascii() and len(clean) <= 4096, "text")
    found, _, letters = clean.lower().rpartition("1")
    groups = [bech32.CHARSET.find(letter) for letter in letters]
    require(found == prefix and len(groups) >= 6 and -1 not in groups, "text")
    require(bech32.bech32_verify_checksum(prefix, groups), "text")
    bits = "".join(f"{group:05b}" for group in groups[:-6])
    spare = bits[len(bits) // 8 * 8 :]
    require(len(spare) <= 4 and "1" not in spare, "text")
    data = bytes(int(bits[at : at + 8], 2) for at in range(0, len(bits) - 7, 8))
    require(length in (None, len(data)), "text")
    return data
