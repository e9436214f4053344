//! Founding an account, and linking further devices to it.
//!
//! A link is one `add-device` in the account's own group. Only a device of the account can sign the new one's
//! card, so its token is redeemed by its issuer alone, as one of format 1 is.

use std::time::Duration;

use kinlog_core::crypto::{Identity, Signature};
use kinlog_core::entry::HistoryPolicy;
use kinlog_core::invitation::{DeviceLinkToken, TokenRefusal, TokenSecret};
use kinlog_core::sync::Decision;
use kinlog_core::{Announced, Card, Command, Format, Founding, GroupId, IdentityId, Refusal};

use super::{offers, tokens};
use crate::engine::account::{self, AccountView};
use crate::engine::db::{Db, StoredAccount, loss};
use crate::engine::writer::Writer;
use crate::types::{AccountError, Error};

/// How long a token that links a device lasts.
const LINK_LASTS: Duration = Duration::from_secs(600);

/// Stages a new group for the account of a recovery key, with this device in it, and makes that this node's
/// account. If it is already, nothing is written. Returns the group.
pub(crate) fn found(mut writer: Writer<'_>, key: &Identity) -> Result<GroupId, Error> {
    if let Some(account) = check_may_have(writer.db, key.id())? {
        return Ok(account.group.id());
    }
    let card = Some(Card::first(key, writer.keys.identity()));
    let founding =
        Founding { card, is_account: true, ..Founding::new(HistoryPolicy::Shared, Format::V2) };
    let group = writer.create("account", &founding)?;
    // The entry's batch is still open, so a crash keeps both records or neither.
    writer.db.set_account(Some(StoredAccount { id: key.id(), group: Some(group), card: None }))?;
    Ok(group)
}

/// Refuses a device that has another account, or has been removed. Returns the account if it has this one.
pub(crate) fn check_may_have(db: &Db, id: IdentityId) -> Result<Option<AccountView<'_>>, Error> {
    match AccountView::of(db) {
        Some(account) if !account.group.is_member(&db.me()) => {
            Err(Refusal::RemovedDevice(db.me()).into())
        }
        Some(account) if account.id != id => Err(AccountError::HasAnother(account.id).into()),
        account => Ok(account),
    }
}

/// Stages a token that links one device.
pub(crate) fn issue(writer: Writer<'_>, hosts: &[String]) -> Result<DeviceLinkToken, Error> {
    let view = AccountView::of(writer.db).ok_or(AccountError::NoAccount)?;
    let (account, group) = (view.id, view.group.id());
    let card = account::own_card(writer.db)?.ok_or(Refusal::RemovedDevice(writer.db.me()))?;
    if !card.can_link() {
        return Err(AccountError::ChainTooLong.into());
    }
    Ok(DeviceLinkToken { account, token: tokens::issue_own(writer, group, hosts, LINK_LASTS, 1)? })
}

/// Stages that this device is joining an account, before it asks. If the issuer then links it and either
/// of them dies, their next link completes the job. Returns the device's consent.
pub(crate) fn prepare(writer: Writer<'_>, link: &DeviceLinkToken) -> Result<Signature, Error> {
    let DeviceLinkToken { account, token } = link;
    // A device that has recovered the account has another group for it, and must not go back to the old one.
    if check_may_have(writer.db, *account)?.is_some_and(|held| held.group.id() != token.group) {
        return Err(AccountError::HasAnother(*account).into());
    }
    writer.db.set_account(Some(StoredAccount {
        id: *account,
        group: Some(token.group),
        card: None,
    }))?;
    offers::join_through(writer.db, token.group, token.issuer)?;
    Ok(Card::consent(writer.keys.identity(), *account))
}

/// Links the bearer of a token, and adds it to every group. One that is linked already costs no use.
pub(crate) fn redeem(
    mut writer: Writer<'_>,
    id: GroupId,
    (secret, consent): (&TokenSecret, Signature),
    bearer: IdentityId,
) -> Result<Decision, Error> {
    let is_own = AccountView::of(writer.db).is_some_and(|account| account.group.id() == id);
    let judged = if is_own {
        tokens::judge(&writer, id, secret, bearer)?
    } else {
        Err(TokenRefusal::Unknown)
    };
    let issued = match judged {
        Ok(issued) => issued,
        Err(TokenRefusal::BearerExcluded) => {
            return Ok(Decision::Refused(TokenRefusal::DeviceRemoved));
        }
        Err(refusal) => return Ok(Decision::Refused(refusal)),
    };
    if let Some(issued) = issued {
        let own = account::own_card(writer.db)?;
        let Some(card) =
            own.as_ref().and_then(|own| own.link(writer.keys.identity(), bearer, consent))
        else {
            return Ok(Decision::Refused(TokenRefusal::Unknown));
        };
        match writer.command(
            id,
            &Command::AddDevices(own.map(Box::new), vec![card]),
            &Announced::new(),
        ) {
            Err(Error::Refused(_)) => return Ok(Decision::Refused(TokenRefusal::DeviceRemoved)),
            written => written?,
        }
        tokens::count_use(writer.db, secret, issued)?;
        tracing::info!(who = %bearer, "device linked");
    }
    writer.repair(id)?;
    reconcile(&mut writer)?;
    Ok(Decision::Admitted)
}

/// Repairs, without the watcher's wait, each group that has a chore.
pub(crate) fn reconcile(writer: &mut Writer<'_>) -> Result<(), Error> {
    for id in Vec::from_iter(writer.db.groups().map(|group| group.id())) {
        let chore =
            account::chores::next(writer.db, writer.db.group(id)?, writer.host.unix_millis())?;
        if chore.is_some() && !loss::is_incomplete(writer.db, id) {
            writer.repair(id)?;
        }
    }
    Ok(())
}
