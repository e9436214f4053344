"""The recovery key of a phrase, as in accounts.md."""

import hashlib
import re

from mnemonic import Mnemonic

import crypto
from encoding import INVISIBLE, require

WORDS = 12


def account_of(typed: str) -> bytes:
    """The public half of the recovery key."""
    english, words = Mnemonic("english"), words_of(typed)
    require(set(words) <= set(english.wordlist), "unknown-word")
    require(len(words) == WORDS, "word-count")
    require(english.check(" ".join(words)), "checksum")
    seed = hashlib.pbkdf2_hmac("sha512", " ".join(words).encode(), b"mnemonic", 2048)
    return crypto.identity_of(crypto.derive("kinlog 2 recovery key", seed))


def words_of(typed: str) -> list[str]:
    clean = "".join(c.lower() if c.isascii() else c for c in typed if c not in INVISIBLE)
    words: list[tuple[int, str]] = []
    number = 0
    for digits, word in re.findall(r"([0-9]*)([^\W_]*)", clean):
        number = int(digits) if digits else number
        if word:
            words.append((number, word))
            number = 0
    is_numbered = sorted(number for number, _ in words) == list(range(1, len(words) + 1))
    return [word for _, word in (sorted(words) if is_numbered else words)]
