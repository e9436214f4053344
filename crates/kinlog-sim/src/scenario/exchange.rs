//! The `sync` and `wait` lines: entries move, and virtual time passes.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::time::Duration;

use kinlog::{Error, ExportOptions, seams};

use super::parse::Peer;
use super::stage::Stage;
use super::{Carrier, Unmet};
use crate::disk::lock;

/// A `wait` fails, rather than hang, once watchers have fired this many times.
const MOST_REPAIRS: usize = 1000;

impl Stage {
    /// Has the peers meet two at a time, until nobody takes anything. The order is fixed, since an
    /// excluded peer's entries get in or not by who has heard of the exclusion first.
    pub(super) async fn sync(&self, peers: &[Peer], membership_only: bool) -> Result<(), Error> {
        let mut last = BTreeMap::new();
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for (&from, &to) in peers.iter().flat_map(|from| peers.iter().map(move |to| (from, to)))
            {
                let count = |peer: Peer| self.world.machines[peer].disk.entries_written();
                let before = [count(from), count(to)];
                if from == to || last.get(&(from, to)) == Some(&before) {
                    continue;
                }
                match self.carrier {
                    Carrier::Bundles => self.hand_over(from, to, membership_only).await?,
                    Carrier::Links => {
                        self.link(from, to, membership_only).await?;
                        last.insert((to, from), [count(to), count(from)]);
                    }
                }
                last.insert((from, to), [count(from), count(to)]);
                moved |= last[&(from, to)] != before;
            }
        }
        Ok(())
    }

    pub(super) async fn wait(&self, peers: &[Peer]) -> Result<(), Unmet> {
        self.sync(peers, false).await?;
        self.switch_watchers(peers, true).await?;
        for _ in 0..MOST_REPAIRS {
            let mut waits = Vec::new();
            for &peer in peers {
                waits.extend(seams::next_repair(&self.world.machines[peer].node).await?);
            }
            let Some(wait) = waits.into_iter().min() else {
                return Ok(self.switch_watchers(peers, false).await?);
            };
            tokio::time::sleep(wait).await;
            self.sync(peers, false).await?;
        }
        Err(Unmet(format!(
            "expected the watchers to finish, found work left after {MOST_REPAIRS} repairs"
        )))
    }

    async fn switch_watchers(&self, peers: &[Peer], on: bool) -> Result<(), Error> {
        for &peer in peers {
            seams::switch_watcher(&self.world.machines[peer].node, on).await?;
        }
        Ok(())
    }

    async fn link(&self, from: Peer, to: Peer, membership_only: bool) -> Result<(), Error> {
        let Some(group) = self.group else { return Ok(()) };
        for (peer, other) in [(from, to), (to, from)] {
            let machine = &self.world.machines[peer];
            lock(&machine.firmware.host.habits).wants_messages = !membership_only;
            // Offers would not do: nobody offers a group to someone whose seat is void.
            if self.status(peer).await?.is_none_or(|status| status.role.is_none()) {
                seams::join_through(&machine.node, group, self.id(other)).await?;
            }
        }
        self.world.node(from).sync(&self.world.address(to)).await?;
        // The clock moves only once all is idle, by when both ends have closed the link.
        tokio::time::sleep(Duration::from_millis(1)).await;
        Ok(())
    }

    async fn hand_over(&self, from: Peer, to: Peer, membership_only: bool) -> Result<(), Error> {
        let Some(group) = self.group(from).await? else { return Ok(()) };
        let options = ExportOptions::new().for_peer(self.id(to)).membership_only(membership_only);
        match group.export(Vec::new(), options).await {
            Ok((bundle, _)) => {
                self.world.machines[to].node.import(Cursor::new(bundle)).await.map(drop)
            }
            Err(Error::Stranger(_)) => Ok(()),
            Err(other) => Err(other),
        }
    }
}
