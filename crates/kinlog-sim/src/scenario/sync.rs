//! The `sync` and `wait` lines, which move entries between peers and let virtual time pass.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::time::Duration;

use kinlog::{Error, ExportOptions, Refusal, seams};
use kinlog_core::crypto::Identity;

use super::parse::{Peer, Scope};
use super::runner::Runner;
use super::{Carrier, Failure};
use crate::forge;

/// A `wait` fails, rather than hang, once watchers have fired this many times.
const MAX_REPAIRS: usize = 1000;

impl Runner {
    /// Syncs the peers in pairs, until a whole pass over the pairs stores no new entry.
    ///
    /// The pairs come in a fixed order. Whether an excluded peer's entries are accepted depends on who
    /// hears of the exclusion first, so a random order would make a scenario's outcome random.
    pub(super) async fn sync(&self, peers: &[Peer], scope: Scope) -> Result<(), Error> {
        let written = |peer: Peer| self.world.machines[peer].disk.entries_written();
        // For each pair, how many entries both had written when they last synced. A pair is skipped
        // if neither has written since.
        let mut at_last_sync = BTreeMap::new();
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for &from in peers {
                for &to in peers {
                    let before = [written(from), written(to)];
                    if from == to || at_last_sync.get(&(from, to)) == Some(&before) {
                        continue;
                    }
                    match self.carrier {
                        Carrier::Bundles => self.send_bundle(from, to, scope).await?,
                        Carrier::Links => {
                            self.sync_over_link(from, to, scope).await?;
                            at_last_sync.insert((to, from), [written(to), written(from)]);
                        }
                    }
                    let after = [written(from), written(to)];
                    at_last_sync.insert((from, to), after);
                    moved |= after != before;
                }
            }
        }
        Ok(())
    }

    /// Runs the peers' watchers, and syncs after each timer, until no repair is scheduled.
    pub(super) async fn wait(&self, peers: &[Peer]) -> Result<(), Failure> {
        self.sync(peers, Scope::Everything).await?;
        self.switch_watchers(peers, true).await?;
        for _ in 0..MAX_REPAIRS {
            let mut waits = Vec::new();
            for &peer in peers {
                waits.extend(seams::next_repair(self.world.node(peer)).await?);
            }
            let Some(wait) = waits.into_iter().min() else {
                return Ok(self.switch_watchers(peers, false).await?);
            };
            self.world.pass(wait).await;
            self.sync(peers, Scope::Everything).await?;
        }
        Err(Failure(format!(
            "expected the watchers to finish, found work left after {MAX_REPAIRS} repairs"
        )))
    }

    async fn switch_watchers(&self, peers: &[Peer], on: bool) -> Result<(), Error> {
        for &peer in peers {
            seams::switch_watcher(self.world.node(peer), on).await?;
        }
        Ok(())
    }

    async fn sync_over_link(&self, from: Peer, to: Peer, scope: Scope) -> Result<(), Error> {
        let Some(group) = self.group else { return Ok(()) };
        let membership_only = scope == Scope::MembershipOnly;
        self.world.net.set_both(from, to, |faults| faults.strip_message_wants = membership_only);
        for (peer, other) in [(from, to), (to, from)] {
            // The peer must ask for the group itself: nobody offers it to someone whose seat is void.
            if self.status(peer).await?.is_none_or(|status| status.role.is_none()) {
                seams::join_through(self.world.node(peer), group, self.world.id(other)).await?;
            }
        }
        self.world.node(from).sync(&self.world.address(to)).await?;
        // The clock moves only when every task is idle, so both ends have closed the link after this.
        self.world.pass(Duration::from_millis(1)).await;
        Ok(())
    }

    /// Gives a device the group as its recovery key would be given it. Nothing travels the other way.
    pub(super) async fn fetch_as(&self, key: &Identity, from: Peer, to: Peer) -> Result<(), Error> {
        if self.carrier == Carrier::Links {
            seams::scenario::fetch_as(self.world.node(to), key, self.world.address(from)).await?;
            // The address has been remembered, and would be dialled after a restart.
            self.world.node(to).disconnect(self.world.id(from)).await?;
            self.world.pass(Duration::from_millis(1)).await;
            return Ok(());
        }
        let group = self.group(from).await?.ok_or(Refusal::NotMember)?;
        let (bundle, _) = group.export(Vec::new(), ExportOptions::new().for_peer(key.id())).await?;
        self.world.node(to).import(Cursor::new(bundle)).await.map(drop)
    }

    async fn send_bundle(&self, from: Peer, to: Peer, scope: Scope) -> Result<(), Error> {
        let Some(group) = self.group(from).await? else { return Ok(()) };
        let options = ExportOptions::new().for_peer(self.world.id(to));
        let mut bundle = match group.export(Vec::new(), options).await {
            Ok((bundle, _)) => bundle,
            Err(Error::Stranger(_)) => return Ok(()),
            Err(other) => return Err(other),
        };
        if scope == Scope::MembershipOnly {
            bundle = forge::without_messages(&bundle, &self.world.machines[from].identity());
        }
        self.world.node(to).import(Cursor::new(bundle)).await.map(drop)
    }
}
