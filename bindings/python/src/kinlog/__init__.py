"""Membership for encrypted peer-to-peer groups, kept in signed append-only logs.

Start with `Node.open`. Ids, cards, addresses and cursors are the strings that the command line
prints. Whatever a call wrote is durable when it returns, and a call that is cancelled either does
not start or runs to its end.
"""

from . import _process, changes, errors, events
from ._account import Account
from ._group import Group
from ._node import Node
from ._secrets import DeviceLinkToken, Identity, Key, Phrase, Token
from ._values import (
    Added,
    Connection,
    Device,
    DeviceRemoval,
    Excluded,
    Fault,
    FaultKind,
    Invitation,
    Member,
    Message,
    Offer,
    Page,
    PeerState,
    Person,
    Recovered,
    Replica,
    Role,
    Status,
    UnreadableMessage,
)

__all__ = [
    "Account",
    "Added",
    "Connection",
    "Device",
    "DeviceLinkToken",
    "DeviceRemoval",
    "Excluded",
    "Fault",
    "FaultKind",
    "Group",
    "Identity",
    "Invitation",
    "Key",
    "Member",
    "Message",
    "Node",
    "Offer",
    "Page",
    "PeerState",
    "Person",
    "Phrase",
    "Recovered",
    "Replica",
    "Role",
    "Status",
    "Token",
    "UnreadableMessage",
    "changes",
    "errors",
    "events",
]

_process.install_hooks()
