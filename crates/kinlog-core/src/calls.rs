//! What each call writes of its own, and when it is refused.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::author::Proposal;
use crate::entry::{Body, Excluded, Extensions, NewSeat, Pool, Tip};
use crate::group::{Group, LogTip};
use crate::id::IdentityId;
use crate::limits;
use crate::roster::{Role, Seat};

/// A request to change a group.
#[derive(Clone, Debug)]
pub enum Command {
    /// Seats identities as members.
    Add(Vec<IdentityId>),
    /// Seats identities as admins.
    AddAdmins(Vec<IdentityId>),
    /// Makes members admins.
    Promote(Vec<IdentityId>),
    /// Makes admins plain members.
    Demote(Vec<IdentityId>),
    /// Ends identities' seats, and withdraws what they write past their cuts.
    Exclude(Vec<IdentityId>),
    /// Ends identities' seats, with no cuts.
    ExcludeKeepingMessages(Vec<IdentityId>),
    /// Ends the caller's own seats.
    Leave,
    /// Starts a new epoch.
    Rotate,
    /// Writes nothing of its own.
    Repair,
    /// Names the pool of replicas.
    SetReplicas(Pool),
}

/// The message tips that each peer has announced, and that are not held.
pub type Announced = BTreeMap<IdentityId, Vec<LogTip>>;

/// Why a call wrote nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The caller has no live seat.
    #[error("this identity is not a member of the group: ask an admin to add it")]
    NotMember,
    /// The caller is a plain member.
    #[error("only an admin can do that: ask one to do it, or to promote this identity")]
    NotAdmin,
    /// The caller named itself in an exclusion.
    #[error("an identity cannot exclude itself: leave the group instead")]
    ExcludesSelf,
    /// The call names an identity that has never had a seat.
    #[error("{0} has never been in the group: check the id against the list of members")]
    NeverSeated(IdentityId),
    /// The call changes the role of an identity that is not a member.
    #[error("{0} is not a member of the group: add it first")]
    TargetNotMember(IdentityId),
    /// The call would leave members with no admin.
    #[error("the group would be left with no admin: promote another member first")]
    LastAdmin,
    /// The call names something that is not a usable public key.
    #[error("{0} is not a valid key: ask its owner for the id again")]
    InvalidIdentity(IdentityId),
    /// The group uses something critical that this release does not know.
    #[error("upgrade needed: the group uses a feature that this release of kinlog does not know")]
    UpgradeNeeded,
    /// The call is past a limit.
    #[error("the limit on {what} is {limit}, and this has {size}: use fewer")]
    #[non_exhaustive]
    TooLarge {
        /// What is limited, such as "bytes in a message".
        what: &'static str,
        /// How many the call has.
        size: usize,
        /// How many it may have.
        limit: usize,
    },
}

impl Refusal {
    /// Refuses a `size` that is past its `limit`.
    #[doc(hidden)]
    pub fn unless_within(what: &'static str, size: usize, limit: usize) -> Result<(), Self> {
        if size > limit { Err(Self::TooLarge { what, size, limit }) } else { Ok(()) }
    }
}

impl Command {
    /// The identities that the call names.
    pub fn targets(&self) -> Vec<IdentityId> {
        match self {
            Self::Add(list)
            | Self::AddAdmins(list)
            | Self::Promote(list)
            | Self::Demote(list)
            | Self::Exclude(list)
            | Self::ExcludeKeepingMessages(list) => list.clone(),
            Self::SetReplicas(pool) => pool.replicas.iter().map(|(id, _)| *id).collect(),
            Self::Leave | Self::Rotate | Self::Repair => Vec::new(),
        }
    }

    /// The call's own entry. There is none if no target is left for which there is anything to do.
    pub fn proposal(
        &self,
        group: &Group,
        me: IdentityId,
        announced: &Announced,
    ) -> Result<Option<Proposal>, Refusal> {
        let mut targets = self.targets();
        let mut seen = HashSet::new();
        targets.retain(|&id| seen.insert(id));
        self.check(group, me, &targets)?;

        let is_admin = |id: &IdentityId| group.role(id) == Some(Role::Admin);
        targets.retain(|id| match self {
            Self::Add(_) | Self::AddAdmins(_) => !group.is_member(id),
            Self::Promote(_) => !is_admin(id),
            Self::Demote(_) => can_be_demoted(group, id),
            _ => can_be_excluded(group, id),
        });
        let seats = |admin| {
            let seat = |&identity| NewSeat { identity, admin, extensions: Extensions::new() };
            Body::AddMember(targets.iter().map(seat).collect())
        };
        let body = match self {
            Self::Repair => return Ok(None),
            Self::Rotate => return Ok(Some(Proposal::EpochInit)),
            Self::Leave => exclusion(group, &[me], Some(announced)),
            Self::SetReplicas(pool) if group.pool() == Some(pool) => return Ok(None),
            Self::SetReplicas(pool) => Body::SetReplicas(pool.clone()),
            _ if targets.is_empty() => return Ok(None),
            Self::Add(_) => seats(false),
            Self::AddAdmins(_) | Self::Promote(_) => seats(true),
            Self::Demote(_) => Body::Demote(targets),
            Self::Exclude(_) => exclusion(group, &targets, Some(announced)),
            Self::ExcludeKeepingMessages(_) => exclusion(group, &targets, None),
        };
        Ok(Some(Proposal::Plain(body)))
    }

