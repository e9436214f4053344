//! Plays a scenario's commands on its machines.

use std::collections::BTreeMap;

use kinlog::{Error, ExcludeOptions, Group, GroupId, IdentityId};
use kinlog_core::{Entry, limits};

use super::parse::{Action, Call, Command, Peer};
use super::{Carrier, Unmet};
use crate::disk::lock;
use crate::machine::Habits;
use crate::world::World;

pub(super) struct Stage {
    pub(super) names: Vec<String>,
    pub(super) world: World,
    pub(super) carrier: Carrier,
    /// What was on disks that a `restore` has overwritten.
    pub(super) overwritten: Vec<Entry>,
    pub(super) group: Option<GroupId>,
    backups: BTreeMap<Peer, Vec<u8>>,
    readd_size: usize,
}

impl Stage {
    pub(super) fn new(carrier: Carrier, seed: u64) -> Self {
        let (names, overwritten, group, backups) = Default::default();
        let (readd_size, world) = (limits::READD_MEMBERS, World::new(seed));
        Self { names, world, carrier, overwritten, group, backups, readd_size }
    }

    pub(super) async fn play(&mut self, command: &Command) -> Result<(), Unmet> {
        for machine in &self.world.machines {
            *lock(&machine.firmware.host.habits) =
                Habits { readd_size: self.readd_size, ..Habits::default() };
        }
        match command {
            Command::Peers(names) => {
                self.names.clone_from(names);
                self.world.add_friends(names.len(), |settings| settings).await;
            }
            Command::ReaddSize(size) => self.readd_size = *size,
            Command::Call(call) => self.call(call).await?,
            Command::Restart(peer) => self.restart(*peer).await?,
            Command::Backup(peer) => {
                drop(self.backups.insert(*peer, self.world.machines[*peer].disk.durable()))
            }
            Command::Restore(peer) => {
                let backup = self.backups.get(peer).cloned();
                let backup = backup
                    .ok_or_else(|| Unmet("expected an earlier `backup`, found none".into()))?;
                self.overwritten.extend(self.world.machines[*peer].disk.entries()?);
                self.world.machines[*peer].restart_from(backup).await?;
            }
            Command::Sync { peers, membership_only } => self.sync(peers, *membership_only).await?,
            Command::Wait(peers) => self.wait(peers).await?,
            Command::Expect(peers, claim) => self.expect(peers, claim).await?,
        }
        Ok(())
    }

    pub(super) fn id(&self, peer: Peer) -> IdentityId {
        self.world.machines[peer].node.id()
    }

    /// The story's group, if this peer holds any of it.
    pub(super) async fn group(&self, peer: Peer) -> Result<Option<Group>, Error> {
        let groups = self.world.machines[peer].node.groups().await?;
        Ok(groups.into_iter().find(|group| Some(group.id()) == self.group))
    }

    async fn restart(&mut self, peer: Peer) -> Result<(), Error> {
        let machine = &mut self.world.machines[peer];
        machine.restart_from(machine.disk.durable()).await
    }

    async fn call(&mut self, call: &Call) -> Result<(), Unmet> {
        let creates = matches!(call.action, Action::Create(_));
        if creates && self.group.is_some() {
            return Err(Unmet("expected one group in a scenario, found a second `create`".into()));
        }
        let machine = &self.world.machines[call.by];
        let before = machine.disk.durable_len();
        lock(&machine.firmware.host.habits).garbles = call.garble.map(|peer| self.id(peer));
        if let Some(entries) = call.stop_after {
            machine.disk.die_after(entries);
        }
        let outcome = self.act(call.by, &call.action).await;
        let (died, wrote) = (machine.disk.is_dead(), machine.disk.durable_len() != before);
        if call.stop_after.is_some() {
            self.restart(call.by).await?;
        }
        if creates {
            self.group = self.world.machines[call.by].node.groups().await?.first().map(Group::id);
        }
        match (call.refused, outcome) {
            (true, Ok(())) => {
                Err(Unmet("expected the call to be refused, found that it succeeded".into()))
            }
            (true, Err(_)) if wrote => {
                Err(Unmet("expected the call to write nothing, found that it wrote".into()))
            }
            (true, Err(_)) => Ok(()),
            (false, Err(Error::Storage(_))) if died => Ok(()),
            (false, outcome) => Ok(outcome?),
        }
    }

    async fn act(&self, by: Peer, action: &Action) -> Result<(), Error> {
        let ids = |peers: &[Peer]| peers.iter().map(|&peer| self.id(peer)).collect::<Vec<_>>();
        let group =
            async || self.group(by).await?.ok_or(Error::Refused(kinlog::Refusal::NotMember));
        match action {
            Action::Create(history) => self.world.machines[by]
                .node
                .create_group_with("scenario", kinlog::GroupOptions::new().history(*history))
                .await
                .map(drop),
            Action::Add(who) => group().await?.add(ids(who)).await,
            Action::AddAdmins(who) => group().await?.add_admins(ids(who)).await,
            Action::Promote(who) => group().await?.promote(ids(who)).await,
            Action::Demote(who) => group().await?.demote(ids(who)).await,
            Action::Exclude { who, keep_messages } => {
                group()
                    .await?
                    .exclude_with(ids(who), ExcludeOptions::new().keep_messages(*keep_messages))
                    .await
            }
            Action::Leave => group().await?.leave().await,
            Action::Rotate => group().await?.rotate().await,
            Action::Repair => group().await?.repair().await.map(drop),
            Action::Publish(label) => group().await?.publish(label).await.map(drop),
        }
    }
}
