//! The steps by which a node fetches a group that it is joining.
//!
//! The steps run in a task of their own. Otherwise a caller who stopped waiting could leave a token
//! spent, and its group never fetched.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::invitation::{self, TokenRefusal};
use kinlog_core::sync::{Answer, Decision, Petition};
use kinlog_core::{GroupId, Refusal, Role};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::shared::Shared;
use crate::engine::Engine;
use crate::engine::db::room;
use crate::engine::discovery::remembered;
use crate::engine::invites::offers::{self, Offerer};
use crate::engine::invites::{links, tokens};
use crate::engine::query::status;
use crate::net::{Network, Visit};
use crate::runtime::{Handle, run_to_end};
use crate::types::{
    Address, ArgumentError, DeviceLinkToken, Error, JoinOptions, Retry, Task, Token,
};

/// How often progress is reported.
const REPORT_EVERY: Duration = Duration::from_millis(100);

/// Presents a token to the peers that it names, until one has admitted this identity, and fetches the group.
pub(super) async fn by_token(
    node: &Shared,
    token: &Token,
    options: JoinOptions,
) -> Result<(), Error> {
    let token = token.0.clone();
    if token.issuer == node.handle.identity.id() {
        return Err(ArgumentError::OwnInvitation.into());
    }
    let joiner = Joiner::new(node, &token);
    let visits = visits(node, &token, options);
    let steps = async move {
        joiner.handle.inform(|engine| engine.look_for_room(true)).await;
        let joined = joiner.ask_in_turn(visits, &token).await;
        let reconcile = joiner.handle.ask(|engine| match engine.db.account() {
            Some(_) => links::reconcile(&mut engine.writer()),
            None => Ok(()),
        });
        joined.and(reconcile.await)
    };
    run_to_end(Box::pin(steps)).await
}

/// Has a token's issuer link this device, and fetches the account's group and the issuer's others.
pub(super) async fn account(node: &Shared, link: &DeviceLinkToken) -> Result<(), Error> {
    let link = link.0.clone();
    if link.token.issuer == node.handle.identity.id() {
        return Err(ArgumentError::OwnInvitation.into());
    }
    let joiner = Joiner::new(node, &link.token);
    let mut visit = visits(node, &link.token, JoinOptions::new()).remove(0);
    let steps = async move {
        joiner.handle.inform(|engine| engine.look_for_room(true)).await;
        let (group, secret) = (link.token.group, link.token.secret.clone());
        let consent =
            joiner.handle.ask(move |engine| links::prepare(engine.writer(), &link)).await?;
        if !joiner.present(&mut visit, Petition::Link(group, secret, consent)).await? {
            return Err(Refusal::NotMember.into());
        }
        // The issuer's offers were judged only once the account's group had come, and this device's own
        // groups are offered only once it has added the others.
        joiner.handle.ask(|engine| links::reconcile(&mut engine.writer())).await?;
        visit.sync().await?;
        joiner.handle.ask(|engine| room::check_disk(&engine.db)).await
    };
    run_to_end(Box::pin(steps)).await
}

/// Waits until this identity is a member of a group.
pub(super) async fn until_member(node: &Shared, id: GroupId) -> Result<(), Error> {
    loop {
        let look = node.handle.ask_with_channels(move |engine, channels| {
            Ok((own_role(engine, id), channels.subscribe_last_event()))
        });
        let (role, mut last_event) = look.await?;
        if role > Some(Role::Former) {
            return Ok(());
        }
        // Gaining a seat is an event. If the node has stopped, the next look says why.
        let _ = last_event.changed().await;
    }
}

/// What joining one group by a token needs of the node.
struct Joiner {
    handle: Handle,
    network: Network,
    auto_dial: bool,
    group: GroupId,
}

impl Joiner {
    fn new(node: &Shared, token: &invitation::Token) -> Self {
        let (handle, network) = (node.handle.clone(), node.network.clone());
        Self { handle, network, auto_dial: node.auto_dial, group: token.group }
    }

