//! The document, and the rule for which changes are part of it.
//!
//! A change counts only if it is reachable from the heads in a kinlog message that has not been
//! withdrawn. Heads are hashes that cover all earlier changes, and kinlog has checked who signed
//! the message. It is not enough that a change decrypts, since an excluded editor still has the old
//! keys.
//!
//! For example, Cat edits a line before she hears that she has been excluded. The others can
//! decrypt her change, but kinlog withdraws the message with its hash, so the line leaves the
//! document.

use std::collections::{BTreeMap, BTreeSet};

use automerge::transaction::{CommitOptions, Transactable};
use automerge::{ActorId, AutoCommit, Change, ChangeHash, ObjId, ObjType, ROOT, ReadDoc};
use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit};
use kinlog::{EpochId, Error, EventKind, Group, MessageId};

use crate::store::{ChangeStore, Encrypted};
use crate::terminal::Result;

/// Keeps these keys apart from any others that the group derives.
const LABEL: &str = "example document changes";

pub(crate) struct Document {
    group: Group,
    store: ChangeStore,
    /// The heads in every message so far, and which of those messages have been withdrawn.
    heads: BTreeMap<MessageId, Vec<ChangeHash>>,
    withdrawn: BTreeSet<MessageId>,
    /// How much of the store has been read, and what of that did and did not decrypt.
    read: usize,
    changes: BTreeMap<ChangeHash, Change>,
    locked: Vec<Encrypted>,
    /// The result of the changes that count, and how many they are.
    doc: AutoCommit,
    list: ObjId,
    counted: usize,
}

impl Document {
    pub(crate) fn new(group: Group, store: ChangeStore) -> Self {
        let (doc, list) = blank();
        Self {
            group,
            store,
            heads: BTreeMap::new(),
            withdrawn: BTreeSet::new(),
            read: 0,
            changes: BTreeMap::new(),
            locked: Vec::new(),
            doc,
            list,
            counted: 0,
        }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let values = self.doc.values(&self.list);
        values.map(|(value, _)| value.into_string().unwrap_or_default()).collect()
    }

    /// How many changes in the store this identity cannot decrypt.
    pub(crate) fn locked(&self) -> usize {
        self.locked.len()
    }

    /// How many changes it can decrypt, but that do not count.
    pub(crate) fn ignored(&self) -> usize {
        self.changes.len() - self.counted
    }

    pub(crate) async fn append(&self, line: &str) -> Result<()> {
        let mut draft = self.doc.clone();
        draft.insert(&self.list, draft.length(&self.list), line)?;
        self.publish(draft).await
    }

    pub(crate) async fn delete(&self, index: usize) -> Result<()> {
        if index >= self.doc.length(&self.list) {
            return Err("there is no such line".into());
        }
        let mut draft = self.doc.clone();
        draft.delete(&self.list, index)?;
        self.publish(draft).await
    }

    /// Keeps track of the messages, and of which have been withdrawn.
    pub(crate) fn handle_event(&mut self, event: EventKind) {
        match event {
            EventKind::Message(message) => {
                let heads = message.body.as_chunks().0.iter().copied().map(ChangeHash);
                self.heads.insert(message.id, heads.collect());
            }
            EventKind::MessageErased { id, .. } => _ = self.heads.remove(&id),
            EventKind::MessageWithdrawn { id, .. } => _ = self.withdrawn.insert(id),
            EventKind::MessageRestored { id, .. } => _ = self.withdrawn.remove(&id),
            _ => {}
        }
    }

    /// Brings the document up to date with the store and the events so far.
    pub(crate) async fn refresh(&mut self) -> Result<()> {
        let arrived = self.store.after(self.read);
        self.read += arrived.len();
        // A key can come later than its change, so the locked ones are tried again.
        for encrypted in std::mem::take(&mut self.locked).into_iter().chain(arrived) {
            match self.decrypt(&encrypted).await? {
                Some(change) => _ = self.changes.insert(change.hash(), change),
                None => self.locked.push(encrypted),
            }
        }

        // A CRDT cannot take a change back, so the document is built afresh. An editor of large
        // documents would do that only when a message is withdrawn.
        let counted = self.reachable();
        self.counted = counted.len();
        (self.doc, self.list) = blank();
        for change in counted {
            // Every editor applies them in this order, and so skips the same faulty ones.
            _ = self.doc.apply_changes([change]);
        }
        Ok(())
    }

    /// The changes that count, each after those that it builds on.
    fn reachable(&self) -> Vec<Change> {
        let current = self.heads.iter().filter(|(id, _)| !self.withdrawn.contains(id));
        let mut to_visit = Vec::from_iter(current.flat_map(|(_, heads)| heads));
        let mut found = BTreeMap::new();
        while let Some(hash) = to_visit.pop() {
            if let Some(change) = self.changes.get(hash)
                && found.insert((change.start_op(), hash), change).is_none()
            {
                to_visit.extend(change.deps());
            }
        }
        found.into_values().cloned().collect()
    }

    /// Stores a draft's change, and then publishes its heads. After a crash between the two, the
    /// change is ignored.
    async fn publish(&self, mut draft: AutoCommit) -> Result<()> {
        let change = draft.get_last_local_change().ok_or("that changes nothing")?;
        self.store.put(self.encrypt(&change).await?).await?;
        self.group.publish(Vec::from_iter(draft.get_heads().iter().flat_map(|h| h.0))).await?;
        Ok(())
    }

    /// Returns the epoch, a random nonce and the ciphertext.
    async fn encrypt(&self, change: &Change) -> Result<Encrypted> {
        // The key is asked for each time, so it is never one that an excluded editor is known to
        // hold.
        let (epoch, key) = self.group.write_key(LABEL).await?;
        let nonce: [u8; 24] = rand::random();
        let cipher = XChaCha20Poly1305::new(key.expose().into());
        let ciphertext = cipher.encrypt(&nonce.into(), change.raw_bytes())?;
        Ok([&epoch.as_bytes()[..], &nonce, &ciphertext].concat().into())
    }

    /// Returns `None` if the key is missing, or the bytes are not a change under it.
    async fn decrypt(&self, encrypted: &[u8]) -> Result<Option<Change>> {
        let Some((epoch, rest)) = encrypted.split_first_chunk() else { return Ok(None) };
        let Some((nonce, ciphertext)) = rest.split_first_chunk::<24>() else { return Ok(None) };
        let key = match self.group.read_key(EpochId::from_bytes(*epoch), LABEL).await {
            Err(Error::NoKey { .. }) => return Ok(None),
            key => key?,
        };
        let plain = XChaCha20Poly1305::new(key.expose().into()).decrypt(nonce.into(), ciphertext);
        Ok(plain.ok().and_then(|bytes| Change::from_bytes(bytes).ok()))
    }
}

/// An empty document and its list. Every editor makes the very same first change, so all share the
/// list.
fn blank() -> (AutoCommit, ObjId) {
    let mut doc = AutoCommit::new().with_actor(ActorId::from([0; 16]));
    let list = doc.put_object(ROOT, "lines", ObjType::List).expect("the root is a map");
    doc.commit_with(CommitOptions::default().with_time(0));
    (doc.with_actor(ActorId::random()), list)
}
