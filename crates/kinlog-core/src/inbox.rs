//! Decides which of the entries that peers send are admitted to a group, and in what order.
//!
//! An entry is admitted, together with its past, if one of these holds:
//!
//! - Its author, or a peer that sent it, is a member or a live recovery key.
//! - This node is joining the group, and the entry came from the peer that it is joining through.
//! - It is a former member's message that would show, that brings in nothing but its author's
//!   earlier messages, and that is inside a cut or came from a replica.
//!
//! For example, Carol is excluded and goes on writing from an old copy of her store. Her entries
//! are not admitted when she sends them. They are if Bob, who had not heard of the exclusion, has
//! accepted them and passes them on, since his own entries may depend on them.
//!
//! An entry is *complete* once each entry that it depends on is held, or is here and complete. It
//! is judged then, and again whenever the roster has changed. So entries may arrive in any order,
//! and each judgement takes constant time. A stub or an `erase` does not depend on the message before it, and
//! nor does an entry that follows one in a gap.

use std::collections::{HashMap, VecDeque};

use crate::entry::{Entry, Format, Tip};
use crate::group::{Group, Published};
use crate::id::{EntryId, IdentityId};
use crate::limits;
use crate::messages::{IndexError, MessageIndex};

/// Who sent an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// The peer, or the bundle's exporter.
    pub peer: IdentityId,
    /// Whether this node was told to join through it.
    pub introducer: bool,
    /// Whether it runs a release that knows only format 1.
    pub is_old: bool,
}

/// The entries of one group that have arrived and have not been admitted. They are never served or
/// announced, and no held entry depends on them.
pub struct Inbox {
    me: IdentityId,
    waiting: HashMap<EntryId, Waiting>,
    bytes: usize,
    /// For each entry that is not complete, or not even here, those that depend on it directly.
    blocked: HashMap<EntryId, Vec<EntryId>>,
    to_judge: VecDeque<EntryId>,
    /// Complete entries that were not admitted, each after those that it depends on.
    rejected: Vec<EntryId>,
    /// How many membership entries were held when the first of those was judged.
    judged_at: usize,
    /// These stay in `waiting` until they are polled, so that what arrives meanwhile finds them.
    admitted: VecDeque<EntryId>,
    arrivals: u64,
}

/// An entry that has been admitted, and must now be applied.
#[derive(Debug)]
pub struct Judged {
    /// The entry.
    pub entry: Entry,
    /// Who first sent it.
    pub from: IdentityId,
}

struct Waiting {
    entry: Entry,
    sources: Vec<Source>,
    arrival: u64,
    /// How many of the entries that it depends on directly are not complete.
    missing_deps: usize,
    /// Whether admitting it would admit anything but its author's earlier messages, as last judged.
    brings_more: bool,
    admitted: bool,
}

impl Inbox {
    /// An empty inbox of the identity `me`.
    pub fn new(me: IdentityId) -> Self {
        Self {
            me,
            waiting: HashMap::new(),
            bytes: 0,
            blocked: HashMap::new(),
            to_judge: VecDeque::new(),
            rejected: Vec::new(),
            judged_at: 0,
            admitted: VecDeque::new(),
            arrivals: 0,
        }
    }

    /// How many entries are waiting for their past, or for a change in the roster.
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// The bytes in them.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether no entry is waiting.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether an entry is waiting.
    pub fn contains(&self, id: &EntryId) -> bool {
        self.waiting.contains_key(id)
    }

    /// Whether an entry from this peer is waiting for some of its past.
    pub fn lacks_past_from(&self, peer: IdentityId) -> bool {
        let is_from_peer = |waiting: &Waiting| waiting.sources.iter().any(|from| from.peer == peer);
        self.waiting.values().any(|waiting| waiting.missing_deps > 0 && is_from_peer(waiting))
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
        // The stub may well get in where the whole entry cannot.
        if entry.is_stub()
            && self.waiting.get(&id).is_some_and(|it| it.missing_deps > 0 && !it.entry.is_stub())
            && let Some(whole) = self.waiting.remove(&id)
        {
            self.bytes -= whole.entry.bytes().len();
        }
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
        if let Some(id) =
            header.prev.filter(|_| entry.is_message() && !group.may_follow_a_gap(&entry))
            && group.find_message(&header.author, Tip { seq: header.seq - 1, id }, index)?.is_none()
        {
            unheld.push(id);
        }
        unheld.retain(|dep| self.waiting.get(dep).is_none_or(|dep| dep.missing_deps > 0));
        for dep in &unheld {
            self.blocked.entry(*dep).or_default().push(id);
        }
        self.bytes += entry.bytes().len();
        self.arrivals += 1;
        let missing_deps = unheld.len();
        let waiting = Waiting {
            entry,
            sources: vec![source],
            arrival: self.arrivals,
            missing_deps,
            brings_more: false,
            admitted: false,
        };
        self.waiting.insert(id, waiting);
        if missing_deps == 0 {
            self.complete(id);
        }
        Ok(true)
    }

    /// Notes that an entry which is not here has been applied, so that nothing waits for it any more.
    pub fn handle_applied(&mut self, id: EntryId) {
        self.complete(id);
    }

