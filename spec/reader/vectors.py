"""What the checks of both formats share."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bundle import Bundle, split
from cards import read_request
from encoding import Refused, decode, from_text
from entries import ENTRY_BYTES, read_entry
from frames import is_frame
from holding import KeyFile, read_key_file
from invitations import answer
from shapes import SPEC, entry_fits, extensions_fit, fits

# A name, what was found, and what was expected.
Checks = Iterator[tuple[str, object, object]]

unhex = bytes.fromhex

FIXTURES = SPEC.parent / "tests" / "fixtures"


class Fixture(NamedTuple):
    """The files that a real node wrote, and what it showed then."""

    folder: Path
    seed: bytes
    keys: KeyFile
    bundle: bytes
    expected: Any

    def stated(self, state: dict[str, Any]) -> dict[str, Any]:
        """The parts of a state that the fixture states too."""
        return {part: state[part] for part in self.expected["state"]}


def load_fixture(name: str) -> Fixture:
    fixture = FIXTURES / name
    folder = fixture / "folder"
    seed = from_text((folder / "identity").read_text("utf-8"), "kinsecret", 32)
    keys = (folder / "keys").read_bytes() if (folder / "keys").exists() else b""
    bundle = (fixture / "group.bundle").read_bytes()
    expected = json.loads((fixture / "expected.json").read_text("utf-8"))
    return Fixture(folder, seed, read_key_file(keys, seed), bundle, expected)


def load(name: str) -> Any:
    return json.loads((SPEC / "vectors" / f"{name}.json").read_text("utf-8"))


def attempt(read: Callable[..., object], *given: object) -> object:
    try:
        return read(*given)
    except Refused:
        return None


def check_frames(cases: list[Any]) -> Checks:
    for case in cases:
        yield case["name"], bool(attempt(is_frame, unhex(case["frame"]))), case["valid"]


def bundle_fits(data: bytes) -> bool:
    opening, frames = split(data)
    good = [frame for frame in frames if attempt(read_entry, frame)]
    return fits("opening", opening) and all(entry_fits(it) and extensions_fit(it) for it in good)


def check_bundles(cases: list[Any], validate: Callable[[bytes], bool] = bundle_fits) -> Checks:
    for case in cases:
        name, data = case["name"], unhex(case["bundle"])
        try:
            bundle = Bundle(data)
        except Refused as fault:
            yield name, {"outcome": str(fault)}, case["expect"]
            continue
        found = {"outcome": "sound", "malformed": bundle.malformed, "state": bundle.state()}
        yield name, found, case["expect"]
        for reader in case["readers"]:
            seed = unhex(reader["seed"])
            keys = read_key_file(unhex(reader.get("keys", "")), seed)
            yield f"{name}: messages", bundle.messages(seed, keys), reader["messages"]
        for number, asked in enumerate(case.get("requests", [])):
            request = read_request(decode(unhex(asked["request"]), ENTRY_BYTES))
            given = answer(bundle.roster, request, asked["now"])
            yield f"{name}: request {number}", given, asked["answer"]
        yield f"{name}: CDDL", validate(data), True
        if bundle.group.is_in_format_2:
            yield f"{name}: mark", bundle.opening.has_mark, True
