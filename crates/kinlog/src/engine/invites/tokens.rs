//! The tokens that this node issues and redeems.
//!
//! The node stores a token's terms under a hash of its secret, and never the secret. For example, when a
//! newcomer presents a token with one use, the node writes the `add-member` and counts the use in the
//! same batch, so no crash can leave the token good for a second newcomer.

use std::time::Duration;

use kinlog_core::invitation::{Issued, Token, TokenRefusal, TokenSecret};
use kinlog_core::{Announced, Command, GroupId, IdentityId, InvitationId, Position, Refusal, Role};

use crate::engine::db::{Db, INVITATIONS, loss};
use crate::engine::writer::Writer;
use crate::types::{Error, Invitation, display_time};

/// Stages a new invitation, and returns its token. That carries as many of the `hosts` as fit.
pub(crate) fn issue(
    writer: Writer<'_>,
    id: GroupId,
    hosts: &[String],
    lasts: Duration,
    uses: u32,
) -> Result<Token, Error> {
    let Writer { db, rng, host, .. } = writer;
    let group = loss::complete_group(db, id)?;
    group.check_writer(db.me())?;
    if group.role(&db.me()) != Some(Role::Admin) {
        return Err(Refusal::NotAdmin.into());
    }
    if hosts.is_empty() {
        return Err(Error::NoAddress);
    }
    let issued = Issued {
        group: id,
        issued_at: Position::new(group.membership_len()),
        expires: host
            .unix_millis()
            .saturating_add(lasts.as_millis().try_into().unwrap_or(u64::MAX)),
        uses,
        used: 0,
        revoked: false,
    };
    let token = Token::new(id, db.me(), hosts.to_vec(), rng);
    if let Some(first) = hosts.get(token.hosts.len()) {
        tracing::warn!(%first, "some addresses are left out of the token, whose limit is 620 bytes: advertise fewer");
    }
    db.set(INVITATIONS, &token.secret.id(), Some(&issued))?;
    Ok(token)
}

/// The invitations to a group that this node has issued, the first to expire first.
pub(crate) fn list(db: &Db, id: GroupId, unix_millis: u64) -> Result<Vec<Invitation>, Error> {
    let group = db.group(id)?;
    let mut all = db.list(INVITATIONS)?;
    all.retain(|(_, issued)| issued.group == id);
    all.sort_by_key(|(_, issued)| issued.expires);
    let describe = |(id, issued): (InvitationId, Issued)| Invitation {
        id,
        expires: display_time(issued.expires),
        uses_left: issued.uses - issued.used,
        ended: issued.refusal(&group, db.me(), unix_millis),
    };
    Ok(all.into_iter().map(describe).collect())
}

pub(crate) fn revoke(db: &mut Db, id: InvitationId) -> Result<(), Error> {
    let issued = db.get(INVITATIONS, &id)?.ok_or(Error::UnknownInvitation)?;
    db.set(INVITATIONS, &id, Some(&Issued { revoked: true, ..issued })).map(drop)
}

/// Adds the bearer of a token and hands it the key, or returns why not. A bearer who is a member already
/// costs no use.
pub(crate) fn redeem(
    mut writer: Writer<'_>,
    id: GroupId,
    secret: &TokenSecret,
    bearer: IdentityId,
) -> Result<Option<TokenRefusal>, Error> {
    let invitation = secret.id();
    let issued = writer.db.get(INVITATIONS, &invitation)?.filter(|issued| issued.group == id);
    let Some(issued) = issued else { return Ok(Some(TokenRefusal::Unknown)) };
    let Ok(group) = loss::complete_group(writer.db, id) else {
        return Ok(Some(TokenRefusal::Revoked));
    };
    match issued.admits(&group, writer.db.me(), bearer, writer.host.unix_millis()) {
        Err(refusal) => return Ok(Some(refusal)),
        Ok(false) => {}
        Ok(true) => {
            writer.command(id, &Command::Add(vec![bearer]), &Announced::new())?;
            let used = Issued { used: issued.used + 1, ..issued };
            writer.db.set(INVITATIONS, &invitation, Some(&used))?;
            tracing::info!(group = %id, who = %bearer, %invitation, "invitation redeemed");
        }
    }
    writer.repair(id)?;
    Ok(None)
}
