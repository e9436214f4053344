//! The steps by which a node fetches a group that it is joining.

use std::time::Duration;

use kinlog_core::{GroupId, IdentityId};
use tokio::time::sleep;

use super::shared::Shared;
use crate::engine::invites::offers;
use crate::engine::query::status;
use crate::net::Visit;
use crate::runtime::{Handle, Pending};
use crate::types::{Address, ArgumentError, Error, Retry, Task, Token};

/// How often progress is reported.
const REPORT_EVERY: Duration = Duration::from_millis(100);

/// Redeems a token with its issuer, and fetches the group. Says whether this identity is then a member.
pub(super) fn by_token<'a>(node: &'a Shared, token: &'a Token) -> Pending<'a, Result<bool, Error>> {
    Box::pin(async move {
        let (id, issuer) = (token.group(), token.issuer());
        if issuer == node.handle.identity.id() {
            return Err(ArgumentError::OwnInvitation.into());
        }
        let addresses = token.0.hosts.iter().filter_map(|host| Address::new(issuer, host).ok());
        let mut visit = node.network.visit(issuer, addresses.collect());
        visit.redeem(&token.0).await?;

        let address = visit.dialled_at().cloned();
        let to_remember = address.clone();
        let remember = node.handle.ask(move |engine| {
            to_remember.iter().try_for_each(|address| engine.db.remember_address(address))?;
            offers::join_through(&mut engine.db, id, issuer)
        });
        remember.await?;
        fetch(&node.handle, &mut visit, id, issuer).await?;
        if let Some(address) = address.filter(|_| node.auto_dial) {
            node.network.connect(address, Retry::forever()).await?;
        }
        is_member(&node.handle, id).await
    })
}

/// Accepts an offer, and fetches the group from the first peer that made it and can be reached. Says
/// whether this identity is then a member.
pub(super) fn by_offer(node: &Shared, id: GroupId) -> Pending<'_, Result<bool, Error>> {
    Box::pin(async move {
        for (peer, host) in
            node.handle.ask(move |engine| offers::accept(&mut engine.db, id)).await?
        {
            let address = host.and_then(|host| Address::new(peer, host).ok());
            let mut visit = node.network.visit(peer, Vec::from_iter(address));
            match fetch(&node.handle, &mut visit, id, peer).await {
                Ok(()) | Err(Error::Link(_)) => {}
                Err(other) => return Err(other),
            }
            if is_member(&node.handle, id).await? {
                return Ok(true);
            }
        }
        Ok(false)
    })
}

/// Syncs with a peer, and meanwhile reports how much of a group has arrived.
async fn fetch(
    handle: &Handle,
    visit: &mut Visit,
    id: GroupId,
    peer: IdentityId,
) -> Result<(), Error> {
    let meter = handle.progress.begin(Task::Join);
    let report = async {
        loop {
            sleep(REPORT_EVERY).await;
            let backlog =
                handle.ask(move |engine| status::backlog(&engine.db, &engine.peers, id, peer));
            if let Ok((held, missing)) = backlog.await {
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

async fn is_member(handle: &Handle, id: GroupId) -> Result<bool, Error> {
    let me = handle.identity.id();
    handle.ask(move |engine| Ok(engine.db.find(id).is_some_and(|group| group.is_member(&me)))).await
}
