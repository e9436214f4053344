"""A device's next step, as in repair.md."""

from typing import NamedTuple

from entries import Entry
from holding import Keyring


class Step(NamedTuple):
    name: str
    # The epoch's `epoch-init`, or the node's `tree-nodes`.
    entry: Entry | None = None
    # A node's index.
    place: int | None = None
    # The sealer that is rejected, or the members to whom the key is owed.
    devices: frozenset[bytes] = frozenset()


def next_step(keyring: Keyring) -> Step | None:
    epochs, me, rank = keyring.epochs, keyring.me, keyring.history.rank
    if me not in epochs.roster.members or epochs.roster.needs_upgrade():
        return None
    live = epochs.keys.live_keys(me)
    if not live or not all(key in keyring.secrets for key in live):
        return Step("reset")
    newest_first = sorted(epochs.all, key=rank, reverse=True)
    for k in (k for k in newest_first if k.id not in keyring.keys):
        if sealers := [
            s for s in keyring.bad_copies[k.id] if (me, s, k.id) not in epochs.rejections
        ]:
            return Step("reject-key", k, devices=frozenset([max(sealers)]))
    if nodes := [node for node in keyring.bad_nodes if (me, node) not in epochs.keys.rejections]:
        node = max(nodes, key=lambda node: (rank(node.entry), node.index))
        return Step("reject-node", node.entry, node.index)
    if epochs.preferred is None:
        return Step("start-epoch")
    for k in (k for k in newest_first if k.id in keyring.keys):
        if willing := [m for m in epochs.missing(k) if (m, me, k.id) not in epochs.rejections]:
            return Step("hand-over", k, devices=frozenset(willing))
    return None if epochs.preferred.id in keyring.keys else Step("replace-epoch")
