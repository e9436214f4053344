//! The floods of device keys and tree nodes.

use super::{Flooder, Order};
use crate::crypto::{Identity, Nonce};
use crate::entry::{Body, DeviceKey, NodeRef, ReAddByKey, SealedKey, Sealing, SeatRef, TreeNodes};
use crate::{Entry, EntryId, IdentityId, limits};

/// The shape of a flood in a group of format 2. Its bytes are in proportion to n.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyFlood {
    /// n resets.
    Resets(Order),
    /// n keys that are no resets.
    Keys(Order),
    /// n resets, each of which an epoch follows.
    ResetsAndEpochs(Order),
    /// n concurrent epochs that follow n resets.
    EpochsAfterResets,
    /// n nodes over all members.
    Layer,
    /// n nodes, each over the one before.
    Chain,
    /// The same, each in an entry of its own, and with a `re-add`.
    HandedChain,
    /// n nodes, each over the two before, so that the ways up double every few nodes.
    Ladder,
    /// n `re-add`s of one node, which has a layer of n below it.
    ReAdds,
    /// n epochs that are each handed to that node, and then n resets.
    EpochsOfOneNode,
    /// n nodes over the victim that do not open.
    BadNodes,
    /// The flooder rejects each node of a chain, from the top down.
    RejectedChain,
    /// It rejects each node of a layer, to each of which the group's key has been handed.
    RejectedLayer,
    /// It rejects each node of a layer, and one node over all of those has been handed n epochs.
    RejectedBase,
}

/// Stands for the id of the entry that is being written.
const THIS_ENTRY: EntryId = EntryId::from_bytes([0; 32]);

/// A device or a node: its public key, and the entry and index that name it.
#[derive(Clone, Copy)]
struct Named(IdentityId, NodeRef);

impl KeyFlood {
    pub const ALL: [Self; 17] = [
        Self::Resets(Order::InARow),
        Self::Resets(Order::Concurrent),
        Self::Keys(Order::InARow),
        Self::Keys(Order::Concurrent),
        Self::ResetsAndEpochs(Order::InARow),
        Self::ResetsAndEpochs(Order::Concurrent),
        Self::EpochsAfterResets,
        Self::Layer,
        Self::Chain,
        Self::HandedChain,
        Self::Ladder,
        Self::ReAdds,
        Self::EpochsOfOneNode,
        Self::BadNodes,
        Self::RejectedChain,
        Self::RejectedLayer,
        Self::RejectedBase,
    ];
}

