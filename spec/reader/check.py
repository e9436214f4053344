"""Runs the reader over the vectors and the fixtures, and validates them against the CDDL."""

import argparse
import sys

import cbor2
from nacl.signing import SigningKey

import check_format_2
import check_history
import check_keys
import crypto
from bundle import Bundle
from cards import token_from_text
from encoding import Refused, from_text, require
from entries import read_entry
from frames import fingerprints
from group import Group
from shapes import entry_fits, fits, records
from vectors import (
    FIXTURES,
    Checks,
    attempt,
    check_bundles,
    check_frames,
    load,
    load_fixture,
    unhex,
)

ID_BYTES = {"kinmsg": 42, "kinticket": 16}
TABLES = [
    "owner",
    "contacts",
    "announcements",
    "addresses",
    "seen",
    "acks",
    "offers",
    "invitations",
    "consumers",
    "confirmed",
    "published",
    "unsettled",
    "forgotten",
    "in-doubt",
    "reserves",
    "evicted",
    "delivered",
    "declined",
    "address-records",
    "earlier-addresses",
    "avoided",
    "low-power",
    "account",
    "requests",
    "old-peers",
    "contact-cards",
    "lost-keys",
    "expired-keys",
    "first-seen",
    "keep",
    "pending-erasures",
    "compacted",
    "messages-gone",
    "clock",
    "removed",
    "receipts",
    "receipts-sent",
]


def keys() -> Checks:
    file = load("keys")
    for case in file["identities"]:
        yield case["name"], crypto.is_valid(unhex(case["identity"])), case["valid"]
    for case in file["derivations"]:
        given, expect = ({k: unhex(v) for k, v in case[p].items()} for p in ("given", "expect"))
        seed, key, group, epoch = given["seed"], given["key"], given["group"], given["epoch"]
        me, signer, nonce = crypto.identity_of(seed), SigningKey(seed), given["nonce"]
        derived = {
            "identity": me,
            "entry_signature": signer.sign(crypto.ENTRY_SIGNATURE + given["hash"]).signature,
            "bundle_signature": signer.sign(crypto.BUNDLE_SIGNATURE + given["hash"]).signature,
            "commitment": crypto.commitment(key, group, me, given["prev"]),
            "commitment_without_prev": crypto.commitment(key, group, me, None),
            "application_key": crypto.application_key(key, epoch, given["plain"]),
            "invitation_id": crypto.invitation_id(given["secret"]),
        }
        yield from ((name, found, expect[name]) for name, found in derived.items())
        for name, binding, to in [
            ("sealed_to_self", expect["commitment"], me),
            ("sealed_to_other", epoch, given["other"]),
        ]:
            sealing = crypto.sealing_key(crypto.shared(seed, to), group, binding, me, to)
            yield name, crypto.decrypt(sealing, nonce, expect[name]), key
        wrapping = crypto.wrapping_key(given["newer_key"], group, epoch)
        yield "wrapped key", crypto.decrypt(wrapping, nonce, expect["link"]), key
        key = crypto.message_key(key, epoch)
        plain = crypto.decrypt(key, nonce, expect["ciphertext"], given["associated"])
        yield "ciphertext", plain, given["plain"]


def text() -> Checks:
    for case in load("text")["cases"]:
        found = attempt(from_text, case["text"], case["prefix"], ID_BYTES.get(case["prefix"], 32))
        yield case["name"], found, case["bytes"] and unhex(case["bytes"])


def entries() -> Checks:
    file = load("entries")
    held = [read_entry(unhex(entry)) for entry in file["held"]]
    for case in file["cases"]:
        group, name, data = Group(unhex(file["group"])), case.pop("name"), case.pop("entry")
        for entry in held:
            group.take(entry)
        try:
            entry = read_entry(unhex(data))
            group.take(entry)
            critical = next(it.critical for e, it in group.readings.items() if e.id == entry.id)
            found = {"outcome": "valid", "id": entry.id.hex(), "critical": critical}
        except Refused as fault:
            found = {"outcome": str(fault)}
        yield name, found, case
        if case["outcome"] == "valid":
            yield f"{name}: CDDL", entry_fits(unhex(data)), True


def bundles() -> Checks:
    return check_bundles(load("bundles")["cases"])


def describe_token(text: str) -> dict[str, object]:
    token = token_from_text(text)
    require(fits("token", from_text(text, "kininvite")))
    ids = {"group": token.group, "issuer": token.issuer, "invitation_id": token.invitation_id}
    return {name: value.hex() for name, value in ids.items()} | {"hosts": token.hosts}


def wire() -> Checks:
    file = load("wire")
    yield from check_frames(file["frames"])
    case = file["fingerprints"]
    nonces = [int(nonce, 16) for nonce in case["nonces"]]
    tips = [[unhex(tip) for tip in case[name]] for name in ("membership_tips", "message_tips")]
    found = fingerprints(nonces, unhex(case["group"]), tips[0], {unhex(case["author"]): tips[1]})
    yield "fingerprints", found, case["expect"]
    for case in file["tokens"]:
        yield "a token", attempt(describe_token, case["text"]), case["expect"]


def fixtures() -> Checks:
    """Files that a real node wrote, which are the only examples of local records."""
    for name in "format-1", "format-2", "format-2-devices":
        fixture = load_fixture(name)
        bundle, expected = Bundle(fixture.bundle), fixture.expected
        yield name, fixture.stated(bundle.state()), expected["state"]
        yield f"{name}: messages", bundle.messages(fixture.seed), expected["messages"]
        yield f"{name}: mark", bundle.opening.has_mark, bundle.group.is_in_format_2
    logs = sorted(FIXTURES.glob("*/folder/log"))
    log = [record for path in logs for record in records(path.read_bytes())]
    yield "entries: CDDL", all(entry_fits(data) for kind, data in log if kind == 1), True
    local = [data for kind, data in log if kind == 2]
    yield "local records: CDDL", all(fits("local-record", data) for data in local), True
    for number, table in enumerate(TABLES, 1):
        values = [r[2] for r in map(cbor2.loads, local) if r[0] == number and r[2] is not None]
        yield f"{table}: CDDL", {fits(f"{table}-value", value) for value in values}, {True}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors-only", action="store_true", help="read nothing outside spec/")
    suites = [keys, text, entries, bundles, wire, *check_format_2.SUITES, *check_keys.SUITES]
    suites += check_history.SUITES
    if not parser.parse_args().vectors_only:
        suites += [fixtures, check_keys.healed_fixture, check_history.compacted_fixture]
    passed = failed = 0
    for checks in suites:
        for name, found, expected in checks():
            if found == expected:
                passed += 1
            else:
                failed += 1
                print(f"{checks.__name__}: {name}\n  found    {found}\n  expected {expected}")
    print(f"{passed} passed, {failed} failed")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
