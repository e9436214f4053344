"""Cards, requests and tokens, as in people.md and invitations.md."""

from itertools import pairwise
from typing import Any, NamedTuple

import crypto
from encoding import decode, encode, exactly, fields, from_text, items, require, sized, uint

ENDORSEMENTS = 16
TEXT_BYTES = 2000
TOKEN_BYTES = 620


class Card(NamedTuple):
    chain: list[bytes]
    is_valid: bool

    @property
    def account(self) -> bytes:
        return self.chain[0]

    @property
    def device(self) -> bytes:
        return self.chain[-1]


class Request(NamedTuple):
    group: bytes
    invite: bytes
    key: bytes
    # The bearer's chain, which for a bare id is that id alone.
    chain: list[bytes]
    hash: bytes
    is_signed: bool
    device_key: bytes | None


class Token(NamedTuple):
    group: bytes
    issuer: bytes
    hosts: list[str]
    secret: bytes
    invite: bytes | None
    peers: list[tuple[bytes, str]]
    wants_key: bool

    @property
    def invitation_id(self) -> bytes:
        return self.invite[:16] if self.invite else crypto.invitation_id(self.secret)


def read_card(value: Any) -> Card:
    account, through, holder, consent = fields(value, 4)
    endorsements = [fields(endorsement, 2) for endorsement in [*items(through), holder]]
    chain = [sized(account), *(sized(device) for device, _ in endorsements)]
    signatures = [sized(signature, 64) for _, signature in endorsements]

    def is_signed(by: bytes, context: bytes, device: bytes, signature: bytes) -> bool:
        hashed = crypto.derive("kinlog 2 card", account, device)
        return crypto.is_signed(by, context, hashed, signature)

    is_valid = (
        is_signed(chain[-1], crypto.CONSENT_SIGNATURE, chain[-1], sized(consent, 64))
        and len(endorsements) <= ENDORSEMENTS
        and account not in chain[1:]
        and all(
            is_signed(by, crypto.ENDORSEMENT_SIGNATURE, device, signature)
            for (by, device), signature in zip(pairwise(chain), signatures, strict=True)
        )
    )
    return Card(chain, is_valid)


def card_from_text(text: str) -> Card:
    card = read_card(decode(from_text(text, "kincard"), TEXT_BYTES))
    require(card.is_valid, "text")
    return card


def read_request(value: Any) -> Request:
    claim, by_token, by_bearer = fields(value, 3)
    group, invite, key, nonce, bearer, *rest = fields(claim, 6 if 5 in exactly(dict, claim) else 5)
    device_key = sized(rest[0]) if rest else None
    sized(nonce, 24)
    has_card, who = items(bearer, 2)
    chain, is_valid = read_card(who) if uint(has_card, 1) else ([sized(who)], True)
    is_valid = is_valid and (device_key is None or crypto.is_valid(device_key))
    hashed = crypto.derive("kinlog 2 request to join", encode(claim))
    signers = [(sized(key), sized(by_token, 64)), (chain[-1], sized(by_bearer, 64))]
    is_signed = is_valid and all(
        crypto.is_signed(signer, crypto.REQUEST_SIGNATURE, hashed, signature)
        for signer, signature in signers
    )
    return Request(sized(group), sized(invite), key, chain, hashed, is_signed, device_key)


def read_token(value: Any) -> Token:
    wants_key = 5 in exactly(dict, value)
    require(value.pop(5, True) is True)
    group, issuer, hosts, secret, *rest = fields(value, 5 if 4 in value else 4)
    invite, peers = fields(rest[0], 2) if rest else (None, [])
    pairs = [items(peer, 2) for peer in items(peers)]
    return Token(
        group=sized(group),
        issuer=sized(issuer),
        hosts=[exactly(str, host) for host in items(hosts)],
        secret=sized(secret),
        invite=sized(invite) if rest else None,
        peers=[(sized(peer), exactly(str, host)) for peer, host in pairs],
        wants_key=wants_key,
    )


def token_from_text(text: str) -> Token:
    return read_token(decode(from_text(text, "kininvite"), TOKEN_BYTES))


def link_token_from_text(text: str) -> tuple[bytes, Token]:
    """The account, and the token for its group."""
    account, token = fields(decode(from_text(text, "kinlink"), TEXT_BYTES), 2)
    return sized(account), read_token(token)
