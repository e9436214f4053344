//! Checks an entry against its past, and adds it to a group.
//!
//! The checks look only at the entry's own past, so every peer reaches the same answer. An entry
//! must follow the previous one in its author's log, and its seat and the epochs that it names must
//! be in its past. For example, an entry under a seat that has since ended is still well formed.
//! Whether it then counts is for the roster to decide.

use super::{Group, RoleChange};
use crate::entry::{Body, Entry, HistoryPolicy, Malformed, Stamp, Tip, require};
use crate::epochs::Epoch;
use crate::id::EpochId;
use crate::index::{DeviceIndex, EpochNo, Position, SeatNo};
use crate::messages::{IndexError, LogBranch, MessageIndex};

/// What became of an entry that was applied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Applied {
    /// Where it is, if it is a message entry. The [`MessageIndex`] must remember that.
    pub place: Option<LogBranch>,
    /// Whether it starts a second branch of its log.
    pub forks: bool,
    /// How it changed the roster.
    pub roles: Vec<RoleChange>,
    /// The authors whose earlier messages may have been withdrawn or restored by it.
    pub rejudged: Vec<DeviceIndex>,
}

/// Why an entry was not applied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    /// It breaks a rule. The group is unchanged.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// The index failed. The group must be discarded.
    #[error(transparent)]
    Index(#[from] IndexError),
}

const PAST_MISSING: Malformed = Malformed::Rule("it depends on an entry that is not held here");
const WRONG_SEAT: Malformed = Malformed::Rule(
    "its seat is invalid: the earlier entry that it names did not add its author to the group",
);
const WRONG_EPOCH: Malformed =
    Malformed::Rule("it names an epoch (a key of the group) that no entry before it started");

impl Group {
    /// Adds an entry that is not yet held, and whose past is.
    pub fn apply(
        &mut self,
        entry: &Entry,
        index: &dyn MessageIndex,
    ) -> Result<Applied, ApplyError> {
        require([(entry.group() == self.id, "it belongs to another group")])?;
        match entry.header().stamp {
            Some(stamp) => self.apply_message(entry, stamp, index),
            None => self.apply_membership(entry, index),
        }
    }

    fn apply_message(
        &mut self,
        entry: &Entry,
        stamp: Stamp,
        index: &dyn MessageIndex,
    ) -> Result<Applied, ApplyError> {
        let header = entry.header();
        let author = self.seat_of(header).ok_or(WRONG_SEAT)?.device;
        self.epoch_number(stamp.epoch).ok_or(WRONG_EPOCH)?;
        let mut parent = None;
        if let Some(id) = header.prev {
            let prev = self.find_message(&header.author, Tip { seq: header.seq - 1, id }, index)?;
            parent = Some(prev.ok_or(PAST_MISSING)?.branch);
        }
        let log = self.logs.entry(author).or_default();
        let branches = log.branches.len();
        let branch = log.insert(entry.tip(), stamp.clock, parent);
        self.clocks.insert(stamp.clock);
        if let Some(authors) = self.authors.get_mut().filter(|_| branches == 0) {
            authors.insert(header.author);
        }
        // Until a cut's tip arrives, every branch counts as leading to it. Its arrival can
        // therefore withdraw entries on the other branches.
        let settles_a_cut = log.branches.len() > 1 && log.is_cut_tip(entry.tip());
        Ok(Applied {
            place: Some(LogBranch { author, branch }),
            forks: branches > 0 && branch.index() == branches,
            roles: Vec::new(),
            rejudged: settles_a_cut.then_some(author).into_iter().collect(),
        })
    }

