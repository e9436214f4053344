//! What ought to be true, worked out from the disks alone by the plain statement of the rules.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use kinlog::{EntryId, EpochId, HistoryPolicy, IdentityId, Role};
use kinlog_core::Entry;
use kinlog_core::entry::Body;
use kinlog_core::model::{Ids, Model};

use super::rare::{Rare, Tally};
use super::story::{Who, name};
use super::{Broken, Outcome};
use crate::eavesdropper::Eavesdropper;
use crate::network::Network;

/// The durable entries of one machine, in its own order.
#[derive(Clone, Default)]
pub(super) struct Ledger {
    pub(super) entries: Vec<Arc<Entry>>,
    /// All their ids, XORed, which names the set whatever its order.
    pub(super) print: [u8; 32],
}

/// What the rules say of one set of entries.
pub(super) struct View {
    pub(super) roles: BTreeMap<IdentityId, Role>,
    pub(super) preferred: Option<EpochId>,
    pub(super) settled: bool,
    /// The message entries that show.
    pub(super) shown: Ids,
    /// Those who have had a seat and have none, with the entries that ended their seats.
    out: BTreeMap<IdentityId, Ids>,
}

/// A message that someone must never be able to read.
struct Secret {
    message: EntryId,
    writer: Who,
    from: Who,
    enders: Ids,
    /// What the writer held.
    held: Ledger,
}

#[derive(Default)]
pub(super) struct Oracle {
    /// Each machine's identity and secret seed.
    pub(super) cast: Vec<(IdentityId, [u8; 32])>,
    pub(super) ledgers: Vec<Ledger>,
    /// The ledgers of logs that have been overwritten.
    past_lives: Vec<(Who, Ledger)>,
    /// Every entry that was ever durable anywhere.
    everything: Vec<Arc<Entry>>,
    known: Ids,
    views: HashMap<[u8; 32], Rc<View>>,
    secrets: Vec<Secret>,
    /// For each of the excluded, how much of `everything` it has been handed.
    spies: BTreeMap<Who, (usize, Eavesdropper)>,
    pub(super) tally: Tally,
}

impl Ledger {
    fn push(&mut self, entry: Arc<Entry>) {
        self.print.iter_mut().zip(entry.id().as_bytes()).for_each(|(print, byte)| *print ^= byte);
        self.entries.push(entry);
    }

    pub(super) fn of(entries: Vec<Arc<Entry>>) -> Self {
        let mut ledger = Self::default();
        entries.into_iter().for_each(|entry| ledger.push(entry));
        ledger
    }

    pub(super) fn model(&self) -> Model<'_> {
        Model::of(self.entries.iter().map(|entry| &**entry))
    }
}

impl View {
    pub(super) fn is_member(&self, id: IdentityId) -> bool {
        self.roles.get(&id) >= Some(&Role::Member)
    }

    /// Whether someone is out and work is owed, which includes every dangling exclusion.
    pub(super) fn dangles(&self) -> bool {
        !self.settled && !self.out.is_empty()
    }
}

impl Oracle {
    /// Takes the entries that have become durable on a machine. One that is new everywhere was
    /// written there, holding exactly those before it.
    pub(super) fn extend(&mut self, who: Who, entries: Vec<Arc<Entry>>) {
        for entry in entries {
            if entry.header().author == self.cast[who].0 && self.known.insert(entry.id()) {
                if entry.is_message() {
                    self.note_secrets(who, entry.id());
                }
                self.tally.count(Rare::RejectedKey, matches!(entry.body(), Body::RejectKey(_)));
                self.everything.push(entry.clone());
            }
            self.ledgers[who].push(entry);
        }
    }

    /// A machine starts again from an earlier copy of its log.
    pub(super) fn roll_back(&mut self, who: Who) {
        self.past_lives.push((who, std::mem::take(&mut self.ledgers[who])));
    }

    /// How many entries anyone has ever written.
    pub(super) fn written(&self) -> usize {
        self.everything.len()
    }

    pub(super) fn view(&mut self, who: Who) -> Rc<View> {
        let ledger = &self.ledgers[who];
        let tally = &mut self.tally;
        self.views.entry(ledger.print).or_insert_with(|| Rc::new(judge(ledger, tally))).clone()
    }

    /// Promise 2. Each of the excluded is handed every entry that anyone ever wrote.
    pub(super) fn check_secrets(&mut self) -> Outcome {
        for (heard, spy) in self.spies.values_mut() {
            self.everything[*heard..].iter().for_each(|entry| spy.hear(entry));
            *heard = self.everything.len();
        }
        let is_read =
            |secret: &mut Secret| self.spies[&secret.from].1.read.contains_key(&secret.message);
        for secret in self.secrets.extract_if(.., is_read).collect::<Vec<_>>() {
            let Some(excuse) = self.excuse(&secret) else {
                let (from, writer) = (name(secret.from), name(secret.writer));
                return Err(Broken::new(
                    "promise 2",
                    format!(
                        "{from} can read a message that {writer} wrote while holding its exclusion"
                    ),
                ));
            };
            self.tally.count(excuse, true);
        }
        Ok(())
    }

