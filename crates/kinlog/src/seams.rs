//! The seams through which `kinlog-sim` runs a real [`Node`]. They may change in any release.

use std::time::Duration;

use kinlog_core::{Announced, Command, DeviceIndex, GroupId, IdentityId, Timeouts};

use crate::api::Node;
pub use crate::api::Seams;
pub use crate::engine::db::ENTRY_RECORD;
use crate::engine::db::RECEIPTS;
use crate::engine::invites::offers;
pub use crate::host::Host;
pub use crate::net::{Pipe, Transport};
pub use crate::runtime::BoxFuture;
use crate::types::Error;

/// Switches a running node's watcher on, with the default timeouts, or off.
pub async fn switch_watcher(node: &Node, on: bool) -> Result<(), Error> {
    let switch = node.handle().ask(move |engine| {
        engine.watchers.switch(on.then(Timeouts::default));
        Ok(())
    });
    switch.await
}

/// How long it is until one of the watcher's timers expires, if any is armed.
pub async fn next_repair(node: &Node) -> Result<Option<Duration>, Error> {
    let wait = node.handle().ask(|engine| {
        let timer = engine.watchers.next_timer(&|id| engine.peers.is_catching_up(&engine.db, id));
        Ok(timer.map(|deadline| deadline.saturating_sub(engine.now)))
    });
    wait.await
}

/// The groups in which the node keeps a request to join that a member would admit.
pub async fn awaiting_admission(node: &Node) -> Result<Vec<GroupId>, Error> {
    let groups = node.handle().ask(|engine| {
        let now = engine.host.unix_millis();
        let open = engine.db.requests().iter().filter(|&(&(id, _), request)| {
            engine.db.find(id).is_some_and(|it| it.invites().judge(&request.claim, now) == Ok(true))
        });
        Ok(open.map(|(&(id, _), _)| id).collect())
    });
    groups.await
}

/// The authors for whom a replica keeps receipts that they have not collected.
pub async fn uncollected_receipts(node: &Node, group: GroupId) -> Result<Vec<IdentityId>, Error> {
    let authors = node.handle().ask(move |engine| {
        let kept = engine.db.list_in_group(RECEIPTS, group)?.into_iter();
        Ok(kept.map(|((author, _), _)| author).filter(|&it| it != engine.db.me()).collect())
    });
    authors.await
}

/// How many links a node has. Unlike [`Node::connections`], it counts two to one peer as two.
pub async fn link_count(node: &Node) -> Result<usize, Error> {
    node.handle().ask(|engine| Ok(engine.peers.links().count())).await
}

/// How many members of a group the node has not yet computed a pairwise secret with.
pub async fn cold_members(node: &Node, group: GroupId) -> Result<usize, Error> {
    let count = node.handle().ask(move |engine| {
        let Some(group) = engine.db.find(group) else { return Ok(0) };
        let members = group.identities_from(DeviceIndex::new(0)).filter(|who| group.is_member(who));
        Ok(members.filter(|who| !engine.keys.is_precomputed(who)).count())
    });
    count.await
}

/// Has a node take a group from a peer, as if that peer had just honoured a token.
pub async fn join_through(node: &Node, group: GroupId, peer: IdentityId) -> Result<(), Error> {
    node.handle().ask(move |engine| offers::join_through(&mut engine.db, group, peer)).await
}

/// Writes a reset, and leaves the rest of the healing to a later repair.
pub async fn write_reset(node: &Node, group: GroupId) -> Result<(), Error> {
    let write = node
        .handle()
        .ask(move |engine| engine.writer().command(group, &Command::Heal, &Announced::new()));
    write.await
}

/// The key that follows from a phrase, so that a test can look for it where it must not be.
pub fn recovery_key(phrase: &crate::Phrase) -> kinlog_core::crypto::Identity {
    phrase.recovery_key()
}

/// The calls of a scenario that act on one group alone, with an account that has no group of its own.
pub mod scenario {
    use kinlog_core::crypto::Identity;
    use kinlog_core::sync::Decision;
    use kinlog_core::{Card, Command, GroupId, IdentityId};

    use crate::api::{Node, removal};
    use crate::engine::account;
    use crate::engine::db::StoredAccount;
    use crate::engine::invites::tokens;
    use crate::types::{self, Address, Error, Token};

    /// Gives a node the card with which it founds and joins groups.
    pub async fn set_card(node: &Node, card: Card) -> Result<(), Error> {
        let account = StoredAccount { id: card.account, group: None, card: Some(card) };
        node.handle().ask(move |engine| engine.db.set_account(Some(account.clone()))).await
    }

    /// Adds devices to a node's own person.
    pub async fn add_devices(node: &Node, group: GroupId, cards: Vec<Card>) -> Result<(), Error> {
        let add = node.handle().change_group(true, move |engine| {
            let own = account::own_card(&engine.db)?.ok_or(types::AccountError::NoAccount)?;
            let command = Command::AddDevices(Some(Box::new(own)), cards.clone());
            engine.command(group, &command).map(|_| (Some(group), ()))
        });
        add.await
    }

    /// Has a recovery key remove devices.
    pub async fn remove_with(
        node: &Node,
        group: GroupId,
        key: Identity,
        who: Vec<IdentityId>,
    ) -> Result<(), Error> {
        removal::write(node.handle(), group, move |remover| remover.remove_named(&key, who.clone()))
            .await
            .map(drop)
    }

    /// Takes the groups of a recovery key from a peer.
    pub async fn fetch_as(node: &Node, key: &Identity, peer: Address) -> Result<(), Error> {
        removal::fetch_as(node.handle(), &mut node.visit(peer), key).await.map(drop)
    }

    /// Recovers in a group that is held.
    pub async fn recover(node: &Node, group: GroupId, key: Identity) -> Result<(), Error> {
        removal::write(node.handle(), group, move |remover| remover.recover(&key)).await.map(drop)
    }

    /// Has a member decide on a bearer's token. Nothing travels to the bearer.
    pub async fn redeem(member: &Node, bearer: &Node, token: Token) -> Result<(), Error> {
        let petition =
            bearer.handle().ask(move |engine| tokens::petition(engine.writer(), &token.0)).await?;
        let peer = bearer.id();
        match member.handle().ask(move |engine| engine.decide(peer, &petition)).await? {
            Some(Decision::Refused(refusal)) => Err(refusal.into()),
            _ => Ok(()),
        }
    }
}