    fn apply_membership(
        &mut self,
        entry: &Entry,
        index: &dyn MessageIndex,
    ) -> Result<Applied, ApplyError> {
        let header = entry.header();
        let parents: Option<Vec<Position>> =
            header.membership_deps().map(|id| self.position(&id)).collect();
        let parents = parents.ok_or(PAST_MISSING)?;
        let prev = header.prev.and_then(|id| self.position(&id));
        let follows = |prev: Position| {
            self.author_of(prev) == header.author && self.history.node(prev).seq == header.seq - 1
        };
        require([
            (self.position(&entry.id()).is_none(), "it is already held"),
            (prev.is_none_or(follows), "its previous entry is not the one before it in its log"),
        ])?;
        let seat = self.check_seat(entry, &parents)?;
        let named = self.check_epochs(&entry.body().epochs(), &parents)?;

        let author = self.roster.intern(header.author);
        let (at, forks) = self.history.insert(entry.tip(), author, prev, &parents);
        match entry.body() {
            Body::EpochInit(init) => {
                let epoch = Epoch::new(at, author, header.prev, init.commitment, named);
                let shared = self.history_policy() == HistoryPolicy::Shared;
                self.epochs.insert(&self.history, &self.roster, epoch, shared);
            }
            Body::ReAdd(readd) => {
                let listed = self.roster.intern_all(readd.keys.iter().map(|(id, _)| *id));
                self.epochs.readd(&self.roster, named[0], author, &listed);
            }
            Body::RejectKey(reject) => {
                let sealer = self.roster.intern(reject.sealer);
                self.epochs.reject(&self.roster, author, named[0], sealer);
            }
            Body::Merge => {}
            Body::Unknown(_) if !seat.is_some_and(|seat| self.roster.seat(seat).admin) => {}
            _ => return Ok(Applied { forks, ..self.apply_act(at, entry, seat, index)? }),
        }
        Ok(Applied { forks, ..Applied::default() })
    }

    fn apply_act(
        &mut self,
        at: Position,
        entry: &Entry,
        seat: Option<SeatNo>,
        index: &dyn MessageIndex,
    ) -> Result<Applied, IndexError> {
        let by_admin = needs_admin(entry) || matches!(entry.body(), Body::Unknown(_));
        let change = self.roster.insert(&self.history, at, entry, seat, by_admin);
        self.epochs.handle_roster_change(&self.history, &self.roster, &change);
        if entry.needs_upgrade() && (by_admin || seat.is_none()) {
            self.critical.push(at);
        }
        match entry.body() {
            Body::Create(create) => self.create = Some(create.clone()),
            Body::SetReplicas(pool) => {
                self.pools.insert(self.history.rank(at), (at, pool.clone()));
            }
            Body::ExcludeMember(list) => {
                if by_admin {
                    self.last_exclusion = Some(at);
                }
                for excluded in list {
                    let device = self.roster.intern(excluded.identity);
                    for &tip in excluded.cut.iter().flatten() {
                        self.logs.entry(device).or_default().add_cut_tip(device, tip, index)?;
                    }
                }
            }
            _ => {}
        }
        let roles = change
            .roles
            .iter()
            .filter_map(|&(device, before)| self.role_change(at, device, before))
            .collect();
        let may_flip = change.overturned || matches!(entry.body(), Body::ExcludeMember(_));
        let rejudged = change
            .devices
            .into_iter()
            .filter(|&device| may_flip && !self.branches(device).is_empty());
        Ok(Applied { roles, rejudged: rejudged.collect(), ..Applied::default() })
    }

    fn check_seat(&self, entry: &Entry, parents: &[Position]) -> Result<Option<SeatNo>, Malformed> {
        if entry.header().seat.is_none() {
            return Ok(None);
        }
        let seat = self.seat_of(entry.header());
        let seat =
            seat.filter(|seat| self.history.leads_to(seat.entry, parents)).ok_or(WRONG_SEAT)?;
        require([(
            seat.admin || !needs_admin(entry),
            "it is an admin's act, and its author signed it as a plain member",
        )])?;
        Ok(self.roster.find_seat(seat.entry, seat.index))
    }

    fn check_epochs(
        &self,
        named: &[EpochId],
        parents: &[Position],
    ) -> Result<Vec<EpochNo>, Malformed> {
        let in_past =
            |&epoch: &EpochNo| self.history.leads_to(self.epochs.get(epoch).entry, parents);
        named
            .iter()
            .map(|&epoch| self.epoch_number(epoch).filter(in_past).ok_or(WRONG_EPOCH))
            .collect()
    }
}

fn needs_admin(entry: &Entry) -> bool {
    entry.body().needs_admin(entry.header().author)
}
