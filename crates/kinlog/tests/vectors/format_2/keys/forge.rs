//! Bodies that carry secrets, put together as the specification says and with no checks. Every key
//! pair is named as an identity is, by the byte of its seed.

use kinlog_core::crypto::{EncryptedKey, EpochKey, KeyPair, Nonce, Wrapping};
use kinlog_core::entry::{Body, DeviceKey, NodeRef, ReAddByKey, SealedKey, Sealing, TreeNodes};
use kinlog_core::{Entry, EntryId, EpochId, GroupId};

use crate::format_2::cast::{STRANGER, Who, id, identity};

pub(super) const NONCE: Nonce = Nonce([7; 24]);

/// Nodes.
pub(super) const P: Who = 31;
pub(super) const Q: Who = 32;
pub(super) const R: Who = 33;
/// Published keys.
pub(super) const FIRST_KEY: Who = 41;
pub(super) const SECOND_KEY: Who = 42;

/// One recipient of a secret.
#[derive(Clone, Copy)]
pub(super) struct To {
    /// The entry that names it, unless that is the entry which is being written.
    pub(super) source: Option<EntryId>,
    pub(super) index: u32,
    pub(super) key: Who,
    pub(super) flaw: Option<Flaw>,
}

/// Why a copy does not open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flaw {
    FlippedBit,
    OtherSecret,
    OtherType,
}

/// Seals the secrets of one entry.
#[derive(Clone)]
pub(super) struct Sealer {
    group: GroupId,
    key: Who,
    sealing: Sealing,
}

pub(super) fn to(source: &Entry, index: u32, key: Who) -> To {
    To { source: Some(source.id()), index, key, flaw: None }
}

/// An earlier node of the same entry.
pub(super) fn sibling(index: u32, key: Who) -> To {
    To { source: None, index, key, flaw: None }
}

pub(super) fn device_key(key: Who, reset: bool) -> Body {
    Body::DeviceKey(DeviceKey { key: id(key), reset })
}

pub(super) fn reject_node(nodes: &Entry, index: u32) -> Body {
    Body::RejectNode(NodeRef { entry: nodes.id(), index })
}

pub(super) fn epoch_of(init: &Entry) -> EpochId {
    EpochId::from_bytes(*init.id().as_bytes())
}

pub(super) fn sealing_key(group: GroupId, binding: &[u8; 32], from: Who, to: Who) -> Wrapping {
    KeyPair::new(identity(from)).wrapping(group, binding, id(from), id(to)).unwrap()
}

impl To {
    pub(super) fn with(self, flaw: Flaw) -> Self {
        Self { flaw: Some(flaw), ..self }
    }
}

impl Sealer {
    /// Seals from an identity.
    pub(super) fn new(group: GroupId, key: Who) -> Self {
        Self { group, key, sealing: Sealing { from: None, nonce: NONCE, sources: Vec::new() } }
    }

    /// Seals from the key that an entry has published.
    pub(super) fn published(entry: &Entry, key: Who) -> Self {
        let mut sealer = Self::new(entry.group(), key);
        sealer.sealing.from = Some(entry.id());
        sealer
    }

    /// Adds a source, whether or not any recipient needs it.
    pub(super) fn source(mut self, id: EntryId) -> Self {
        self.sealing.sources.push(id);
        self
    }

    pub(super) fn nodes(mut self, nodes: &[(Who, &[To])]) -> Body {
        let nodes = nodes.iter().map(|&(node, recipients)| {
            let encrypt = |key: &Wrapping| key.encrypt_secret(&NONCE, &[node; 32]);
            (id(node), self.seal(id(node).as_bytes(), recipients, encrypt))
        });
        let nodes = nodes.collect();
        Body::TreeNodes(TreeNodes { sealing: self.sealing, nodes })
    }

    pub(super) fn re_add(mut self, epoch: EpochId, secret: &EpochKey, recipients: &[To]) -> Body {
        let keys = self.seal(epoch.as_bytes(), recipients, |key| key.encrypt(&NONCE, secret));
        Body::ReAddByKey(ReAddByKey { epoch, sealing: self.sealing, keys })
    }

    fn seal(
        &mut self,
        binding: &[u8; 32],
        recipients: &[To],
        encrypt: impl Fn(&Wrapping) -> EncryptedKey,
    ) -> Vec<SealedKey> {
        let seal = |to: &To| {
            let key = sealing_key(self.group, binding, self.key, to.key);
            let mut copy = match to.flaw {
                Some(Flaw::OtherSecret) => key.encrypt_secret(&NONCE, &[STRANGER; 32]),
                _ => encrypt(&key),
            };
            copy.0 += u8::from(to.flaw == Some(Flaw::OtherType));
            copy.1[0] ^= u8::from(to.flaw == Some(Flaw::FlippedBit));
            SealedKey(to.source.map_or(0, |source| self.number(source)), to.index, copy)
        };
        recipients.iter().map(seal).collect()
    }

    fn number(&mut self, source: EntryId) -> u32 {
        let sources = &mut self.sealing.sources;
        if !sources.contains(&source) {
            sources.push(source);
        }
        1 + sources.iter().position(|&it| it == source).unwrap() as u32
    }
}
