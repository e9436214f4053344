"""Runs the reader over the vectors and the fixture of retention, erasing, stubs and gaps."""

from collections.abc import Iterable
from typing import Any

from bundle import Bundle, Held
from check_format_2 import check_entries
from encoding import decode, encode
from endings import Endings
from entries import ENTRY_BYTES, Entry, read_entry
from holding import read_key_file
from shapes import extensions_fit, records
from showing import shows
from vectors import Checks, bundle_fits, load, load_fixture, unhex


def history_entries() -> Checks:
    return check_entries(load("format-2/history-entries"))


def history_stories() -> Checks:
    for story in load("format-2/history-stories")["stories"]:
        frames = [unhex(entry) for entry in story["entries"]]
        for case in story["cases"]:
            for part, found in observe(story, frames, case).items():
                yield f"{story['name']}: {case['name']}: {part}", found, case["expect"].pop(part)
            yield f"{story['name']}: {case['name']}: the rest", case["expect"], {}


def stub_of(entry: bytes) -> bytes:
    return encode([*decode(entry, ENTRY_BYTES)[:2], b""])


def observe(story: Any, frames: list[bytes], case: Any) -> dict[str, object]:
    ids, seed = [read_entry(frame).id for frame in frames], unhex(story["seed"])
    given = [stub_of(frames[at]) if is_stub else frames[at] for at, is_stub in case["given"]]
    held = Held(ids[0], frames[: case["membership"]] + given)
    endings, k = Endings(held.roster, case["now"], case["keep"]), held.epochs.preferred

    lacking = {entry.author for entry in endings.wanted()}
    whole_logs = [log for author, log in held.history.logs.items() if author not in lacking]

    def positions(entries: Iterable[Entry]) -> list[int]:
        return sorted(ids.index(entry.id) for entry in entries)

    return {
        "malformed": held.malformed,
        "waiting": held.waiting,
        "retention": held.epochs.setting and held.epochs.setting.retention,
        "preferred": k and ids.index(k.id),
        "missing": k and sorted(who.hex() for who in held.epochs.missing(k)),
        "messages": held.messages(seed, read_key_file(unhex(story["keys"]), seed), endings),
        "withdrawn": positions(
            e for e in held.history.messages.values() if not shows(held.roster, e)
        ),
        "wanted": len(endings.wanted()),
        "tips": positions(tip for log in whole_logs for tip in endings.tips(log)),
        "partial": case["keep"] is not None or bool(endings.wanted()),
        "served": sorted([ids.index(entry.id), stub] for entry, stub in endings.served()),
        "kept": positions(endings.kept()),
    }


def compacted_fixture() -> Checks:
    """A log, a bundle and a file `keys` of the second layout, which a real node wrote."""
    fixture = load_fixture("format-2-history")
    folder, seed, keys, data, expected = fixture
    bundle = Bundle(data)
    log = [it for kind, it in records((folder / "log").read_bytes()) if kind == 1]
    yield "keys", (keys.damaged, bool(keys.epochs), bool(keys.erased)), (False, True, True)
    yield "marks", (bundle.opening.has_mark, bundle.opening.is_partial), (True, True)
    yield "CDDL", bundle_fits(data) and all(map(extensions_fit, log)), True
    for name, held in ("bundle", bundle), ("log", Held(bundle.opening.group, log)):
        state, endings = held.state(), Endings(held.roster, expected["now"])
        gaps = [it for each in held.history.logs.values() for it in each.gaps_from(0)]
        yield f"{name}: state", fixture.stated(state), expected["state"]
        yield f"{name}: messages", held.messages(seed, keys, endings), expected["messages"]
        yield f"{name}: gaps", (bool(gaps), endings.wanted(), held.malformed), (True, [], 0)
        again = held.keyring(seed, keys._replace(erased=set())).keys
        yield f"{name}: no secret opens an erased epoch", keys.erased & set(again), set()


SUITES = [history_entries, history_stories]