    /// Dials all the peers at once, and asks each as it answers. Asking them all at once could have several
    /// members admit this identity.
    async fn ask_in_turn(
        &self,
        visits: Vec<Visit>,
        token: &invitation::Token,
    ) -> Result<(), Error> {
        let mut dials = JoinSet::new();
        for mut visit in visits {
            dials.spawn(async move { (visit.reach().await, visit) });
        }
        let (mut holders, mut failure) = (Vec::new(), None);
        while let Some(dialled) = dials.join_next().await {
            let (reached, mut visit) = dialled.or(Err(Error::Panicked))?;
            let joined = match reached {
                Ok(()) => self.redeem(&mut visit, token).await,
                Err(error) => Err(error),
            };
            match joined {
                Ok(()) => return Ok(()),
                Err(Error::JoinPending { .. }) => holders.push(visit),
                // A peer that has not heard of the invitation says more than one that does not answer.
                Err(error @ Error::Token(TokenRefusal::Unknown | TokenRefusal::Unavailable)) => {
                    failure = Some(error)
                }
                Err(error @ Error::Link(_)) => failure = failure.or(Some(error)),
                Err(other) => return Err(other),
            }
        }
        // A member may have come by a replica while the others were being tried.
        for visit in &mut holders {
            if self.fetch(visit).await.unwrap_or(false) {
                return Ok(());
            }
        }
        Err(failure
            .filter(|_| holders.is_empty())
            .unwrap_or(Error::JoinPending { group: self.group }))
    }

    /// A peer that had not heard that this identity has left takes it for a member, and adds nobody. The
    /// fetch tells it, so the token is presented once more.
    async fn redeem(&self, visit: &mut Visit, token: &invitation::Token) -> Result<(), Error> {
        for _ in 0..2 {
            let token = token.clone();
            let petition =
                self.handle.ask(move |engine| tokens::petition(engine.writer(), &token)).await?;
            if self.present(visit, petition).await? {
                return Ok(());
            }
        }
        Err(Refusal::NotMember.into())
    }

    /// Sends one petition, and fetches the group. Says whether this identity is then a member.
    async fn present(&self, visit: &mut Visit, petition: Petition) -> Result<bool, Error> {
        let (id, peer) = (self.group, visit.peer());
        let decision = match visit.ask(petition).await? {
            Answer::Decided(_, Decision::Refused(refusal)) => return Err(refusal.into()),
            Answer::Decided(_, decision) => decision,
            Answer::Recoverable(_) => return Err(TokenRefusal::Unknown.into()),
        };
        let address = visit.dialled_at().cloned();
        let remember = self.handle.ask(move |engine| {
            address.iter().try_for_each(|address| remembered::insert(&mut engine.db, address))?;
            offers::join_through(&mut engine.db, id, peer)
        });
        remember.await?;
        let is_member = decision == Decision::Admitted && self.fetch(visit).await?;
        if let Some(address) = visit.dialled_at().filter(|_| self.auto_dial) {
            self.network.connect(address.clone(), Retry::forever()).await?;
        }
        if decision == Decision::Held {
            return Err(Error::JoinPending { group: id });
        }
        // On a full disk, the entry that gives the seat may only have been left out.
        if !is_member {
            self.handle.ask(|engine| room::check_disk(&engine.db)).await?;
        }
        Ok(is_member)
    }

    /// Says whether this identity is a member, after a sync.
    async fn fetch(&self, visit: &mut Visit) -> Result<bool, Error> {
        let group = Arc::from([self.group]);
        fetch(&self.handle, visit, &group).await?;
        Ok(!seated_in(&self.handle, group).await?.is_empty())
    }
}

