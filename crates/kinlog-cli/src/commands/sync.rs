//! `sync`: one exchange with each of some peers.

use kinlog::{Address, Error, Group, IdentityId, Node, RefusalReason};
use serde_json::json;

use super::faults;
use crate::args::SyncWith;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::iroh;
use crate::names::Names;
use crate::text::{count, quoted};

/// What came of the exchange with one peer.
#[derive(Default)]
struct SyncResult {
    taken: u64,
    joined: Vec<Group>,
    refused: Vec<(Group, RefusalReason)>,
}

/// Tries every peer, even if an earlier one fails.
pub(super) async fn sync(node: &Node, args: SyncWith, console: &mut Console) -> Outcome {
    let names = Names::of(node).await?;
    let (addresses, trusted) = addresses_and_trusted(args, &names)?;
    let mut failed = false;
    let mut printed = Ok(());
    for address in &addresses {
        let reported = match sync_with(node, address, &trusted).await {
            Ok(result) => print_result(address, result, &names, console).await,
            Err(error @ (Error::Link(_) | Error::InvalidArgument(_))) => {
                failed = true;
                print_failure(address, &error, console).await
            }
            Err(error) => return Err(error.into()),
        };
        printed = printed.and(reported).and(console.flush().await);
    }
    for fault in node.faults().await? {
        console.warn(faults::warning(&fault)).await;
    }
    for group in node.groups().await? {
        if group.status().await?.roster_change_due {
            let advice = "`kinlog repair` writes it, for the next sync to send";
            console
                .note(format!("A change of members is due in {}: {advice}.", quoted(group.name())))
                .await;
        }
    }
    let waiting = node.offers().await?.len();
    if waiting > 0 {
        let groups = count(waiting, "group");
        let advice = "see `kinlog invites`, then `kinlog accept GROUP`";
        console.note(format!("You have been added to {groups}, not yet joined: {advice}.")).await;
    }
    if failed { Err(Failure::Reported) } else { printed }
}

/// `--accept-from` takes every word after it, so addresses may be among its values.
fn addresses_and_trusted(
    args: SyncWith,
    names: &Names,
) -> Outcome<(Vec<Address>, Vec<IdentityId>)> {
    let mut addresses = args.addresses;
    let mut trusted = Vec::new();
    for word in &args.accept_from {
        match word.parse() {
            // An id alone is an address too, but here it names whom to trust.
            Ok(address) if word.contains('@') => addresses.push(address),
            _ => trusted.push(names.resolve(word)?),
        }
    }
    if addresses.is_empty() {
        return Err(Failure::Usage("no ADDRESS was given: name a peer as ID@HOST:PORT".to_owned()));
    }
    addresses.iter().try_for_each(iroh::check_dialable)?;
    Ok((addresses, trusted))
}

/// Syncs with one peer, and accepts the groups that trusted identities offer. That is done here and
/// not through the node's `accept_from` setting, because the node may be that of a running `watch`.
async fn sync_with(
    node: &Node,
    address: &Address,
    trusted: &[IdentityId],
) -> Result<SyncResult, Error> {
    let mut result = SyncResult::default();
    // The node keeps a limited number of offers, so accepting some may make room for more.
    loop {
        result.taken += node.sync(address).await?.taken;
        let mut offers = node.offers().await?;
        offers.retain(|offer| trusted.contains(&offer.from) || trusted.contains(&offer.by));
        if offers.is_empty() {
            break;
        }
        for group in node.accept_all(offers.iter().map(|offer| offer.group)).await? {
            let mut pages = group.entries();
            while let Some(page) = pages.next_page().await? {
                result.taken += page.len() as u64;
            }
            result.joined.push(group);
        }
    }
    for group in node.groups().await? {
        let peer = group.peers().await?.into_iter().find(|peer| peer.id == address.id());
        result.refused.extend(peer.and_then(|peer| peer.refusal).map(|why| (group, why)));
    }
    Ok(result)
}

async fn print_result(
    address: &Address,
    SyncResult { taken, joined, refused }: SyncResult,
    names: &Names,
    console: &mut Console,
) -> Outcome {
    let refusals = refused.iter().map(|(group, why)| {
        let id = group.id();
        let name = group.name();
        json!({ "group": id, "name": name, "why": why.to_string() })
    });
    let object = json!({
        "address": address.to_string(),
        "id": address.id(),
        "ok": true,
        "taken": taken,
        "joined": joined.iter().map(Group::id).collect::<Vec<_>>(),
        "refused": refusals.collect::<Vec<_>>(),
    });
    let peer = names.show(address.id());
    let mut line = format!("Synced with {peer}, and took {}.", count(taken, "new entry"));
    line.extend(joined.iter().map(|group| format!(" Joined {}.", quoted(group.name()))));
    console.report(object, line).await?;
    for (group, why) in refused {
        console
            .note(format!("{} is not fully synced with {peer}: {why}.", quoted(group.name())))
            .await;
    }
    Ok(())
}

async fn print_failure(address: &Address, error: &Error, console: &mut Console) -> Outcome {
    console.note(format!("error: {error}")).await;
    if !console.is_json() {
        return Ok(());
    }
    let id = address.id();
    let address = address.to_string();
    let error = error.to_string();
    console.object(&json!({ "address": address, "id": id, "ok": false, "error": error })).await
}
