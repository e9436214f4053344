//! Runs the steps of a story on real nodes, and has each machine checked afterwards.

use std::collections::BTreeMap;
use std::time::Duration;

use kinlog::{Error, Group, GroupId, GroupOptions, HistoryPolicy, Identity, MessageId, Node, Role};
use kinlog_core::retention::{DAY, HOUR};
use rand::RngExt;

use super::device::{Device, Report};
use super::rare::RareBranch;
use super::recording::Recording;
use super::rules::Rules;
use super::story::{Setup, Step, Verb};
use super::{MINUTE, bounds, calls, consumer, logs, meetings, messages, theft};
use crate::disk::VirtualDisk;
use crate::fuzz::rare::Reached;
use crate::fuzz::story::{MachineNo, name};
use crate::fuzz::{Broken, Outcome};
use crate::machine::START_MILLIS;
use crate::world::World;

/// The watchers' timeouts. They are short, so that a gathering takes few heartbeats.
const WATCHER_LOW: Duration = Duration::from_millis(100);
pub(super) const WATCHER_HIGH: Duration = Duration::from_millis(900);
/// For how long a node that meets nobody doubts a jump of its clock.
const DOUBT: u64 = 10 * MINUTE;

/// The state of one run.
pub(super) struct Run {
    pub(super) world: World,
    pub(super) setup: Setup,
    pub(super) group: GroupId,
    pub(super) devices: Vec<Device>,
    pub(super) recording: Recording,
    pub(super) rules: Rules,
    /// The hash of each message whose publishing has returned.
    pub(super) bodies: BTreeMap<MessageId, [u8; 32]>,
    /// The machine that the present step has told to compact.
    pub(super) compacting: Option<MachineNo>,
    /// Whether a restore, a `keep` or a wrong clock may have cost the group an entry.
    pub(super) may_lack_entries: bool,
    /// When machines whose clocks differ by almost a day or more have last met.
    pub(super) last_disagreement: u64,
    /// Every skew that a clock has had.
    pub(super) skews: Vec<i64>,
    pub(super) reached: Reached,
}

impl Run {
    pub(super) async fn new(setup: Setup) -> Result<Self, Broken> {
        let started = async {
            let world = start_machines(setup).await?;
            let group = found(&world, setup).await?;
            Ok::<_, Error>((world, group))
        };
        let (world, group) = started.await.map_err(|it| Broken::new("error", it.to_string()))?;
        let mut run = Self {
            world,
            setup,
            group,
            devices: (0..setup.machines()).map(|_| Device::default()).collect(),
            recording: Recording::default(),
            rules: Rules::default(),
            bodies: BTreeMap::new(),
            compacting: None,
            may_lack_entries: false,
            last_disagreement: 0,
            skews: vec![0],
            reached: Reached::default(),
        };
        // The founding, and the two additions.
        (0..3).for_each(|_| bounds::disturb(&mut run));
        meetings::gather(&mut run).await?;
        Ok(run)
    }

    /// The true time.
    pub(super) fn now(&self) -> u64 {
        START_MILLIS + self.world.net.now().as_millis() as u64
    }

    /// Lets time pass while no machine has a network.
    pub(super) async fn wait(&self, millis: u64) {
        self.world.net.set_down(millis > HOUR);
        self.world.pass(Duration::from_millis(millis)).await;
        self.world.net.set_down(false);
    }

    /// The group on a machine, if that runs and holds it.
    pub(super) async fn group_on(&self, who: MachineNo) -> Option<Group> {
        self.world.node(who).group(self.group).await.ok()
    }

