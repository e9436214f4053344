//! Composes the bodies that carry a secret: an epoch's key, or those of tree nodes.
//!
//! Each secret is sealed from the writer's current key, so that a thief with an earlier one cannot reopen
//! it. For example, once Bob has healed, the `re-add`s that he writes and those that list him are of the
//! kind that names keys. Everyone else's stay plain.

use indexmap::IndexSet;
use rand::CryptoRng;

use crate::commands::Refusal;
use crate::crypto::{EncryptedKey, EpochKey, Identity, KeyPair, Nonce, Secrets};
use crate::device_keys::Key;
use crate::entry::{
    Body, EpochInit, Extensions, KnownExtension, ReAdd, ReAddByKey, SealedKey, Sealing, TreeNodes,
};
use crate::group::Group;
use crate::id::{EntryId, EpochId, IdentityId};
use crate::index::{DeviceIndex, Position};
use crate::keyring::Keyring;
use crate::parallel::{self, PARALLEL_FROM};
use crate::tree::{NewNode, Slot, Target};

/// Composes one body.
pub(crate) struct KeyAuthor<'a> {
    group: &'a Group,
    me: IdentityId,
    key: &'a mut KeyPair,
    /// The entry that has published that key.
    from: Option<EntryId>,
    rng: &'a mut dyn CryptoRng,
    sources: IndexSet<Position>,
}

/// A recipient's public key, and the source and index that name it.
#[derive(Clone, Copy)]
struct Named(IdentityId, u32, u32);

impl<'a> KeyAuthor<'a> {
    pub(crate) fn new(
        group: &'a Group,
        secrets: &'a mut Secrets,
        rng: &'a mut dyn CryptoRng,
    ) -> Self {
        let me = secrets.id();
        let current = group.device(&me).and_then(|me| group.device_keys.current(me));
        let key = current.and_then(|key| secrets.find(group.public_key(key)));
        let key = key.expect("a writer without the secret of its current key writes a reset first");
        let from = current.and_then(|key| key.entry).map(|at| group.history.node(at).id);
        Self { group, me, key, from, rng, sources: IndexSet::new() }
    }

    /// `prev` is the previous entry in the writer's log.
    pub(crate) fn epoch_init(
        self,
        keys: &Keyring,
        prev: Option<EntryId>,
        now: u64,
    ) -> (Body, Extensions) {
        let lifetime = self.group.retention().map(|retention| retention.lifetime_at(now));
        let (group, own_key) = (self.group, self.key.public());
        let key = EpochKey::random(self.rng);
        let nonce = Nonce::random(self.rng);
        let commitment = key.commit(group.id(), self.me, prev);
        let wrapping = self.key.wrapping(group.id(), &commitment.0, own_key, own_key);
        let own = wrapping.expect("a key whose secret is held is valid").encrypt(&nonce, &key);
        let wrapped = keys.to_wrap(group, lifetime, now).into_iter().map(|(older, older_key)| {
            let older = group.epoch_id(older);
            (older, key.wrapping_for(group.id(), older).encrypt(&nonce, older_key))
        });
        let mut extensions = Extensions::new();
        self.from.iter().for_each(|from| KnownExtension::DeviceKey.write(&mut extensions, from));
        lifetime.iter().for_each(|it| KnownExtension::Lifetime.write(&mut extensions, it));
        let init = EpochInit { commitment, nonce, own, wrapped_keys: wrapped.collect() };
        (Body::EpochInit(init), extensions)
    }

