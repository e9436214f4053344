//! Checks an entry against its past, and adds it to a group.
//!
//! The checks look only at the entry's own past, so every peer reaches the same answer. An entry
//! must follow the previous one in its author's log, and its seat and the epochs that it names must
//! be in its past. For example, an entry under a seat that has since ended is still well formed.
//! Whether it then counts is for the roster to decide.

use smallvec::SmallVec;

use super::authority::{Inert, Signed};
use super::key_entries::KeyEntry;
use super::{Group, RoleChange};
use crate::entry::{Body, Entry, Format, KnownExtension, Malformed, require};
use crate::id::EpochId;
use crate::index::{DeviceIndex, EpochNo, Position};
use crate::messages::{IndexError, LogBranch, MessageIndex};
use crate::roster::{Acting, NewAct, Role};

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
    /// Whether it has changed the verdict on an earlier act.
    pub overturned: bool,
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

/// What a well-formed membership entry is to the roster.
enum Reading {
    /// A `merge`, or a plain member's entry of an unknown kind.
    NoAct,
    /// An entry about keys, of a kind that format 1 has.
    PlainKeys,
    Keys(KeyEntry),
    Inert,
    /// With the seats in its header, and the format by which it is read.
    Act(Option<Acting>, Format),
}

pub(super) const PAST_MISSING: Malformed =
    Malformed::Rule("it depends on an entry that is not held here");
pub(super) const WRONG_SEAT: Malformed = Malformed::Rule(
    "its seat is invalid: the earlier entry that it names did not add its author to the group",
);
const NOT_AN_ADMINS: Malformed =
    Malformed::Rule("it is an admin's act, and its author signed it as a plain member");
