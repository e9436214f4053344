"""A member finishes an exclusion that the admin has abandoned. It runs four nodes on loopback."""

import asyncio
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from kinlog import Node, errors, events


async def story(alice: Node, bob: Node, carol: Node, dave: Node) -> None:
    club = await alice.create_group("book club")
    token = await club.invite(uses=3)
    bobs, carols, daves = [await node.join(token) for node in (bob, carol, dave)]
    print("Alice founded the group. Bob, Carol and Dave joined.")

    for node in (bob, carol, dave):
        await node.disconnect(alice.id)
    await bob.sync(alice.addresses[0])
    news = await bob.events(from_now=True)

    await club.exclude(dave.id, deferred=True)
    await alice.sync(bob.addresses[0])
    await alice.close()
    print("Alice excluded Dave, told only Bob, and was gone before she made a new key.")

    async for event in news:
        match event:
            case events.MemberExcluded(who=who) if who == dave.id:
                print("Bob heard of it, and stopped using the old key.")
            case events.Settled():
                print("Bob's watcher made a new key, and handed it over.")
                break

    message = await bobs.publish(b"Next month: Middlemarch")
    for name, node, group in (("Carol", carol, carols), ("Dave", dave, daves)):
        await node.sync(bob.addresses[0])
        try:
            print(f"{name} read: {(await group.message(message)).body.decode()}")
        except errors.NotFoundError:
            print(f"{name} got nothing.")


async def main(folder: Path) -> None:
    async def device(name: str, *, watcher: bool = False) -> Node:
        # Only Bob has a watcher, and nobody dials unasked, so that the story has one order.
        return await Node.open(
            folder / name,
            listen="127.0.0.1:0",
            discovery=False,
            watcher=watcher,
            watcher_timeout=timedelta(milliseconds=100),
        )

    async with (
        await device("alice") as alice,
        await device("bob", watcher=True) as bob,
        await device("carol") as carol,
        await device("dave") as dave,
    ):
        await story(alice, bob, carol, dave)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
