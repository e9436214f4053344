//! Opens what is sealed for one device: with its own keys, or with the secrets of the tree nodes above it.
//!
//! Nodes are opened as they arrive, so each needs one step. For example, a newcomer opens the node that
//! lists its identity, and with that the node above, whose secret then opens the `re-add`.

use std::collections::{BTreeSet, HashMap};

use zeroize::Zeroizing;

use crate::crypto::{EncryptedKey, Identity, KeyPair, Nonce, Secrets};
use crate::device_keys::Key;
use crate::entry::{Body, EpochInit, ReAdd, ReAddByKey, Sealing, TreeNodes};
use crate::group::{Group, Names};
use crate::id::IdentityId;
use crate::index::{DeviceIndex, NodeNo, Position};
use crate::tree::Recipient;

/// The secrets of the nodes above one device. They are never stored.
#[derive(Default)]
pub(super) struct NodeSecrets {
    /// Each with the device's own key from which the way up to it starts.
    opened: HashMap<NodeNo, (KeyPair, IdentityId)>,
    /// The nodes that are not opened, though the device has the secret of one of their recipients.
    pub(super) failed: BTreeSet<NodeNo>,
}

/// Opens the secrets of one entry.
pub(super) struct Opener<'a> {
    pub(super) group: &'a Group,
    pub(super) secrets: &'a mut Secrets,
    pub(super) nodes: &'a mut NodeSecrets,
    pub(super) at: Position,
}

/// What came of a copy for a key whose secret is held.
pub(super) struct Attempt {
    /// The secret inside, if it decrypts.
    pub(super) secret: Option<Zeroizing<[u8; 32]>>,
    /// The device's own key that is the recipient, or is under it.
    pub(super) by: IdentityId,
}

/// What all the copies of one secret have in common.
struct Envelope<'a> {
    from: Key,
    nonce: &'a Nonce,
    binding: &'a [u8; 32],
}

impl NodeSecrets {
    /// Drops the secrets that were opened by way of a device key that has been erased.
    pub(super) fn forget(&mut self, is_erased: impl Fn(&IdentityId) -> bool) {
        self.opened.retain(|_, (_, by)| !is_erased(by));
    }
}

impl<'a> Opener<'a> {
    /// Opens the entry's nodes, or tries its copies of an epoch's key.
    pub(super) fn open(mut self, body: &Body) -> Option<Vec<Attempt>> {
        let (group, me) = (self.group, self.secrets.id());
        Some(match body {
            Body::EpochInit(EpochInit { commitment, nonce, own, .. }) => {
                let from = group.epochs.get(group.epochs.number(self.at)?).own_key?;
                let envelope = Envelope { from, nonce, binding: &commitment.0 };
                vec![self.attempt(&envelope, Recipient::Device(from), own)?]
            }
            Body::ReAdd(ReAdd { epoch, nonce, keys }) => {
                let from = Key::identity(group.history.node(self.at).author);
                let envelope = Envelope { from, nonce, binding: epoch.as_bytes() };
                let to = Recipient::Device(Key::identity(group.device(&me)?));
                let mine = keys.iter().filter(|(listed, _)| *listed == me);
                mine.filter_map(|(_, key)| self.attempt(&envelope, to, key)).collect()
            }
            Body::ReAddByKey(ReAddByKey { epoch, sealing, keys }) => {
                let names = self.names(sealing)?;
                let envelope =
                    Envelope { from: names.from, nonce: &sealing.nonce, binding: epoch.as_bytes() };
                let attempt = |key| self.attempt(&envelope, names.recipient(key, &(0..0))?, &key.2);
                keys.iter().filter_map(attempt).collect()
            }
            Body::TreeNodes(nodes) => {
                self.open_nodes(nodes, &self.names(&nodes.sealing)?, group.device(&me)?);
                Vec::new()
            }
            _ => Vec::new(),
        })
    }

    /// Opens those nodes that `me` is under.
    fn open_nodes(&mut self, body: &TreeNodes, names: &Names<'_>, me: DeviceIndex) {
        let tree = &self.group.tree;
        let numbers = tree.of_entry(self.at).unwrap_or_default();
        let nodes = numbers.clone().map(NodeNo::new).zip(&body.nodes);
        for (number, (public, copies)) in
            nodes.filter(|(it, _)| tree.get(*it).reach.under.contains(me))
        {
            let envelope = Envelope {
                from: names.from,
                nonce: &body.sealing.nonce,
                binding: public.as_bytes(),
            };
            for copy in copies {
                let to = names.recipient(copy, &numbers);
                let Some(attempt) = to.and_then(|to| self.attempt(&envelope, to, &copy.2)) else {
                    continue;
                };
                // The check keeps a writer from giving different members different secrets for one node.
                let key = attempt.secret.map(|seed| KeyPair::new(Identity::from_seed(&seed)));
                if let Some(key) = key.filter(|key| key.public() == *public) {
                    self.nodes.failed.remove(&number);
                    self.nodes.opened.insert(number, (key, attempt.by));
                    break;
                }
                self.nodes.failed.insert(number);
            }
        }
    }

    /// Tries one copy, unless it is for another device, or for a key whose secret is not held.
    fn attempt(
        &mut self,
        envelope: &Envelope<'_>,
        to: Recipient,
        sealed: &EncryptedKey,
    ) -> Option<Attempt> {
        let (group, &Envelope { from, nonce, binding }) = (self.group, envelope);
        let (key, by) = match to {
            Recipient::Device(key) if group.roster.id(key.device) != self.secrets.id() => None,
            Recipient::Device(key) => {
                let public = group.public_key(key);
                self.secrets.find(public).map(|key| (key, public))
            }
            Recipient::Node(node) => self.nodes.opened.get_mut(&node).map(|(key, by)| (key, *by)),
        }?;
        let wrapping = key.wrapping(group.id(), binding, group.public_key(from), key.public());
        Some(Attempt { secret: wrapping.and_then(|it| it.decrypt_secret(nonce, sealed)), by })
    }

    fn names(&self, sealing: &Sealing) -> Option<Names<'a>> {
        Names::of(self.group, self.group.history.node(self.at).author, sealing, &[self.at])
    }
}
