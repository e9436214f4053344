"""Groups, messages, history and keys."""

from datetime import UTC, timedelta

import pytest
from support import Open, bodies

from kinlog import Identity, Node, Role, Token, errors


async def test_an_invitation_admits_in_its_role_until_it_is_revoked(
    ann: Node, bob: Node, device: Open
) -> None:
    club = await ann.create_group("club")
    await club.publish(b"before")
    token = await club.invite(role=Role.READER, uses=2, expires=timedelta(hours=1))
    bobs = await bob.join(Token.parse(token.expose()))
    assert bobs.id == token.group == club.id
    assert await bodies(bobs) == [b"before"]
    with pytest.raises(errors.RefusedError, match="a reader cannot publish"):
        await bobs.publish(b"hello")

    [invitation] = await club.invitations()
    assert (invitation.id, invitation.uses_left, invitation.ended) == (token.id, 1, False)
    await ann.revoke_invitation(token.id)
    with pytest.raises(errors.TokenRefusedError, match="revoked"):
        await (await device("carol")).join(token)


async def test_roles_names_and_exclusions(ann: Node) -> None:
    club = await ann.create_group("club")
    bob, carol = Identity.generate().id, Identity.generate().id
    assert set((await club.add(bob, carol)).devices) == {bob, carol}
    await club.promote(bob, role=Role.ADMIN)
    await club.demote(carol, role=Role.READER)
    roles = {member.id: member.role for member in await club.members()}
    assert roles == {ann.id: Role.ADMIN, bob: Role.ADMIN, carol: Role.READER}

    await club.rename("book club")
    assert (await club.exclude(carol, deferred=True)).members == (carol,)
    assert not (await club.status()).settled
    assert await club.repair() > 0
    status = await club.status()
    assert (status.name, status.settled, status.members) == ("book club", True, 2)

    await club.leave()
    with pytest.raises(errors.NotMemberError):
        await club.publish(b"hello")
    await ann.forget(club.id)
    assert await ann.groups() == []


async def test_messages_come_by_topic_in_either_order_and_over_pages(ann: Node) -> None:
    club = await ann.create_group("club")
    [empty] = [page async for page in club.pages()]
    assert empty.messages == ()

    photos = [bytes([number]) * 60_000 for number in range(40)]
    for photo in photos:
        await club.publish(photo, topic="photo")
    rules = await club.publish(b"rules", topic="pin", as_admin=True, once="pin 1")
    assert await club.publish(b"rules", topic="pin", as_admin=True, once="pin 1") == rules

    assert await bodies(club) == [*photos, b"rules"]
    assert await bodies(club, "pin") == [b"rules"]
    pages = [page async for page in club.pages(topic="photo", newest_first=True)]
    assert len(pages) > 1
    assert [message.body for page in pages for message in page.messages] == photos[::-1]
    message = await club.message(rules)
    assert (message.author, message.topic, message.as_admin) == (ann.id, "pin", True)
    assert message.time.tzinfo == UTC


async def test_retention_and_erasing(ann: Node) -> None:
    club = await ann.create_group("club", retention=timedelta(days=30))
    message = await club.message(await club.publish(b"soon gone"))
    assert message.expires is not None
    assert abs(message.expires - message.time - timedelta(days=30)) < timedelta(days=1)

    await club.set_retention(None)
    await club.keep(timedelta(days=7))
    status = await club.status()
    assert (status.retention, status.keep) == (None, timedelta(days=7))

    await club.publish(b"for good")
    assert await club.visible_message(message.id) == message
    assert await club.erase(message.id) == 1
    assert await club.visible_message(message.id) is None
    assert await bodies(club) == [b"for good"]
    with pytest.raises(errors.UnreadableError, match="erased"):
        await club.message(message.id)
    assert await club.erase_from(ann.id) == 1
    await ann.compact()
    assert await bodies(club) == []


async def test_members_share_keys_but_not_those_from_before_they_joined(
    ann: Node, bob: Node
) -> None:
    club = await ann.create_group("club", share_history=False)
    early = await club.write_key("photos")
    bobs = await bob.join(await club.invite())
    key = await club.write_key("photos")
    assert (await bobs.read_key(key.epoch, "photos")).expose() == key.expose()
    assert (await bobs.read_key(key.epoch, "other")).expose() != key.expose()
    with pytest.raises(errors.UnreadableError):
        await bobs.read_key(early.epoch, "photos")
    with pytest.raises(errors.NotAdminError):
        await bobs.exclude(ann.id)

    await bobs.heal()
    assert (await bobs.write_key("photos")).epoch != key.epoch
