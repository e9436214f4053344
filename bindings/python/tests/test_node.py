"""Opening, secrets and bad arguments."""

import asyncio
import copy
import pickle
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from support import Open

from kinlog import DeviceLinkToken, Identity, Node, Phrase, Role, Token, errors, events


async def test_a_keystores_identity_opens_its_folder_and_is_not_written_there(
    tmp_path: Path,
) -> None:
    identity = Identity.generate()
    async with await Node.open(tmp_path, identity=identity) as node:
        club = await node.create_group("club")
        with pytest.raises(errors.LockedError):
            await Node.open(tmp_path, identity=identity)
    for other in (None, Identity.generate()):
        with pytest.raises(errors.BadIdentityError):
            await Node.open(tmp_path, identity=other)
    async with await Node.open(
        tmp_path, identity=Identity.from_seed(identity.expose_seed())
    ) as node:
        assert node.id == identity.id
        assert [group.id for group in await node.groups()] == [club.id]


async def test_a_cancelled_open_frees_the_folder(tmp_path: Path) -> None:
    for turns in range(1, 8):
        opening = asyncio.create_task(Node.open(tmp_path))
        for _ in range(turns):
            await asyncio.sleep(0)
            time.sleep(0.1)  # noqa: ASYNC251 - Rust's threads get ahead of the loop.
        opening.cancel()
        with suppress(asyncio.CancelledError):
            await (await opening).close()
        async with await Node.open(tmp_path) as node:
            assert await node.groups() == []


async def test_a_node_that_is_dropped_frees_its_folder(tmp_path: Path) -> None:
    node = await Node.open(tmp_path)
    identity = node.id
    await node.create_group("club")
    del node
    async with await Node.open(tmp_path) as node:
        assert node.id == identity


async def test_secrets_are_not_shown_pickled_or_freed_twice(ann: Node) -> None:
    identity, phrase = Identity.generate(), Phrase.generate()
    link = await (await ann.create_account(phrase)).invite()
    club = await ann.create_group("club")
    token, key = await club.invite(), await club.write_key("photos")
    shown = {
        identity: f"<Identity {identity.id}>",
        phrase: "<Phrase>",
        link: f"<DeviceLinkToken {link.id}>",
        token: f"<Token {token.id}>",
        key: f"<Key {key.epoch}>",
    }
    for secret, text in shown.items():
        assert repr(secret) == str(secret) == text
        assert copy.deepcopy(secret) is secret
        with pytest.raises(TypeError):
            pickle.dumps(secret)

    for parse, text in [
        (Token.parse, token.expose()[:-1]),
        (DeviceLinkToken.parse, token.expose()),
        (Phrase.parse, " ".join(phrase.expose_words()[:-1])),
    ]:
        with pytest.raises(errors.InvalidArgumentError) as raised:
            parse(text)
        assert text[12:40] not in str(raised.value)


async def test_bad_arguments_are_named(ann: Node, device: Open) -> None:
    club = await ann.create_group("club")
    calls: list[tuple[str, Callable[[], Awaitable[object]]]] = [
        ("not the id of a group", lambda: ann.group(ann.id)),
        ("mistyped", lambda: club.add(ann.id[:-1])),
        ("mistyped", lambda: club.add("kincard1qqqq")),
        ("mistyped", lambda: club.exclude(ann.id[:-1])),
        ("mistyped", lambda: device("bob", accept_from=[ann.id[:-1]])),
        ("out of range for the number of uses", lambda: club.invite(uses=-1)),
        ("out of range for the number of copies", lambda: club.set_replicas([], copies=70_000)),
        ("the limit on", lambda: club.publish(bytes(2_000_000))),
        ("topic", lambda: club.publish(b"", topic="")),
        ("minute", lambda: club.set_retention(timedelta(seconds=1))),
        ("timeout", lambda: device("bob", watcher_timeout=timedelta.max)),
        ("no kind of event", lambda: ann.events(types=[events.Event])),
        ("leave|exclude|role|reader", lambda: club.add(Identity.generate().id, role=Role.FORMER)),
    ]
    for text, call in calls:
        with pytest.raises(errors.InvalidArgumentError, match=text):
            await call()
    with pytest.raises(TypeError, match=r"expected a kinlog\.Token, not str"):
        await ann.join("text")  # type: ignore[arg-type]
    with pytest.raises(ValueError, match="32 bytes, not 3"):
        Identity.from_seed(b"abc")
    with pytest.raises(errors.NoAddressError):
        await device("bob", listen=ann.addresses[0].split("@")[1])
