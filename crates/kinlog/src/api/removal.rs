//! The steps of removing an account's devices from every group, and of recovering an account.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::crypto::Identity;
use kinlog_core::sync::{Answer, Petition, RecoveryProof};
use kinlog_core::{GroupId, IdentityId, Refusal, Role};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::group::Group;
use super::shared::Shared;
use super::sync_first::SyncedFirst;
use crate::engine::account::AccountView;
use crate::engine::db::room;
use crate::engine::discovery::remembered;
use crate::engine::invites::{links, offers};
use crate::engine::removal::{Removed, Remover};
use crate::net::Visit;
use crate::runtime::{BoxFuture, Handle};
use crate::types::{AccountError, Address, Error, LinkError, RemoveOptions, Retry};

/// How long a removal with the phrase may spend on fetching the groups that this device does not hold.
const FETCH_LIMIT: Duration = Duration::from_secs(60);
/// Over how many links in a row a recovery key's groups are fetched from one peer.
const FETCH_TRIES: usize = 3;

/// What removing devices, or recovering, did in one group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceRemoval {
    /// The group.
    pub group: Group,
    /// The devices that were members and are now out, or why that failed.
    pub outcome: Result<Vec<IdentityId>, Error>,
    /// Whether the phrase signed it, so that nothing which those devices sign can undo it. That is never so
    /// in a group that the person joined without its account.
    pub binding: bool,
    /// The removed devices that are members still, because the group is in format 1, or because each is a
    /// person of its own there. An admin must exclude them.
    pub remaining: Vec<IdentityId>,
    /// Whom to ask, if any remain.
    pub admins: Vec<IdentityId>,
    /// As [`Excluded::withdrawn`](crate::Excluded::withdrawn).
    pub withdrawn: u64,
    /// As [`Excluded::unreached`](crate::Excluded::unreached).
    pub unreached: Vec<IdentityId>,
}

/// What [`Node::recover`](crate::Node::recover) did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recovered {
    /// Each group in which the account was found, by name.
    pub groups: Vec<DeviceRemoval>,
    /// Why some of the peers could not be asked, or could not be told afterwards. They may hold further
    /// groups, so repeat the call when they are back.
    pub failures: Vec<LinkError>,
}

/// Removes devices from the account's group, and then from each other group.
pub(super) fn remove(
    node: Arc<Shared>,
    who: Vec<IdentityId>,
    options: RemoveOptions,
) -> BoxFuture<'static, Result<Vec<DeviceRemoval>, Error>> {
    Box::pin(async move {
        let key = options.phrase.map(|phrase| Arc::new(phrase.recovery_key()));
        let (who, signer) = (Arc::new(who), key.as_ref().map(|key| key.id()));
        let own = check_removal(&node.handle, who.clone(), signer).await?;
        let ids =
            node.own_groups(signer).await?.into_iter().map(|(_, id)| id).chain([own]).collect();
        let targets = who.iter().copied().collect();
        let mut synced = SyncedFirst::run(&node, options.sync_first, ids, targets).await?;

        let (named, signing_key) = (who.clone(), key.clone());
        let work = move |remover: Remover<'_>| remover.remove(&named, signing_key.as_deref());
        write(&node.handle, own, work.clone()).await?;
        let held = node.own_groups(signer).await?;
        let mut removals = remove_from(&node, &held, &who, work.clone()).await?;
        // A thief may have joined groups, and kept this device out of them. Those come last, since a peer can
        // make the fetch slow.
        let mut visits = synced.take_reached();
        if let Some(key) = key {
            let found = fetch_others(&node, &mut visits, &key).await?;
            let mut others = node.own_groups(signer).await?;
            others.retain(|(_, id)| found.contains(id) && held.iter().all(|it| it.1 != *id));
            removals.extend(remove_from(&node, &others, &who, work).await?);
        }
        for removal in &mut removals {
            removal.unreached = synced.take_unreached(removal.group.id());
        }
        removals.sort_by(|a, b| a.group.name().cmp(b.group.name()));
        Ok(removals)
    })
}

