"""Reads a bundle, as in bundles.md, and prints the group as JSON."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import crypto
from encoding import Refused, decode, fields, from_text, items, require, sized
from entries import ENTRY_BYTES, Entry, Kind, read_entry, read_tip
from epochs import Epochs, Keyring
from history import History, dependencies
from roster import Roster

MAGIC = b"kinlog bundle\n"
OPENING_BYTES = 32 << 20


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
    hashed, (_, exporter) = crypto.digest(data[:at]), read_opening(opening)
    require(crypto.is_signed(exporter, crypto.BUNDLE_SIGNATURE, hashed, take(64)), "damaged")
    require(at == len(data), "damaged")
    return opening, entries


def read_opening(data: bytes) -> tuple[bytes, bytes]:
    """The group and the exporter."""
    try:
        group, exporter, announcement = fields(decode(data, OPENING_BYTES), 3)
        for logs in fields(announcement, 2):
            for author, tip in (fields(log, 2) for log in items(logs)):
                sized(author)
                read_tip(tip)
        return sized(group), sized(exporter)
    except Refused as error:
        raise Refused("damaged") from error


class Bundle:
    def __init__(self, data: bytes) -> None:
        opening, frames = split(data)
        self.history, self.malformed = History(read_opening(opening)[0]), 0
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
        self.roster = Roster(self.history)
        self.epochs = Epochs(self.roster)

    def must_wait(self, entry: Entry) -> bool:
        """Takes or refuses an entry, unless some of its past is not held."""
        if not all(map(self.history.holds, dependencies(entry))):
            return True
        try:
            self.history.take(entry)
        except Refused:
            self.malformed += 1
        return False

    def state(self) -> dict[str, Any]:
        roster, epochs = self.roster, self.epochs
        void = [act for act, stands in roster.stands.items() if not stands]
        void += [entry for entry in self.history.messages.values() if not roster.shows(entry)]
        return {
            "group": self.history.group.hex(),
            "name": "".join(entry.body.name for entry in self.history.of_kind(Kind.CREATE)),
            "roster": [
                {"identity": who.hex(), "role": roster.role(who)} for who in roster.everyone
            ],
            "void": sorted(entry.id.hex() for entry in void),
            "preferred": epochs.preferred.id.hex() if epochs.preferred else None,
            "settled": epochs.settled,
            "upgrade_needed": roster.needs_upgrade(),
            "digest": epochs.digest().hex(),
        }

    def messages(self, seed: bytes) -> list[dict[str, str]]:
        keyring, found = Keyring(self.epochs, seed), []
        for entry in filter(self.roster.shows, self.history.messages.values()):
            assert entry.stamp
            read = keyring.read(entry)
            for position in range(entry.stamp.messages):
                message_id = entry.stamp.clock.to_bytes(8) + entry.id + position.to_bytes(2)
                message = {"id": message_id.hex(), "author": entry.author.hex()}
                if isinstance(read, str):
                    found.append(message | {"unreadable": read})
                else:
                    found.append(message | {"body": read[position].hex()})
        return sorted(found, key=lambda message: message["id"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("identity", type=Path, nargs="?", help="an identity file, to decrypt with")
    arguments = parser.parse_args()
    try:
        bundle = Bundle(arguments.bundle.read_bytes())
        report = bundle.state() | {"malformed": bundle.malformed}
        if arguments.identity:
            seed = from_text(arguments.identity.read_text("utf-8", "replace"), "kinsecret", 32)
            report["messages"] = bundle.messages(seed)
    except (OSError, Refused) as error:
        sys.exit(f"refused: {error}")
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
