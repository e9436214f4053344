//! The steps by which a node fetches a group that it is joining.
//!
//! The steps run in a task of their own. Otherwise a caller who stopped waiting could leave a token
//! spent, and its group never fetched.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::{GroupId, IdentityId, Refusal, Role};
use tokio::time::sleep;

use super::shared::Shared;
use crate::engine::Engine;
use crate::engine::discovery::remembered;
use crate::engine::invites::offers::{self, Offerer};
use crate::engine::query::status;
use crate::net::Visit;
use crate::runtime::{Handle, run_to_end};
use crate::types::{Address, ArgumentError, Error, Retry, Task, Token};

/// How often progress is reported.
const REPORT_EVERY: Duration = Duration::from_millis(100);

/// Redeems a token with its issuer, and fetches the group. Says whether this identity is then a member.
pub(super) async fn by_token(node: &Shared, token: &Token) -> Result<bool, Error> {
    let issuer = token.issuer();
    if issuer == node.handle.identity.id() {
        return Err(ArgumentError::OwnInvitation.into());
    }
    let (handle, network, auto_dial) = (node.handle.clone(), node.network.clone(), node.auto_dial);
    let token = token.clone();
    let steps = async move {
        let addresses = token.0.hosts.iter().filter_map(|host| Address::new(issuer, host).ok());
        let mut visit = network.visit(issuer, addresses.collect());
        // An issuer that had not heard that this identity has left takes it for a member, and adds
        // nobody. The fetch tells it, so the token is presented once more.
        let is_member = redeem(&handle, &mut visit, &token).await?
            || redeem(&handle, &mut visit, &token).await?;
        if let Some(address) = visit.dialled_at().filter(|_| auto_dial) {
            network.connect(address.clone(), Retry::forever()).await?;
        }
        Ok(is_member)
    };
    run_to_end(Box::pin(steps)).await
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
            match fetch(&handle, &mut visit, &groups, peer).await {
                Ok(()) | Err(Error::Link(_)) => joined.extend(seated_in(&handle, groups).await?),
                Err(other) => return Err(other),
            }
        }
        Ok(joined)
    };
    run_to_end(Box::pin(steps)).await
}

/// Presents a token once, and fetches its group. Says whether this identity is then a member.
async fn redeem(handle: &Handle, visit: &mut Visit, token: &Token) -> Result<bool, Error> {
    let (id, issuer) = (token.group(), token.issuer());
    visit.redeem(&token.0).await?;
    let address = visit.dialled_at().cloned();
    let remember = handle.ask(move |engine| {
        address.iter().try_for_each(|address| remembered::insert(&mut engine.db, address))?;
        offers::join_through(&mut engine.db, id, issuer)
    });
    remember.await?;
    let group = Arc::from([id]);
    fetch(handle, visit, &group, issuer).await?;
    Ok(!seated_in(handle, group).await?.is_empty())
}

/// Syncs with a peer, and meanwhile reports how much of some groups has arrived.
async fn fetch(
    handle: &Handle,
    visit: &mut Visit,
    groups: &Arc<[GroupId]>,
    peer: IdentityId,
) -> Result<(), Error> {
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
        let is_seated = |&id: &GroupId| own_role(engine, id) >= Some(Role::Member);
        Ok(groups.iter().copied().filter(is_seated).collect())
    });
    seated.await
}

fn own_role(engine: &Engine, id: GroupId) -> Option<Role> {
    engine.db.find(id)?.role(&engine.db.me())
}
