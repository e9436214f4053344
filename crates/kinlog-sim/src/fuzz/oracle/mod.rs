//! Works out what ought to be true, from the machines' disks and the reference model of the rules.
//!
//! It shares no state with the nodes. A disk has its entries in the order in which they were stored,
//! so the oracle knows exactly what a machine held when it wrote each of its own. [`secrets`] judges
//! who may read a message by that, [`healing`] whether a thief may, and [`duties`] whether the entry should
//! have been written at all.

mod duties;
mod expected;
mod healing;
mod secrets;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use kinlog::{EntryId, GroupId, IdentityId};
use kinlog_core::Entry;
use kinlog_core::entry::Body;
use kinlog_core::model::{Ids, Model};

use super::rare::Reached;
use super::story::{GroupNo, MachineNo, Step};
use super::{Broken, Outcome};
use crate::eavesdropper::Seed;
use crate::network::Network;
pub(super) use expected::{Expected, only_rejecters_are_missing};
use healing::Thieves;
use secrets::Secrets;

/// The durable entries of one group on one machine, in the order in which it stored them.
#[derive(Clone, Default)]
pub(super) struct EntryLog {
    pub(super) entries: Vec<Arc<Entry>>,
    /// The XOR of the entries' ids, which identifies the set whatever its order.
    pub(super) fingerprint: [u8; 32],
}

/// The durable entries of one machine.
#[derive(Default)]
pub(super) struct MachineLog {
    pub(super) ids: Vec<EntryId>,
    pub(super) groups: BTreeMap<GroupId, EntryLog>,
    /// The group of its account, once its node has reported one.
    pub(super) account: Option<GroupId>,
}

/// How many entries of each group a machine held at some moment.
pub(super) type Lengths = BTreeMap<GroupId, usize>;

/// What the oracle knows of one machine, besides its entries.
pub(super) struct Actor {
    pub(super) id: IdentityId,
    /// The secret of its identity, and then those of the keys that it has published, oldest first.
    secrets: Vec<Seed>,
    /// For each of its resets, how many of the secrets are earlier.
    resets: BTreeMap<EntryId, usize>,
    /// Whether it has been asked to heal.
    pub(super) has_healed: bool,
    /// Whether its log or its file `keys` has ever been changed behind its back.
    pub(super) may_lack_keys: bool,
    /// Whether the simulator forges entries in its name, which may lag behind what it holds.
    pub(super) forges: bool,
    /// Whether it has presented a recovery key, for which peers serve it whatever its own role.
    pub(super) has_recovered: bool,
}

#[derive(Default)]
pub(super) struct Oracle {
    pub(super) actors: Vec<Actor>,
    pub(super) logs: Vec<MachineLog>,
    /// The logs that a restore or a rewind has overwritten.
    overwritten: Vec<(MachineNo, MachineLog)>,
    /// Every entry of each group that was ever durable anywhere.
    pub(super) everything: BTreeMap<GroupId, Vec<Arc<Entry>>>,
    known: Ids,
    /// The groups, by the names with which they were founded.
    names: BTreeMap<String, GroupId>,
    views: RefCell<HashMap<[u8; 32], Rc<Expected>>>,
    secrets: Secrets,
    thieves: Thieves,
    /// The step that is being played.
    pub(super) step: Option<Step>,
    /// The first entry that should not have been written.
    breach: Option<Broken>,
    pub(super) reached: Reached,
}

impl Actor {
    pub(super) fn new(id: IdentityId, seed: Seed) -> Self {
        Self {
            id,
            secrets: vec![seed],
            resets: BTreeMap::new(),
            has_healed: false,
            may_lack_keys: false,
            forges: false,
            has_recovered: false,
        }
    }

    /// Notes the secret of the key that a reset publishes.
    pub(super) fn add_secret(&mut self, reset: EntryId, secret: Seed) {
        self.resets.insert(reset, self.secrets.len());
        self.secrets.push(secret);
    }
}

impl EntryLog {
    fn push(&mut self, entry: Arc<Entry>) {
        self.fingerprint
            .iter_mut()
            .zip(entry.id().as_bytes())
            .for_each(|(fingerprint, byte)| *fingerprint ^= byte);
        self.entries.push(entry);
    }

    pub(super) fn of(entries: impl IntoIterator<Item = Arc<Entry>>) -> Self {
        let mut log = Self::default();
        entries.into_iter().for_each(|entry| log.push(entry));
        log
    }

    pub(super) fn model(&self) -> Model<'_> {
        Model::of(self.entries.iter().map(|entry| &**entry))
    }
}

impl Oracle {
    pub(super) fn new(actors: Vec<Actor>) -> Self {
        let logs = actors.iter().map(|_| MachineLog::default()).collect();
        Self { actors, logs, ..Self::default() }
    }

