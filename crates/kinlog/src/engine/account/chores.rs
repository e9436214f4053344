//! The changes of roster that this device owes a group of format 2.
//!
//! The first of these that has anything to write is the next chore:
//!
//! 1. Removing those of its person's devices that the account has disowned.
//! 2. Adding those of the account's devices, and its recovery key, that have no seat.
//! 3. As an admin, upgrading the group again if every `upgrade` has turned out to be void.
//! 4. Admitting the bearer of a request that a replica has handed over.
//!
//! Each chore ends its own cause, and a removal is never undone by the second, so devices come to rest even
//! while they disagree about the account. For example, a laptop that has not heard that the phone is lost
//! does not add it back to a group that holds its removal.

use kinlog_core::{Announced, Command, Format, IdentityId, Keep, limits};

use super::view::{AccountView, own_card};
use crate::engine::db::{Db, GroupRef};
use crate::types::Error;

/// The command that this device should write next, before any step of the planner's.
pub(crate) fn next(
    db: &Db,
    group: GroupRef<'_>,
    unix_millis: u64,
) -> Result<Option<Command>, Error> {
    if group.format() < Format::V2 || group.check_writer(db.me()).is_err() {
        return Ok(None);
    }
    if let Some(removal) = removal(db, group) {
        return Ok(Some(removal));
    }
    let is_due = |command: &Command| writes(db, group, command);
    let upgrade = || (!group.is_upgraded()).then_some(Command::Upgrade).filter(is_due);
    Ok(addition(db, group)?
        .filter(is_due)
        .or_else(upgrade)
        .or_else(|| admission(db, group, unix_millis)))
}

/// The first chore, if it is owed. Until it is done, this device neither publishes nor hands out a key.
pub(crate) fn removal(db: &Db, group: GroupRef<'_>) -> Option<Command> {
    let mut devices = disowned(AccountView::live(db)?, group, db.me(), &[]);
    let removing = |devices: Vec<IdentityId>| Command::RemoveDevices(devices, Keep::default());
    // One that cannot be removed must not keep the others in.
    devices.retain(|&device| writes(db, group, &removing(vec![device])));
    devices.truncate(limits::CUT_DEVICES);
    (!devices.is_empty()).then(|| removing(devices)).filter(|command| writes(db, group, command))
}

/// The devices and keys of the person that `me` is in a group, which the account has disowned, or will have
/// once it has removed those `named`.
pub(crate) fn disowned(
    account: AccountView<'_>,
    group: GroupRef<'_>,
    me: IdentityId,
    named: &[IdentityId],
) -> Vec<IdentityId> {
    let is_removed =
        |id: &IdentityId| account.is_removed(id).map(|is_out| is_out || named.contains(id));
    let mut keys = group.people().disowned_by_account(&me, &is_removed);
    keys.retain(|&key| key != account.id);
    keys
}

fn addition(db: &Db, group: GroupRef<'_>) -> Result<Option<Command>, Error> {
    let Some(account) = AccountView::complete(db) else { return Ok(None) };
    let me = db.me();
    // The account may be two people in a group, if this device joined by itself. An own removal elsewhere may be
    // news that the account's group has not brought yet.
    let is_wanted = |device: &IdentityId| {
        !group.people().can_sign(device)
            && ![me, account.id].iter().any(|own| group.people().has_removed(own, device, false))
            && !db.groups().any(|other| other.people().has_removed(&me, device, true))
    };
    let mut cards = Vec::new();
    for device in account.devices().into_iter().filter(is_wanted).take(limits::ADDED_DEVICES - 1) {
        cards.extend(account.card_of(device)?);
    }
    if cards.is_empty() && !is_wanted(&account.id) {
        return Ok(None);
    }
    Ok(own_card(db)?.map(|own| Command::AddDevices(Some(Box::new(own)), cards)))
}

fn admission(db: &Db, group: GroupRef<'_>, unix_millis: u64) -> Option<Command> {
    let mut requests = db.requests_in(group.id());
    let request = requests.find(|it| group.invites().judge(&it.claim, unix_millis) == Ok(true))?;
    Some(Command::Admit(Box::new(request.clone())))
}

fn writes(db: &Db, group: GroupRef<'_>, command: &Command) -> bool {
    matches!(command.proposal(&group, db.me(), &Announced::new()), Ok(Some(_)))
}
