"""Accounts, with their devices."""

import pytest
from support import Open, bodies

from kinlog import DeviceLinkToken, Node, Phrase, errors


async def test_a_linked_device_gets_the_groups_and_the_phrase_removes_it(
    ann: Node, device: Open
) -> None:
    assert await ann.account() is None
    phrase = Phrase.generate()
    account = await ann.create_account(phrase)
    club = await ann.create_group("club")
    phone = await device("phone")
    token = DeviceLinkToken.parse((await account.invite()).expose())
    assert (await phone.join_account(token)).id == account.id == token.account == phrase.account
    assert [group.id for group in await phone.groups()] == [club.id]
    assert [(it.id, it.is_this) for it in await account.devices()] == [
        (ann.id, True),
        (phone.id, False),
    ]

    with pytest.raises(errors.WrongPhraseError):
        await account.remove_devices(phone.id, phrase=Phrase.generate())
    [removal] = await account.remove_devices(phone.id, phrase=phrase)
    assert (removal.group, removal.removed) == (club.id, (phone.id,))
    assert (removal.binding, removal.failure) == (True, None)
    assert [person.devices for person in await club.people()] == [(ann.id,)]


async def test_the_phrase_recovers_a_person_who_was_added_by_card(ann: Node, device: Open) -> None:
    phrase = Phrase.generate()
    lost = await device("lost")
    card = await (await lost.create_account(phrase)).card()
    await lost.close()
    club = await ann.create_group("club")
    await club.add(card)
    await club.publish(b"hello")

    new = await device("new")
    typed = Phrase.parse(" ".join(phrase.expose_words()).upper())
    recovered = await new.recover(typed, ann.addresses)
    assert [(it.group, it.removed) for it in recovered.groups] == [(club.id, (lost.id,))]
    await club.repair()
    await new.sync(ann.addresses[0])
    assert await bodies(await new.group(club.id)) == [b"hello"]

    assert (await club.remove_devices(new.id)).members == (new.id,)
