//! What each command writes, and when it is refused.
//!
//! A command writes one entry of its own, and leaves the keys to the planner. One invalid target
//! refuses the whole command. A target for which there is nothing to do is skipped, so a command
//! can safely be repeated. For example, adding Bob and Dave when Bob is already a member adds only
//! Dave.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::author::Proposal;
use crate::entry::{Body, Excluded, Extensions, NewSeat, Pool, Tip};
use crate::group::{Group, LogTip};
use crate::id::IdentityId;
use crate::limits;
use crate::roster::{Role, Seat};

/// A request to change a group.
#[derive(Clone, Debug)]
pub enum Command {
    /// Adds identities as members.
    Add(Vec<IdentityId>),
    /// Adds identities as admins.
    AddAdmins(Vec<IdentityId>),
    /// Gives members one more seat, so that those who have declined the group are offered it again.
    OfferAgain(Vec<IdentityId>),
    /// Makes members admins.
    Promote(Vec<IdentityId>),
    /// Makes admins plain members.
    Demote(Vec<IdentityId>),
    /// Excludes identities, and withdraws any of their messages that the caller has not heard of.
    Exclude(Vec<IdentityId>),
    /// Excludes identities, and withdraws none of their messages.
    ExcludeKeepingMessages(Vec<IdentityId>),
    /// Ends the caller's own seats.
    Leave,
    /// Starts a new epoch.
    Rotate,
    /// Writes nothing of its own, so that only the planner's steps are taken.
    Repair,
    /// Names the pool of replicas.
    SetReplicas(Pool),
}

/// The message tips that each peer has announced, and that are not held.
pub type Announced = BTreeMap<IdentityId, Vec<LogTip>>;

/// Why a command was refused. Nothing was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The caller is not a member.
    #[error("this identity is not a member of the group: ask an admin to add it")]
    NotMember,
    /// The caller is a plain member. `Group::admins` says whom to ask.
    #[error("only an admin can do that: ask one to do it, or to promote this identity")]
    NotAdmin,
    /// The caller named itself in an exclusion.
    #[error("an identity cannot exclude itself: leave the group instead")]
    ExcludesSelf,
    /// The command names an identity that has never been in the group.
    #[error("{0} has never been in the group: check the id against the list of members")]
    NeverSeated(IdentityId),
    /// The command changes the role of an identity that is not a member.
    #[error("{0} is not a member of the group: add it first")]
    TargetNotMember(IdentityId),
    /// The command would leave members with no admin.
    #[error("the group would be left with no admin: promote another member first")]
    LastAdmin,
    /// The command names something that is not a usable public key.
    #[error("{0} is not a valid key: ask its owner for the id again")]
    InvalidIdentity(IdentityId),
    /// The group uses something critical that this release does not know.
    #[error("upgrade needed: the group uses a feature that this release of kinlog does not know")]
    UpgradeNeeded,
    /// The command is past a limit.
    #[error("the limit on {what} is {limit}, and this has {size}: use fewer")]
    #[non_exhaustive]
    TooLarge {
        /// What is limited, such as "bytes in a message".
        what: &'static str,
        /// How many the command has.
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
    /// The identities that the command names.
    pub fn targets(&self) -> Vec<IdentityId> {
        match self {
            Self::Add(list)
            | Self::AddAdmins(list)
            | Self::OfferAgain(list)
            | Self::Promote(list)
            | Self::Demote(list)
            | Self::Exclude(list)
            | Self::ExcludeKeepingMessages(list) => list.clone(),
            Self::SetReplicas(pool) => pool.replicas.iter().map(|(id, _)| *id).collect(),
            Self::Leave | Self::Rotate | Self::Repair => Vec::new(),
        }
    }

    /// The command's own entry, or `None` if it would change nothing.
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
            Self::OfferAgain(_) => *id != me,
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
            Self::Add(_) | Self::OfferAgain(_) => seats(false),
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
            Self::OfferAgain(_) | Self::Promote(_) | Self::Demote(_) if outsider.is_some() => {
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
    /// Refuses an identity that may not write anything in this group.
    pub fn check_writer(&self, me: IdentityId) -> Result<(), Refusal> {
        if !self.is_member(&me) {
            return Err(Refusal::NotMember);
        }
        if self.needs_upgrade() { Err(Refusal::UpgradeNeeded) } else { Ok(()) }
    }
}

/// Whether this identity has a seat that nobody else has ended. An admin who has left can still
/// sign backdated entries from an old copy of its store, so excluding it still has an effect.
fn can_be_excluded(group: &Group, id: &IdentityId) -> bool {
    let not_revoked_by_others =
        |seat: &Seat| seat.enders.iter().all(|&ender| group.author_of(ender) == *id);
    group.device(id).is_some_and(|device| group.roster.seats_of(device).any(not_revoked_by_others))
}

/// Whether this identity has a live admin seat that nobody else has demoted.
fn can_be_demoted(group: &Group, id: &IdentityId) -> bool {
    let not_revoked_by_others = |seat: &Seat| {
        seat.admin
            && group
                .roster
                .revocations_of(&group.history, seat)
                .all(|revocation| group.author_of(revocation.entry) == *id)
    };
    group
        .device(id)
        .is_some_and(|device| group.roster.live_seats(device).any(not_revoked_by_others))
}

/// The body of an `exclude-member`. Each target gets a cut unless `announced` is `None`. A cut has
/// the target's tips that are held here, and then those that the remaining members have announced.
fn exclusion(group: &Group, targets: &[IdentityId], announced: Option<&Announced>) -> Body {
    let listed: HashSet<&IdentityId> = targets.iter().collect();
    let mut heard: HashMap<IdentityId, Vec<Tip>> = HashMap::new();
    for (peer, logs) in announced.into_iter().flatten() {
        if group.is_member(peer) && !listed.contains(peer) {
            for log in logs {
                heard.entry(log.author).or_default().push(log.tip);
            }
        }
    }
    let cut = |id: &IdentityId| {
        let mut tips = highest_first(group.message_tips(id));
        let mut unheld = highest_first(heard.get(id).cloned().unwrap_or_default());
        // A tip may have arrived since it was announced.
        unheld.retain(|tip| tips.binary_search_by(|held| tip.cmp(held)).is_err());
        tips.extend(unheld);
        tips.truncate(limits::CUT_TIPS);
        tips
    };
    let excluded = |id: &IdentityId| Excluded { identity: *id, cut: announced.map(|_| cut(id)) };
    Body::ExcludeMember(targets.iter().map(excluded).collect())
}

fn highest_first(mut tips: Vec<Tip>) -> Vec<Tip> {
    tips.sort_unstable();
    tips.dedup();
    tips.reverse();
    tips
}
