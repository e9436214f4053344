"""Programs that end with a node open. Usage: endings.py NAME DIRECTORY"""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable

# This is registered first, so it runs after kinlog's own exit handler.
late_handlers: list[Callable[[], object]] = []
atexit.register(lambda: [handler() for handler in late_handlers])

from kinlog import Group, Node, errors  # noqa: E402

kept: list[object] = []


async def start() -> tuple[Node, Group]:
    node = await Node.open(sys.argv[2], listen="127.0.0.1:0")
    group = await node.create_group("club")
    kept.extend((node, group))
    return node, group


async def drain(stream: AsyncIterator[object]) -> None:
    async for _ in stream:
        pass


async def write(group: Group) -> None:
    while True:
        await group.publish(b"hello")


async def start_waiting() -> None:
    node, _ = await start()
    kept.append(asyncio.create_task(drain(await node.changes())))
    await node.groups()


async def start_busy() -> None:
    node, group = await start()
    kept.append(asyncio.create_task(drain(await node.events())))
    kept.extend(asyncio.create_task(write(group)) for _ in range(8))
    await group.publish(b"hello")


def left_open() -> None:
    asyncio.run(start())


def stream_waiting() -> None:
    asyncio.run(start_waiting())


def loop_abandoned() -> None:
    asyncio.new_event_loop().run_until_complete(start_busy())


def daemon_thread() -> None:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(start_busy(), loop).result()


def closed_at_exit() -> None:
    node, _ = asyncio.run(start())
    late_handlers.append(lambda: asyncio.run(node.close()))


def forked() -> None:
    node, _ = asyncio.run(start())
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    try:
        asyncio.run(node.groups())
    except errors.UnexpectedError as error:
        sys.exit(0 if "fork" in str(error) else 1)
    sys.exit(1)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
