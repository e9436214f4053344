//! Turns bytes from someone else into entries.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use indexmap::IndexSet;

use super::{Entry, Malformed, Validation};
use crate::crypto::{PublicKey, Purpose};
use crate::id::IdentityId;
use crate::parallel::{self, PARALLEL_FROM};

/// The cache of checked keys is emptied at this size, so that strangers cannot make it grow without
/// end.
const REMEMBERED_KEYS: usize = 400_000;
/// The same for the authors' keys, which take 224 bytes each.
const REMEMBERED_AUTHORS: usize = 14_000;

/// Verifies entries on all cores. It remembers the identities that they list, and checks each only
/// once.
#[derive(Default)]
pub struct Verifier {
    valid: Mutex<IndexSet<IdentityId>>,
    /// The keys of recent authors. Decompressing one is a tenth of the cost of checking a signature.
    authors: Mutex<HashMap<IdentityId, PublicKey>>,
}

impl Verifier {
    /// A verifier that assumes these identities are valid, such as those in entries that are
    /// already held.
    pub fn knowing(valid: impl IntoIterator<Item = IdentityId>) -> Self {
        let valid = Mutex::new(valid.into_iter().take(REMEMBERED_KEYS).collect());
        Self { valid, ..Self::default() }
    }

    /// Checks the form, signature and listed identities of each entry.
    pub fn verify(&self, raw: Vec<Vec<u8>>) -> Vec<Result<Entry, Malformed>> {
        let signed = parallel::map(raw, PARALLEL_FROM, |bytes| self.check_signed(bytes));
        let check_listed = |entry: Entry| {
            if entry.header().kind.is_of_format_1() {
                self.check_identities(&entry.body().listed()).map_err(Malformed::Identity)?;
            }
            Ok(entry)
        };
        signed.into_iter().map(|entry| entry.and_then(check_listed)).collect()
    }

    /// Fails with the first identity that is not a valid key.
    pub fn check_identities(&self, identities: &[IdentityId]) -> Result<(), IdentityId> {
        if identities.is_empty() {
            return Ok(());
        }
        let valid = lock(&self.valid);
        // A `re-add` lists members in the order in which they were added, so the identity after the
        // last one found is tried before the hash table.
        let mut new = Vec::new();
        let mut next = 0;
        for id in identities {
            let guessed = (valid.get_index(next) == Some(id)).then_some(next);
            match guessed.or_else(|| valid.get_index_of(id)) {
                Some(at) => next = at + 1,
                None => new.push(*id),
            }
        }
        drop(valid);
        let check = |id: IdentityId| PublicKey::check(&id).map(|_| id).ok_or(id);
        let new: Vec<_> =
            parallel::map(new, PARALLEL_FROM, check).into_iter().collect::<Result<_, _>>()?;
        let mut valid = lock(&self.valid);
        if valid.len() + new.len() > REMEMBERED_KEYS {
            valid.clear();
        }
        valid.extend(new);
        Ok(())
    }

    /// Decodes an entry and checks its signature.
    fn check_signed(&self, bytes: Vec<u8>) -> Result<Entry, Malformed> {
        let (entry, signature) = Entry::parse(bytes, Validation::Full)?;
        let author = entry.header().author;
        let known = lock(&self.authors).get(&author).copied();
        let key = known.or_else(|| PublicKey::check(&author)).ok_or(Malformed::Identity(author))?;
        if !key.signed(Purpose::Entry, entry.id().as_bytes(), &signature) {
            return Err(Malformed::Signature);
        }
        if known.is_none() {
            let mut authors = lock(&self.authors);
            if authors.len() == REMEMBERED_AUTHORS {
                authors.clear();
            }
            authors.insert(author, key);
        }
        // The entry remembers the answer, so that its cards are checked here and not on the node's thread.
        entry.is_sound();
        Ok(entry)
    }
}

fn lock<T>(cache: &Mutex<T>) -> MutexGuard<'_, T> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}
