"""Runs the reader over the vectors and the fixture of device keys and the key tree."""

from typing import Any

import crypto
from bundle import Bundle, split
from check_format_2 import check_entries
from entries import Entry, Kind, read_entry
from epochs import Epochs
from group import Group
from holding import KeyFile, Keyring, read_key_file
from keys import KINDS
from planner import Step, next_step
from roster import Roster
from shapes import fits, rule_name
from vectors import Checks, bundle_fits, check_bundles, load, load_fixture, unhex


def key_entries() -> Checks:
    return check_entries(load("format-2/key-entries"))


def secrets() -> Checks:
    file = load("format-2/secrets")
    for case in file["sealings"]:
        given = {name: unhex(value) for name, value in case.items() if name != "name" and value}
        sender, to = (crypto.identity_of(given[it]) for it in ("from_seed", "to_seed"))
        binding = given.get("epoch") or crypto.identity_of(given["secret"])
        shared = crypto.shared(given["to_seed"], sender)
        key = crypto.sealing_key(shared, given["group"], binding, sender, to)
        yield case["name"], crypto.decrypt(key, given["nonce"], given["copy"]), given["secret"]
    for case in file["files"]:
        found = read_key_file(unhex(case["file"]), unhex(case["seed"]))
        yield (
            case["name"],
            (found.seeds, found.damaged),
            ([*map(unhex, case["secrets"])], case["damaged"]),
        )


def key_stories() -> Checks:
    cases = load("format-2/key-stories")["cases"]
    yield from check_bundles(cases, key_payloads_fit)
    for case in cases:
        entries = [read_entry(frame) for frame in split(unhex(case["bundle"]))[1]]
        group = Group(entries[0].group)
        for moment in case["moments"]:
            for entry in entries[: moment["entries"]]:
                group.take(entry)
            yield from check_moment(f"{case['name']}: {moment['name']}", moment, group, entries)


def key_payloads_fit(bundle: bytes) -> bool:
    """Validation is slow, and the other vectors cover all but the kinds 18 to 21."""
    entries = (entry for entry in map(read_entry, split(bundle)[1]) if entry.kind in KINDS)
    return all(fits(rule_name(Kind(it.kind)) + "-payload", it.payload) for it in entries)


def check_moment(name: str, moment: Any, group: Group, entries: list[Entry]) -> Checks:
    epochs = Epochs(Roster(group))
    k = epochs.preferred
    found = k and (entries.index(k), sorted(who.hex() for who in epochs.missing(k)))
    yield name, found or (None, None), (moment["preferred"], moment["missing"])
    for view in moment["views"]:
        file = KeyFile([*map(unhex, view["secrets"])], {}, set())
        keyring = Keyring(epochs, unhex(view["seed"]), file)
        holds = [number for number, entry in enumerate(entries) if entry.id in keyring.keys]
        step = describe(next_step(keyring), entries)
        yield f"{name}: seed {view['seed'][:2]}", (holds, step), (view["holds"], view["step"])


def describe(step: Step | None, entries: list[Entry]) -> dict[str, object]:
    if step is None or step.entry is None:
        return {"name": step.name if step else "none"}
    number, devices = entries.index(step.entry), sorted(who.hex() for who in step.devices)
    if step.name == "reject-node":
        return {"name": step.name, "entry": number, "index": step.place}
    if step.name == "reject-key":
        return {"name": step.name, "epoch": number, "sealer": devices[0]}
    return {"name": step.name, "epoch": number, "to": devices}


def healed_fixture() -> Checks:
    """A file `keys`, and the only tree of the usual shape, that a real node wrote."""
    fixture = load_fixture("format-2-keys")
    _, seed, keys, data, expected = fixture
    bundle = Bundle(data)
    yield "state", fixture.stated(bundle.state()), expected["state"]
    yield "keys", (len(keys.seeds), keys.damaged), (1, False)
    yield "a tree", bool(bundle.group.effective(Kind.TREE_NODES)), True
    yield "messages", bundle.messages(seed, keys), expected["messages"]
    yield "through the tree", bundle.messages(bytes([1] * 32)), expected["messages"]
    yield "without keys", ["body" in it for it in bundle.messages(seed)], [True, False, False]
    yield "CDDL", bundle_fits(data), True


SUITES = [key_entries, secrets, key_stories]
