"""Sync frames and fingerprints, as in sync.md."""

from typing import Any

import cbor2
from blake3 import blake3

import crypto
from cards import read_request
from encoding import decode, require, sized
from shapes import fits

FRAME_BYTES = 9 << 20
FRAME_ENTRIES = 2048
FRAME_RECORDS = 16
RECORD_BYTES = 2656
BATCH, OFFER, SUMMARY, EXPAND, ADDRESSES = 7, 9, 15, 16, 22
JOIN, DECIDED, RECOVERABLE, HORIZON, RECEIPTS = 23, 25, 27, 28, 29
LAST_CODE = 30
FRAME_RECEIPTS = RECEIPT_TIPS = 16
HORIZON_LOGS = 1024
LINK_GROUPS = 16_384


def unpack(packed: bytes, most: int) -> list[bytes]:
    items = []
    while packed:
        end = 4 + int.from_bytes(packed[:4])
        items.append(packed[4:end])
        require(end <= len(packed) and len(items) <= most)
        packed = packed[end:]
    return items


def check_record(data: bytes) -> None:
    require(fits("address-record", data))
    member, expires, hosts, signature = decode(data, RECORD_BYTES).values()
    require(len(hosts) <= 8 and all(len(host.encode()) <= 300 for host in hosts))
    hashed = crypto.digest(cbor2.dumps([member, expires, hosts]))
    require(crypto.is_signed(member, b"kinlog 2 address record signature", hashed, signature))


def check_receipt(receipt: dict[int, Any], frame_group: bytes) -> None:
    group, author, holder, held, signature = receipt.values()
    tips, horizon = held.values()
    require(group == frame_group and 1 <= len(tips) <= RECEIPT_TIPS and len(horizon[1]) <= 1)
    hashed = crypto.digest(cbor2.dumps([group, author, holder, held]))
    require(crypto.is_signed(holder, b"kinlog 2 receipt signature", hashed, signature))


def is_frame(data: bytes) -> bool:
    _, (code, *fields) = decode(data, FRAME_BYTES)
    if code > LAST_CODE:
        return True
    require(fits("frame", data))
    if code in (BATCH, OFFER):
        unpack(fields[1], FRAME_ENTRIES)
    elif code in (SUMMARY, EXPAND):
        digits = f"{fields[0][1]:x}"
        require(digits.startswith("1") and len(digits) <= 15)
    elif code == ADDRESSES:
        for record in unpack(fields[1], FRAME_RECORDS):
            check_record(record)
    elif code == JOIN:
        require(read_request(fields[0]).is_signed)
    elif code == DECIDED:
        require(fields[1] in (0, 1, *([2, refusal] for refusal in range(10))))
    elif code == RECOVERABLE:
        require(len(fields[0]) <= LINK_GROUPS)
    elif code == HORIZON:
        require(len(fields[1][1]) <= HORIZON_LOGS)
    elif code == RECEIPTS:
        require(len(fields[1]) <= FRAME_RECEIPTS)
        for receipt in fields[1]:
            check_receipt(receipt, fields[0])
    return True


def recovery_key(frame: bytes, sender: bytes, receiver: bytes) -> bytes:
    """The key for which the sender of a `Recover` has proved to the receiver that it acts."""
    _, (_, proof) = decode(frame, FRAME_BYTES)
    key, signature = proof.values()
    hashed = crypto.derive("kinlog 2 recovery", sender, receiver)
    require(crypto.is_signed(key, crypto.RECOVERY_SIGNATURE, hashed, signature))
    return sized(key)


def fingerprints(
    nonces: list[int], group: bytes, membership: list[bytes], logs: dict[bytes, list[bytes]]
) -> dict[str, str]:
    """The fingerprint in each scope of a part that holds one group, or all of its authors."""

    def listed(name: bytes, tips: list[bytes]) -> bytes:
        return name + len(tips).to_bytes(8) + b"".join(sorted(tips))

    key = crypto.derive("kinlog 2 fingerprint key", (nonces[0] ^ nonces[1]).to_bytes(8))
    authors = b"".join(listed(author, logs[author]) for author in sorted(logs))
    hashed = {
        "memberships": listed(group, membership),
        "messages": group + len(logs).to_bytes(8) + authors,
        "logs": authors,
    }
    return {scope: blake3(data, key=key).hexdigest(16) for scope, data in hashed.items()}
