//! Works out what ought to be true, from the machines' disks and the reference model of the rules.
//!
//! It shares no state with the nodes. Its main rule is promise 2: a message that was written by
//! someone who held an exclusion can never be read by the excluded. For example, if `a` excludes
//! `c` and then publishes, `c` is handed every entry that anyone ever wrote, and must still fail to
//! decrypt the message.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use kinlog::{EntryId, EpochId, HistoryPolicy, IdentityId, Role};
use kinlog_core::Entry;
use kinlog_core::entry::Body;
use kinlog_core::model::{Ids, Model};

use super::rare::{RareBranch, Reached};
use super::story::{MachineNo, name};
use super::{Broken, Outcome};
use crate::eavesdropper::Eavesdropper;
use crate::network::Network;

/// The durable entries of one machine, in the order in which it stored them.
#[derive(Clone, Default)]
pub(super) struct EntryLog {
    pub(super) entries: Vec<Arc<Entry>>,
    /// The XOR of the entries' ids, which identifies the set whatever its order.
    pub(super) fingerprint: [u8; 32],
}

/// What the rules say about one set of entries.
pub(super) struct Expected {
    pub(super) roles: BTreeMap<IdentityId, Role>,
    pub(super) preferred: Option<EpochId>,
    pub(super) settled: bool,
    /// The message entries that are visible.
    pub(super) shown: Ids,
    /// The former members, each with the entries that ended its seats.
    out: BTreeMap<IdentityId, Ids>,
}

/// A message that someone must never be able to read.
struct Secret {
    message: EntryId,
    writer: MachineNo,
    /// The machine from which the message must stay secret.
    from: MachineNo,
    /// The entries that had ended the seats of `from`, as far as the writer knew.
    exclusions: Ids,
    /// The entries that the writer held when it wrote the message.
    held: EntryLog,
}

#[derive(Default)]
pub(super) struct Oracle {
    /// Each machine's identity and secret seed.
    pub(super) identities: Vec<(IdentityId, [u8; 32])>,
    pub(super) logs: Vec<EntryLog>,
    /// The logs that a restore or a rewind has overwritten.
    overwritten: Vec<(MachineNo, EntryLog)>,
    /// Every entry that was ever durable anywhere.
    everything: Vec<Arc<Entry>>,
    known: Ids,
    views: HashMap<[u8; 32], Rc<Expected>>,
    secrets: Vec<Secret>,
    /// For each excluded machine, its eavesdropper and how much of `everything` that has been
    /// given.
    eavesdroppers: BTreeMap<MachineNo, (usize, Eavesdropper)>,
    pub(super) reached: Reached,
}

impl EntryLog {
    fn push(&mut self, entry: Arc<Entry>) {
        self.fingerprint
            .iter_mut()
            .zip(entry.id().as_bytes())
            .for_each(|(fingerprint, byte)| *fingerprint ^= byte);
        self.entries.push(entry);
    }

    pub(super) fn of(entries: Vec<Arc<Entry>>) -> Self {
        let mut log = Self::default();
        entries.into_iter().for_each(|entry| log.push(entry));
        log
    }

    pub(super) fn model(&self) -> Model<'_> {
        Model::of(self.entries.iter().map(|entry| &**entry))
    }
}

impl Expected {
    pub(super) fn is_member(&self, id: IdentityId) -> bool {
        self.roles.get(&id) >= Some(&Role::Member)
    }

    /// Whether someone is out and work is owed, which includes every dangling exclusion.
    pub(super) fn has_dangling_exclusion(&self) -> bool {
        !self.settled && !self.out.is_empty()
    }
}

impl Oracle {
    /// Notes the entries that have become durable on a machine. An entry of its own that no machine
    /// had before was written there, at a time when it held exactly the entries before it.
    pub(super) fn extend(&mut self, who: MachineNo, entries: Vec<Arc<Entry>>) {
        for entry in entries {
            if entry.header().author == self.identities[who].0 && self.known.insert(entry.id()) {
                if entry.is_message() {
                    self.note_secrets(who, entry.id());
                }
                self.reached
                    .mark(RareBranch::RejectedKey, matches!(entry.body(), Body::RejectKey(_)));
                self.everything.push(entry.clone());
            }
            self.logs[who].push(entry);
        }
    }

    /// Notes that a machine has restarted from an earlier copy of its log.
    pub(super) fn roll_back(&mut self, who: MachineNo) {
        self.overwritten.push((who, std::mem::take(&mut self.logs[who])));
    }

    /// How many entries anyone has ever written.
    pub(super) fn written(&self) -> usize {
        self.everything.len()
    }

    pub(super) fn view(&mut self, who: MachineNo) -> Rc<Expected> {
        let log = &self.logs[who];
        let reached = &mut self.reached;
        self.views
            .entry(log.fingerprint)
            .or_insert_with(|| Rc::new(expected_of(log, reached)))
            .clone()
    }

    /// Checks promise 2, by handing each excluded machine every entry that anyone ever wrote.
    pub(super) fn check_secrets(&mut self) -> Outcome {
        for (heard, eavesdropper) in self.eavesdroppers.values_mut() {
            self.everything[*heard..].iter().for_each(|entry| eavesdropper.add_entry(entry));
            *heard = self.everything.len();
        }
        let is_read = |secret: &mut Secret| {
            self.eavesdroppers[&secret.from].1.decrypted.contains_key(&secret.message)
        };
        for secret in self.secrets.extract_if(.., is_read).collect::<Vec<_>>() {
            let Some(exception) = self.exception(&secret) else {
                let from = name(secret.from);
                let writer = name(secret.writer);
                return Err(Broken::new(
                    "promise 2",
                    format!(
                        "{from} can read a message that {writer} wrote while holding its exclusion"
                    ),
                ));
            };
            self.reached.mark(exception, true);
        }
        Ok(())
    }

