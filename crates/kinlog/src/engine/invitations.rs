//! The tokens that this node issues, and their redeeming.

use std::time::Duration;

use kinlog_core::invitation::{Issued, Token, TokenRefusal, TokenSecret};
use kinlog_core::{Command, GroupId, IdentityId, InvitationId, Refusal, Role};
use tokio::sync::oneshot;

use super::{Engine, Table};
use crate::views::display_time;
use crate::{Error, Invitation};

impl Engine {
    pub(crate) fn issue(
        &mut self,
        id: GroupId,
        hosts: &[String],
        lasts: Duration,
        uses: u32,
    ) -> Result<Token, Error> {
        let group = &self.held(id)?.group;
        group.check_writer(self.me())?;
        if group.role(&self.me()) != Some(Role::Admin) {
            return Err(Refusal::NotAdmin.into());
        }
        if hosts.is_empty() {
            return Err(Error::NoAddress);
        }
        let expires = self
            .host
            .unix_millis()
            .saturating_add(lasts.as_millis().try_into().unwrap_or(u64::MAX));
        let issued = Issued {
            group: id,
            issued_at: kinlog_core::Position::new(group.membership_len()),
            expires,
            uses,
            used: 0,
            revoked: false,
        };
        let token = Token::new(id, self.me(), hosts.to_vec(), &mut *self.rng);
        if let Some(first) = hosts.get(token.hosts.len()) {
            tracing::warn!(%first, "some addresses are left out of the token, whose limit is 620 bytes: advertise fewer");
        }
        self.set_local(Table::Invitations, token.secret.id().as_bytes(), Some(&issued))?;
        Ok(token)
    }

    pub(crate) fn invitations(&self, id: GroupId) -> Result<Vec<Invitation>, Error> {
        let group = &self.held(id)?.group;
        let mut all =
            self.locals_by_id::<_, Issued, _>(Table::Invitations, &[], InvitationId::from_bytes)?;
        all.retain(|(_, issued)| issued.group == id);
        all.sort_by_key(|(_, issued)| issued.expires);
        let invitation = |(id, issued): (InvitationId, Issued)| Invitation {
            id,
            expires: display_time(issued.expires),
            uses_left: issued.uses - issued.used,
            ended: issued.refusal(group, self.me(), self.host.unix_millis()),
        };
        Ok(all.into_iter().map(invitation).collect())
    }

    pub(crate) fn revoke(&mut self, id: InvitationId) -> Result<(), Error> {
        let issued: Issued =
            self.local(Table::Invitations, id.as_bytes())?.ok_or(Error::UnknownInvitation)?;
        self.set_local(Table::Invitations, id.as_bytes(), Some(&Issued { revoked: true, ..issued }))
            .map(drop)
    }

    /// Sends a token to its issuer, if that is linked.
    pub(crate) fn present(
        &mut self,
        token: &Token,
    ) -> Option<oneshot::Receiver<Option<TokenRefusal>>> {
        let link =
            self.links.exchange.handle_redeem(token.issuer, token.group, token.secret.clone())?;
        let (reply, answer) = oneshot::channel();
        self.links.sockets.get_mut(&link)?.redeeming.entry(token.group).or_default().push(reply);
        Some(answer)
    }

    /// Adds the bearer of a token, or says why not.
    pub(super) fn redeem(
        &mut self,
        id: GroupId,
        secret: &TokenSecret,
        bearer: IdentityId,
    ) -> Result<Option<TokenRefusal>, Error> {
        let key = secret.id();
        let Some(issued) = self
            .local::<Issued>(Table::Invitations, key.as_bytes())?
            .filter(|issued| issued.group == id)
        else {
            return Ok(Some(TokenRefusal::Unknown));
        };
        match issued.admits(&self.held(id)?.group, self.me(), bearer, self.host.unix_millis()) {
            Err(refusal) => return Ok(Some(refusal)),
            Ok(false) => {}
            Ok(true) => {
                // The use is in the same batch as the `add-member`, so no crash can part them.
                self.call(id, &Command::Add(vec![bearer]))?;
                self.set_local(
                    Table::Invitations,
                    key.as_bytes(),
                    Some(&Issued { used: issued.used + 1, ..issued }),
                )?;
                tracing::info!(group = %id, who = %bearer, invitation = %key, "invitation redeemed");
            }
        }
        self.repair(id, |_| true)?;
        Ok(None)
    }
}