    fn check(&self, group: &Group, me: IdentityId, targets: &[IdentityId]) -> Result<(), Refusal> {
        group.check_writer(me)?;
        let is_admin = |id: &IdentityId| group.role(id) == Some(Role::Admin);
        if !is_admin(&me) && !matches!(self, Self::Leave | Self::Rotate | Self::Repair) {
            return Err(Refusal::NotAdmin);
        }
        Refusal::unless_within("identities in one call", targets.len(), limits::LISTED)?;
        let outsider = targets.iter().find(|id| !group.is_member(id));
        let refusal = match self {
            Self::Exclude(_) | Self::ExcludeKeepingMessages(_) if targets.contains(&me) => {
                Some(Refusal::ExcludesSelf)
            }
            Self::Exclude(_) | Self::ExcludeKeepingMessages(_) => targets
                .iter()
                .find(|id| group.role(id).is_none())
                .map(|&id| Refusal::NeverSeated(id)),
            Self::Promote(_) | Self::Demote(_) if outsider.is_some() => {
                outsider.map(|&id| Refusal::TargetNotMember(id))
            }
            Self::Demote(_) => {
                let demoted = targets.iter().filter(|id| is_admin(id)).count();
                (demoted == group.admin_count()).then_some(Refusal::LastAdmin)
            }
            Self::Leave => (is_admin(&me) && group.admin_count() == 1 && group.member_count() > 1)
                .then_some(Refusal::LastAdmin),
            Self::SetReplicas(pool) => {
                let longest = pool.replicas.iter().map(|(_, host)| host.len()).max().unwrap_or(0);
                Refusal::unless_within("bytes in an address", longest, limits::HOST_BYTES)?;
                Refusal::unless_within("replicas in a pool", pool.replicas.len(), limits::REPLICAS)
                    .err()
            }
            _ => None,
        };
        refusal.map_or(Ok(()), Err)
    }
}

impl Group {
    /// Refuses an identity that may write nothing at all here.
    pub fn check_writer(&self, me: IdentityId) -> Result<(), Refusal> {
        if !self.is_member(&me) {
            return Err(Refusal::NotMember);
        }
        if self.needs_upgrade() { Err(Refusal::UpgradeNeeded) } else { Ok(()) }
    }
}

/// Whether a seat of this identity has been ended by nobody else. Leaving does not bind an admin
/// who signs on an old copy of its store, so excluding a leaver still does something.
fn can_be_excluded(group: &Group, id: &IdentityId) -> bool {
    let unbound = |seat: &Seat| seat.enders.iter().all(|&ender| group.author_of(ender) == *id);
    group.device(id).is_some_and(|device| group.roster.seats_of(device).any(unbound))
}

/// Whether a live admin seat of this identity has been demoted by nobody else.
fn can_be_demoted(group: &Group, id: &IdentityId) -> bool {
    let unbound = |seat: &Seat| {
        seat.admin
            && group.roster.revoking(&group.history, seat).all(|x| group.author_of(x.entry) == *id)
    };
    group.device(id).is_some_and(|device| group.roster.live_seats(device).any(unbound))
}

/// An `exclude-member`, with cuts unless `announced` is absent.
fn exclusion(group: &Group, targets: &[IdentityId], announced: Option<&Announced>) -> Body {
    let listed: HashSet<&IdentityId> = targets.iter().collect();
    let mut heard: BTreeMap<IdentityId, BTreeSet<Tip>> = BTreeMap::new();
    for (peer, logs) in announced.into_iter().flatten() {
        if group.is_member(peer) && !listed.contains(peer) {
            for log in logs {
                heard.entry(log.author).or_default().insert(log.tip);
            }
        }
    }
    let cut = |id: &IdentityId| {
        let held = group.message_tips(id);
        let mut tips = held.clone();
        tips.sort_by_key(|&tip| Reverse(tip));
        // A tip may have arrived since it was announced.
        tips.extend(heard.get(id).into_iter().flatten().rev().filter(|tip| !held.contains(tip)));
        tips.truncate(limits::CUT_TIPS);
        tips
    };
    let excluded = |id: &IdentityId| Excluded { identity: *id, cut: announced.map(|_| cut(id)) };
    Body::ExcludeMember(targets.iter().map(excluded).collect())
}
