"""What the tests share."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from kinlog import Group, Node

T = TypeVar("T")

Open = Callable[..., Awaitable[Node]]


async def first(kind: type[T], stream: AsyncIterator[object]) -> T:
    async for item in stream:
        if isinstance(item, kind):
            return item
    raise AssertionError(f"the stream ended with no {kind.__name__}")


async def bodies(group: Group, topic: str | None = None) -> list[bytes]:
    return [message.body async for message in group.messages(topic=topic)]
