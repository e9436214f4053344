"""Nodes on loopback, which are closed after each test."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import pytest
from support import Open

from kinlog import Node


@pytest.fixture
async def device(tmp_path: Path) -> AsyncIterator[Open]:
    async with AsyncExitStack() as stack:

        async def open_node(name: str, **options: Any) -> Node:
            options = {"listen": "127.0.0.1:0", "discovery": False, **options}
            return await stack.enter_async_context(await Node.open(tmp_path / name, **options))

        yield open_node


@pytest.fixture
async def ann(device: Open) -> Node:
    return await device("ann")


@pytest.fixture
async def bob(device: Open) -> Node:
    return await device("bob")
