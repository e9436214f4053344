//! Promise 2: a message that was written by someone who held an exclusion can never be read by the
//! excluded. A removed device is one who is excluded.
//!
//! For example, if `a` excludes `c` and then publishes, `c` is handed every entry that anyone ever
//! wrote in that group. With every secret that it has ever had, it must still fail to decrypt the message.

use std::collections::BTreeMap;
use std::sync::Arc;

use kinlog::{EntryId, GroupId, HistoryPolicy};
use kinlog_core::Entry;
use kinlog_core::entry::Body;
use kinlog_core::model::{Ids, Model};

use super::{EntryLog, Oracle};
use crate::eavesdropper::Eavesdropper;
use crate::fuzz::rare::RareBranch;
use crate::fuzz::story::{MachineNo, name};
use crate::fuzz::{Broken, Outcome};
use crate::network::Network;

#[derive(Default)]
pub(super) struct Secrets {
    unread: Vec<Secret>,
    /// For each machine that is out of a group, its eavesdropper and how many of the group's entries
    /// that has been given.
    eavesdroppers: BTreeMap<(MachineNo, GroupId), (usize, Eavesdropper)>,
}

/// A message that someone must never be able to read.
struct Secret {
    group: GroupId,
    message: EntryId,
    writer: MachineNo,
    /// The machine from which the message must stay secret.
    from: MachineNo,
    /// The entries that had ended the seats of `from`, as far as the writer knew.
    exclusions: Ids,
    /// The entries that the writer held when it wrote the message.
    held: EntryLog,
}

impl Oracle {
    pub(super) fn note_secrets(&mut self, writer: MachineNo, message: &Entry) {
        let group = message.group();
        for (&id, exclusions) in &self.view(writer, group).out {
            let Some(from) = self.machine_of(id) else { continue };
            self.secrets.eavesdroppers.entry((from, group)).or_default();
            self.secrets.unread.push(Secret {
                group,
                message: message.id(),
                writer,
                from,
                exclusions: exclusions.clone(),
                held: self.logs[writer].groups[&group].clone(),
            });
            self.reached.mark(RareBranch::Secret, true);
        }
    }

    pub(super) fn check_secrets(&mut self) -> Outcome {
        let Secrets { unread, eavesdroppers } = &mut self.secrets;
        for ((who, group), (heard, eavesdropper)) in eavesdroppers.iter_mut() {
            let all = &self.everything[group];
            eavesdropper.learn(&self.actors[*who].secrets, &all[*heard..]);
            *heard = all.len();
        }
        let is_read = |secret: &mut Secret| {
            eavesdroppers[&(secret.from, secret.group)].1.decrypted.contains_key(&secret.message)
        };
        for secret in Vec::from_iter(unread.extract_if(.., is_read)) {
            let Some(exception) = self.exception(&secret) else {
                let (from, writer) = (name(secret.from), name(secret.writer));
                let what = format!(
                    "{from} can read a message that {writer} wrote while holding its exclusion"
                );
                return Err(Broken::new("promise 2", what));
            };
            self.reached.mark(exception, true);
        }
        Ok(())
    }

    /// Checks the rule for serving: a writer sends a secret message, even encrypted, to the
    /// excluded machine only if it has since seen that machine become a member again.
    pub(super) fn check_serving(&self, network: &Network) -> Outcome {
        for secret in &self.secrets.unread {
            let receiver = &self.actors[secret.from];
            if receiver.has_recovered
                || !network.has_carried(secret.writer, secret.from, secret.message)
            {
                continue;
            }
            let took_back = |(who, log): (MachineNo, &EntryLog)| {
                let since = log.entries.iter().position(|entry| entry.id() == secret.message);
                let mut moments = since.into_iter().flat_map(|since| since..log.entries.len());
                let prefix = |last: usize| EntryLog::of(log.entries[..=last].iter().cloned());
                who == secret.writer
                    && moments.any(|last| self.view_of(&prefix(last)).is_member(receiver.id))
            };
            if !self.copies(secret.group).any(took_back) {
                let (from, writer) = (name(secret.from), name(secret.writer));
                let what = format!("{writer} sent a message to {from}, whom it holds to be out");
                return Err(Broken::new("serving", what));
            }
        }
        Ok(())
    }

    /// Finds which of the promise's two exceptions, if either, allows a secret to be read: the
    /// reader was added again with a right to that history, or some member saw the exclusion
    /// overturned.
    fn exception(&self, secret: &Secret) -> Option<RareBranch> {
        if self.is_readmitted(secret) {
            return Some(RareBranch::ReadAfterReadmission);
        }
        let mut moments = self.copies(secret.group).flat_map(|(who, log)| {
            (1..=log.entries.len()).map(move |end| (who, &log.entries[..end]))
        });
        let sees_it_overturned = |(who, entries): (MachineNo, &[Arc<Entry>])| {
            let has_verdict = |it: &Entry| !it.is_message() && !it.header().kind.is_about_keys();
            if entries.last().is_none_or(|last| !has_verdict(last)) {
                return false;
            }
            let model = Model::of(entries.iter().map(|entry| &**entry));
            model.is_member(self.actors[who].id)
                && secret.exclusions.iter().any(|&ender| model.verdict(ender) == Some(false))
        };
        moments.any(sees_it_overturned).then_some(RareBranch::ReadAfterOverturning)
    }

    /// Under `from-join` the right to a message goes by the person, so the new seat must be under
    /// someone who was in the group when it was written.
    fn is_readmitted(&self, secret: &Secret) -> bool {
        let (id, held) = (self.actors[secret.from].id, secret.held.model());
        let entitles = |entry: &Arc<Entry>| {
            let person = entry.card_of(id).map_or(id, |card| card.account);
            let person = held.recovers(person).unwrap_or(person);
            match entry.body() {
                Body::AddDevice(_) => true,
                Body::AddMember(_) | Body::Admit(_) => {
                    held.policy() == HistoryPolicy::Shared || held.person_role(person).is_some()
                }
                _ => false,
            }
        };
        let later = self.everything[&secret.group].iter().filter(|entry| !held.holds(entry.id()));
        later.filter(|entry| entry.body().listed().contains(&id)).any(entitles)
    }
}
