//! What each command writes, and when it is refused.
//!
//! A command writes one entry of its own, and leaves the keys to the planner. One invalid target
//! refuses the whole command. A target for which there is nothing to do is skipped, so a command
//! can safely be repeated. For example, adding Bob and Dave when Bob is already a member adds only
//! Dave.

mod cuts;
mod devices;
mod people;
mod refusal;

use std::collections::{BTreeMap, HashSet};

use cuts::Cutter;
use devices::DeviceCommands;
use people::PeopleCommands;
pub use refusal::Refusal;

use crate::author::Proposal;
use crate::card::{Card, Newcomer};
use crate::entry::{Body, Extensions, Format, Invite, KnownExtension, Pool, Settings};
use crate::group::{Group, LogTip};
use crate::id::{EntryId, IdentityId};
use crate::limits;
use crate::request::JoinRequest;
use crate::retention::Retention;
use crate::roster::Role;

/// A request to change a group. Where it concerns people, any of a person's devices names that person.
#[derive(Clone, Debug)]
pub enum Command {
    /// Adds people, in a role.
    Add(Vec<Newcomer>, Role),
    /// Gives members one more seat, so that those who have declined the group are offered it again.
    OfferAgain(Vec<Newcomer>),
    /// Raises people to a role.
    Promote(Vec<IdentityId>, Role),
    /// Lowers people to a role.
    Demote(Vec<IdentityId>, Role),
    /// Excludes people. Unless it keeps their messages, it withdraws those that the caller has not heard of.
    Exclude(Vec<IdentityId>, Keep),
    /// Ends the seats of the caller's own person.
    Leave,
    /// Starts a new epoch. A caller that [needs a new key](crate::Keyring::before_sealing) publishes that first.
    Rotate,
    /// Resets the caller's key.
    Heal,
    /// Writes nothing of its own, so that only the planner's steps are taken.
    Repair,
    /// Names the pool of replicas.
    SetReplicas(Pool),
    /// Changes the group to format 2.
    Upgrade,
    /// Gives the group another name.
    Rename(String),
    /// Sets how long the messages of later epochs last or, with `None`, has them last for good.
    SetRetention(Option<Retention>),
    /// Has those of some people's messages show that the caller has heard of.
    RestoreMessages(Vec<IdentityId>),
    /// Opens an invitation.
    Invite(Invite),
    /// Closes the invitation that an entry has opened.
    RevokeInvite(EntryId),
    /// Admits the bearer of a request, which the caller has judged with [`crate::Invites::judge`].
    Admit(Box<JoinRequest>),
    /// Adds devices to the caller's person. The first card is the caller's own, which a recovery key lacks.
    AddDevices(Option<Box<Card>>, Vec<Card>),
    /// Removes devices, and leaves their people.
    RemoveDevices(Vec<IdentityId>, Keep),
    /// The caller is a recovery key, and acts for the device `holder`. It removes some of its person's
    /// other devices or, with `None`, all of them.
    RemoveWithPhrase {
        /// The device on which the phrase was given.
        holder: IdentityId,
        /// Whom to remove.
        devices: Option<Vec<IdentityId>>,
    },
}

/// What a revocation spares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep {
    /// Its targets' ordinary messages.
    pub messages: bool,
    /// The invitations that an exclusion would close.
    pub invitations: bool,
}

/// The message tips that each peer has announced, and that are not held.
pub type Announced = BTreeMap<IdentityId, Vec<LogTip>>;

/// The usual forms of the commands.
impl Command {
    /// Adds bare ids as members.
    pub fn add(who: Vec<IdentityId>) -> Self {
        Self::Add(who.into_iter().map(Newcomer::Id).collect(), Role::Member)
    }

    /// Adds bare ids as admins.
    pub fn add_admins(who: Vec<IdentityId>) -> Self {
        Self::Add(who.into_iter().map(Newcomer::Id).collect(), Role::Admin)
    }

    /// Makes people admins.
    pub fn promote(who: Vec<IdentityId>) -> Self {
        Self::Promote(who, Role::Admin)
    }

    /// Makes admins plain members.
    pub fn demote(who: Vec<IdentityId>) -> Self {
        Self::Demote(who, Role::Member)
    }

    /// Excludes people, and spares nothing.
    pub fn exclude(who: Vec<IdentityId>) -> Self {
        Self::Exclude(who, Keep::default())
    }
}