    pub(super) async fn play(&mut self, step: Step) -> Outcome {
        let (Step { who, verb, argument }, now) = (step, self.now());
        let minutes = u64::from(argument) * MINUTE;
        let (machine, device) = (&self.world.machines[who], &mut self.devices[who]);
        match verb {
            Verb::Wait => self.wait(minutes).await,
            Verb::Gather => meetings::gather(self).await?,
            Verb::Idle => bounds::idle(self).await?,
            Verb::Return => self.bring_back(who).await?,
            Verb::ClockAhead => self.set_clock(who, minutes as i64),
            Verb::ClockBehind => self.set_clock(who, -(minutes as i64)),
            Verb::Rob => theft::rob(self, who)?,
            _ if device.is_off => {}
            Verb::GoAway => _ = device.away_since.get_or_insert(now),
            Verb::SwitchOff => {
                device.away_since.get_or_insert(now);
                machine.node.close().await;
                logs::check(self)?;
                self.devices[who].is_off = true;
            }
            Verb::DieAt => machine.disk.die_at_operation(argument as usize),
            Verb::DieCompacting => machine.disk.die_in_draft(argument as usize),
            Verb::Restart => self.restart(who).await?,
            Verb::Reopen => self.reopen(who).await?,
            Verb::Backup => device.backup = Some(machine.disk.copy()),
            Verb::Restore | Verb::RestoreLog | Verb::RestoreKeys | Verb::DamageKeys => {
                self.restore(step).await?
            }
            Verb::Meet => meetings::meet(self, who, step.other()).await?,
            Verb::SendBundle => meetings::send_bundle(self, who, step.other()).await?,
            Verb::Admit => meetings::admit(self, who, step.other()).await?,
            Verb::Compact => logs::compact(self, who).await?,
            Verb::Read | Verb::Peek => {
                consumer::read(self, who, argument, verb == Verb::Read).await?
            }
            Verb::Rebuild => consumer::rebuild(self, who).await?,
            _ => calls::make(self, step).await?,
        }
        Ok(())
    }

    /// Restarts each machine that has died, and checks what each log holds and each node shows.
    pub(super) async fn check(&mut self) -> Outcome {
        // The clock moves only once every task waits, so all that is due has been done after this.
        self.wait(1).await;
        while let Some(who) = self.dead_machine() {
            self.devices[who].steady_since = self.now();
            self.restart(who).await?;
            self.wait(1).await;
        }
        let mut reports = Vec::new();
        for who in 0..self.devices.len() {
            let Some(group) = self.group_on(who).await else { continue };
            let report = Report::of(self.world.node(who), &group).await;
            reports.extend(self.tolerate(who, report)?.map(|report| (who, report)));
        }
        logs::check(self)?;
        for (who, report) in reports {
            messages::check(self, who, report)?;
            logs::check_background(self, who)?;
        }
        self.world.net.take_breach().map_or(Ok(()), |breach| Err(Broken::new("promise 4", breach)))
    }

    pub(super) fn dead_machine(&self) -> Option<MachineNo> {
        let is_dead = |&who: &MachineNo| self.world.machines[who].disk.is_dead();
        (0..self.devices.len()).filter(|&who| !self.devices[who].is_off).find(is_dead)
    }

