//! Runs a scenario's commands on its machines.

use std::collections::BTreeMap;

use kinlog::{Error, Format, Group, GroupId};
use kinlog_core::{Entry, limits};

use super::calls::Credentials;
use super::parse::{Action, Call, Command, Peer};
use super::{Carrier, Failure};
use crate::world::{VirtualDisk, World};

/// The state of one run of a scenario.
pub(super) struct Runner {
    pub(super) names: Vec<String>,
    pub(super) world: World,
    pub(super) carrier: Carrier,
    /// The entries that were on disks which a `restore` has since overwritten.
    pub(super) overwritten: Vec<Entry>,
    pub(super) group: Option<GroupId>,
    /// The format in which the group is founded.
    pub(super) format: Format,
    pub(super) credentials: Credentials,
    backups: BTreeMap<Peer, VirtualDisk>,
    readd_size: usize,
    fan_out: Option<usize>,
}

impl Runner {
    pub(super) fn new(carrier: Carrier, seed: u64) -> Self {
        Self {
            names: Vec::new(),
            world: World::new(seed),
            carrier,
            overwritten: Vec::new(),
            group: None,
            format: Format::V1,
            credentials: Credentials::default(),
            backups: BTreeMap::new(),
            readd_size: limits::READD_MEMBERS,
            fan_out: None,
        }
    }

    pub(super) async fn run(&mut self, command: &Command) -> Result<(), Failure> {
        // A `readd-size` or `fan-out` line may come before or after the `peers` line that starts the machines.
        for machine in &self.world.machines {
            machine.set_readd_size(self.readd_size);
            self.fan_out.into_iter().for_each(|fan_out| machine.set_fan_out(fan_out));
        }
        match command {
            Command::Peers(names) => {
                self.names.clone_from(names);
                self.world.add_friends(names.len(), |settings| settings).await;
            }
            Command::ReaddSize(size) => self.readd_size = *size,
            Command::FanOut(size) => self.fan_out = Some(*size),
            Command::Format(format) => self.format = *format,
            Command::Account(peers) => self.credentials.add_account(&self.world, peers),
            Command::Call(call) => self.call(call).await?,
            Command::Restart(peer) => self.restart(*peer).await?,
            Command::Backup(peer) => {
                _ = self.backups.insert(*peer, self.world.machines[*peer].disk.copy())
            }
            Command::Restore(peer) => self.restore(*peer).await?,
            Command::Sync(peers, scope) => self.sync(peers, *scope).await?,
            Command::Wait(peers) => self.wait(peers).await?,
            Command::Expect(peers, claim) => self.expect(peers, claim).await?,
        }
        Ok(())
    }

    /// The scenario's group, if this peer holds any of it.
    pub(super) async fn group(&self, peer: Peer) -> Result<Option<Group>, Error> {
        let groups = self.world.node(peer).groups().await?;
        Ok(groups.into_iter().find(|group| Some(group.id()) == self.group))
    }

    pub(super) fn last_backup(&self, peer: Peer) -> Result<&VirtualDisk, Failure> {
        let missing = || Failure("expected an earlier `backup`, found none".into());
        self.backups.get(&peer).ok_or_else(missing)
    }

    async fn restart(&mut self, peer: Peer) -> Result<(), Error> {
        let machine = &mut self.world.machines[peer];
        machine.restart_from(machine.disk.durable()).await
    }

    async fn restore(&mut self, peer: Peer) -> Result<(), Failure> {
        let backup = self.last_backup(peer)?.copy();
        let machine = &mut self.world.machines[peer];
        self.overwritten.extend(machine.disk.entries()?);
        Ok(machine.restart_on(backup).await?)
    }

    /// Runs a line that makes a call, and checks that it succeeds or is refused as the line says.
    async fn call(&mut self, call: &Call) -> Result<(), Failure> {
        let fail = |what: &str| Err(Failure(what.into()));
        let creates = matches!(call.action, Action::Create(_));
        if creates && self.group.is_some() {
            return fail("expected one group in a scenario, found a second `create`");
        }
        let writer = self.prepare(call).await?;
        let disk = self.world.machines[writer].disk.clone();
        let len_before = disk.durable_len();
        if let Some(entries) = call.stop_after {
            disk.die_after(entries);
        }
        let outcome = self.make_call(call).await;
        let died = disk.is_dead();
        let wrote = disk.durable_len() != len_before;
        if call.stop_after.is_some() {
            self.restart(writer).await?;
        }
        if creates {
            self.group = self.world.node(call.by).groups().await?.first().map(Group::id);
        }
        match (call.refused, outcome) {
            (true, Ok(())) => fail("expected the call to be refused, found that it succeeded"),
            (true, Err(_)) if wrote => {
                fail("expected the call to write nothing, found that it wrote")
            }
            (true, Err(_)) => Ok(()),
            (false, Err(Error::Storage(_))) if died => Ok(()),
            (false, outcome) => Ok(outcome?),
        }
    }
}
