"""The calls on one group."""

from collections.abc import AsyncIterator, Iterable
from datetime import timedelta

from ._bridge import Handle, Stream, call, lift, lift_all, lower_role, strings
from ._ffi import kinlog_ffi as ffi
from ._secrets import Key, Token
from ._values import (
    Added,
    Excluded,
    Invitation,
    Member,
    Message,
    Page,
    Person,
    Replica,
    Role,
    Status,
)


class Group(Handle[ffi.Group]):
    """One group on one node. It comes from a `Node`.

    Where a call concerns people, the id of any of a person's devices names that person.
    """

    @property
    def id(self) -> str:
        """The group's id."""
        return self._raw.id()

    # The roster

    async def status(self) -> Status:
        """Its name, and whether it is settled."""
        return lift(Status, await call(self._raw.status()))

    async def people(self) -> list[Person]:
        """The present people, longest-standing first."""
        return lift_all(Person, await call(self._raw.people()))

    async def members(self) -> list[Member]:
        """The present devices, longest-standing first."""
        return lift_all(Member, await call(self._raw.members()))

    async def add(self, *who: str, role: Role = Role.MEMBER) -> Added:
        """Adds people by their ids or their cards. Only an admin may."""
        return lift(Added, await call(self._raw.add(list(who), lower_role(role))))

    async def promote(self, *who: str, role: Role) -> None:
        """Raises people to a role, unless they have a higher one. Only an admin may."""
        await call(self._raw.promote(list(who), lower_role(role)))

    async def demote(self, *who: str, role: Role) -> None:
        """Lowers people to a role, as long as one admin remains. Only an admin may."""
        await call(self._raw.demote(list(who), lower_role(role)))

    async def exclude(
        self,
        *who: str,
        sync_first: timedelta | None = None,
        keep_messages: bool = False,
        keep_invitations: bool = False,
        deferred: bool = False,
    ) -> Excluded:
        """Excludes people with all their devices, and makes a new key. Only an admin may.

        Args:
            sync_first: First sync with the other peers for at most this long.
            keep_messages: Do not withdraw their messages that this node has not heard of.
            keep_invitations: Leave open the invitations with several uses.
            deferred: Write only the exclusion, and leave the new key to a watcher.
        """
        options = ffi.ExcludeOptions(
            sync_first=sync_first,
            keep_messages=keep_messages,
            keep_invitations=keep_invitations,
            deferred=deferred,
        )
        return lift(Excluded, await call(self._raw.exclude(list(who), options)))

    async def remove_devices(
        self,
        *who: str,
        sync_first: timedelta | None = None,
        keep_messages: bool = False,
        keep_invitations: bool = False,
        deferred: bool = False,
    ) -> Excluded:
        """As `exclude`, for single devices. Only an admin may remove another person's."""
        options = ffi.ExcludeOptions(
            sync_first=sync_first,
            keep_messages=keep_messages,
            keep_invitations=keep_invitations,
            deferred=deferred,
        )
        return lift(Excluded, await call(self._raw.remove_devices(list(who), options)))

    async def leave(self) -> None:
        """Leaves the group, with all of this person's devices."""
        await call(self._raw.leave())

    async def rename(self, name: str) -> None:
        """Gives the group another name, which is not secret. Only an admin may."""
        await call(self._raw.rename(name))

    async def invite(
        self, *, role: Role = Role.MEMBER, uses: int = 1, expires: timedelta = timedelta(days=7)
    ) -> Token:
        """Makes a token for `Node.join`. Only an admin may."""
        return Token._wrap(await call(self._raw.invite(lower_role(role), uses, expires)))

    async def invitations(self) -> list[Invitation]:
        """The invitations to this group, ended ones too."""
        return lift_all(Invitation, await call(self._raw.invitations()))

    # Messages

    async def publish(
        self,
        body: bytes,
        *,
        topic: str | None = None,
        as_admin: bool = False,
        once: str | None = None,
    ) -> str:
        """Encrypts a message for the present members, and returns its id.

        Args:
            topic: A name under which `messages` finds it without reading the others.
            as_admin: Mark it as an admin's. It is withdrawn if this person turns out not to be one.
            once: Of all calls with this key only the first publishes, so it is safe to try again.
        """
        return await call(self._raw.publish(bytes(memoryview(body)), topic, as_admin, once))

    def messages(
        self, *, topic: str | None = None, newest_first: bool = False
    ) -> AsyncIterator[Message]:
        """The messages that show now and can be read, or only those of a topic."""
        pages = self._raw.pages(topic, newest_first)
        return Stream(pages, lambda page: lift_all(Message, page.messages))

    def pages(self, *, topic: str | None = None, newest_first: bool = False) -> AsyncIterator[Page]:
        """As `messages`, a page at a time. There is at least one page, which may be empty."""
        return Stream(self._raw.pages(topic, newest_first), lambda page: [lift(Page, page)])

    async def message(self, id: str) -> Message:
        """One message, whether it shows or has been withdrawn."""
        return lift(Message, await call(self._raw.message(id)))

    async def visible_message(self, id: str) -> Message | None:
        """One message, unless it is withdrawn, has ended, cannot be read or has not arrived."""
        raw = await call(self._raw.visible_message(id))
        return None if raw is None else lift(Message, raw)

    async def holders(self, id: str) -> AsyncIterator[frozenset[str]]:
        """The other members and replicas that hold a message: now, and after each change."""
        return Stream(await call(self._raw.holders(id)), lambda peers: [frozenset(peers)])

    async def confirmed(self) -> None:
        """Waits until enough other peers hold all that this node has written, however long."""
        await call(self._raw.confirmed(None))

    async def set_retention(self, retention: timedelta | None) -> None:
        """Has later messages expire after so long, or last for good. Only an admin may."""
        await call(self._raw.set_retention(retention))

    async def keep(self, limit: timedelta | None) -> None:
        """Has this node alone keep only the messages of so long a time, or all."""
        await call(self._raw.keep(limit))

    async def erase(self, *ids: str) -> int:
        """Erases messages for everyone, and counts them. Only an admin may erase others'."""
        return await call(self._raw.erase(list(ids)))

    async def erase_from(self, *who: str) -> int:
        """As `erase`, for all of some people's messages that this node holds."""
        return await call(self._raw.erase_from(list(who)))

    # Keys and replicas

    async def write_key(self, label: str) -> Key:
        """The key under which to encrypt data now. Each label has its own. Ask for each write."""
        return Key._wrap(await call(self._raw.write_key(label)))

    async def read_key(self, epoch: str, label: str) -> Key:
        """The key that `write_key` gave any member for this epoch and label."""
        return Key._wrap(await call(self._raw.read_key(epoch, label)))

    async def heal(self) -> None:
        """Replaces this device's key and the group's, so that copied secrets open nothing new."""
        await call(self._raw.heal())

    async def repair(self) -> int:
        """Does now what the watcher would do later, and returns how many entries that wrote."""
        return await call(self._raw.repair())

    async def set_replicas(self, pool: Iterable[str], *, copies: int) -> None:
        """Names the replicas, and how many each member keeps a link to. Only an admin may."""
        await call(self._raw.set_replicas(strings(pool), copies))

    async def replicas(self) -> list[Replica]:
        """The replicas, with the health of each."""
        return lift_all(Replica, await call(self._raw.replicas()))

    def __repr__(self) -> str:
        return f"<Group {self.id}>"