pub(super) const WRONG_EPOCH: Malformed =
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

    fn apply_membership(
        &mut self,
        entry: &Entry,
        index: &dyn MessageIndex,
    ) -> Result<Applied, ApplyError> {
        let header = entry.header();
        let parents = self.parents_of(entry)?;
        let prev = header.prev.and_then(|id| self.position(&id));
        let follows = |prev: Position| {
            self.author_of(prev) == header.author && self.history.node(prev).seq == header.seq - 1
        };
        require([
            (self.position(&entry.id()).is_none(), "it is already held"),
            (prev.is_none_or(follows), "its previous entry is not the one before it in its log"),
        ])?;
        let reading = self.read(entry, &parents)?;
        let named = self.check_epochs(&entry.body().epochs(), &parents)?;

        let author = self.roster.seats.intern(header.author);
        let (at, forks) = self.history.insert(entry.tip(), author, prev, &parents);
        match reading {
            Reading::NoAct => {}
            Reading::PlainKeys => self.apply_plain_key_entry(at, entry, named),
            Reading::Keys(keys) => self.apply_key_entry(at, keys, header.time),
            Reading::Inert => self.apply_inert(at, entry),
            Reading::Act(under, format) => {
                let act = NewAct { at, entry, under, format };
                return Ok(Applied { forks, ..self.apply_act(act, index)? });
            }
        }
        Ok(Applied { forks, ..Applied::default() })
    }

    /// Checks a membership entry's seat, and says what the entry is to the roster.
    fn read(&self, entry: &Entry, parents: &[Position]) -> Result<Reading, Malformed> {
        if let Some(format) = entry.founded_format() {
            return Ok(Reading::Act(None, format));
        }
        let (header, body) = (entry.header(), entry.body());
        let signed = Signed::of(self, header, parents).ok_or(WRONG_SEAT)?;
        if header.kind.is_about_keys() && header.kind.is_of_format_1() {
            return Ok(Reading::PlainKeys);
        }
        if header.kind.is_about_keys() && signed.format >= Format::V2 {
            let keys = KeyEntry::read(self, entry, signed.author, parents);
            return Ok(keys.map_or(Reading::Inert, Reading::Keys));
        }
        if matches!(body, Body::Merge) {
            return Ok(Reading::NoAct);
        }
        let not_an_act = if header.kind.name().is_some() { Reading::Inert } else { Reading::NoAct };
        if signed.format >= Format::V2 {
            let act = |under| Reading::Act(under, Format::V2);
            return Ok(signed.check_act(entry).map_or_else(|Inert| not_an_act, act));
        }
        let is_known = header.kind.is_of_format_1();
        let role =
            if is_known && !body.needs_admin(header.author) { Role::Member } else { Role::Admin };
        match signed.acting_as(role) {
            None if is_known => Err(NOT_AN_ADMINS),
            None => Ok(not_an_act),
            under => Ok(Reading::Act(under, Format::V1)),
        }
    }

    /// An older release lets those whom an `add-member` lists name their places, even if it is inert.
    fn apply_inert(&mut self, at: Position, entry: &Entry) {
        self.inert.insert(at);
        if let Body::AddMember(seats) = entry.body() {
            seats.iter().for_each(|seat| self.roster.seats.give_nothing(at, seat.identity));
        }
    }

    fn apply_act(
        &mut self,
        act: NewAct<'_>,
        index: &dyn MessageIndex,
    ) -> Result<Applied, IndexError> {
        let NewAct { at, entry, .. } = act;
        let change = self.roster.insert(&self.history, act);
        self.epochs.handle_roster_change(&self.history, &self.roster, &change);
        let left = change.moved.iter().filter(|(it, _)| !self.roster.members().contains(*it));
        left.for_each(|&(device, _)| self.tree.retire_known_to(device));
        self.note_settings(act);
        let retention = self.retention.current(&self.roster).copied();
        self.epochs.handle_setting(&self.history, &self.roster, retention);
        if let (Body::Admit(request), Format::V2) = (entry.body(), act.format) {
            self.apply_requested_key(at, &request.claim);
        }
        let mut has_cuts = matches!(entry.body(), Body::ExcludeMember(_));
        for (device, tips) in self.roster.revocations.cuts_of(at) {
            for &tip in tips {
                self.logs.entry(device).or_default().add_cut_tip(device, tip, index)?;
            }
        }
        // Even a demotion of format 1 withdraws what has been published as an admin since an upgrade.
        has_cuts |= self.format() >= Format::V2
            && matches!(
                entry.body(),
                Body::Demote(_) | Body::RemoveDevice(_) | Body::RestoreMessages(_)
            );
        let roles =
            change.moved.iter().filter_map(|&(it, before)| self.role_change(at, it, before));
        let roles = roles.collect();
        let may_flip = change.overturned || has_cuts;
        let rejudged = change
            .devices
            .into_iter()
            .filter(|&device| may_flip && !self.branches(device).is_empty());
        Ok(Applied {
            roles,
            rejudged: rejudged.collect(),
            overturned: change.overturned,
            ..Applied::default()
        })
    }

    /// Keeps what an act says about the group as a whole.
    fn note_settings(&mut self, NewAct { at, entry, mut format, .. }: NewAct<'_>) {
        match entry.body() {
            Body::Create(create) => {
                self.create = Some(create.clone());
                if format >= Format::V2 {
                    self.formats.insert(at, Format::V1);
                }
                self.is_account = entry.founds_account();
                if format >= Format::V2 {
                    self.note_retention(at, entry);
                }
            }
            Body::Upgrade if entry.is_sound() => {
                self.formats.insert(at, std::mem::replace(&mut format, Format::V2));
            }
            Body::SetReplicas(pool) => self.pool.insert(&self.history, at, pool.clone()),
            Body::ExcludeMember(_) if self.roster.is_admins_act(at) => {
                self.last_exclusion = Some(at)
            }
            Body::SetSettings(settings) if format >= Format::V2 => {
                if let Some(name) = &settings.name {
                    self.name.insert(&self.history, at, name.clone());
                }
                self.note_retention(at, entry);
            }
            _ => {}
        }
        let kind = entry.header().kind;
        if format == Format::V1 && !kind.is_of_format_1() && kind.name().is_some() {
            self.inert.insert(at);
        }
        // Any member can write an `admit`, and must not be able to stop the group with one.
        let is_an_admins = self.roster.is_admins_act(at)
            && !(format >= Format::V2 && matches!(entry.body(), Body::Admit(_)));
        if (is_an_admins || at == Position::CREATE) && entry.is_critical(format) {
            self.critical.push(at);
        }
    }

    fn note_retention(&mut self, at: Position, entry: &Entry) {
        let setting = KnownExtension::Retention.read(entry.extensions());
        if let Some(setting) = setting {
            self.retention.insert(&self.history, at, setting);
        }
    }

    pub(super) fn parents_of(&self, entry: &Entry) -> Result<SmallVec<[Position; 4]>, Malformed> {
        entry.header().membership_deps().map(|id| self.position(&id).ok_or(PAST_MISSING)).collect()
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