    /// The rule for serving: a writer sends such a message, even sealed, only to someone whom it has
    /// since seen to be a member again.
    pub(super) fn check_serving(&self, network: &Network) -> Outcome {
        for secret in self
            .secrets
            .iter()
            .filter(|secret| network.has_carried(secret.writer, secret.from, secret.message))
        {
            let lives = self
                .past_lives
                .iter()
                .filter(|(who, _)| *who == secret.writer)
                .map(|(_, ledger)| ledger);
            let took_back = |ledger: &Ledger| {
                let since = ledger.entries.iter().position(|entry| entry.id() == secret.message);
                let mut moments = since.into_iter().flat_map(|since| since..ledger.entries.len());
                moments.any(|last| {
                    Model::of(ledger.entries[..=last].iter().map(|entry| &**entry))
                        .is_member(self.cast[secret.from].0)
                })
            };
            if !lives.chain([&self.ledgers[secret.writer]]).any(took_back) {
                let (from, writer) = (name(secret.from), name(secret.writer));
                return Err(Broken::new(
                    "serving",
                    format!("{writer} sent a message to {from}, whom it holds to be out"),
                ));
            }
        }
        Ok(())
    }

    fn note_secrets(&mut self, writer: Who, message: EntryId) {
        for (id, enders) in &self.view(writer).out {
            let Some(from) = self.cast.iter().position(|(known, _)| known == id) else { continue };
            self.spies.entry(from).or_insert_with(|| (0, Eavesdropper::new(&self.cast[from].1)));
            self.secrets.push(Secret {
                message,
                writer,
                from,
                enders: enders.clone(),
                held: self.ledgers[writer].clone(),
            });
            self.tally.count(Rare::Secret, true);
        }
    }

    /// The promise's own exceptions, and no others.
    fn excuse(&self, secret: &Secret) -> Option<Rare> {
        let (id, held) = (self.cast[secret.from].0, secret.held.model());
        let adds_again = |entry: &Arc<Entry>| {
            matches!(entry.body(), Body::AddMember(seats) if seats.iter().any(|seat| seat.identity == id))
                && !held.holds(entry.id())
        };
        if held.policy() == HistoryPolicy::Shared && self.everything.iter().any(adds_again) {
            return Some(Rare::ReadAfterReadmission);
        }
        let lives = self
            .past_lives
            .iter()
            .map(|(who, ledger)| (*who, ledger))
            .chain(self.ledgers.iter().enumerate());
        let mut moments = lives.flat_map(|(who, ledger)| {
            (1..=ledger.entries.len()).map(move |end| (who, &ledger.entries[..end]))
        });
        let sees_it_overturned = |(who, entries): (Who, &[Arc<Entry>])| {
            if !entries.last().is_some_and(|last| {
                last.body().needs_admin(last.header().author)
                    || matches!(last.body(), Body::ExcludeMember(_))
            }) {
                return false;
            }
            let model = Model::of(entries.iter().map(|entry| &**entry));
            model.is_member(self.cast[who].0)
                && secret.enders.iter().any(|&ender| model.verdict(ender) == Some(false))
        };
        moments.any(sees_it_overturned).then_some(Rare::ReadAfterOverturning)
    }
}

fn judge(ledger: &Ledger, tally: &mut Tally) -> View {
    let model = ledger.model();
    let ids: BTreeSet<IdentityId> = model.seats().iter().map(|(seat, _)| seat.identity).collect();
    let roles: BTreeMap<_, _> =
        ids.into_iter().filter_map(|id| Some((id, model.role(id)?))).collect();
    let mut out: BTreeMap<IdentityId, Ids> = BTreeMap::new();
    for (seat, enders) in
        model.seats().iter().filter(|(seat, _)| roles[&seat.identity] == Role::Former)
    {
        out.entry(seat.identity).or_default().extend(enders);
        tally.count(Rare::VoidSeat, !model.stands(seat.at.entry));
    }
    let candidates = model.candidates();
    tally.count(Rare::Duel, !model.duels.is_empty());
    tally.count(Rare::ForkedEpochs, candidates.len() > 1);
    let shown = ledger.entries.iter().filter(|entry| entry.is_message() && model.shows(entry));
    View {
        roles,
        preferred: candidates.first().copied(),
        settled: candidates.first().is_some_and(|&epoch| model.missing(epoch).is_empty()),
        shown: shown.map(|entry| entry.id()).collect(),
        out,
    }
}

/// Whether all that is left undone is undone by choice: the planner offers no key to a member who
/// has rejected the same key from the same sealer, and waits for another holder.
pub(super) fn only_rejecters_are_missing(ledger: &Ledger, holders: &[IdentityId]) -> bool {
    let model = ledger.model();
    model.candidates().first().is_some_and(|&epoch| {
        model.missing(epoch).into_iter().all(|member| {
            !holders.contains(&member)
                && holders.iter().all(|&holder| model.rejected(member, holder, epoch))
        })
    })
}
