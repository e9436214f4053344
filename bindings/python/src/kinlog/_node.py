"""The calls on a node."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Self

from ._account import Account
from ._bridge import (
    Handle,
    Stream,
    call,
    lift,
    lift_all,
    lift_change,
    lift_event,
    lower_event_type,
    strings,
)
from ._ffi import kinlog_ffi as ffi
from ._group import Group
from ._secrets import DeviceLinkToken, Identity, Phrase, Token
from ._values import Connection, Fault, Offer, Recovered
from .changes import Change
from .errors import KinlogError
from .events import Event


class Node(Handle[ffi.Node]):
    """One device's identity, with the folder that keeps its groups.

    Use it as `async with await Node.open(directory) as node`.
    """

    @classmethod
    async def open(
        cls,
        directory: str | os.PathLike[str],
        *,
        identity: Identity | None = None,
        listen: str | None = None,
        advertise: Iterable[str] = (),
        discovery: bool = True,
        auto_dial: bool = True,
        low_power: bool = False,
        accept_from: Iterable[str] = (),
        replica_for: Iterable[str] = (),
        group_quota: int | None = None,
        confirm_after: int = 1,
        receipts: bool = False,
        watcher: bool = True,
        watcher_timeout: timedelta | None = None,
    ) -> Self:
        """Opens a folder, and makes it on first use. Only one node can have it open.

        Args:
            identity: The device's secret key. Without one, the folder keeps its own.
            listen: The `HOST:PORT` at which to accept peers. Port 0 picks a free one.
            advertise: Each `HOST:PORT` at which others reach this node, if not where it listens.
            discovery: Share addresses with the other members, and dial a few of them.
            auto_dial: Dial remembered addresses and replicas.
            low_power: Spare a battery, with fewer heartbeats and retries.
            accept_from: The devices whose groups are joined without asking.
            replica_for: The devices whose groups this node stores and forwards, without keys.
            group_quota: The most bytes of messages to keep of any one group.
            confirm_after: How many other peers must hold an own message for it to be confirmed.
            receipts: Tell authors, through replicas, that this device holds their messages.
            watcher: Finish the work that others have abandoned.
            watcher_timeout: The watcher waits from one to six times this. It is 5 s by default.
        """
        options = ffi.NodeOptions(
            identity=None if identity is None else Identity._unwrap(identity),
            listen=listen,
            advertise=strings(advertise),
            discovery=discovery,
            auto_dial=auto_dial,
            low_power=low_power,
            accept_from=strings(accept_from),
            replica_for=strings(replica_for),
            group_quota=group_quota,
            confirm_after=confirm_after,
            receipts=receipts,
            watcher=watcher,
            watcher_timeout=watcher_timeout,
        )
        opening = asyncio.create_task(call(ffi.Node.open(os.fspath(directory), options)))
        try:
            return cls._wrap(await asyncio.shield(opening))
        except asyncio.CancelledError:
            # Nobody else could close this node, and it would keep the folder locked.
            with suppress(KinlogError):
                await call((await opening).close())
            raise

    @property
    def id(self) -> str:
        """The id by which others add this device."""
        return self._raw.id()

    async def close(self) -> None:
        """Lets the calls already made finish, ends the streams, and frees the folder."""
        await call(self._raw.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def faults(self) -> list[Fault]:
        """What keeps the node from doing its job. A node that is well has none."""
        return lift_all(Fault, await call(self._raw.faults()))

    async def accept_loss(self) -> list[str]:
        """Gives up on entries that the log has lost, and returns the groups concerned.

        Call it only when no peer has them. If one was an exclusion, the excluded is back.
        """
        return await call(self._raw.accept_loss())

    async def compact(self) -> None:
        """Frees the room of expired and erased messages, as the watcher does in time."""
        await call(self._raw.compact())

    # Groups

    async def create_group(
        self, name: str, *, share_history: bool = True, retention: timedelta | None = None
    ) -> Group:
        """Founds a group, with this person as its admin. The name is not secret.

        Args:
            share_history: Newcomers can read what came before them. This cannot be changed later.
            retention: Messages expire after so long.
        """
        return Group._wrap(await call(self._raw.create_group(name, share_history, retention)))

    async def group(self, id: str) -> Group:
        """A group that this node holds."""
        return Group._wrap(await call(self._raw.group(id)))

    async def groups(self) -> list[Group]:
        """Every group that this node holds, whether or not it is still a member, by name."""
        return [Group._wrap(raw) for raw in await call(self._raw.groups())]

    async def join(self, token: Token, *, peers: Iterable[str] = ()) -> Group:
        """Joins through the peers that a token names, or through any of these addresses."""
        return Group._wrap(await call(self._raw.join(Token._unwrap(token), strings(peers))))

    async def joined(self, group: str) -> Group:
        """Waits until this device is a member, as after `JoinPendingError`, however long."""
        raw = await call(self._raw.joined(group, None))
        assert raw is not None, "there was no timeout"
        return Group._wrap(raw)

    async def revoke_invitation(self, id: str) -> None:
        """Withdraws an invitation. Those whom it has admitted stay."""
        await call(self._raw.revoke_invitation(id))

    async def offers(self) -> list[Offer]:
        """The groups to which peers have added this device, and that it has not answered."""
        return lift_all(Offer, await call(self._raw.offers()))

    async def accept(self, group: str) -> Group | None:
        """Joins an offered group. If no peer can be reached it returns `None`, and joins later."""
        raw = await call(self._raw.accept(group))
        return None if raw is None else Group._wrap(raw)

    async def decline(self, group: str) -> None:
        """Takes a group off the offers, and tells nobody."""
        await call(self._raw.decline(group))

    async def forget(self, group: str) -> None:
        """Erases all that this node holds of a group that it is out of."""
        await call(self._raw.forget(group))

    # The account

    async def account(self) -> Account | None:
        """The account that this device belongs to, or has been removed from."""
        raw = await call(self._raw.account())
        return None if raw is None else Account._wrap(raw)

    async def create_account(self, phrase: Phrase) -> Account:
        """Makes this device the first of an account. Have the phrase written down first."""
        return Account._wrap(await call(self._raw.create_account(Phrase._unwrap(phrase))))

    async def join_account(self, token: DeviceLinkToken) -> Account:
        """Links this device to an account. Take a token only from a device of the same person."""
        return Account._wrap(await call(self._raw.join_account(DeviceLinkToken._unwrap(token))))

    async def recover(self, phrase: Phrase, peers: Iterable[str]) -> Recovered:
        """Replaces all of an account's devices with this one, in each group that a peer holds."""
        return lift(
            Recovered, await call(self._raw.recover(Phrase._unwrap(phrase), strings(peers)))
        )

    # The network

    @property
    def addresses(self) -> list[str]:
        """Where others can reach this node, each as `ID@HOST:PORT`."""
        return self._raw.addresses()

    async def connect(self, address: str) -> None:
        """Keeps a link to a peer from now on, also after a restart. It does not wait for that."""
        await call(self._raw.connect(address))

    async def disconnect(self, peer: str) -> None:
        """Ends the link to a peer, and forgets the addresses that were given for it."""
        await call(self._raw.disconnect(peer))

    async def sync(self, address: str) -> int:
        """Exchanges entries with a peer once, and returns how many this node took."""
        return await call(self._raw.sync(address))

    async def network_changed(self) -> None:
        """Tells the node that the device has moved to another network, or has woken up."""
        await call(self._raw.network_changed())

    async def connections(self) -> list[Connection]:
        """Every peer that is linked, or being dialled."""
        return lift_all(Connection, await call(self._raw.connections()))

    # Events

    async def events(
        self,
        *,
        consumer: str | None = None,
        after: str | None = None,
        from_now: bool = False,
        groups: Iterable[str] = (),
        types: Iterable[type[Event]] = (),
    ) -> AsyncIterator[Event]:
        """What has happened in this node's groups, and then what happens, until it is closed.

        Cancelling a wait loses no event.

        Args:
            consumer: Resume after this consumer's last `ack`, and store it if it is new.
            after: Start after this cursor, whatever the consumer has acked.
            from_now: Skip the past, unless the consumer is stored already or there is a cursor.
            groups: Only the events of these groups, if there are any.
            types: Only the events of these classes, if there are any.
        """
        options = ffi.EventOptions(
            consumer=consumer,
            after=after,
            from_now=from_now,
            groups=strings(groups),
            types=[lower_event_type(kind) for kind in types],
        )
        return Stream(await call(self._raw.events(options)), lambda raw: [lift_event(raw)])

    async def ack(self, consumer: str, cursor: str) -> None:
        """Records, durably, that a consumer has dealt with every event up to a cursor."""
        await call(self._raw.ack(consumer, cursor))

    async def remove_consumer(self, consumer: str) -> None:
        """Forgets a consumer."""
        await call(self._raw.remove_consumer(consumer))

    async def changes(self) -> AsyncIterator[Change]:
        """The changes in connections, presence, offers and keys, from now until it is closed."""
        return Stream(await call(self._raw.changes()), lambda raw: [lift_change(raw)])

    def __repr__(self) -> str:
        return f"<Node {self.id}>"
