//! Checks the claims of `expect` lines.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use kinlog::{Error, Role, Status};
use kinlog_core::entry::Kind;

use super::Failure;
use super::parse::{Claim, Peer};
use super::runner::Runner;
use crate::eavesdropper::{Seed, could_read};

impl Runner {
    pub(super) async fn expect(&self, peers: &[Peer], claim: &Claim) -> Result<(), Failure> {
        for &peer in peers {
            if let Some((expected, found)) = self.mismatch(peer, peers[0], claim).await? {
                return Err(Failure(format!(
                    "at {}: expected {expected}, found {found}",
                    self.names[peer]
                )));
            }
        }
        Ok(())
    }

    /// What was expected and what was found, if they differ.
    async fn mismatch(
        &self,
        peer: Peer,
        first: Peer,
        claim: &Claim,
    ) -> Result<Option<(String, String)>, Failure> {
        let differ =
            |expected: String, found: String| (expected != found).then_some((expected, found));
        let wrong_labels = |labels: &[String], bodies: BTreeSet<Vec<u8>>, wanted: bool| {
            let wrong = labels.iter().filter(|label| bodies.contains(label.as_bytes()) != wanted);
            Some(wrong.cloned().collect::<Vec<_>>().join(" ")).filter(|wrong| !wrong.is_empty())
        };
        let leak = |labels: &[String], secrets: Vec<Seed>| {
            let wrong = wrong_labels(labels, self.decryptable(&secrets)?, false);
            let found = "a key within its reach that opens it".to_owned();
            Ok::<_, Failure>(wrong.map(|wrong| (format!("that it cannot read {wrong}"), found)))
        };
        let machine = &self.world.machines[peer];
        Ok(match claim {
            Claim::Members(who) => differ(
                self.list("members", who),
                self.list("members", &self.with_role(peer, Role::Reader..=Role::Admin).await?),
            ),
            Claim::Admins(who) => differ(
                self.list("admins", who),
                self.list("admins", &self.with_role(peer, Role::Admin..=Role::Admin).await?),
            ),
            Claim::Readers(who) => differ(
                self.list("readers", who),
                self.list("readers", &self.with_role(peer, Role::Reader..=Role::Reader).await?),
            ),
            Claim::Settled => {
                self.why_not_settled(peer, first).await?.map(|found| ("settled".into(), found))
            }
            Claim::Unsettled => self
                .status(peer)
                .await?
                .is_some_and(|status| status.settled)
                .then(|| ("unsettled".into(), "settled".into())),
            Claim::Epochs(n) => differ(
                format!("{n} epochs"),
                format!("{} epochs", self.count(peer, &[Kind::EPOCH_INIT])?),
            ),
            Claim::Readds(n) => differ(
                format!("{n} re-adds"),
                format!("{} re-adds", self.count(peer, &[Kind::RE_ADD, Kind::RE_ADD_BY_KEY])?),
            ),
            Claim::Excluded => match self.status(peer).await?.and_then(|status| status.role) {
                Some(Role::Former) => None,
                Some(_) => Some(("excluded".into(), "a live seat".into())),
                None => Some(("excluded".into(), "that it never had a seat".into())),
            },
            Claim::Reads(labels) => wrong_labels(labels, self.listed(peer).await?, true)
                .map(|wrong| (format!("it to read {wrong}"), "no such message listed".into())),
            Claim::Hides(labels) => wrong_labels(labels, self.listed(peer).await?, false)
                .map(|wrong| (format!("it to hide {wrong}"), "that listed".into())),
            Claim::CannotRead(labels) => leak(labels, machine.every_secret())?,
            Claim::BackupCannotRead(labels) => {
                leak(labels, machine.secrets_on(self.last_backup(peer)?))?
            }
        })
    }

    pub(super) async fn status(&self, peer: Peer) -> Result<Option<Status>, Error> {
        match self.group(peer).await? {
            Some(group) => group.status().await.map(Some),
            None => Ok(None),
        }
    }

    async fn why_not_settled(&self, peer: Peer, first: Peer) -> Result<Option<String>, Error> {
        let preferred = self.status(first).await?.and_then(|status| status.epoch);
        Ok(match self.status(peer).await? {
            None => Some("that it holds nothing of the group".into()),
            Some(Status { epoch: None, .. }) => Some("no safe epoch".into()),
            Some(Status { settled: false, .. }) => {
                Some("a member missing from the preferred epoch".into())
            }
            Some(Status { has_key: false, .. }) => {
                Some("that it lacks the preferred epoch's key".into())
            }
            Some(Status { epoch, .. }) if epoch != preferred => {
                Some(format!("that it prefers another epoch than {}", self.names[first]))
            }
            Some(_) => None,
        })
    }

    /// The peers whose role is among some, in the view of `peer`.
    async fn with_role(&self, peer: Peer, roles: RangeInclusive<Role>) -> Result<Vec<Peer>, Error> {
        let Some(group) = self.group(peer).await? else { return Ok(Vec::new()) };
        let members = group.members().await?;
        let has_role = |&other: &Peer| {
            members.iter().any(|m| m.id == self.world.id(other) && roles.contains(&m.role))
        };
        Ok((0..self.names.len()).filter(has_role).collect())
    }

    fn list(&self, noun: &str, peers: &[Peer]) -> String {
        let names: BTreeSet<&str> = peers.iter().map(|&peer| self.names[peer].as_str()).collect();
        format!("{noun} [{}]", Vec::from_iter(names).join(" "))
    }

    fn count(&self, peer: Peer, kinds: &[Kind]) -> Result<usize, Failure> {
        Ok(self.world.machines[peer]
            .disk
            .entries()?
            .iter()
            .filter(|entry| kinds.contains(&entry.header().kind))
            .count())
    }

    async fn listed(&self, peer: Peer) -> Result<BTreeSet<Vec<u8>>, Error> {
        let mut bodies = BTreeSet::new();
        let Some(group) = self.group(peer).await? else { return Ok(bodies) };
        let mut messages = group.messages();
        while let Some(page) = messages.next_page().await? {
            bodies.extend(page.messages.into_iter().map(|message| message.body));
        }
        Ok(bodies)
    }

    /// What someone with these secrets could read, given every entry that anyone ever wrote.
    fn decryptable(&self, secrets: &[Seed]) -> Result<BTreeSet<Vec<u8>>, Failure> {
        let mut entries = self.overwritten.clone();
        for machine in &self.world.machines {
            entries.extend(machine.disk.entries()?);
        }
        entries.sort_by_key(|entry| entry.id());
        entries.dedup_by_key(|entry| entry.id());
        let entries = Vec::from_iter(entries.into_iter().map(Arc::new));
        Ok(could_read(secrets, &entries).into_iter().collect())
    }
}
