//! What the reference model says of a message, given the changes of roster that a machine holds.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::entry::Kind;
use kinlog_core::model::{Ids, Model};
use kinlog_core::{Entry, EntryId, IdentityId};

use super::device::Device;
use super::recording::{Recording, epoch_of};

/// The model is slow, and most entries change no verdict. So its answers are kept by the changes of roster
/// that were held.
#[derive(Default)]
pub(super) struct Rules(BTreeMap<Ids, BTreeMap<EntryId, Verdict>>);

#[derive(Clone, Default)]
pub(super) struct Verdict {
    /// Whether no exclusion withdraws it.
    pub(super) shows: bool,
    /// The members that have a right to its key.
    pub(super) entitled: BTreeSet<IdentityId>,
}

impl Rules {
    /// Whether an entry of a message log shows on a device. It need not be held, but its epoch must be.
    pub(super) fn shows(&mut self, all: &Recording, device: &Device, entry: &Entry) -> bool {
        let is_exclusion = |&id: &EntryId| all.entry(id).header().kind == Kind::EXCLUDE_MEMBER;
        !device.acts.iter().any(is_exclusion) || self.judge(all, device, entry).shows
    }

    pub(super) fn judge(&mut self, all: &Recording, device: &Device, entry: &Entry) -> Verdict {
        let known = self.0.entry(device.acts.clone()).or_default();
        if !known.contains_key(&entry.id()) {
            let mut taken = Ids::new();
            let entries = Vec::from_iter(all.entries.iter().map(|it| &**it).filter(|it| {
                let mut past = it.header().membership_deps().chain(it.header().prev);
                let is_taken = match it.is_message() {
                    true => past.all(|id| taken.contains(&id)),
                    false => device.held.contains_key(&it.id()),
                };
                is_taken && taken.insert(it.id())
            }));
            let model = Model::of(entries.iter().copied());
            let members = model.members();
            for message in entries.into_iter().filter(|it| it.is_message()) {
                let entitled = members.iter().filter(|&&it| model.entitled(it, epoch_of(message)));
                let verdict = || Verdict {
                    shows: model.shows(message),
                    entitled: entitled.copied().collect(),
                };
                known.entry(message.id()).or_insert_with(verdict);
            }
        }
        known.get(&entry.id()).cloned().unwrap_or_default()
    }
}
