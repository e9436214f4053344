//! What someone who has some secrets, and every entry that was ever written, can open.
//!
//! It believes nothing that an entry says about its sealer or its recipients, and uses no keyring. For
//! each copy of a secret, it finds by trial which two keys really decrypt it. Either opens it, so a
//! device's secrets also open the nodes that it has made and all that it has sealed for others.

use kinlog_core::crypto::{EncryptedKey, Nonce, Secrets};
use kinlog_core::entry::Body;
use kinlog_core::{Entry, IdentityId};

use crate::view::View;

/// Stands for a secret: the public half of a key pair, or an epoch's id.
pub(crate) type Secret = [u8; 32];

/// One copy of a secret.
pub(crate) struct Lock {
    /// Whoever has either of these can open it.
    keys: [Secret; 2],
    inside: Secret,
}

/// The copies in an entry that the owner of `secrets` has just written on top of `view`.
pub(crate) fn locks(
    entry: &Entry,
    view: &View,
    identities: &[IdentityId],
    secrets: &mut Secrets,
) -> Vec<Lock> {
    let mut keys = identities.to_vec();
    keys.extend(view.entries().chain([entry]).flat_map(public_keys));
    keys.reverse();
    let mut pick = |nonce: &Nonce, binding: &Secret, inside: Secret, copy: &EncryptedKey| {
        let pairs = keys.iter().flat_map(|&from| keys.iter().map(move |&to| (from, to)));
        let opens = |&(from, to): &(IdentityId, IdentityId)| {
            let wrapping = secrets.find(from)?.wrapping(entry.group(), binding, from, to)?;
            wrapping.decrypt_secret(nonce, copy).map(|_| [*from.as_bytes(), *to.as_bytes()])
        };
        let keys = Vec::from_iter(pairs).iter().find_map(opens);
        Lock { keys: keys.expect("a copy is sealed from a key of its author to some key"), inside }
    };
    let mut locks = Vec::new();
    match entry.body() {
        Body::EpochInit(init) => {
            let epoch = *entry.id().as_bytes();
            locks.push(pick(&init.nonce, &init.commitment.0, epoch, &init.own));
            let older = init.wrapped_keys.iter().map(|(older, _)| *older.as_bytes());
            locks.extend(older.map(|inside| Lock { keys: [epoch; 2], inside }));
        }
        Body::ReAdd(readd) => {
            let epoch = readd.epoch.as_bytes();
            locks.extend(readd.keys.iter().map(|(_, it)| pick(&readd.nonce, epoch, *epoch, it)));
        }
        Body::ReAddByKey(readd) => {
            let (epoch, nonce) = (readd.epoch.as_bytes(), &readd.sealing.nonce);
            locks.extend(readd.keys.iter().map(|it| pick(nonce, epoch, *epoch, &it.2)));
        }
        Body::TreeNodes(tree) => {
            for (node, copies) in &tree.nodes {
                let (node, nonce) = (node.as_bytes(), &tree.sealing.nonce);
                locks.extend(copies.iter().map(|it| pick(nonce, node, *node, &it.2)));
            }
        }
        _ => {}
    }
    locks
}

/// Some secrets, with all that they open.
pub(crate) fn open_all(world: &View, mut known: Vec<Secret>) -> Vec<Secret> {
    loop {
        let before = known.len();
        for lock in world.0.iter().flat_map(|written| &written.locks) {
            if lock.keys.iter().any(|key| known.contains(key)) && !known.contains(&lock.inside) {
                known.push(lock.inside);
            }
        }
        if known.len() == before {
            return known;
        }
    }
}

/// The device key or the nodes that an entry publishes.
pub(crate) fn public_keys(entry: &Entry) -> Vec<IdentityId> {
    match entry.body() {
        Body::DeviceKey(published) => vec![published.key],
        Body::TreeNodes(tree) => tree.nodes.iter().map(|(public, _)| *public).collect(),
        _ => Vec::new(),
    }
}