/// A visit to a token's issuer and, in format 2, to each other peer that the token or the options name. The
/// issuer is tried even with no address, since there may be a link to it.
fn visits(node: &Shared, token: &invitation::Token, options: JoinOptions) -> Vec<Visit> {
    let own = token.hosts.iter().map(|host| (token.issuer, host));
    let others = token.open.iter().flat_map(|open| &open.peers).map(|(peer, host)| (*peer, host));
    let named = own.chain(others).filter_map(|(peer, host)| Address::new(peer, host).ok());
    let mut addresses = Vec::from_iter(options.peers.into_iter().chain(named));
    addresses.retain(|address| token.open.is_some() || address.id() == token.issuer);
    let lacks_issuer = addresses.iter().all(|address| address.id() != token.issuer);
    let mut visits = node.visits(addresses);
    visits.extend(lacks_issuer.then(|| node.network.visit(token.issuer, Vec::new())));
    visits
}

/// Accepts an offer, and fetches the group from the first peer that made it and can be reached. Says
/// whether this identity is then a member, and fails if the group shows that its seat has ended.
pub(super) async fn by_offer(node: &Shared, id: GroupId) -> Result<bool, Error> {
    if by_offers(node, BTreeSet::from([id])).await?.contains(&id) {
        return Ok(true);
    }
    match node.handle.ask(move |engine| Ok(own_role(engine, id))).await? {
        Some(Role::Former) => Err(Refusal::NotMember.into()),
        _ => Ok(false),
    }
}

/// Accepts offers, and fetches their groups with at most one visit to each peer that made any. Returns
/// those that were fetched, and of which this identity is a member.
pub(super) async fn by_offers(
    node: &Shared,
    ids: BTreeSet<GroupId>,
) -> Result<BTreeSet<GroupId>, Error> {
    let (handle, network) = (node.handle.clone(), node.network.clone());
    let steps = async move {
        let offerers = handle.ask(move |engine| offers::accept(&mut engine.db, &ids)).await?;
        let mut joined = BTreeSet::new();
        for Offerer { peer, host, groups } in offerers {
            let groups: Arc<[_]> = groups.into_iter().filter(|id| !joined.contains(id)).collect();
            if groups.is_empty() {
                continue;
            }
            let address = host.and_then(|host| Address::new(peer, host).ok());
            let mut visit = network.visit(peer, Vec::from_iter(address));
            match fetch(&handle, &mut visit, &groups).await {
                Ok(()) | Err(Error::Link(_)) => joined.extend(seated_in(&handle, groups).await?),
                Err(other) => return Err(other),
            }
        }
        Ok(joined)
    };
    run_to_end(Box::pin(steps)).await
}

/// Syncs with a peer, and meanwhile reports how much of some groups has arrived.
async fn fetch(handle: &Handle, visit: &mut Visit, groups: &Arc<[GroupId]>) -> Result<(), Error> {
    let peer = visit.peer();
    let meter = handle.progress.begin(Task::Join);
    let report = async {
        loop {
            sleep(REPORT_EVERY).await;
            let groups = groups.clone();
            let backlog = handle.ask(move |engine| {
                let of = |&id: &GroupId| status::backlog(&engine.db, &engine.peers, id, peer).ok();
                let add = |a: (u64, u64), b: (u64, u64)| (a.0 + b.0, a.1.saturating_add(b.1));
                Ok(groups.iter().filter_map(of).reduce(add))
            });
            if let Ok(Some((held, missing))) = backlog.await {
                meter.show(held, held.saturating_add(missing));
            }
        }
    };
    tokio::select! {
        biased;
        synced = visit.sync() => synced.map(drop),
        never = report, if handle.progress.0.is_some() => never,
    }
}

/// Those of the groups of which this identity is a member.
async fn seated_in(handle: &Handle, groups: Arc<[GroupId]>) -> Result<Vec<GroupId>, Error> {
    let seated = handle.ask(move |engine| {
        let is_seated = |&id: &GroupId| own_role(engine, id) > Some(Role::Former);
        Ok(groups.iter().copied().filter(is_seated).collect())
    });
    seated.await
}

fn own_role(engine: &Engine, id: GroupId) -> Option<Role> {
    engine.db.find(id)?.role(&engine.db.me())
}
