//! The calls by which an identity comes into a group over the network.

use std::str::FromStr;
use std::time::Duration;

use kinlog_core::{GroupId, IdentityId, InvitationId, ParseIdError, Refusal, invitation};
use tokio::time::{sleep, timeout};

use super::calls::{STALL, TRIES, Visit};
use crate::{Address, Error, Group, Invitation, Node, Offer, Task};

const REPORT_EVERY: Duration = Duration::from_millis(100);

/// An invitation to one group. Whoever has it can join, so it is never printed by accident.
#[derive(Clone, Debug)]
pub struct Token(invitation::Token);

/// The terms of an invitation. By default it admits one identity, within 7 days.
#[derive(Clone, Debug)]
#[must_use]
pub struct InviteOptions {
    expires: Duration,
    uses: u32,
}

impl Token {
    /// The text to hand to the newcomer, which [`str::parse`] reads back.
    pub fn expose(&self) -> String {
        self.0.expose_text()
    }

    /// The id by which its issuer lists and revokes it.
    pub fn id(&self) -> InvitationId {
        self.0.secret.id()
    }

    /// The group that it admits to.
    pub fn group(&self) -> GroupId {
        self.0.group
    }

    /// The admin who made it, and who must be running for it to be redeemed.
    pub fn issuer(&self) -> IdentityId {
        self.0.issuer
    }
}

impl FromStr for Token {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        invitation::Token::from_text(text).map(Self)
    }
}

impl InviteOptions {
    /// One use, within 7 days.
    pub fn new() -> Self {
        Self { expires: Duration::from_secs(7 * 24 * 3600), uses: 1 }
    }

    /// How long it lasts, by its issuer's clock.
    pub fn expires(self, expires: Duration) -> Self {
        Self { expires, ..self }
    }

    /// How many identities it admits. One with several uses ends as soon as an admin excludes
    /// anyone, who might otherwise come back under a new identity.
    pub fn uses(self, uses: u32) -> Self {
        Self { uses, ..self }
    }
}

impl Default for InviteOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl Group {
    /// Makes a token for [`Node::join`]. Only an admin may, on a node that has an address.
    pub async fn invite(&self, options: InviteOptions) -> Result<Token, Error> {
        if options.uses == 0 || options.expires.is_zero() {
            return Err(Error::InvalidArgument(
                "an invitation needs at least one use, and some time".into(),
            ));
        }
        let (id, hosts) = (self.id(), self.handle().net.hosts.clone());
        self.handle()
            .ask(move |engine| engine.issue(id, &hosts, options.expires, options.uses).map(Token))
            .await
    }

    /// The invitations to this group that this node has made, ended ones too.
    pub async fn invitations(&self) -> Result<Vec<Invitation>, Error> {
        let id = self.id();
        self.handle().ask(move |engine| engine.invitations(id)).await
    }
}

impl Node {
    /// Withdraws an invitation that this node made. Those whom it has admitted stay.
    pub async fn revoke_invitation(&self, id: InvitationId) -> Result<(), Error> {
        self.handle().ask(move |engine| engine.revoke(id)).await
    }

    /// Has a token's issuer add this identity, and returns once the group's history is readable.
    ///
    /// A link to the issuer that is already there is used, so a token works over [`Node::sync_over`] too.
    /// Otherwise the issuer is dialled, and its address is remembered, as by [`Node::connect`]. Joining again costs no use.
    pub async fn join(&self, token: &Token) -> Result<Group, Error> {
        let (net, issuer, id) = (&self.handle().net, token.issuer(), token.group());
        if issuer == self.id() {
            return Err(Error::InvalidArgument(
                "this node made the invitation: hand it to the newcomer".into(),
            ));
        }
        let addresses = token.0.hosts.iter().filter_map(|host| Address::new(issuer, host).ok());
        let mut visit = Visit::new(net, issuer, addresses.collect());
        self.present(&mut visit, token).await?;
        let address = visit.made.as_ref().map(|(_, address)| address.clone());
        let to_remember = address.clone();
        net.handle
            .ask(move |engine| {
                to_remember.iter().try_for_each(|address| engine.remember_address(address))?;
                engine.join_through(id, issuer)
            })
            .await?;
        self.fetch(&mut visit, id, issuer).await?;
        if let Some(address) = address.filter(|_| net.redial) {
            let _ = self.connect(address).await?;
        }
        self.joined(id).await?.ok_or(Refusal::NotMember.into())
    }

    /// The groups to which peers have added this identity, and that it has not answered.
    pub async fn offers(&self) -> Result<Vec<Offer>, Error> {
        self.handle().ask(|engine| Ok(engine.offers())).await
    }

    /// Joins a group from [`Node::offers`], or one that was declined.
    ///
    /// It returns the group if a peer that offered it can be reached now. If not, the node joins
    /// when it next meets one.
    pub async fn accept(&self, group: GroupId) -> Result<Option<Group>, Error> {
        for (peer, host) in
            self.handle().ask(move |engine| engine.answer_offer(group, true)).await?
        {
            let address = host.and_then(|host| Address::new(peer, host).ok());
            let mut visit = Visit::new(&self.handle().net, peer, Vec::from_iter(address));
            match self.fetch(&mut visit, group, peer).await {
                Ok(()) | Err(Error::Link(_)) => {}
                Err(other) => return Err(other),
            }
            if let Some(group) = self.joined(group).await? {
                return Ok(Some(group));
            }
        }
        Ok(None)
    }

    /// Takes a group off [`Node::offers`]. Nothing of it is fetched, and nobody is told, so this
    /// identity keeps its seat until an admin excludes it.
    pub async fn decline(&self, group: GroupId) -> Result<(), Error> {
        self.handle().ask(move |engine| engine.answer_offer(group, false).map(drop)).await
    }

    /// Syncs with a peer, and meanwhile reports how much of a group has come.
    async fn fetch(&self, visit: &mut Visit, id: GroupId, peer: IdentityId) -> Result<(), Error> {
        let (handle, meter) = (self.handle(), self.handle().progress.begin(Task::Join));
        let report = async {
            loop {
                sleep(REPORT_EVERY).await;
                if let Ok((held, lacked)) = handle.ask(move |engine| engine.backlog(id, peer)).await
                {
                    meter.show(held, held.saturating_add(lacked));
                }
            }
        };
        tokio::select! {
            biased;
            synced = visit.round() => synced.map(drop),
            never = report, if handle.progress.0.is_some() => never,
        }
    }

    async fn present(&self, visit: &mut Visit, token: &Token) -> Result<(), Error> {
        for _ in 0..TRIES {
            visit.reach().await?;
            let token = token.0.clone();
            let Some(answer) = self.handle().ask(move |engine| Ok(engine.present(&token))).await?
            else {
                continue;
            };
            match timeout(STALL, answer).await {
                Ok(Ok(refusal)) => return refusal.map_or(Ok(()), |refusal| Err(refusal.into())),
                Ok(Err(_)) => {}
                Err(_) => return Err(visit.lost("it did not answer the invitation in 30 s")),
            }
        }
        Err(visit.lost("the link kept closing before the invitation was answered"))
    }

    async fn joined(&self, id: GroupId) -> Result<Option<Group>, Error> {
        match self.group(id).await {
            Ok(group) => Ok(group.status().await?.is_member().then_some(group)),
            Err(Error::UnknownGroup(_)) => Ok(None),
            Err(other) => Err(other),
        }
    }
}