    /// Notes the entries that have become durable on a machine. An entry of its own that no machine
    /// had before was written there, at a time when it held exactly the entries before it.
    pub(super) fn extend(&mut self, who: MachineNo, entries: Vec<Arc<Entry>>) {
        for entry in entries {
            let author = self.machine_of(entry.header().author);
            // A recovery key belongs to no machine, so its entries are new wherever they are seen first.
            if author.is_none_or(|author| author == who) && self.known.insert(entry.id()) {
                if let Body::Create(create) = entry.body() {
                    self.names.entry(create.name.clone()).or_insert(entry.group());
                } else if author.is_some() {
                    self.note_own(who, &entry);
                }
                self.everything.entry(entry.group()).or_default().push(entry.clone());
            }
            self.logs[who].ids.push(entry.id());
            self.logs[who].groups.entry(entry.group()).or_default().push(entry);
        }
    }

    /// Notes that a machine has restarted from an earlier copy of its log.
    pub(super) fn roll_back(&mut self, who: MachineNo) {
        self.overwritten.push((who, std::mem::take(&mut self.logs[who])));
    }

    /// Checks all that has been written and sent since the last call.
    pub(super) fn check(&mut self, network: &Network) -> Outcome {
        self.check_secrets()?;
        self.check_thieves()?;
        self.check_serving(network)?;
        self.breach.take().map_or(Ok(()), Err)
    }

    /// How many entries anyone has ever written.
    pub(super) fn written(&self) -> usize {
        self.known.len()
    }

    pub(super) fn numbered(&self, group: GroupNo) -> Option<GroupId> {
        self.names.get(&first_name(group)).copied()
    }

    /// How a failure names a group.
    pub(super) fn describe(&self, group: GroupId) -> String {
        let first = self.everything.get(&group).map(|all| all[0].body());
        match first {
            Some(Body::Create(create)) if create.name.starts_with("group") => create.name.clone(),
            _ => "an account's group".into(),
        }
    }

    pub(super) fn machine_of(&self, id: IdentityId) -> Option<MachineNo> {
        self.actors.iter().position(|actor| actor.id == id)
    }

    /// What the rules say about a machine's entries of a group. It may hold none.
    pub(super) fn view(&self, who: MachineNo, group: GroupId) -> Rc<Expected> {
        self.logs[who].groups.get(&group).map_or_else(Rc::default, |log| self.view_of(log))
    }

    /// Each group that a machine holds.
    pub(super) fn views(&self, who: MachineNo) -> impl Iterator<Item = (GroupId, Rc<Expected>)> {
        self.logs[who].groups.iter().map(|(&group, log)| (group, self.view_of(log)))
    }

    /// The group of a machine's account, unless it has none or knows that it has been removed.
    pub(super) fn live_account(&self, who: MachineNo) -> Option<Rc<Expected>> {
        let account = self.view(who, self.logs[who].account?);
        account.is_member(self.actors[who].id).then_some(account)
    }

    pub(super) fn lengths(&self, who: MachineNo) -> Lengths {
        self.logs[who].groups.iter().map(|(&group, log)| (group, log.entries.len())).collect()
    }

    /// Whether something has been true of a machine's entries at some moment from `since` on. An entry
    /// from a peer may undo the effect of a call before that returns.
    pub(super) fn ever(
        &self,
        (who, group): (MachineNo, GroupId),
        since: &Lengths,
        holds: impl Fn(&Expected) -> bool,
    ) -> bool {
        let entries = self.logs[who].groups.get(&group).map_or(&[][..], |log| &log.entries);
        let mut ends = (since.get(&group).copied().unwrap_or(0)..=entries.len()).rev();
        ends.any(|end| holds(&self.view_of(&EntryLog::of(entries[..end].iter().cloned()))))
    }

    /// The entries of a group that a machine has stored from `since` on.
    pub(super) fn stored_since(
        &self,
        (who, group): (MachineNo, GroupId),
        since: &Lengths,
    ) -> &[Arc<Entry>] {
        let from = since.get(&group).copied().unwrap_or(0);
        self.logs[who].groups.get(&group).map_or(&[], |log| &log.entries[from..])
    }

    /// Every log of a group that any machine has, or had before it was rolled back.
    pub(super) fn copies(&self, group: GroupId) -> impl Iterator<Item = (MachineNo, &EntryLog)> {
        let earlier = self.overwritten.iter().map(|(who, log)| (*who, log));
        let all = earlier.chain(self.logs.iter().enumerate());
        all.filter_map(move |(who, log)| Some((who, log.groups.get(&group)?)))
    }

    /// The rare branches that the run has reached, also in any set of entries that it has looked at.
    pub(super) fn all_reached(&self) -> Reached {
        let mut reached = self.reached;
        self.views.borrow().values().for_each(|view| reached.add(view.reached));
        reached
    }

    fn view_of(&self, log: &EntryLog) -> Rc<Expected> {
        let mut views = self.views.borrow_mut();
        views.entry(log.fingerprint).or_insert_with(|| Rc::new(Expected::of(log))).clone()
    }

    fn note_own(&mut self, who: MachineNo, entry: &Entry) {
        if entry.is_message() {
            self.note_secrets(who, entry);
            self.note_healed(who, entry);
        }
        self.mark_key_entry(who, entry);
        self.mark_own(who, entry);
        if !self.actors[who].forges && self.breach.is_none() {
            self.breach = self.judge_own(who, entry).err();
        }
    }
}

/// The name with which a group is founded.
pub(super) fn first_name(group: GroupNo) -> String {
    format!("group {group}")
}
