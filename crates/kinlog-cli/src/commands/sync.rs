//! `sync`: one exchange with each of some peers.

use kinlog::{Address, Error, Group, IdentityId, Node, RefusalReason};
use serde_json::json;

use crate::args::SyncWith;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::Names;
use crate::text::{count, quoted};

/// What came of the exchange with one peer.
#[derive(Default)]
struct Exchanged {
    taken: u64,
    joined: Vec<Group>,
    refused: Vec<(Group, RefusalReason)>,
}

/// A peer that fails does not keep the others from being tried.
pub(super) async fn sync(node: &Node, args: SyncWith, console: &mut Console) -> Outcome {
    let names = Names::of(node).await?;
    let (addresses, trusted) = sort_out(args, &names)?;
    let (mut failed, mut printed) = (false, Ok(()));
    for address in &addresses {
        let told = match exchange(node, address, &trusted).await {
            Ok(exchanged) => tell(address, exchanged, &names, console).await,
            Err(error @ (Error::Link(_) | Error::InvalidArgument(_))) => {
                failed = true;
                tell_failure(address, &error, console).await
            }
            Err(error) => return Err(error.into()),
        };
        printed = printed.and(told).and(console.flush().await);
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
fn sort_out(args: SyncWith, names: &Names) -> Outcome<(Vec<Address>, Vec<IdentityId>)> {
    let (mut addresses, mut trusted) = (args.addresses, Vec::new());
    for word in &args.accept_from {
        match word.parse() {
            Ok(address) => addresses.push(address),
            Err(_) => trusted.push(names.resolve(word)?),
        }
    }
    if addresses.is_empty() {
        return Err(Failure::Usage("no ADDRESS was given: name a peer as ID@HOST:PORT".to_owned()));
    }
    Ok((addresses, trusted))
}

/// Offers are accepted here, and not by a setting of the node, which may be that of a `watch`.
async fn exchange(
    node: &Node,
    address: &Address,
    trusted: &[IdentityId],
) -> Result<Exchanged, Error> {
    let mut exchanged = Exchanged::default();
    // Only so many offers are kept waiting, so accepting some may make room for more.
    loop {
        exchanged.taken += node.sync(address).await?.taken;
        let mut offers = node.offers().await?;
        offers.retain(|offer| trusted.contains(&offer.from) || trusted.contains(&offer.by));
        if offers.is_empty() {
            break;
        }
        for offer in offers {
            let Some(group) = node.accept(offer.group).await? else { continue };
            let mut pages = group.entries();
            while let Some(page) = pages.next_page().await? {
                exchanged.taken += page.len() as u64;
            }
            exchanged.joined.push(group);
        }
    }
    for group in node.groups().await? {
        let peer = group.peers().await?.into_iter().find(|peer| peer.id == address.id());
        exchanged.refused.extend(peer.and_then(|peer| peer.rebuff).map(|why| (group, why)));
    }
    Ok(exchanged)
}

async fn tell(
    address: &Address,
    Exchanged { taken, joined, refused }: Exchanged,
    names: &Names,
    console: &mut Console,
) -> Outcome {
    let refusals = refused.iter().map(|(group, why)| {
        let (id, name) = (group.id(), group.name());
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
        console.note(format!("{} is not in step with {peer}: {why}.", quoted(group.name()))).await;
    }
    Ok(())
}

async fn tell_failure(address: &Address, error: &Error, console: &mut Console) -> Outcome {
    console.note(format!("error: {error}")).await;
    if !console.is_json() {
        return Ok(());
    }
    let (id, address, error) = (address.id(), address.to_string(), error.to_string());
    console.object(&json!({ "address": address, "id": id, "ok": false, "error": error })).await
}