/// Does the `work` in some groups, and describes those that have had one of the devices, or where it failed.
async fn remove_from(
    node: &Arc<Shared>,
    groups: &BTreeSet<(String, GroupId)>,
    who: &Arc<Vec<IdentityId>>,
    work: impl Fn(Remover<'_>) -> Result<Removed, Error> + Clone + Send + 'static,
) -> Result<Vec<DeviceRemoval>, Error> {
    let mut removals = Vec::new();
    for (name, id) in groups {
        let outcome = write(&node.handle, *id, work.clone()).await;
        let removal = describe(node, (name, *id), outcome, who.clone()).await?;
        let was_seated = has_seated_any(&node.handle, *id, who.clone()).await?;
        if was_seated || !removal.outcome.as_ref().is_ok_and(Vec::is_empty) {
            removals.push(removal);
        }
    }
    Ok(removals)
}

/// Fetches the recovery key's groups from some peers, and returns those that came whole and in time.
async fn fetch_others(
    node: &Shared,
    visits: &mut [Visit],
    key: &Identity,
) -> Result<BTreeSet<GroupId>, Error> {
    let deadline = Instant::now() + FETCH_LIMIT;
    let mut found = BTreeSet::new();
    for visit in visits {
        match timeout_at(deadline, fetch_as(&node.handle, visit, key)).await {
            Ok(Err(Error::Link(_))) | Err(_) => {}
            Ok(groups) => found.extend(groups?),
        }
    }
    Ok(found)
}

/// Fetches the account's groups from some peers, replaces its devices in each, and tells those peers.
pub(super) fn recover(
    node: Arc<Shared>,
    key: Identity,
    peers: Vec<Address>,
) -> BoxFuture<'static, Result<Recovered, Error>> {
    Box::pin(async move {
        let (key, account) = (Arc::new(key.clone()), key.id());
        node.handle.ask(move |engine| links::check_may_have(&engine.db, account).map(drop)).await?;
        node.handle.inform(|engine| engine.look_for_room(true)).await;
        // Everything is fetched before anything is written, so that the cuts keep all that any peer holds.
        let (mut visits, mut failures) = fetch_from_all(&node, &key, peers).await?;
        let found = node.handle.ask(move |engine| {
            room::check_disk(&engine.db)?;
            let groups = engine.db.groups().filter(|group| group.is_recoverable_by(&account));
            Ok(BTreeSet::from_iter(groups.map(|group| (group.name().to_owned(), group.id()))))
        });
        let found = found.await?;
        if found.is_empty() {
            return Err(failures
                .pop()
                .map_or(AccountError::NothingToRecover(account).into(), Error::Link));
        }
        let founder = key.clone();
        let own = node.handle.ask(move |engine| links::found(engine.writer(), &founder)).await?;
        let work = move |remover: Remover<'_>| remover.recover(&key);
        write(&node.handle, own, work.clone()).await?;
        let mut groups = Vec::new();
        for (name, id) in found {
            let outcome = write(&node.handle, id, work.clone()).await;
            groups.push(describe(&node, (&name, id), outcome, Arc::default()).await?);
        }
        for visit in &mut visits {
            match visit.sync().await {
                Err(Error::Link(failure)) => failures.push(failure),
                synced => _ = synced?,
            }
            if let Some(address) = visit.dialled_at().filter(|_| node.auto_dial) {
                node.network.connect(address.clone(), Retry::forever()).await?;
            }
        }
        Ok(Recovered { groups, failures })
    })
}

/// Takes from a peer every group in which a recovery key has a live device seat, and returns their ids. If the
/// link breaks, it goes on over another.
pub(crate) async fn fetch_as(
    handle: &Handle,
    visit: &mut Visit,
    key: &Identity,
) -> Result<Vec<GroupId>, Error> {
    let mut tries = 1..FETCH_TRIES;
    loop {
        let groups = accept_recoverable(handle, visit, key).await?;
        match visit.sync_as_answered().await {
            Err(Error::Link(_)) if tries.next().is_some() => {}
            synced => return synced.map(|()| groups),
        }
    }
}