    /// A plain `re-add` if only identities are involved, and otherwise one that names keys.
    pub(crate) fn readd(
        mut self,
        keys: &Keyring,
        epoch: EpochId,
        targets: &[Target],
    ) -> Result<Body, Refusal> {
        let group = self.group;
        let key = keys.key(group, epoch).expect("the planner hands on only what is held");
        let nonce = Nonce::random(self.rng);
        let identity = |&Target(slot): &Target| match slot {
            Slot::Device(device) if self.current(device).entry.is_none() => {
                Some(group.roster.id(device))
            }
            _ => None,
        };
        let identities: Option<Vec<IdentityId>> = targets.iter().map(identity).collect();
        if let Some(identities) = identities.filter(|_| self.from.is_none()) {
            self.key.precompute(&identities);
            let seal = |to: IdentityId| {
                let wrapping = self.key.wrapping(group.id(), epoch.as_bytes(), self.me, to);
                // Keys are not checked again when the log is read back, and a log can be tampered with.
                Ok((to, wrapping.ok_or(Refusal::InvalidIdentity(to))?.encrypt(&nonce, key)))
            };
            let keys = identities.into_iter().map(seal).collect::<Result<_, Refusal>>()?;
            return Ok(Body::ReAdd(ReAdd { epoch, nonce, keys }));
        }
        let named = Vec::from_iter(targets.iter().map(|target| self.name(target.0, &[])));
        self.key.precompute(&Vec::from_iter(named.iter().map(|named| named.0)));
        let keys = self.seal(&nonce, epoch.as_bytes(), key.expose(), &named);
        Ok(Body::ReAddByKey(ReAddByKey { epoch, sealing: self.sealing(nonce), keys }))
    }

    pub(crate) fn tree_nodes(mut self, nodes: &[NewNode]) -> Body {
        let nonce = Nonce::random(self.rng);
        let seeds = Vec::from_iter(nodes.iter().map(|_| Identity::random_seed(self.rng)));
        let public = parallel::map(seeds.iter().collect(), PARALLEL_FROM, |seed| {
            Identity::from_seed(seed).id()
        });
        let mut name_all =
            |node: &NewNode| node.0.iter().map(|&it| self.name(it, &public)).collect();
        let recipients: Vec<Vec<Named>> = nodes.iter().map(&mut name_all).collect();
        self.key.precompute(&Vec::from_iter(recipients.iter().flatten().map(|named| named.0)));
        let nodes =
            public.iter().zip(&seeds).zip(&recipients).map(|((public, seed), recipients)| {
                (*public, self.seal(&nonce, public.as_bytes(), seed, recipients))
            });
        let nodes = nodes.collect();
        Body::TreeNodes(TreeNodes { sealing: self.sealing(nonce), nodes })
    }

    /// Nobody checks a node's public key as it arrives. One that is not valid gets a copy that does not open.
    /// Those under it have found that their secrets do not match it, and reject it.
    fn seal(
        &mut self,
        nonce: &Nonce,
        binding: &[u8; 32],
        secret: &[u8; 32],
        recipients: &[Named],
    ) -> Vec<SealedKey> {
        let from = self.key.public();
        let seal = |&Named(to, source, index): &Named| {
            let wrapping = self.key.wrapping(self.group.id(), binding, from, to);
            let encrypted = wrapping.map(|wrapping| wrapping.encrypt_secret(nonce, secret));
            SealedKey(source, index, encrypted.unwrap_or(EncryptedKey(0, Vec::new())))
        };
        recipients.iter().map(seal).collect()
    }

    /// `new` are the public keys of the nodes of this very entry.
    fn name(&mut self, slot: Slot, new: &[IdentityId]) -> Named {
        let Group { roster, tree, device_keys, .. } = self.group;
        let (public, (entry, index)) = match slot {
            Slot::New(index) => return Named(new[index], 0, index as u32),
            Slot::Node(node) => (tree.get(node).public, tree.place(node)),
            Slot::Device(device) => {
                let key = self.current(device);
                let seated = || roster.seats.of_device(device).next().map(|seat| seat.place());
                let place =
                    key.entry.map(|entry| (entry, device_keys.index_in(entry))).or_else(seated);
                (self.group.public_key(key), place.expect("a member has a device seat"))
            }
        };
        Named(public, 1 + self.sources.insert_full(entry).0 as u32, index)
    }

    fn current(&self, device: DeviceIndex) -> Key {
        self.group.device_keys.current(device).expect("a device with no key is not missing")
    }

    fn sealing(&self, nonce: Nonce) -> Sealing {
        let sources = self.sources.iter().map(|&at| self.group.history.node(at).id);
        Sealing { from: self.from, nonce, sources: sources.collect() }
    }
}
