//! Turns bytes from someone else into entries.

use std::sync::{Mutex, MutexGuard, PoisonError};

use indexmap::IndexSet;

use super::{Entry, Malformed, Validation};
use crate::crypto::{PublicKey, Purpose};
use crate::id::IdentityId;
use crate::parallel::{self, PARALLEL_FROM};

/// The cache of checked keys is emptied at this size, so that strangers cannot make it grow without
/// end.
const REMEMBERED_KEYS: usize = 400_000;

/// Verifies entries on all cores. It remembers the identities that they list, and checks each only
/// once.
#[derive(Default)]
pub struct Verifier {
    valid: Mutex<IndexSet<IdentityId>>,
}

impl Verifier {
    /// A verifier that assumes these identities are valid, such as those in entries that are
    /// already held.
    pub fn knowing(valid: impl IntoIterator<Item = IdentityId>) -> Self {
        Self { valid: Mutex::new(valid.into_iter().take(REMEMBERED_KEYS).collect()) }
    }

    /// Checks the form, signature and listed identities of each entry.
    pub fn verify(&self, raw: Vec<Vec<u8>>) -> Vec<Result<Entry, Malformed>> {
        let signed = parallel::map_with(raw, PARALLEL_FROM, check_signed);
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
        let valid = self.valid();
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
        let mut valid = self.valid();
        if valid.len() + new.len() > REMEMBERED_KEYS {
            valid.clear();
        }
        valid.extend(new);
        Ok(())
    }

    fn valid(&self) -> MutexGuard<'_, IndexSet<IdentityId>> {
        self.valid.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Decodes an entry and checks its signature. Entries come in runs by one author, so the `last`
/// author's key is kept in its decompressed form.
fn check_signed(
    last: &mut Option<(IdentityId, PublicKey)>,
    bytes: Vec<u8>,
) -> Result<Entry, Malformed> {
    let (entry, signature) = Entry::parse(bytes, Validation::Full)?;
    let author = entry.header().author;
    let key = match *last {
        Some((id, key)) if id == author => key,
        _ => PublicKey::check(&author).ok_or(Malformed::Identity(author))?,
    };
    *last = Some((author, key));
    if !key.signed(Purpose::Entry, entry.id().as_bytes(), &signature) {
        return Err(Malformed::Signature);
    }
    // The entry remembers the answer, so that its cards are checked here and not on the node's thread.
    entry.is_sound();
    Ok(entry)
}