    /// The next entry to apply. It must be applied to `group` before this is called again, because
    /// each entry can change who counts as a member for the next.
    pub fn poll_admitted(&mut self, group: &Group) -> Option<Judged> {
        loop {
            if let Some(id) = self.admitted.pop_front() {
                let Waiting { entry, sources, .. } = self.waiting.remove(&id).expect("it was kept");
                self.bytes -= entry.bytes().len();
                return Some(Judged { entry, from: sources[0].peer });
            }
            if self.to_judge.is_empty() && self.judged_at != group.membership_len() {
                self.to_judge.extend(self.rejected.drain(..));
            }
            let id = self.to_judge.pop_front()?;
            if !self.contains(&id) {
                continue;
            }
            if self.judge(group, id) {
                self.admit_with_past(id);
            } else {
                if self.rejected.is_empty() {
                    self.judged_at = group.membership_len();
                }
                self.rejected.push(id);
            }
        }
    }

    /// If too much is waiting, drops all entries from the peer that has sent the most, and returns
    /// that peer.
    pub fn poll_overflow(
        &mut self,
        group: &Group,
        index: &dyn MessageIndex,
    ) -> Result<Option<IdentityId>, IndexError> {
        if self.len() <= limits::WAITING_ENTRIES && self.bytes <= limits::WAITING_BYTES {
            return Ok(None);
        }
        let mut usage: HashMap<IdentityId, usize> = HashMap::new();
        for waiting in self.waiting.values() {
            let cost =
                waiting.entry.bytes().len().max(limits::WAITING_BYTES / limits::WAITING_ENTRIES);
            *usage.entry(waiting.sources[0].peer).or_default() += cost;
        }
        let heaviest =
            usage.into_iter().max_by_key(|&(peer, cost)| (cost, peer)).map(|(peer, _)| peer);
        let mut all: Vec<Waiting> =
            std::mem::replace(self, Self::new(self.me)).waiting.into_values().collect();
        all.sort_unstable_by_key(|waiting| waiting.arrival);
        for waiting in all {
            for &source in waiting.sources.iter().filter(|source| Some(source.peer) != heaviest) {
                self.handle_entry(group, index, waiting.entry.clone(), source)?;
            }
        }
        Ok(heaviest)
    }

    /// Queues an entry that has become complete for judging, and all that it makes complete.
    fn complete(&mut self, id: EntryId) {
        let mut next = self.to_judge.len();
        self.to_judge.push_back(id);
        while let Some(id) = self.to_judge.get(next) {
            for dependant in self.blocked.remove(id).unwrap_or_default() {
                // A dependant may have left already, if a malformed entry was in its past.
                let Some(waiting) =
                    self.waiting.get_mut(&dependant).filter(|waiting| waiting.missing_deps > 0)
                else {
                    continue;
                };
                waiting.missing_deps -= 1;
                if waiting.missing_deps == 0 {
                    self.to_judge.push_back(dependant);
                }
            }
            next += 1;
        }
    }

    /// Whether a complete entry is admitted, by the rule at the top of this module.
    fn judge(&mut self, group: &Group, id: EntryId) -> bool {
        let Waiting { entry, sources, .. } = &self.waiting[&id];
        let header = entry.header();
        let joining = group.role(&self.me).is_none() && !group.is_replica(&self.me);
        // An old release takes a removed device for a member, and would vouch for its entries.
        let vouches = |source: &Source| {
            group.people().can_sign(&source.peer)
                && (!source.is_old || group.format() == Format::V1)
        };
        let is_trusted = |source: &Source| vouches(source) || (joining && source.introducer);
        if group.people().can_sign(&header.author) || sources.iter().any(is_trusted) {
            return true;
        }
        // A former member's message must bring in nothing but its own earlier messages. That is
        // checked here, because a false previous entry is refused only when it is applied, which is
        // after its past has been admitted.
        let is_earlier_message = |prev: &Waiting| {
            let before = prev.entry.header();
            !prev.brings_more && before.author == header.author && before.seq == header.seq - 1
        };
        let brings_more = !entry.is_message()
            || header.membership_deps().any(|dep| group.position(&dep).is_none())
            || header
                .prev
                .and_then(|prev| self.waiting.get(&prev))
                .is_some_and(|prev| !is_earlier_message(prev));
        let from_replica = || sources.iter().any(|source| group.is_replica(&source.peer));
        // In a gap a cut goes by sequence numbers alone, so it would let in whatever the excluded signs there.
        let is_in_gap = group.log_of(&header.author).has_gap_from(header.seq);
        let is_named = |it: &Published<'_>| it.is_named_by_a_cut() && !is_in_gap;
        let is_admitted = !brings_more
            && Published::of(group, entry)
                .is_some_and(|it| it.shows(None) && (is_named(&it) || from_replica()));
        self.waiting.entry(id).and_modify(|waiting| waiting.brings_more = brings_more);
        is_admitted
    }

    /// Moves an entry to the queue of admitted ones, after all of its past that is here.
    fn admit_with_past(&mut self, id: EntryId) {
        let mut stack = vec![id];
        while let Some(&id) = stack.last() {
            let depth = stack.len();
            let unadmitted = |id: &EntryId| {
                self.waiting.get(id).filter(|it| !it.admitted && it.missing_deps == 0)
            };
            if let Some(header) = unadmitted(&id).map(|waiting| waiting.entry.header()) {
                let deps = header.membership_deps().chain(header.prev);
                stack.extend(deps.filter(|dep| unadmitted(dep).is_some()));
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