    /// Turns an error into `None` if a crash or the group's rules explain it. Any other is a failure.
    pub(super) fn tolerate<T>(
        &self,
        who: MachineNo,
        outcome: Result<T, Error>,
    ) -> Result<Option<T>, Broken> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(Error::Refused(_)) => Ok(None),
            Err(Error::Storage(_) | Error::Closed | Error::Link(_) | Error::Token(_))
                if self.dead_machine().is_some() =>
            {
                Ok(None)
            }
            Err(error) => Err(Broken::new("error", format!("{} failed: {error}", name(who)))),
        }
    }

    pub(super) async fn bring_back(&mut self, who: MachineNo) -> Outcome {
        let now = self.now();
        let device = &mut self.devices[who];
        let Some(since) = device.away_since.take() else { return Ok(()) };
        device.was_away_for = now - since;
        if device.is_off {
            (device.is_off, device.steady_since) = (false, now);
            self.restart(who).await?;
        }
        Ok(())
    }

    pub(super) fn set_clock(&mut self, who: MachineNo, skew: i64) {
        let now = self.now();
        let device = &mut self.devices[who];
        if device.skew == skew {
            return;
        }
        // No period is longer than a week. A peer that has told much the same time confirms the jump.
        let week = 7 * DAY + HOUR;
        let is_unheard_of = self.skews.iter().all(|known| known.abs_diff(skew) > week);
        let is_jump = skew > device.skew && is_unheard_of && !device.is_off;
        self.skews.push(skew);
        let trusted = device.trusted_clock(now) as i64 - now as i64;
        device.jump = is_jump.then_some((trusted, now + DOUBT));
        device.furthest_clock = device.furthest_clock.max(device.clock(now));
        (device.skew, device.steady_since, device.clock_set_at) = (skew, now, now);
        device.stored.clear();
        device.consumer.clock_changed();
        self.world.machines[who].set_clock_skew(skew);
        self.may_lack_entries = true;
        bounds::disturb(self);
    }

    pub(super) async fn reopen(&mut self, who: MachineNo) -> Outcome {
        self.world.node(who).close().await;
        self.restart(who).await
    }

    /// Cuts a machine's power, and starts it again.
    async fn restart(&mut self, who: MachineNo) -> Outcome {
        self.world.kill(who).await;
        let disk = self.world.machines[who].disk.clone();
        self.reached.mark(RareBranch::DiedCompacting, disk.draft_bytes().is_some());
        let log = disk.after_power_cut(&mut self.world.rng);
        self.start(who, VirtualDisk::holding(log).with_key_files_of(&disk), false).await
    }

    async fn restore(&mut self, Step { who, verb, argument }: Step) -> Outcome {
        let disk = self.world.machines[who].disk.clone();
        let backup = match (verb, &self.devices[who].backup) {
            (Verb::DamageKeys, _) => disk.clone(),
            (_, Some(backup)) => backup.clone(),
            (_, None) => return Ok(()),
        };
        self.world.kill(who).await;
        let has_old_log = matches!(verb, Verb::Restore | Verb::RestoreLog);
        let log = if has_old_log { &backup } else { &disk }.durable();
        let mut keys = if verb == Verb::RestoreLog { &disk } else { &backup }.keys();
        if verb == Verb::DamageKeys && !keys.is_empty() {
            let at = argument as usize % keys.len();
            keys[at] ^= 1;
        }
        let restored = VirtualDisk::holding(log).with_key_files_of(&disk).with_keys(keys);
        self.start(who, restored, has_old_log).await?;
        let now = self.now();
        let device = &mut self.devices[who];
        (device.has_restored, device.steady_since) = (true, now);
        device.readable.clear();
        device.consumer.folder_changed(has_old_log);
        self.may_lack_entries |= has_old_log;
        bounds::disturb(self);
        Ok(())
    }

    /// Starts a machine that has been killed, on another disk.
    async fn start(&mut self, who: MachineNo, disk: VirtualDisk, has_old_log: bool) -> Outcome {
        logs::check_before_restart(self, who, &disk, has_old_log)?;
        let device = &mut self.devices[who];
        device.jump = None;
        device.consumer.node_restarted();
        self.world.machines[who].restart_on(disk).await.map_err(|error| {
            Broken::new("promise 4", format!("{} cannot start again: {error}", name(who)))
        })
    }
}

async fn start_machines(setup: Setup) -> Result<World, Error> {
    let mut world = World::new(setup.seed);
    let seeds: Vec<[u8; 32]> = (0..setup.machines()).map(|_| world.rng.random()).collect();
    let ids = Vec::from_iter(seeds.iter().map(|&seed| Identity::from_seed(seed).id()));
    let settings = Node::builder("")
        .watcher_timeouts(WATCHER_LOW, WATCHER_HIGH)
        .discovery(false)
        .auto_dial(false)
        .accept_from(ids.clone());
    for (who, seed) in seeds.into_iter().enumerate() {
        let served = ids[..setup.peers].iter().copied().filter(|_| who >= setup.peers);
        world.start_on(VirtualDisk::default(), seed, settings.clone().replica_for(served)).await?;
        if setup.fan_out > 0 {
            world.machines[who].set_fan_out(setup.fan_out);
        }
    }
    Ok(world)
}

async fn found(world: &World, setup: Setup) -> Result<GroupId, Error> {
    let policy = if setup.from_join { HistoryPolicy::FromJoin } else { HistoryPolicy::Shared };
    let mut options = GroupOptions::new().history(policy);
    if let Some(retention) = calls::hours(setup.retention_h) {
        options = options.retention(retention);
    }
    let group = world.node(0).create_group_with("club", options).await?;
    let ids = Vec::from_iter((0..setup.members).map(|who| world.id(who)));
    group.add_as(ids[..setup.admins].to_vec(), Role::Admin).await?;
    group.add(ids).await?;
    if setup.replicas > 0 {
        let pool = (setup.peers..setup.machines()).map(|who| world.address(who));
        group.set_replicas(pool, setup.replicas as u16).await?;
    }
    Ok(group.id())
}
