//! The tokens that this node issues, and those that it presents.
//!
//! In format 2 an invitation is an entry, and any member redeems it. In format 1 only its issuer can, who
//! stores its terms under a hash of its secret. For example, when a newcomer presents such a token with one
//! use, the node writes the `add-member` and counts the use in the same batch, so no crash can leave the
//! token good for a second newcomer. The secret itself is never stored.

use std::time::Duration;

use kinlog_core::entry::Invite;
use kinlog_core::invitation::{Issued, OpenInvite, Token, TokenRefusal, TokenSecret};
use kinlog_core::sync::{Decision, Petition};
use kinlog_core::{
    Announced, Command, Format, GroupId, IdentityId, InvitationId, InviteState, JoinRequest,
    Position, Refusal, Role,
};

use crate::engine::account;
use crate::engine::db::{Db, INVITATIONS, loss};
use crate::engine::writer::Writer;
use crate::types::{Error, Invitation, InviteOptions, display_time};

/// Stages a new invitation, and returns its token. That carries as many as fit of this node's `hosts` and,
/// in format 2, of the pool's addresses and of some `members`'.
pub(crate) fn issue(
    mut writer: Writer<'_>,
    id: GroupId,
    hosts: &[String],
    members: Vec<(IdentityId, String)>,
    options: &InviteOptions,
) -> Result<Token, Error> {
    let (me, group) = (writer.db.me(), loss::complete_group(writer.db, id)?);
    check_admin(writer.db, id)?;
    let reader = options.role == Role::Reader;
    if group.format() == Format::V1 {
        return match reader {
            true => Err(Refusal::NeedsFormat2.into()),
            false => issue_own(writer, id, hosts, options.expires, options.uses),
        };
    }
    let replicas = group.pool().into_iter().flat_map(|pool| pool.replicas.iter().cloned());
    let peers = Vec::from_iter(replicas.chain(members).filter(|(peer, _)| *peer != me));
    if hosts.is_empty() && peers.is_empty() {
        return Err(Error::NoAddress);
    }
    let secret = TokenSecret::random(writer.rng);
    let expires = expiry(&writer, options.expires);
    let terms = Invite { key: secret.signing_key().id(), reader, uses: options.uses, expires };
    writer.command(id, &Command::Invite(terms), &Announced::new())?;
    let group = writer.db.group(id)?;
    let invite = group.invites().with_key(terms.key).expect("it has just been written");
    let token = token(id, me, hosts, secret, Some(OpenInvite { invite, peers }));
    Ok(token.wanting_key(group.has_had_retention()))
}

/// Stages an invitation that only this node can redeem.
pub(super) fn issue_own(
    writer: Writer<'_>,
    id: GroupId,
    hosts: &[String],
    lasts: Duration,
    uses: u32,
) -> Result<Token, Error> {
    check_admin(writer.db, id)?;
    if hosts.is_empty() {
        return Err(Error::NoAddress);
    }
    let issued_at = Position::new(writer.db.group(id)?.membership_len());
    let expires = expiry(&writer, lasts);
    let issued = Issued { group: id, issued_at, expires, uses, used: 0, revoked: false };
    let secret = TokenSecret::random(writer.rng);
    writer.db.set(INVITATIONS, &secret.id(), Some(&issued))?;
    Ok(token(id, writer.db.me(), hosts, secret, None))
}

/// The invitations to a group, the first to expire first. Of those of format 1, it has only this node's own.
pub(crate) fn list(db: &Db, id: GroupId, unix_millis: u64) -> Result<Vec<Invitation>, Error> {
    let group = db.group(id)?;
    let own = |(id, issued): (InvitationId, Issued)| Invitation {
        id,
        issuer: db.me(),
        role: Role::Member,
        expires: display_time(issued.expires),
        uses_left: issued.uses - issued.used,
        overused_by: 0,
        ended: issued.refusal(&group, db.me(), unix_millis),
    };
    let open = |state: InviteState| Invitation {
        id: InvitationId::of_invite(state.entry),
        issuer: state.issuer,
        role: state.role,
        expires: display_time(state.expires),
        uses_left: state.uses.saturating_sub(state.used),
        overused_by: state.used.saturating_sub(state.uses),
        ended: state.ended,
    };
    let stored = db.list(INVITATIONS)?.into_iter().filter(|(_, issued)| issued.group == id);
    let mut all = Vec::from_iter(
        stored.map(own).chain(group.invites().all(unix_millis).into_iter().map(open)),
    );
    all.sort_by_key(|invitation| invitation.expires);
    Ok(all)
}