/// Asks a peer for a recovery key's groups, and agrees to take them.
async fn accept_recoverable(
    handle: &Handle,
    visit: &mut Visit,
    key: &Identity,
) -> Result<Vec<GroupId>, Error> {
    let peer = visit.peer();
    let proof = RecoveryProof::sign(key, handle.identity.id(), peer);
    let Answer::Recoverable(groups) = visit.ask(Petition::Recover(proof)).await? else {
        return Ok(Vec::new());
    };
    let listed = groups.clone();
    let address = visit.dialled_at().filter(|_| !groups.is_empty()).cloned();
    let accept = handle.ask(move |engine| {
        address.iter().try_for_each(|address| remembered::insert(&mut engine.db, address))?;
        groups.iter().try_for_each(|&group| offers::join_through(&mut engine.db, group, peer))
    });
    accept.await.map(|()| listed)
}

/// Writes one group's part, and then the new key.
pub(crate) async fn write(
    handle: &Handle,
    id: GroupId,
    work: impl Fn(Remover<'_>) -> Result<Removed, Error> + Send + 'static,
) -> Result<Removed, Error> {
    handle.change_group(true, move |engine| Ok((Some(id), work(engine.remover(id)?)?))).await
}

/// Returns the account's own group, if the targets are its devices and the `signer` is its recovery key.
async fn check_removal(
    handle: &Handle,
    who: Arc<Vec<IdentityId>>,
    signer: Option<IdentityId>,
) -> Result<GroupId, Error> {
    let check = handle.ask(move |engine| {
        let (me, account) =
            (engine.db.me(), AccountView::of(&engine.db).ok_or(AccountError::NoAccount)?);
        match (signer, who.iter().find(|id| account.is_removed(id).is_none())) {
            (Some(signer), _) if signer != account.id => Err(AccountError::WrongPhrase.into()),
            (None, _) if !account.group.is_member(&me) => Err(Refusal::RemovedDevice(me).into()),
            (_, Some(&stranger)) => Err(Refusal::NotOwnDevice(stranger).into()),
            _ => Ok(account.group.id()),
        }
    });
    check.await
}

/// Returns the visits that succeeded, and why the others failed.
async fn fetch_from_all(
    node: &Shared,
    key: &Arc<Identity>,
    peers: Vec<Address>,
) -> Result<(Vec<Visit>, Vec<LinkError>), Error> {
    let mut running = JoinSet::new();
    for mut visit in node.visits(peers) {
        let (handle, key) = (node.handle.clone(), key.clone());
        running.spawn(async move { fetch_as(&handle, &mut visit, &key).await.map(|_| visit) });
    }
    let (mut visits, mut failures) = (Vec::new(), Vec::new());
    for outcome in running.join_all().await {
        match outcome {
            Err(Error::Link(failure)) => failures.push(failure),
            visit => visits.push(visit?),
        }
    }
    Ok((visits, failures))
}

async fn has_seated_any(
    handle: &Handle,
    id: GroupId,
    who: Arc<Vec<IdentityId>>,
) -> Result<bool, Error> {
    let any = handle.ask(move |engine| {
        Ok(engine.db.find(id).is_some_and(|group| who.iter().any(|id| group.role(id).is_some())))
    });
    any.await
}

async fn describe(
    node: &Arc<Shared>,
    (name, id): (&str, GroupId),
    outcome: Result<Removed, Error>,
    who: Arc<Vec<IdentityId>>,
) -> Result<DeviceRemoval, Error> {
    let left = node.handle.ask(move |engine| {
        let Some(group) = engine.db.find(id) else { return Ok(Default::default()) };
        let remaining = Vec::from_iter(who.iter().copied().filter(|id| group.is_member(id)));
        let roster = if remaining.is_empty() { Vec::new() } else { group.roster() };
        let admins =
            roster.into_iter().filter(|(id, role)| *role == Role::Admin && !who.contains(id));
        Ok((remaining, admins.map(|(id, _)| id).collect()))
    });
    let (remaining, admins) = left.await?;
    let Removed { binding, withdrawn, .. } = outcome.clone().unwrap_or_default();
    let (group, outcome) =
        (Group::new(node.clone(), id, name), outcome.map(|removed| removed.devices));
    Ok(DeviceRemoval {
        group,
        outcome,
        binding,
        remaining,
        admins,
        withdrawn,
        unreached: Vec::new(),
    })
}