impl Command {
    /// The identities that the command names.
    pub fn targets(&self) -> Vec<IdentityId> {
        match self {
            Self::Add(list, _) | Self::OfferAgain(list) => {
                list.iter().map(Newcomer::device).collect()
            }
            Self::Promote(list, _)
            | Self::Demote(list, _)
            | Self::Exclude(list, _)
            | Self::RestoreMessages(list)
            | Self::RemoveDevices(list, _)
            | Self::RemoveWithPhrase { devices: Some(list), .. } => list.clone(),
            Self::AddDevices(_, cards) => cards.iter().map(Card::device).collect(),
            Self::SetReplicas(pool) => pool.replicas.iter().map(|(id, _)| *id).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether its entry has cuts, for which it needs to know what peers have announced.
    pub fn has_cuts(&self) -> bool {
        matches!(
            self,
            Self::Demote(..)
                | Self::Exclude(..)
                | Self::Leave
                | Self::RestoreMessages(_)
                | Self::RemoveDevices(..)
                | Self::RemoveWithPhrase { .. }
        )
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
        self.check(group, me)?;
        Refusal::unless_within("identities in one call", targets.len(), limits::LISTED)?;

        let person = group.people().number_of_person(&me).expect("a writer has a device seat");
        let cutter = Cutter { group, announced };
        let people = PeopleCommands { group, caller: me, person, cutter };
        let devices = DeviceCommands { group, caller: me, person, cutter };
        let plain = |body: Body, is_needed: bool| Ok(is_needed.then_some(Proposal::Plain(body)));
        match self {
            Self::Add(newcomers, role) => people.add(newcomers, *role),
            Self::OfferAgain(members) => people.offer_again(members),
            Self::Promote(_, role) => people.promote(&targets, *role),
            Self::Demote(_, role) => people.demote(&targets, *role),
            Self::Exclude(_, keep) => people.exclude(&targets, *keep),
            Self::Leave => people.leave(),
            Self::RestoreMessages(_) => people.restore_messages(&targets),
            Self::AddDevices(own, cards) => devices.add(own.as_deref(), cards),
            Self::RemoveDevices(_, keep) => devices.remove(&targets, *keep),
            Self::RemoveWithPhrase { holder, devices: named } => {
                devices.remove_with_phrase(*holder, named.as_ref().map(|_| &targets[..]))
            }
            Self::Repair => Ok(None),
            Self::Heal => Ok(Some(Proposal::Reset)),
            Self::Rotate => Ok(Some(Proposal::EpochInit)),
            Self::SetReplicas(pool) => {
                plain(Body::SetReplicas(pool.clone()), group.pool() != Some(pool))
            }
            Self::Upgrade => plain(Body::Upgrade, !group.is_upgraded()),
            Self::Rename(name) => plain(
                Body::SetSettings(Settings { name: Some(name.clone()) }),
                group.name() != name,
            ),
            Self::SetRetention(retention) => {
                let (body, mut extensions) = (Settings { name: None }, Extensions::new());
                KnownExtension::Retention.write(&mut extensions, retention);
                let proposal = Proposal::Extended(Body::SetSettings(body), extensions);
                Ok((group.retention() != *retention).then_some(proposal))
            }
            Self::Invite(terms) => plain(Body::Invite(*terms), true),
            Self::RevokeInvite(id) => {
                plain(Body::RevokeInvite(*id), !group.invites().is_revoked(id))
            }
            Self::Admit(request) => plain(Body::Admit(request.clone()), true),
        }
    }

    /// The checks that do not depend on the targets.
    fn check(&self, group: &Group, me: IdentityId) -> Result<(), Refusal> {
        group.check_signer(me)?;
        let is_anyones = matches!(
            self,
            Self::Leave
                | Self::Rotate
                | Self::Heal
                | Self::Repair
                | Self::Admit(_)
                | Self::AddDevices(..)
                | Self::RemoveDevices(..)
                | Self::RemoveWithPhrase { .. }
        );
        if !is_anyones && group.role(&me) != Some(Role::Admin) {
            return Err(Refusal::NotAdmin);
        }
        if group.format() < self.least_format() {
            return Err(Refusal::NeedsFormat2);
        }
        match self {
            Self::SetReplicas(pool) => {
                let longest = pool.replicas.iter().map(|(_, host)| host.len()).max().unwrap_or(0);
                Refusal::unless_within("bytes in an address", longest, limits::HOST_BYTES)?;
                Refusal::unless_within("replicas in a pool", pool.replicas.len(), limits::REPLICAS)
            }
            Self::Rename(name) => {
                Refusal::unless_within("bytes in a name", name.len(), limits::NAME_BYTES)
            }
            _ => Ok(()),
        }
    }

    fn least_format(&self) -> Format {
        let is_of_format_1 = match self {
            Self::Add(list, role) => {
                *role != Role::Reader && list.iter().all(|it| it.card().is_none())
            }
            Self::Demote(_, role) => *role != Role::Reader,
            Self::Exclude(_, keep) => !keep.invitations,
            Self::OfferAgain(_) | Self::Promote(..) | Self::SetReplicas(_) => true,
            Self::Leave | Self::Rotate | Self::Repair | Self::Upgrade => true,
            _ => false,
        };
        if is_of_format_1 { Format::V1 } else { Format::V2 }
    }
}

impl Group {
    /// Refuses an identity that is not a member, or may not write anything in this group.
    pub fn check_writer(&self, me: IdentityId) -> Result<(), Refusal> {
        if self.is_member(&me) { self.check_signer(me) } else { Err(Refusal::NotMember) }
    }

    /// Refuses an identity that may not publish as a member or, if asked, as an admin.
    pub fn check_publisher(&self, me: IdentityId, as_admin: bool) -> Result<(), Refusal> {
        self.check_writer(me)?;
        match self.role(&me) {
            role if as_admin && role != Some(Role::Admin) => Err(Refusal::NotAdmin),
            _ if as_admin && self.format() < Format::V2 => Err(Refusal::NeedsFormat2),
            Some(Role::Reader) => Err(Refusal::Reader),
            _ => Ok(()),
        }
    }

    /// As [`Group::check_writer`], but a recovery key passes too.
    pub(crate) fn check_signer(&self, me: IdentityId) -> Result<(), Refusal> {
        if !self.people().can_sign(&me) {
            return Err(Refusal::NotMember);
        }
        if self.needs_upgrade() { Err(Refusal::UpgradeNeeded) } else { Ok(()) }
    }
}
