//! The rules for admitting: which of the entries that peers hand over are taken, and in what order.
//!
//! An entry is *complete* once each thing that it depends on is held, or is here and complete. It
//! is judged then, and again after the roster has changed. So entries may come in any order, and
//! each costs a constant amount of work each time that it is judged.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::entry::{Entry, Tip};
use crate::group::Group;
use crate::id::{EntryId, IdentityId};
use crate::limits;
use crate::messages::{IndexError, MessageIndex};

/// Who handed an entry over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// The peer, or the bundle's exporter.
    pub peer: IdentityId,
    /// Whether this node was told to join through it.
    pub introducer: bool,
}

/// Entries of one group that are not held: never served, announced or depended on.
pub struct Inbox {
    me: IdentityId,
    waiting: HashMap<EntryId, Waiting>,
    bytes: usize,
    /// For each entry that is not complete, or not even here, those that depend on it directly.
    blocked: HashMap<EntryId, Vec<EntryId>>,
    to_judge: VecDeque<EntryId>,
    /// Complete entries that were turned away, each after those that it depends on.
    turned_away: Vec<EntryId>,
    /// How many membership entries were held when the first of those was judged.
    judged_at: usize,
    /// These stay in `waiting` until they are polled, so that what arrives meanwhile finds them.
    admitted: VecDeque<EntryId>,
    arrivals: u64,
}

/// An entry that is to be taken.
#[derive(Debug)]
pub struct Judged {
    /// The entry.
    pub entry: Entry,
    /// Who first handed it over.
    pub from: IdentityId,
}

struct Waiting {
    entry: Entry,
    sources: Vec<Source>,
    arrival: u64,
    /// How many of the entries that it depends on directly are not complete.
    lacking: usize,
    /// Whether taking it would take more than its log's earlier messages, as last judged.
    carries: bool,
    admitted: bool,
}

impl Inbox {
    /// An empty inbox of the identity `me`.
    pub fn new(me: IdentityId) -> Self {
        let (waiting, blocked, to_judge, turned_away, admitted) = Default::default();
        Self {
            me,
            waiting,
            bytes: 0,
            blocked,
            to_judge,
            turned_away,
            judged_at: 0,
            admitted,
            arrivals: 0,
        }
    }

    /// How many entries are waiting, or were turned away.
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// The bytes in them.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether an entry is waiting, or was turned away.
    pub fn contains(&self, id: &EntryId) -> bool {
        self.waiting.contains_key(id)
    }

    /// Whether an entry that this peer handed over waits for some of its past.
    pub fn lacks_past_from(&self, peer: IdentityId) -> bool {
        let is_from_peer = |waiting: &Waiting| waiting.sources.iter().any(|from| from.peer == peer);
        self.waiting.values().any(|waiting| waiting.lacking > 0 && is_from_peer(waiting))
    }

    /// Receives an entry. Returns false if it is already held.
    pub fn handle_entry(
        &mut self,
        group: &Group,
        index: &dyn MessageIndex,
        entry: Entry,
        source: Source,
    ) -> Result<bool, IndexError> {
        let id = entry.id();
        if let Some(waiting) = self.waiting.get_mut(&id) {
            if !waiting.sources.contains(&source) {
                waiting.sources.push(source);
                self.judged_at = usize::MAX;
            }
            return Ok(true);
        }
        if group.holds(&entry, index)? {
            return Ok(false);
        }
        let header = entry.header();
        let mut unheld: Vec<_> =
            header.membership_deps().filter(|dep| group.position(dep).is_none()).collect();
        if let Some(id) = header.prev.filter(|_| entry.is_message())
            && group.find_message(&header.author, Tip { seq: header.seq - 1, id }, index)?.is_none()
        {
            unheld.push(id);
        }
        unheld.retain(|dep| self.waiting.get(dep).is_none_or(|dep| dep.lacking > 0));
        for dep in &unheld {
            self.blocked.entry(*dep).or_default().push(id);
        }
        self.bytes += entry.bytes().len();
        self.arrivals += 1;
        let (arrival, lacking) = (self.arrivals, unheld.len());
        let (sources, carries, admitted) = (vec![source], false, false);
        self.waiting.insert(id, Waiting { entry, sources, arrival, lacking, carries, admitted });
        if lacking == 0 {
            self.complete(id);
        }
        Ok(true)
    }

