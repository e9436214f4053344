//! One BeeKEM client, whose calls take and give the signed bytes that would travel.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use beekem::cgka::Cgka;
use beekem::id::{MemberId, TreeId};
use beekem::keys::ShareKeyMap;
use beekem::operation::CgkaOperation;
use beekem::pcs_key::PcsKey;
use future_form::Local;
use keyhive_codec::traits::{Encode, StreamDecode};
use keyhive_crypto::share_key::{ShareKey, ShareSecretKey};
use keyhive_crypto::signer::memory::MemorySigner;
use keyhive_crypto::verified::{Signed, Verified};
use rand08::thread_rng;

use crate::Result;

/// A member's secrets, and what it has published.
#[derive(Clone)]
pub(super) struct Keys {
    pub(super) id: MemberId,
    signer: MemorySigner,
    public: ShareKey,
    secret: ShareSecretKey,
}

pub(super) struct Member {
    signer: MemorySigner,
    cgka: Cgka,
}

/// Some operations that end with an update, and the key that their author holds after it.
pub(super) struct Change {
    pub(super) bytes: Vec<u8>,
    pub(super) key: PcsKey,
}

impl Keys {
    pub(super) fn new() -> Self {
        let signer = MemorySigner::generate(&mut thread_rng());
        let secret = ShareSecretKey::generate(&mut thread_rng());
        Self { id: MemberId::from(&signer.0), signer, public: secret.share_key(), secret }
    }

    /// The id of the tree that this member founds.
    pub(super) fn tree(&self) -> TreeId {
        TreeId::from(&self.signer.0)
    }

    fn secrets(&self) -> ShareKeyMap {
        let mut secrets = ShareKeyMap::new();
        secrets.insert(self.public, self.secret);
        secrets
    }
}

impl Member {
    /// The first of `everyone` adds them all, and then makes the first key.
    ///
    /// It has no secret until then. With one, each addition would compute an X25519 for an
    /// invitation that has no earlier key to carry.
    pub(super) fn found(everyone: &[Keys]) -> Result<(Self, Change)> {
        let own = &everyone[0];
        let cgka = Cgka::new(own.tree(), own.id, ShareKeyMap::new());
        let mut founder = Self { signer: own.signer.clone(), cgka };
        let listed = everyone.iter().map(|keys| (keys.id, keys.public, None, BTreeSet::new()));
        let listed = Vec::from_iter(listed).try_into().map_err(|_| "there are no members")?;
        let additions = now(founder.cgka.add_multiple::<Local, _>(listed, &founder.signer))?;
        let change = founder.update_after(&additions)?;
        Ok((founder, change))
    }

    /// A member who has received nothing yet.
    pub(super) fn new(keys: &Keys, tree: TreeId) -> Self {
        Self { signer: keys.signer.clone(), cgka: Cgka::new(tree, keys.id, keys.secrets()) }
    }

    /// Another member with a copy of this one's state, which saves a join that is not measured.
    pub(super) fn copy_for(&self, keys: &Keys) -> Result<Self> {
        let cgka = self.cgka.with_new_owner(keys.id, keys.secrets())?;
        Ok(Self { signer: keys.signer.clone(), cgka })
    }

    /// A removal only blanks a path, so the update that makes the next key belongs to it.
    pub(super) fn remove(&mut self, who: MemberId) -> Result<Change> {
        let removal = now(self.cgka.remove::<Local, _>(who, BTreeSet::new(), &self.signer))?;
        self.update_after(&[removal.ok_or("that was no member")?])
    }

    pub(super) fn update(&mut self) -> Result<Change> {
        self.update_after(&[])
    }

    /// Verifies and applies operations, and returns the key that this member then holds, if any.
    pub(super) fn receive(&mut self, mut bytes: &[u8]) -> Result<Option<PcsKey>> {
        while !bytes.is_empty() {
            let (signed, rest) = Signed::<CgkaOperation>::decode_next(bytes)?;
            self.cgka.merge_concurrent_operation(Arc::new(signed.verify()?))?;
            bytes = rest;
        }
        Ok(self.cgka.decrypt_current_group_secret().ok())
    }

    /// Whether any of the library's ways to a key gives this one, for the latest operation. They
    /// include trying every secret that the member has ever held on that operation's path.
    pub(super) fn can_derive(&mut self, key: &PcsKey) -> bool {
        let head = *self.cgka.heads().iter().next().expect("it holds an operation");
        self.cgka.group_secret_from_hashes(&key.digest(), &head).is_ok()
    }

    pub(super) fn members(&self) -> usize {
        self.cgka.group_size() as usize
    }

    fn update_after(&mut self, earlier: &[Verified<CgkaOperation>]) -> Result<Change> {
        let rng = &mut thread_rng();
        let secret = ShareSecretKey::generate(rng);
        let update = self.cgka.update::<Local, _, _>(secret.share_key(), secret, &self.signer, rng);
        let (key, update, _) = now(update)?;
        let mut bytes = Vec::new();
        for operation in earlier.iter().chain([&update]) {
            operation.signed().encode_into(&mut bytes);
        }
        Ok(Change { bytes, key })
    }
}

/// The library's calls are async only for a signer that may wait, so they need no runtime here.
fn now<T>(call: impl Future<Output = T>) -> T {
    match pin!(call).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("a signer in memory never waits"),
    }
}
