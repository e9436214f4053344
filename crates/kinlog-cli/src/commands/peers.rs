//! `peers`, and the description of a peer's state that `status` prints.

use kinlog::{Connection, Node, Peer, PeerState};
use serde_json::{Value, json};

use crate::args::{Peers, PeersAction};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::Names;
use crate::text::{self, count};

/// Describes a group's peers, together with the state of this node's connection to each.
pub(super) struct PeerPrinter<'a> {
    connections: Vec<Connection>,
    names: &'a Names,
}

pub(super) async fn peers(node: &Node, args: Peers, console: &mut Console) -> Outcome {
    let names = Names::of(node).await?;
    match args.action {
        None => list(node, &names, console).await,
        Some(PeersAction::Remove { who }) => remove(node, &who, &names, console).await,
    }
}

impl<'a> PeerPrinter<'a> {
    pub(super) async fn of(node: &Node, names: &'a Names) -> Outcome<Self> {
        Ok(Self { connections: node.connections().await?, names })
    }

    pub(super) fn object(&self, peer: &Peer) -> Value {
        let connection = self.connection(peer);
        json!({
            "id": peer.id,
            "name": self.names.name(peer.id),
            "state": state_name(peer.state),
            "lag": peer.lag,
            "last_seen": peer.last_seen.map(text::exact_time),
            "refused": self.refusal(peer),
            "address": connection.and_then(address),
            "addresses": addresses(connection),
            "failure": connection.and_then(failure),
        })
    }

    pub(super) fn line(&self, peer: &Peer) -> String {
        let mut parts = vec![state_name(peer.state).to_owned()];
        parts.extend(peer.lag.map(|lag| match lag {
            0 => "up to date".to_owned(),
            lag => format!("{} behind", count(lag, "entry")),
        }));
        parts.push(match peer.last_seen {
            Some(time) => format!("last seen {}", text::plain_time(time)),
            None => "never seen".to_owned(),
        });
        parts.extend(peer.refusal.as_ref().map(ToString::to_string));
        parts.extend(self.connection(peer).and_then(failure));
        format!("Peer {}: {}.", self.names.show(peer.id), parts.join("; "))
    }

    /// The peers that are being dialled and have no link, other than those `shown` already.
    pub(super) fn dialling(&self, shown: &[Peer]) -> impl Iterator<Item = (Value, String)> {
        let unlinked = |c: &&Connection| c.failure.is_some() || c.state == PeerState::Connecting;
        let unshown = |c: &&Connection| shown.iter().all(|peer| peer.id != c.peer);
        self.connections.iter().filter(unlinked).filter(unshown).filter_map(|connection| {
            let id = connection.peer;
            let state = state_name(connection.state);
            let place = match connection.address.as_ref()?.host() {
                "" => "by its id".to_owned(),
                host => format!("at {host}"),
            };
            let failure = failure(connection);
            let why = failure.as_ref().map(|why| format!("; {why}")).unwrap_or_default();
            let line = format!("Dialling {} {place}: {state}{why}.", self.names.show(id));
            let address = address(connection);
            Some((
                json!({ "id": id, "address": address, "state": state, "failure": failure }),
                line,
            ))
        })
    }

    /// Why the peer refuses the whole connection or, failing that, this group.
    fn refusal(&self, peer: &Peer) -> Option<String> {
        let refused = self.connection(peer).filter(|link| link.state == PeerState::Refused);
        refused.and_then(failure).or_else(|| peer.refusal.as_ref().map(ToString::to_string))
    }

    fn connection(&self, peer: &Peer) -> Option<&Connection> {
        self.connections.iter().find(|connection| connection.peer == peer.id)
    }
}

async fn list(node: &Node, names: &Names, console: &mut Console) -> Outcome {
    let remembered = node.remembered().await?;
    let connections = node.connections().await?;
    if remembered.is_empty() && !console.is_json() {
        console.note("No addresses yet: `kinlog watch --peer ADDRESS` remembers one.").await;
    }
    for address in remembered {
        let id = address.id();
        let name = names.name(address.id());
        let connection = connections.iter().find(|connection| connection.peer == id);
        let state = state_name(connection.map_or(PeerState::Offline, |link| link.state));
        let object = json!({
            "id": id,
            "address": address.to_string(),
            "addresses": addresses(connection),
            "name": name,
            "state": state,
            "failure": connection.and_then(failure),
        });
        let line = format!("{address}  {state:<11}  {}", name.unwrap_or_default());
        console.report(object, line.trim_end()).await?;
    }
    Ok(())
}

async fn remove(node: &Node, who: &str, names: &Names, console: &mut Console) -> Outcome {
    // A line of `peers` starts with the whole address, so that is what people paste.
    let id =
        who.parse::<kinlog::Address>().map_or_else(|_| names.resolve(who), |at| Ok(at.id()))?;
    let shown = names.show(id);
    if node.remembered().await?.iter().all(|address| address.id() != id) {
        return Err(Failure::new(format!(
            "no address is remembered for {shown}: see `kinlog peers`"
        )));
    }
    node.disconnect(id).await?;
    let line = format!("Forgot the address of {shown}. That peer may still dial this node.");
    console.report(json!({ "id": id, "removed": true }), line).await
}

fn state_name(state: PeerState) -> &'static str {
    match state {
        PeerState::Connecting => "connecting",
        PeerState::CatchingUp => "catching-up",
        PeerState::Connected => "connected",
        PeerState::Refused => "refused",
        _ => "offline",
    }
}

fn address(connection: &Connection) -> Option<String> {
    connection.address.as_ref().map(ToString::to_string)
}

fn addresses(connection: Option<&Connection>) -> Vec<String> {
    connection.iter().flat_map(|known| &known.addresses).map(ToString::to_string).collect()
}

fn failure(connection: &Connection) -> Option<String> {
    connection.failure.as_ref().map(ToString::to_string)
}
