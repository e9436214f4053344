"""Events, and what cancelling or closing does to a stream."""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

import pytest
from support import Open, first

from kinlog import Node, Role, errors, events

T = TypeVar("T")


async def test_a_consumer_resumes_after_its_ack_across_a_restart(ann: Node, device: Open) -> None:
    club = await ann.create_group("club")
    for body in (b"one", b"two"):
        await club.publish(body)
    one = await first(events.NewMessage, await ann.events(consumer="app"))
    await ann.ack("app", one.cursor)
    await ann.close()

    ann = await device("ann")
    assert (await first(events.NewMessage, await ann.events(consumer="app"))).message.body == b"two"
    await ann.remove_consumer("app")
    assert await first(events.NewMessage, await ann.events(consumer="app")) == one


async def test_events_are_filtered_and_go_on_from_a_page(ann: Node, bob: Node) -> None:
    club, other = await ann.create_group("club"), await ann.create_group("other")
    await club.set_retention(timedelta(days=1))
    page = await anext(club.pages())
    await other.add(bob.id)
    await club.publish(b"hello")
    await club.add(bob.id, role=Role.READER)
    await club.set_retention(timedelta(days=2))

    types = [events.MemberAdded, events.RetentionChanged]
    stream = await ann.events(after=page.cursor, groups=[club.id], types=types)
    match [await anext(stream), await anext(stream)]:
        case [events.MemberAdded(who=bob.id, role=Role.READER), events.RetentionChanged() as last]:
            assert last.retention == timedelta(days=2)
        case seen:
            pytest.fail(f"{seen}")
    with pytest.raises(errors.BadCursorError):
        await bob.events(after=page.cursor)


async def take_impatiently(stream: AsyncIterator[T], count: int) -> list[T]:
    """Cancels waits after a random number of turns of the loop, and so at each of their steps."""
    items: list[T] = []
    dice = random.Random(1)
    cancelled = patience = 0
    while len(items) < count:
        patience += 1
        waiting = asyncio.ensure_future(anext(stream))
        for _ in range(dice.randint(1, patience)):
            time.sleep(0.002)  # noqa: ASYNC251 - Rust's threads get ahead of the loop.
            await asyncio.sleep(0)
        cancelled += waiting.cancel()
        with suppress(asyncio.CancelledError):
            items.append(await waiting)
            patience = 0
    assert cancelled > 0
    return items


async def test_cancelling_a_wait_loses_no_event_and_no_message(ann: Node) -> None:
    club = await ann.create_group("club")
    # There are more than are taken, so that a loss shows as the wrong ones and not as a hang.
    sent = [await club.publish(b"") for _ in range(100)]
    seen = await take_impatiently(await ann.events(types=[events.NewMessage]), 20)
    assert [it.message.id for it in seen if isinstance(it, events.NewMessage)] == sent[:20]
    assert [it.id for it in await take_impatiently(club.messages(), 100)] == sent


async def test_closing_ends_the_streams_that_wait(ann: Node) -> None:
    club = await ann.create_group("club")
    holders = await club.holders(await club.publish(b"hello"))
    assert await anext(holders) == set()
    streams: list[AsyncIterator[object]] = [
        holders,
        await ann.events(from_now=True),
        await ann.changes(),
    ]
    waits = asyncio.gather(*(anext(stream, "ended") for stream in streams))
    await ann.close()
    assert await waits == ["ended"] * 3
    with pytest.raises(errors.ClosedError):
        await club.status()


async def test_an_interrupt_ends_a_wait_as_swift_needs(ann: Node) -> None:
    stream = await ann._raw.events()
    waiting = asyncio.create_task(stream.ffi_wait())
    await asyncio.sleep(0)
    stream.ffi_interrupt()
    assert await waiting
    assert stream.ffi_take() is None
