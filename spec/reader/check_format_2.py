"""Runs the reader over the vectors in vectors/format-2/."""

from typing import Any

import crypto
from cards import card_from_text, link_token_from_text, read_request, token_from_text
from encoding import Refused, decode, from_text
from entries import ENTRY_BYTES, read_entry
from frames import recovery_key
from group import Group
from phrase import account_of
from roster import Roster
from shapes import entry_fits, fits
from vectors import Checks, attempt, check_bundles, check_frames, load, unhex


def accounts_2() -> Checks:
    file = load("format-2/accounts")
    for case in file["phrases"]:
        try:
            found: tuple[str, str | None] = "valid", account_of(case["text"]).hex()
        except Refused as fault:
            found = str(fault), None
        yield case["name"], found, (case["outcome"], case["account"])
    for case in file["cards"]:
        chain = attempt(lambda it: [key.hex() for key in card_from_text(it).chain], case["text"])
        yield case["name"], chain, case["chain"]
        yield f"{case['name']}: CDDL", fits("card", from_text(case["text"], "kincard")), True


def entries_2() -> Checks:
    return check_entries(load("format-2/entries"))


def check_entries(file: Any) -> Checks:
    held = [read_entry(unhex(entry)) for entry in file["held"]]
    for case in file["cases"]:
        group, name, data = Group(unhex(file["group"])), case["name"], unhex(case["entry"])
        for entry in held:
            group.take(entry)
        try:
            group.take(entry := read_entry(data))
            outcome = "inert" if group.readings[entry].inert else "valid"
        except Refused as fault:
            outcome = str(fault)
        found = outcome, Roster(group).needs_upgrade()
        yield name, found, (case["outcome"], case["upgrade_needed"])
        if case["outcome"] == "valid":
            yield f"{name}: CDDL", entry_fits(data), True


def bundles_2() -> Checks:
    return check_bundles(load("format-2/bundles")["cases"])


def describe_token(text: str) -> dict[str, object]:
    is_link = text.startswith("kinlink")
    account, token = link_token_from_text(text) if is_link else (None, token_from_text(text))
    return {
        "account": account and account.hex(),
        "group": token.group.hex(),
        "issuer": token.issuer.hex(),
        "hosts": token.hosts,
        "invite": token.invite and token.invite.hex(),
        "peers": [[peer.hex(), host] for peer, host in token.peers],
        "invitation_id": token.invitation_id.hex(),
        "wants_key": token.wants_key,
        "key": token.invite and crypto.invitation_key(token.secret).hex(),
    }


def wire_2() -> Checks:
    file = load("format-2/wire")
    for case in file["requests"]:
        data = unhex(case["request"])
        request = read_request(decode(data, ENTRY_BYTES))
        yield case["name"], (request.hash.hex(), request.is_signed), (case["hash"], case["signed"])
        yield f"{case['name']}: CDDL", fits("request", data), True
    for case in file["tokens"]:
        yield case["name"], attempt(describe_token, case["text"]), case["expect"]
        if case["expect"]:
            is_link = bool(case["expect"]["account"])
            rule, prefix = ("link-token", "kinlink") if is_link else ("token", "kininvite")
            yield f"{case['name']}: CDDL", fits(rule, from_text(case["text"], prefix)), True
    yield from check_frames(file["frames"])
    for case in file["proofs"]:
        key = attempt(recovery_key, *(unhex(case[it]) for it in ("frame", "sender", "receiver")))
        yield case["name"], key, case["key"] and unhex(case["key"])


SUITES = [accounts_2, entries_2, bundles_2, wire_2]
