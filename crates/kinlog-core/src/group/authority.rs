//! Finds the seats under which an entry acts, and decides whether it is inert.
//!
//! A header names a place, which must be its author's. That is all that a release which knows only format 1
//! can check of a later entry, so only that makes the entry malformed. Whatever else format 2 asks makes it
//! *inert* when it fails. For example, a promotion of Bob gives no device seat to the phone that he has
//! lost. An entry by that phone which names the promotion's place is held by everyone, and changes nothing.

use super::Group;
use crate::entry::{Body, Entry, Format, Header, KnownExtension, SeatRef};
use crate::index::{DeviceIndex, Position};
use crate::roster::{Acting, Role, SeatKind};

/// A header whose place is its author's, and the entries on which it depends directly.
#[derive(Clone, Copy)]
pub(super) struct Signed<'a> {
    group: &'a Group,
    header: &'a Header,
    parents: &'a [Position],
    place: (Position, u32),
    pub(super) author: DeviceIndex,
    /// The format by which it is read.
    pub(super) format: Format,
}

impl<'a> Signed<'a> {
    /// There is none if the place is not in the header's past, or is not its author's.
    pub(super) fn of(
        group: &'a Group,
        header: &'a Header,
        parents: &'a [Position],
    ) -> Option<Self> {
        let place = place_in_past(group, header.seat?, parents)?;
        let author = group.roster.seats.signer_at(place, header.author)?;
        let format = group.formats.after(&group.history, parents);
        Some(Self { group, header, parents, place, author, format })
    }

    /// Whether the header has an extension, and it counts.
    pub(super) fn has(self, known: KnownExtension) -> bool {
        self.format >= Format::V2 && known.is_in(&self.header.extensions)
    }

    /// The seats that the header names, if they are a seat and a device seat of one person, and the seat
    /// was given with at least this `role`.
    pub(super) fn acting_as(self, role: Role) -> Option<Acting> {
        let seats = &self.group.roster.seats;
        let device_seat = seats.at(self.place, Some(self.author))?;
        let place = match self.has(KnownExtension::Seat) {
            true => {
                let named = KnownExtension::Seat.read(&self.header.extensions)?;
                place_in_past(self.group, named, self.parents)?
            }
            false => self.place,
        };
        let seat = seats.at(place, None)?;
        (seats.get(seat).person == seats.get(device_seat).person
            && seats.get(seat).role() >= Some(role))
        .then_some(Acting { seat, device_seat })
    }

    /// The seats under which an entry of format 2 acts, unless it is inert. An `admit` has none of its own.
    pub(super) fn check_act(self, entry: &Entry) -> Result<Option<Acting>, Inert> {
        let seats = &self.group.roster.seats;
        if !entry.is_sound() || !self.fits_its_past(entry.body()) {
            return Err(Inert);
        }
        if matches!(entry.body(), Body::Admit(_)) {
            return Ok(None);
        }
        let under = self.acting_as(Role::Reader).ok_or(Inert)?;
        let seat = seats.get(under.seat);
        let person = seats.id(seat.person);
        let needs_admin =
            entry.body().needs_admin(person) || matches!(entry.body(), Body::Unknown(_));
        // A thief could otherwise make the phone whose id the person has into a key that nobody can remove.
        let claims_own_id = matches!(entry.body(), Body::AddDevice(added)
            if added.seats_recovery_key && added.account(self.header.author) == person);
        match claims_own_id || (needs_admin && seat.role() != Some(Role::Admin)) {
            true => Err(Inert),
            false => Ok(Some(under)),
        }
    }

    /// The checks of a body against the entries before it.
    fn fits_its_past(self, body: &Body) -> bool {
        let Self { group: Group { history, roster, .. }, parents, .. } = self;
        let invitation = |id| {
            let at = history.position(id).filter(|&at| history.leads_to(at, parents))?;
            Some((at, roster.invitations.get(at)?))
        };
        let is_own_recovery_key = |key: DeviceIndex| {
            roster.seats.of_holder(key).any(|(_, seat)| {
                (seat.person, seat.kind) == (key, SeatKind::RecoveryKey(key))
                    && history.leads_to(seat.entry, parents)
            })
        };
        match body {
            // An account's group is one person's list of devices. Anyone else whom a thief seated there
            // would be in no list, and could bring the thief back.
            Body::AddMember(_) | Body::Demote(_) | Body::ExcludeMember(_) | Body::Invite(_) => {
                !self.group.is_account()
            }
            Body::RevokeInvite(invite) => invitation(invite).is_some(),
            Body::Admit(request) => invitation(&request.claim.invite).is_some_and(|(at, it)| {
                it.terms.key == request.claim.key
                    && !it.has_admitted(history, &request.claim, parents)
                    && !roster.invitations.is_used_up_by(history, at, parents)
            }),
            Body::RemoveDevice(removal) => !removal.devices.iter().any(|(person, device)| {
                person == device && roster.seats.number(person).is_some_and(is_own_recovery_key)
            }),
            _ => true,
        }
    }
}

/// An entry is held and passed on, but has no effect.
pub(super) struct Inert;

fn place_in_past(group: &Group, named: SeatRef, parents: &[Position]) -> Option<(Position, u32)> {
    let entry = group.position(&named.entry).filter(|&at| group.history.leads_to(at, parents))?;
    Some((entry, named.index))
}
