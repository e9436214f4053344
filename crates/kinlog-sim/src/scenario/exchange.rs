//! The `sync` and `wait` lines: entries move, and virtual time passes.

use std::collections::BTreeMap;
use std::io::Cursor;

use kinlog::{Error, ExportOptions, seams};

use super::Unmet;
use super::parse::Peer;
use super::stage::Stage;

/// A `wait` fails, rather than hang, once watchers have fired this many times.
const MOST_REPAIRS: usize = 1000;

impl Stage {
    /// Hands bundles from each peer to each other, until nobody takes anything.
    pub(super) async fn sync(&self, peers: &[Peer], membership_only: bool) -> Result<(), Error> {
        let mut last = BTreeMap::new();
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for (&from, &to) in peers.iter().flat_map(|from| peers.iter().map(move |to| (from, to)))
            {
                let lengths = || [from, to].map(|peer| self.machines[peer].disk.durable_len());
                if from != to && last.get(&(from, to)) != Some(&lengths()) {
                    moved |= self.hand_over(from, to, membership_only).await?;
                    last.insert((from, to), lengths());
                }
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
                waits.extend(seams::next_repair(&self.machines[peer].node).await?);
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
            seams::switch_watcher(&self.machines[peer].node, on).await?;
        }
        Ok(())
    }

    /// Says whether the receiver took anything.
    async fn hand_over(&self, from: Peer, to: Peer, membership_only: bool) -> Result<bool, Error> {
        let Some(group) = self.group(from).await? else { return Ok(false) };
        let options = ExportOptions::new().for_peer(self.id(to)).membership_only(membership_only);
        match group.export(Vec::new(), options).await {
            Ok((bundle, _)) => {
                Ok(self.machines[to].node.import(Cursor::new(bundle)).await?.taken > 0)
            }
            Err(Error::Stranger(_)) => Ok(false),
            Err(other) => Err(other),
        }
    }
}