    /// Checks the rule for serving: a writer sends a secret message, even encrypted, to the
    /// excluded machine only if it has since seen that machine become a member again.
    pub(super) fn check_serving(&self, network: &Network) -> Outcome {
        for secret in self
            .secrets
            .iter()
            .filter(|secret| network.has_carried(secret.writer, secret.from, secret.message))
        {
            let logs = self
                .overwritten
                .iter()
                .filter(|(who, _)| *who == secret.writer)
                .map(|(_, log)| log);
            let took_back = |log: &EntryLog| {
                let since = log.entries.iter().position(|entry| entry.id() == secret.message);
                let mut moments = since.into_iter().flat_map(|since| since..log.entries.len());
                moments.any(|last| {
                    Model::of(log.entries[..=last].iter().map(|entry| &**entry))
                        .is_member(self.identities[secret.from].0)
                })
            };
            if !logs.chain([&self.logs[secret.writer]]).any(took_back) {
                let from = name(secret.from);
                let writer = name(secret.writer);
                return Err(Broken::new(
                    "serving",
                    format!("{writer} sent a message to {from}, whom it holds to be out"),
                ));
            }
        }
        Ok(())
    }

    fn note_secrets(&mut self, writer: MachineNo, message: EntryId) {
        for (id, exclusions) in &self.view(writer).out {
            let Some(from) = self.identities.iter().position(|(known, _)| known == id) else {
                continue;
            };
            self.eavesdroppers
                .entry(from)
                .or_insert_with(|| (0, Eavesdropper::new(&self.identities[from].1)));
            self.secrets.push(Secret {
                message,
                writer,
                from,
                exclusions: exclusions.clone(),
                held: self.logs[writer].clone(),
            });
            self.reached.mark(RareBranch::Secret, true);
        }
    }

    /// Finds which of the promise's two exceptions, if either, allows a secret to be read: the
    /// reader was added again under shared history, or some member saw the exclusion overturned.
    fn exception(&self, secret: &Secret) -> Option<RareBranch> {
        let id = self.identities[secret.from].0;
        let held = secret.held.model();
        let adds_again = |entry: &Arc<Entry>| {
            matches!(entry.body(), Body::AddMember(seats) if seats.iter().any(|seat| seat.identity == id))
                && !held.holds(entry.id())
        };
        if held.policy() == HistoryPolicy::Shared && self.everything.iter().any(adds_again) {
            return Some(RareBranch::ReadAfterReadmission);
        }
        let logs = self
            .overwritten
            .iter()
            .map(|(who, log)| (*who, log))
            .chain(self.logs.iter().enumerate());
        let mut moments = logs.flat_map(|(who, log)| {
            (1..=log.entries.len()).map(move |end| (who, &log.entries[..end]))
        });
        let sees_it_overturned = |(who, entries): (MachineNo, &[Arc<Entry>])| {
            if !entries.last().is_some_and(|last| {
                last.body().needs_admin(last.header().author)
                    || matches!(last.body(), Body::ExcludeMember(_))
            }) {
                return false;
            }
            let model = Model::of(entries.iter().map(|entry| &**entry));
            model.is_member(self.identities[who].0)
                && secret.exclusions.iter().any(|&ender| model.verdict(ender) == Some(false))
        };
        moments.any(sees_it_overturned).then_some(RareBranch::ReadAfterOverturning)
    }
}

fn expected_of(log: &EntryLog, reached: &mut Reached) -> Expected {
    let model = log.model();
    let ids: BTreeSet<IdentityId> = model.device_seats().map(|(seat, _)| seat.identity).collect();
    let roles: BTreeMap<_, _> =
        ids.into_iter().filter_map(|id| Some((id, model.role(id)?))).collect();
    let mut out: BTreeMap<IdentityId, Ids> = BTreeMap::new();
    for (seat, exclusions) in
        model.device_seats().filter(|(seat, _)| roles[&seat.identity] == Role::Former)
    {
        out.entry(seat.identity).or_default().extend(exclusions);
        reached.mark(RareBranch::VoidSeat, !model.stands(seat.at.entry));
    }
    let candidates = model.candidates();
    reached.mark(RareBranch::Duel, !model.duels.is_empty());
    reached.mark(RareBranch::ForkedEpochs, candidates.len() > 1);
    let shown = log.entries.iter().filter(|entry| entry.is_message() && model.shows(entry));
    Expected {
        roles,
        preferred: candidates.first().copied(),
        settled: candidates.first().is_some_and(|&epoch| model.missing(epoch).is_empty()),
        shown: shown.map(|entry| entry.id()).collect(),
        out,
    }
}

/// Whether the only members without the preferred key are those who have rejected it from every one
/// of `holders`. The planner never offers the same key from the same sealer twice, so nothing more
/// can be done for them.
pub(super) fn only_rejecters_are_missing(log: &EntryLog, holders: &[IdentityId]) -> bool {
    let model = log.model();
    model.candidates().first().is_some_and(|&epoch| {
        model.missing(epoch).into_iter().all(|member| {
            !holders.contains(&member)
                && holders.iter().all(|&holder| model.rejected(member, holder, epoch))
        })
    })
}
