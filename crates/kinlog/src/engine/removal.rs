//! Removes an account's devices from one group, in this device's own name or with the recovery key.
//!
//! The phrase is never stored, so a removal that it signs is written in every group during the call. If the
//! call is interrupted, the person's devices finish the job in their own names, as a chore.

use kinlog_core::crypto::{Identity, Secrets};
use kinlog_core::{Announced, Card, Command, Format, GroupId, IdentityId, Keep, Refusal};

use super::account::{AccountView, chores};
use super::acks;
use super::db::{GroupRef, loss};
use super::writer::Writer;
use crate::types::{AccountError, Error};

/// One group's part in a removal or a recovery. Every method only stages.
pub(crate) struct Remover<'a> {
    pub(super) writer: Writer<'a>,
    pub(super) group: GroupId,
    pub(super) announced: Announced,
}

/// What a removal did in one group.
#[derive(Clone, Debug, Default)]
pub(crate) struct Removed {
    /// The devices that were members, and are out.
    pub(crate) devices: Vec<IdentityId>,
    /// Whether the recovery key signed it, and is the person's id.
    pub(crate) binding: bool,
    pub(crate) withdrawn: u64,
}

impl Remover<'_> {
    /// Removes those of the `named` devices that are this person's here, and whatever the account has
    /// disowned with them. In format 1 there is nothing that it can do.
    pub(crate) fn remove(
        mut self,
        named: &[IdentityId],
        key: Option<&Identity>,
    ) -> Result<Removed, Error> {
        let me = self.writer.db.me();
        let group = loss::complete_group(self.writer.db, self.group)?.rules();
        let people = group.people();
        let key = key.filter(|key| people.recovered_by(&key.id()) == Some(key.id()));
        let is_writer =
            group.format() >= Format::V2 && (group.is_account() || people.can_sign(&me));
        let Some(key) = key else {
            return if is_writer { self.remove_as_device(named) } else { Ok(Removed::default()) };
        };
        // If this device joined by itself, it is another person here, and the key has no say over that one.
        let is_apart = people.can_sign(&me) && people.person_of(&me) != Some(key.id());
        let mut removed = self.remove_as_key(named, key)?;
        if is_apart && self.held()?.is_member(&me) {
            let unbound = self.remove_as_device(named)?;
            removed.binding = unbound.devices.is_empty();
            removed.devices.extend(unbound.devices);
            removed.withdrawn += unbound.withdrawn;
        }
        Ok(removed)
    }

    fn remove_as_device(&mut self, named: &[IdentityId]) -> Result<Removed, Error> {
        let (me, group) = (self.writer.db.me(), self.held()?);
        let before = group.people().devices_of(&me);
        let command = Command::RemoveDevices(self.targets(me, named)?, Keep::default());
        let withdrawn = acks::outside_cut(&group, me, &command, &self.announced);
        self.writer.command(self.group, &command, &self.announced)?;
        self.report(before, false, withdrawn)
    }

    fn remove_as_key(&mut self, named: &[IdentityId], key: &Identity) -> Result<Removed, Error> {
        let (me, group) = (self.writer.db.me(), self.held()?);
        let mut devices = self.targets(key.id(), named)?;
        devices.retain(|&device| device != me || named.contains(&me));
        // Otherwise the person might be left with no device here. One that has been removed cannot come back.
        let must_seat = AccountView::live(self.writer.db).is_some()
            && group.role(&me).is_none()
            && !group.people().has_removed(&key.id(), &me, false);
        let before = group.people().devices_of(&key.id());
        let withdrawn = self.remove_with(key, Some(devices))?;
        if must_seat {
            self.seat_this_device(key)?;
        }
        self.report(before, true, withdrawn)
    }

    /// Those of the `named` devices that are the signer's person's, and what the account disowns with them.
    fn targets(&self, signer: IdentityId, named: &[IdentityId]) -> Result<Vec<IdentityId>, Error> {
        let account = AccountView::of(self.writer.db).ok_or(AccountError::NoAccount)?;
        let group = self.held()?;
        let (people, mut devices) =
            (group.people(), chores::disowned(account, group, signer, named));
        devices.extend(named.iter().filter(|id| people.person_of(id) == people.person_of(&signer)));
        Ok(devices)
    }

    /// Has a recovery key, which must be its person's id, remove some devices.
    pub(crate) fn remove_named(
        mut self,
        key: &Identity,
        devices: Vec<IdentityId>,
    ) -> Result<Removed, Error> {
        let before = self.held()?.people().devices_of(&key.id());
        let withdrawn = self.remove_with(key, Some(devices))?;
        self.report(before, true, withdrawn)
    }

    /// Removes all the other devices of the recovery key's person, and adds this one. Both entries share a
    /// batch, since this device could not finish the job without the phrase.
    pub(crate) fn recover(mut self, key: &Identity) -> Result<Removed, Error> {
        let me = self.writer.db.me();
        let people = loss::complete_group(self.writer.db, self.group)?.rules().people();
        let person = people.recovered_by(&key.id()).ok_or(Refusal::NotMember)?;
        if people.has_removed(&key.id(), &me, false) && !people.can_sign(&me) {
            return Err(Refusal::RemovedDevice(me).into());
        }
        let before = people.devices_of(&key.id());
        let withdrawn = self.remove_with(key, None)?;
        self.seat_this_device(key)?;
        self.report(before, person == key.id(), withdrawn)
    }

    fn seat_this_device(&mut self, key: &Identity) -> Result<(), Error> {
        let add = Command::AddDevices(None, vec![Card::first(key, self.writer.keys.identity())]);
        let mut signer = Secrets::new(key.clone());
        self.writer.command_as(&mut signer, self.group, &add, &self.announced).map(drop)
    }

    /// Returns how many entries that peers have announced it withdraws.
    fn remove_with(
        &mut self,
        key: &Identity,
        devices: Option<Vec<IdentityId>>,
    ) -> Result<u64, Error> {
        let command = Command::RemoveWithPhrase { holder: self.writer.db.me(), devices };
        let withdrawn = acks::outside_cut(&*self.held()?, key.id(), &command, &self.announced);
        let mut signer = Secrets::new(key.clone());
        // A thief can seat more devices than one entry lists.
        while self.writer.command_as(&mut signer, self.group, &command, &self.announced)? {}
        Ok(withdrawn)
    }

    fn report(
        &self,
        mut devices: Vec<IdentityId>,
        binding: bool,
        withdrawn: u64,
    ) -> Result<Removed, Error> {
        let group = self.held()?;
        devices.retain(|device| !group.is_member(device));
        Ok(Removed { devices, binding, withdrawn })
    }

    fn held(&self) -> Result<GroupRef<'_>, Error> {
        self.writer.db.group(self.group)
    }
}