impl Flooder<'_> {
    /// The entries of a flood. Each follows the one before, unless it is said to be concurrent.
    pub fn sign_keys(mut self, flood: KeyFlood, n: usize) -> Vec<Entry> {
        match flood {
            KeyFlood::Resets(order) => self.repeat(n, order, |this| this.device_key(true)),
            KeyFlood::Keys(order) => self.repeat(n, order, |this| this.device_key(false)),
            KeyFlood::ResetsAndEpochs(order) => self.repeat(n, order, |this| {
                this.device_key(true);
                this.next_epoch();
            }),
            KeyFlood::EpochsAfterResets => {
                self.repeat(n, Order::InARow, |this| this.device_key(true));
                self.repeat(n, Order::Concurrent, Self::next_epoch);
            }
            KeyFlood::Layer => _ = self.layer(n, true),
            KeyFlood::Chain => _ = self.chain(n, 1),
            KeyFlood::HandedChain => {
                (0..n).fold(self.member_keys(), |below, _| {
                    let node = self.nodes(1, true, |_| below.clone());
                    self.hand(node[0]);
                    node
                });
            }
            KeyFlood::Ladder => {
                let top = self.chain(n, 2)[n - 1];
                self.hand(top);
            }
            KeyFlood::ReAdds => {
                let (_, top) = self.pyramid(n);
                self.repeat(n, Order::InARow, |this| this.hand(top));
            }
            KeyFlood::EpochsOfOneNode => {
                self.handed_pyramid(n);
                self.repeat(n, Order::InARow, |this| this.device_key(true));
            }
            KeyFlood::BadNodes => _ = self.layer(n, false),
            KeyFlood::RejectedChain => {
                let chain = self.chain(n, 1);
                self.hand(chain[n - 1]);
                chain.into_iter().rev().for_each(|node| self.reject(node));
            }
            KeyFlood::RejectedLayer => {
                let layer = self.layer(n, true);
                layer.iter().for_each(|&node| self.hand(node));
                layer.into_iter().for_each(|node| self.reject(node));
            }
            KeyFlood::RejectedBase => {
                self.handed_pyramid(n).into_iter().for_each(|node| self.reject(node));
            }
        }
        self.entries
    }

    fn repeat(&mut self, n: usize, order: Order, write: impl Fn(&mut Self)) {
        let start = self.trunk;
        for _ in 0..n {
            if order == Order::Concurrent {
                self.trunk = start;
            }
            write(self);
        }
    }

    fn append(&mut self, body: Body) {
        self.trunk = self.membership(&[self.trunk], body);
    }

    fn device_key(&mut self, reset: bool) {
        let key = self.stranger();
        self.append(Body::DeviceKey(DeviceKey { key, reset }));
    }

    fn next_epoch(&mut self) {
        self.epoch = self.epoch_init(&[self.trunk], &[]);
        self.trunk = self.epoch.0.entry();
    }

    fn member_keys(&self) -> Vec<Named> {
        let name = |(&id, place): (_, &SeatRef)| {
            Named(id, NodeRef { entry: place.entry, index: place.index })
        };
        self.members.iter().zip(&self.places).map(name).collect()
    }

    fn layer(&mut self, n: usize, opens: bool) -> Vec<Named> {
        let members = self.member_keys();
        self.nodes(n, opens, |_| members.clone())
    }

    /// Each node is over the `width` before it, and the first over all members.
    fn chain(&mut self, n: usize, width: usize) -> Vec<Named> {
        let members = self.member_keys();
        self.nodes(n, true, |earlier| match earlier {
            [] => members.clone(),
            _ => earlier[earlier.len().saturating_sub(width)..].to_vec(),
        })
    }

    /// A layer, and one node that is over all of it through nodes of the greatest size.
    fn pyramid(&mut self, n: usize) -> (Vec<Named>, Named) {
        let layer = self.layer(n, true);
        let parts = Vec::from_iter(layer.chunks(limits::READD_MEMBERS));
        let middle = self.nodes(parts.len(), true, |earlier| parts[earlier.len()].to_vec());
        let top = self.nodes(1, true, |_| middle.clone())[0];
        (layer, top)
    }

    /// Hands n epochs to the top of a pyramid, and returns its lowest layer.
    fn handed_pyramid(&mut self, n: usize) -> Vec<Named> {
        let (layer, top) = self.pyramid(n);
        self.repeat(n, Order::InARow, |this| {
            this.next_epoch();
            this.hand(top);
        });
        layer
    }

    /// Writes n nodes in as few entries as hold them. Each has the `recipients` of those before it.
    fn nodes(
        &mut self,
        n: usize,
        opens: bool,
        recipients: impl Fn(&[Named]) -> Vec<Named>,
    ) -> Vec<Named> {
        let mut made: Vec<Named> = Vec::new();
        while made.len() < n {
            let (first, mut sealing, mut nodes) = (made.len(), self.sealing(), Vec::new());
            for index in 0..(n - first).min(limits::TREE_NODES) as u32 {
                let seed = Identity::random_seed(self.rng);
                let public = Identity::from_seed(&seed).id();
                let secret = if opens { &**seed } else { &[0; 32] };
                let seal = |to| self.seal(&mut sealing, to, public.as_bytes(), secret);
                nodes.push((public, recipients(&made).into_iter().map(seal).collect()));
                made.push(Named(public, NodeRef { entry: THIS_ENTRY, index }));
            }
            self.append(Body::TreeNodes(TreeNodes { sealing, nodes }));
            made[first..].iter_mut().for_each(|Named(_, name)| name.entry = self.trunk);
        }
        made
    }

    /// Hands the last epoch's key to a node.
    fn hand(&mut self, to: Named) {
        let ((epoch, key), mut sealing) = (self.epoch.clone(), self.sealing());
        let keys = vec![self.seal(&mut sealing, to, epoch.as_bytes(), key.expose())];
        self.append(Body::ReAddByKey(ReAddByKey { epoch, sealing, keys }));
    }

    fn reject(&mut self, Named(_, node): Named) {
        self.append(Body::RejectNode(node));
    }

    fn sealing(&mut self) -> Sealing {
        Sealing { from: None, nonce: Nonce::random(self.rng), sources: Vec::new() }
    }

    fn seal(
        &mut self,
        sealing: &mut Sealing,
        Named(to, name): Named,
        binding: &[u8; 32],
        secret: &[u8; 32],
    ) -> SealedKey {
        if name.entry != THIS_ENTRY && !sealing.sources.contains(&name.entry) {
            sealing.sources.push(name.entry);
        }
        let source = sealing.sources.iter().position(|&it| it == name.entry).map_or(0, |at| at + 1);
        let me = self.secrets.id();
        let wrapping = self.secrets.identity_key().wrapping(self.group, binding, me, to);
        let copy = wrapping.expect("it is valid").encrypt_secret(&sealing.nonce, secret);
        SealedKey(source as u32, name.index, copy)
    }
}
