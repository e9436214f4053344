//! Which messages show, and which have been withdrawn.
//!
//! A revocation carries a *cut* for each device: the last of its messages that the writer had heard of. It
//! withdraws what lies outside, if it leaves a lower role than that was published as. For example, demoting
//! Bob to a plain member withdraws the decree that he published as an admin at the same time, but not his
//! chat. Ordinary messages are spared by a revocation that *keeps* them, and by a `restore-messages`.
//! An `erase` is never an ordinary message.

use smallvec::SmallVec;

use super::Group;
use super::authority::Signed;
use crate::entry::{Entry, Format, Kind, KnownExtension};
use crate::id::IdentityId;
use crate::index::{BranchNo, DeviceIndex, Position};
use crate::messages::Candidate;
use crate::roster::{Revocation, Role, Seat};

/// A message entry that is not inert, with the seats that it was published under.
pub struct Published<'a> {
    group: &'a Group,
    seat: &'a Seat,
    device_seat: &'a Seat,
    author: DeviceIndex,
    role: Role,
    format: Format,
    /// It is given its branch when it is judged.
    entry: Candidate,
}

impl<'a> Published<'a> {
    /// There is none if the entry is inert, or if a membership entry that it depends on is not held.
    pub fn of(group: &'a Group, entry: &Entry) -> Option<Self> {
        let parents = entry.header().membership_deps().map(|id| group.position(&id));
        let parents: SmallVec<[Position; 4]> = parents.collect::<Option<_>>()?;
        let signed = Signed::of(group, entry.header(), &parents)?;
        let role = if signed.has(KnownExtension::AsAdmin) { Role::Admin } else { Role::Member };
        let under = signed.acting_as(role)?;
        let [seat, device_seat] =
            [under.seat, under.device_seat].map(|it| group.roster.seats.get(it));
        let Signed { author, format, .. } = signed;
        let entry = Candidate {
            tip: entry.tip(),
            branch: None,
            expires: group.expiry_of(entry.header()).map(|expiry| expiry.at),
            is_ordinary: role < Role::Admin && entry.header().kind != Kind::ERASE,
        };
        Some(Self { group, seat, device_seat, author, role, format, entry })
    }

    /// The person whose message it is.
    pub fn person(&self) -> IdentityId {
        self.group.roster.id(self.seat.person)
    }

    /// Whether it is read by format 2.
    pub fn is_of_format_2(&self) -> bool {
        self.format >= Format::V2
    }

    /// Whether it was published as an admin.
    pub fn is_as_admin(&self) -> bool {
        self.role == Role::Admin
    }

    /// Whether it shows. `branch` is `None` if the entry is not held.
    pub fn shows(&self, branch: Option<BranchNo>) -> bool {
        let roster = &self.group.roster;
        let is_ordinary = self.entry.is_ordinary;
        let withdraws = |revocation: &Revocation| {
            revocation.leaves() < self.role
                && !(is_ordinary && revocation.keeps_messages)
                && !self.is_inside(revocation.entry, branch)
        };
        roster.stands(self.seat.entry)
            && roster.stands(self.device_seat.entry)
            && (!self.revocations().any(withdraws) || (is_ordinary && self.is_restored(branch)))
    }

    /// Whether an entry that is not held is inside a cut that counts for admitting it.
    pub(crate) fn is_named_by_a_cut(&self) -> bool {
        let mut cutting = self.revocations().filter(|it| it.ends_seats() && !it.keeps_messages);
        cutting.any(|revocation| self.is_inside(revocation.entry, None)) || self.is_restored(None)
    }

    /// The standing revocations that bear on either of its seats. Some may come twice.
    fn revocations(&self) -> impl Iterator<Item = &'a Revocation> + use<'a> {
        let Group { roster, history, .. } = self.group;
        let bearing = |seat: &'a Seat| roster.revocations.bearing_on(history, seat);
        bearing(self.seat).chain(bearing(self.device_seat))
    }

    fn is_restored(&self, branch: Option<BranchNo>) -> bool {
        let roster = &self.group.roster;
        let mut restores = roster.revocations.restores(self.author).iter();
        restores.any(|&restore| roster.stands(restore) && self.is_inside(restore, branch))
    }

    fn is_inside(&self, cut_by: Position, branch: Option<BranchNo>) -> bool {
        let cut = self.group.roster.revocations.cut(cut_by, self.author);
        self.group
            .logs
            .get(&self.author)
            .is_some_and(|log| log.inside(cut, Candidate { branch, ..self.entry }))
    }
}