/// Stages that an invitation is revoked, in whichever group it is.
pub(crate) fn revoke(mut writer: Writer<'_>, id: InvitationId) -> Result<(), Error> {
    if let Some(issued) = writer.db.get(INVITATIONS, &id)? {
        return writer
            .db
            .set(INVITATIONS, &id, Some(&Issued { revoked: true, ..issued }))
            .map(drop);
    }
    let found = writer.db.groups().find_map(|group| Some((group.id(), group.invites().find(id)?)));
    let (group, invite) = found.ok_or(Error::UnknownInvitation)?;
    writer.command(group, &Command::RevokeInvite(invite), &Announced::new())
}

/// What this node sends in order to join with a token.
pub(crate) fn petition(writer: Writer<'_>, token: &Token) -> Result<Petition, Error> {
    let Some(open) = &token.open else {
        return Ok(Petition::Redeem(token.group, token.secret.clone()));
    };
    let (invite, card) = ((token.group, open.invite), account::own_card(writer.db)?);
    let key = token.wants_key.then(|| writer.keys.for_request(token.group, writer.rng));
    if key.is_some() {
        writer.db.save_keys(writer.keys, writer.rng)?;
    }
    let identity = writer.keys.identity();
    let request =
        JoinRequest::sign_with_key(invite, &token.secret, identity, card, key, writer.rng);
    Ok(Petition::Join(Box::new(request)))
}

/// Adds the bearer of a token of format 1 and hands it the key, or says why not.
pub(crate) fn redeem(
    mut writer: Writer<'_>,
    id: GroupId,
    secret: &TokenSecret,
    bearer: IdentityId,
) -> Result<Decision, Error> {
    if writer.db.find(id).is_some_and(|group| group.is_account()) {
        return Ok(Decision::Refused(TokenRefusal::Unknown));
    }
    match judge(&writer, id, secret, bearer)? {
        Err(refusal) => return Ok(Decision::Refused(refusal)),
        Ok(None) => {}
        Ok(Some(issued)) => {
            match writer.command(id, &Command::add(vec![bearer]), &Announced::new()) {
                Err(Error::Refused(_)) => {
                    return Ok(Decision::Refused(TokenRefusal::BearerExcluded));
                }
                written => written?,
            }
            count_use(writer.db, secret, issued)?;
            tracing::info!(group = %id, who = %bearer, invitation = %secret.id(), "invitation redeemed");
        }
    }
    writer.repair(id)?;
    Ok(Decision::Admitted)
}

/// The terms of one of this node's own tokens, if its bearer must be added. One who is a member already
/// need not be, and costs no use.
pub(super) fn judge(
    writer: &Writer<'_>,
    id: GroupId,
    secret: &TokenSecret,
    bearer: IdentityId,
) -> Result<Result<Option<Issued>, TokenRefusal>, Error> {
    let issued = writer.db.get(INVITATIONS, &secret.id())?.filter(|issued| issued.group == id);
    let Some(issued) = issued else { return Ok(Err(TokenRefusal::Unknown)) };
    let Ok(group) = loss::complete_group(writer.db, id) else {
        return Ok(Err(TokenRefusal::Revoked));
    };
    let admits = issued.admits(&group, writer.db.me(), bearer, writer.host.unix_millis());
    Ok(admits.map(|must_add| must_add.then_some(issued)))
}

pub(super) fn count_use(db: &mut Db, secret: &TokenSecret, issued: Issued) -> Result<(), Error> {
    db.set(INVITATIONS, &secret.id(), Some(&Issued { used: issued.used + 1, ..issued })).map(drop)
}

fn check_admin(db: &Db, id: GroupId) -> Result<(), Error> {
    let group = loss::complete_group(db, id)?;
    group.check_writer(db.me())?;
    if group.role(&db.me()) == Some(Role::Admin) { Ok(()) } else { Err(Refusal::NotAdmin.into()) }
}

fn expiry(writer: &Writer<'_>, lasts: Duration) -> u64 {
    writer.host.unix_millis().saturating_add(lasts.as_millis().try_into().unwrap_or(u64::MAX))
}

fn token(
    group: GroupId,
    issuer: IdentityId,
    hosts: &[String],
    secret: TokenSecret,
    open: Option<OpenInvite>,
) -> Token {
    let token = Token::new(group, issuer, hosts.to_vec(), secret, open);
    if let Some(first) = hosts.get(token.hosts.len()) {
        tracing::warn!(%first, "some addresses are left out of the token, whose limit is 620 bytes: advertise fewer");
    }
    token
}
