"""Links, offers, replicas and delivery."""

import asyncio
from datetime import timedelta

import pytest
from support import Open, bodies, first

from kinlog import FaultKind, Identity, Node, PeerState, Phrase, changes, errors


async def test_an_offer_is_announced_and_then_accepted_or_declined(ann: Node, bob: Node) -> None:
    wanted, unwanted = await ann.create_group("a"), await ann.create_group("b")
    news = await bob.changes()
    await ann.connect(bob.addresses[0])
    for group in (wanted, unwanted):
        await group.add(bob.id)
        assert (await first(changes.Offered, news)).group == group.id
    await bob.decline(unwanted.id)
    assert [(it.group, it.name, it.by) for it in await bob.offers()] == [(wanted.id, "a", ann.id)]
    joined = await bob.accept(wanted.id)
    assert joined is not None
    assert (await joined.status()).has_key


async def test_a_link_outlives_a_change_of_network_and_ends_on_request(
    ann: Node, device: Open
) -> None:
    phone = await device("phone", listen=None, low_power=True, accept_from=[ann.id])
    club = await ann.create_group("club")
    await club.add(phone.id)
    await phone.connect(ann.addresses[0])
    await phone.network_changed()
    await club.publish(b"hello")
    await club.confirmed()
    assert await bodies(await phone.group(club.id)) == [b"hello"]
    [link] = await phone.connections()
    assert (link.peer, link.address) == (ann.id, ann.addresses[0])

    news = await ann.changes()
    await phone.disconnect(ann.id)
    while (await first(changes.ConnectionChanged, news)).state != PeerState.OFFLINE:
        pass
    await club.publish(b"unheard")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(club.confirmed(), 0.05)


async def test_a_receipt_comes_through_a_replica(ann: Node, device: Open) -> None:
    replica = await device("replica", replica_for=ann.id)
    bob = await device("bob", listen=None, receipts=True)
    club = await ann.create_group("club")
    await club.set_replicas(replica.addresses, copies=1)
    assert [it.address for it in await club.replicas()] == replica.addresses
    bobs = await bob.join(await club.invite())
    await bob.disconnect(ann.id)

    async for holders in await club.holders(await club.publish(b"hello")):
        if holders == {replica.id, bob.id}:
            break
    assert await bodies(bobs) == [b"hello"]


async def test_a_newcomer_waits_at_a_replica_until_a_member_is_back(device: Open) -> None:
    ann = await device("ann", listen=None, watcher_timeout=timedelta(milliseconds=50))
    replica = await device("replica", replica_for=[ann.id])
    club = await ann.create_group("club")
    await club.set_replicas(replica.addresses, copies=1)
    token = await club.invite()
    await ann.sync(replica.addresses[0])
    await ann.close()

    bob = await device("bob", listen=None)
    with pytest.raises(errors.JoinPendingError):
        await bob.join(token)
    assert await bob._raw.joined(token.group, timedelta(milliseconds=1)) is None
    await device("ann", listen=None, watcher_timeout=timedelta(milliseconds=50))
    assert (await bob.joined(token.group)).id == club.id


async def test_a_quota_shows_as_a_fault(ann: Node, device: Open) -> None:
    bob = await device("bob", group_quota=10_000)
    club = await ann.create_group("club")
    await bob.join(await club.invite())
    assert await bob.faults() == []
    await club.publish(bytes(50_000))
    await bob.sync(ann.addresses[0])
    [fault] = await bob.faults()
    assert (fault.kind, fault.group) == (FaultKind.OVER_QUOTA, club.id)
    assert await bob.accept_loss() == []


async def test_an_account_names_replicas(ann: Node, bob: Node) -> None:
    account = await ann.create_account(Phrase.generate())
    await account.set_replicas(bob.addresses, copies=1)
    assert [it.address for it in await account.replicas()] == bob.addresses


async def test_the_wrong_peer_is_a_network_error(ann: Node, bob: Node) -> None:
    with pytest.raises(errors.NetworkError):
        await ann.sync(bob.addresses[0].replace(bob.id, Identity.generate().id))
