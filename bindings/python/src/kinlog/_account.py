"""The calls on a person's account."""

from collections.abc import Iterable
from datetime import timedelta

from ._bridge import Handle, call, lift_all, strings
from ._ffi import kinlog_ffi as ffi
from ._secrets import DeviceLinkToken, Phrase
from ._values import Device, DeviceRemoval, Replica


class Account(Handle[ffi.Account]):
    """A person's devices, as one of them sees them. It comes from a `Node`.

    A change reaches all of the person's groups, with no admin.
    """

    @property
    def id(self) -> str:
        """The id by which groups know the person."""
        return self._raw.id()

    async def card(self) -> str:
        """This device's card, with which an admin adds the person. It is not secret."""
        return await call(self._raw.card())

    async def devices(self) -> list[Device]:
        """The present devices, longest-standing first."""
        return lift_all(Device, await call(self._raw.devices()))

    async def invite(self) -> DeviceLinkToken:
        """Makes a token that links one device, within ten minutes, while this node listens."""
        return DeviceLinkToken._wrap(await call(self._raw.invite()))

    async def remove_devices(
        self, *who: str, phrase: Phrase | None = None, sync_first: timedelta | None = None
    ) -> list[DeviceRemoval]:
        """Removes devices from the account and from every group.

        With the `phrase`, they cannot undo that. With `sync_first`, the node first syncs with its
        other peers for at most that long, so that fewer messages are withdrawn.
        """
        raw = None if phrase is None else Phrase._unwrap(phrase)
        removals = await call(self._raw.remove_devices(list(who), raw, sync_first))
        return lift_all(DeviceRemoval, removals)

    async def set_replicas(self, pool: Iterable[str], *, copies: int) -> None:
        """Names replicas through which devices that are never online together hear of changes."""
        await call(self._raw.set_replicas(strings(pool), copies))

    async def replicas(self) -> list[Replica]:
        """Those replicas, with the health of each."""
        return lift_all(Replica, await call(self._raw.replicas()))

    def __repr__(self) -> str:
        return f"<Account {self.id}>"
