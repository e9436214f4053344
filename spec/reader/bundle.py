"""Reads a bundle, as in bundles.md, and prints the group as JSON."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import crypto
from encoding import Refused, decode, fields, from_text, items, require, sized
from endings import Endings
from entries import ENTRY_BYTES, Entry, read_entry, read_tip
from epochs import Epochs
from group import Group
from holding import KeyFile, Keyring, read_key_file
from retention import expiry
from roster import Roster
from showing import shows

MAGIC = b"kinlog bundle\n"
OPENING_BYTES = 32 << 20


class Opening(NamedTuple):
    group: bytes
    exporter: bytes
    has_mark: bool
    is_partial: bool


def split(data: bytes) -> tuple[bytes, list[bytes]]:
    """The opening and the entries of a sound bundle."""
    require(data.startswith(MAGIC), "not-a-bundle")
    at = len(MAGIC)

    def take(length: int) -> bytes:
        nonlocal at
        at += length
        require(at <= len(data), "damaged")
        return data[at - length : at]

    def frame(limit: int) -> bytes:
        length = int.from_bytes(take(4))
        require(length <= limit, "damaged")
        return take(length)

    version = int.from_bytes(take(2))
    require(version == 1, "newer-format" if version else "damaged")
    opening = frame(OPENING_BYTES)
    entries = list(iter(lambda: frame(ENTRY_BYTES), b""))
    hashed, exporter = crypto.digest(data[:at]), read_opening(opening).exporter
    require(crypto.is_signed(exporter, crypto.BUNDLE_SIGNATURE, hashed, take(64)), "damaged")
    require(at == len(data), "damaged")
    return opening, entries


def read_opening(data: bytes) -> Opening:
    def tip_ids(logs: object) -> list[bytes]:
        pairs = [fields(log, 2) for log in items(logs)]
        return [read_tip(tip).id for author, tip in pairs if sized(author)]

    try:
        group, exporter, announcement = fields(decode(data, OPENING_BYTES), 3)
        membership, _ = map(tip_ids, fields(announcement, 2))
        is_partial = len(membership) > 1 and announcement[0][0] == announcement[0][1]
        return Opening(sized(group), sized(exporter), membership[:1] == [group], is_partial)
    except Refused as error:
        raise Refused("damaged") from error


class Held:
    """What follows from some entries of a group, which may come in any order."""

    def __init__(self, group: bytes, frames: list[bytes]) -> None:
        self.group, self.malformed = Group(group), 0
        self.history = self.group.history
        waiting = []
        for frame in frames:
            try:
                entry = read_entry(frame)
                require(entry.group == self.history.group, "other-group")
                waiting.append(entry)
            except Refused:
                self.malformed += 1
        while len(left := [entry for entry in waiting if self.must_wait(entry)]) < len(waiting):
            waiting = left
        self.waiting, self.roster = len(waiting), Roster(self.group)
        self.epochs = Epochs(self.roster)

    def must_wait(self, entry: Entry) -> bool:
        """Takes or refuses an entry, unless some of its past is not held."""
        if not self.history.is_complete(entry, self.group.is_in_format_2):
            return True
        try:
            self.group.take(entry)
        except Refused:
            self.malformed += 1
        return False

    def state(self) -> dict[str, Any]:
        """The fields about people are there only if the group is in format 2."""
        group, roster, epochs = self.group, self.roster, self.epochs
        inert = {entry for entry, reading in group.readings.items() if reading.inert}
        void = {act for act, stands in roster.stands.items() if not stands} | inert
        void |= {entry for entry in self.history.messages.values() if not shows(roster, entry)}
        state: dict[str, Any] = {
            "group": self.history.group.hex(),
            "name": roster.name(),
            "roster": [
                {"identity": who.hex(), "role": roster.role(who).name.lower()}
                | ({"person": person.hex()} if group.is_in_format_2 else {})
                for who, person in roster.everyone().items()
            ],
            "void": sorted(entry.id.hex() for entry in void),
            "preferred": epochs.preferred.id.hex() if epochs.preferred else None,
            "settled": epochs.settled,
            "upgrade_needed": roster.needs_upgrade(),
            "digest": epochs.digest().hex(),
        }
        if group.is_in_format_2:
            state["inert"] = sorted(entry.id.hex() for entry in inert)
            state["recovery_keys"] = sorted(key.hex() for key in roster.recovery_keys)
            state["upgraded"] = any(roster.stands[entry] for entry in group.upgrades)
        return state

    def keyring(self, seed: bytes, keys: KeyFile | None) -> Keyring:
        return Keyring(self.epochs, seed, keys or KeyFile([], {}, set()))

    def messages(
        self, seed: bytes, keys: KeyFile | None = None, endings: Endings | None = None
    ) -> list[dict[str, Any]]:
        """Without `endings`, it goes by this machine's clock."""
        endings = endings or Endings(self.roster, time.time_ns() // 1_000_000)
        keyring, found = self.keyring(seed, keys), []
        for entry in self.history.messages.values():
            assert entry.stamp
            read, reading = keyring.read(entry), self.group.readings[entry]
            for position in endings.listed(entry):
                message_id = entry.stamp.clock.to_bytes(8) + entry.id + position.to_bytes(2)
                message: dict[str, Any] = {"id": message_id.hex(), "author": entry.author.hex()}
                if isinstance(read, str):
                    message["unreadable"] = read
                else:
                    message["body"] = read[position].hex()
                    if self.group.is_in_format_2:
                        message |= {"person": reading.person.hex(), "as_admin": reading.as_admin}
                    if (topic := keyring.topic(entry)) is not None:
                        message["topic"] = topic
                    if (expires := expiry(self.group, entry)) is not None:
                        message["expires"] = expires
                found.append(message)
        return sorted(found, key=lambda message: message["id"])


class Bundle(Held):
    def __init__(self, data: bytes) -> None:
        opening, frames = split(data)
        self.opening = read_opening(opening)
        super().__init__(self.opening.group, frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("identity", type=Path, nargs="?", help="an identity file, to decrypt with")
    parser.add_argument("keys", type=Path, nargs="?", help="its file `keys`, if it has one")
    arguments = parser.parse_args()
    try:
        bundle = Bundle(arguments.bundle.read_bytes())
        report = bundle.state() | {"malformed": bundle.malformed}
        if arguments.identity:
            seed = from_text(arguments.identity.read_text("utf-8", "replace"), "kinsecret", 32)
            keys = arguments.keys.read_bytes() if arguments.keys else b""
            report["messages"] = bundle.messages(seed, read_key_file(keys, seed))
    except (OSError, Refused) as error:
        sys.exit(f"refused: {error}")
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