    /// The next entry to take. It must be applied to `group` before this is called again, because
    /// "member" is judged entry by entry.
    pub fn poll_admitted(&mut self, group: &Group) -> Option<Judged> {
        loop {
            if let Some(id) = self.admitted.pop_front() {
                let Waiting { entry, sources, .. } = self.waiting.remove(&id).expect("it was kept");
                self.bytes -= entry.bytes().len();
                return Some(Judged { entry, from: sources[0].peer });
            }
            if self.to_judge.is_empty() && self.judged_at != group.membership_len() {
                self.to_judge.extend(self.turned_away.drain(..));
            }
            let id = self.to_judge.pop_front()?;
            if !self.contains(&id) {
                continue;
            }
            if self.judge(group, id) {
                self.admit_with_past(id);
            } else {
                if self.turned_away.is_empty() {
                    self.judged_at = group.membership_len();
                }
                self.turned_away.push(id);
            }
        }
    }

    /// If too much is waiting, forgets all that the greediest peer handed over, and names it.
    pub fn poll_overflow(
        &mut self,
        group: &Group,
        index: &dyn MessageIndex,
    ) -> Result<Option<IdentityId>, IndexError> {
        if self.len() <= limits::WAITING_ENTRIES && self.bytes <= limits::WAITING_BYTES {
            return Ok(None);
        }
        let mut shares: BTreeMap<IdentityId, usize> = BTreeMap::new();
        for waiting in self.waiting.values() {
            let share =
                waiting.entry.bytes().len().max(limits::WAITING_BYTES / limits::WAITING_ENTRIES);
            *shares.entry(waiting.sources[0].peer).or_default() += share;
        }
        let greediest = shares.into_iter().max_by_key(|&(_, share)| share).map(|(peer, _)| peer);
        let mut all: Vec<Waiting> =
            std::mem::replace(self, Self::new(self.me)).waiting.into_values().collect();
        all.sort_by_key(|waiting| waiting.arrival);
        for waiting in all {
            for &source in waiting.sources.iter().filter(|source| Some(source.peer) != greediest) {
                self.handle_entry(group, index, waiting.entry.clone(), source)?;
            }
        }
        Ok(greediest)
    }

    fn complete(&mut self, id: EntryId) {
        let mut next = self.to_judge.len();
        self.to_judge.push_back(id);
        while let Some(id) = self.to_judge.get(next) {
            for dependant in self.blocked.remove(id).unwrap_or_default() {
                // A dependant may have left already, if a malformed entry was in its past.
                let Some(waiting) = self.waiting.get_mut(&dependant).filter(|w| w.lacking > 0)
                else {
                    continue;
                };
                waiting.lacking -= 1;
                if waiting.lacking == 0 {
                    self.to_judge.push_back(dependant);
                }
            }
            next += 1;
        }
    }

    fn judge(&mut self, group: &Group, id: EntryId) -> bool {
        let Waiting { entry, sources, .. } = &self.waiting[&id];
        let header = entry.header();
        let joining = group.role(&self.me).is_none() && !group.is_replica(&self.me);
        let vouches =
            |source: &Source| group.is_member(&source.peer) || (joining && source.introducer);
        if group.is_member(&header.author) || sources.iter().any(vouches) {
            return true;
        }
        // A former member's message must carry in nothing but its own earlier messages. A false
        // previous entry is refused only when it is applied, by which time its past has been taken.
        let is_earlier_message = |prev: &Waiting| {
            let before = prev.entry.header();
            !prev.carries && before.author == header.author && before.seq == header.seq - 1
        };
        let carries = !entry.is_message()
            || header.membership_deps().any(|dep| group.position(&dep).is_none())
            || header
                .prev
                .and_then(|prev| self.waiting.get(&prev))
                .is_some_and(|prev| !is_earlier_message(prev));
        let inside_a_cut = || {
            group
                .seat_of(header)
                .is_some_and(|seat| group.cuts(seat, entry.tip(), None).any(|inside| inside))
        };
        let taken = !carries
            && group.shows(entry, None)
            && (inside_a_cut() || sources.iter().any(|source| group.is_replica(&source.peer)));
        self.waiting.entry(id).and_modify(|waiting| waiting.carries = carries);
        taken
    }

    /// Moves an entry to the queue of admitted ones, after all of its past that is here.
    fn admit_with_past(&mut self, id: EntryId) {
        let mut stack = vec![id];
        while let Some(&id) = stack.last() {
            let depth = stack.len();
            let left = |id: &EntryId| self.waiting.get(id).filter(|waiting| !waiting.admitted);
            if let Some(header) = left(&id).map(|waiting| waiting.entry.header()) {
                let deps = header.membership_deps().chain(header.prev);
                stack.extend(deps.filter(|dep| left(dep).is_some()));
            }
            if stack.len() > depth {
                continue;
            }
            stack.pop();
            if let Some(waiting) = self.waiting.get_mut(&id).filter(|waiting| !waiting.admitted) {
                waiting.admitted = true;
                self.admitted.push_back(id);
            }
        }
    }
}
