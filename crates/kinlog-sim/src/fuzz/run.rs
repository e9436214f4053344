//! Runs a story's steps on real nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;
use std::time::Duration;

use kinlog::{
    Address, Error, ExportOptions, Format, GroupId, GroupOptions, HistoryPolicy, Identity,
    Newcomer, Node, Refusal, Role, StorageErrorKind,
};
use rand::RngExt;

use super::accounts::Accounts;
use super::consumer::Consumer;
use super::invitations::Invitations;
use super::keys::KeyWatch;
use super::leaks::Leaks;
use super::oracle::{Actor, Oracle, first_name};
use super::rare::RareBranch;
use super::slow_links;
use super::story::{MachineNo, Setup, Step, name};
use super::verbs::Verb;
use super::{Broken, Outcome};
use crate::disk::VirtualDisk;
use crate::forge::Damage;
use crate::world::{Faults, World};

/// The watchers' timeouts. They are short, so that a run has to simulate few heartbeats.
const WATCHER_LOW: Duration = Duration::from_millis(100);
const WATCHER_HIGH: Duration = Duration::from_millis(900);
const MONITOR_EVERY: Duration = Duration::from_secs(1);

/// The state of one random run.
pub(super) struct Run {
    pub(super) world: World,
    pub(super) setup: Setup,
    pub(super) oracle: Oracle,
    pub(super) consumers: Vec<Consumer>,
    pub(super) accounts: Accounts,
    pub(super) invitations: Invitations,
    pub(super) leaks: Leaks,
    pub(super) key_watch: KeyWatch,
    /// For each node, the fingerprint of each group when it was last checked, unless the node has
    /// restarted since.
    pub(super) checked: Vec<BTreeMap<GroupId, [u8; 32]>>,
    /// The sets of entries from which a member has been shown to finish alone.
    pub(super) finished_alone: BTreeSet<[u8; 32]>,
    /// How long each machine's log was when it last believed that it was a member of each group.
    pub(super) len_when_member: BTreeMap<(MachineNo, GroupId), usize>,
    /// The call of each machine that a fault has interrupted.
    pub(super) interrupted: BTreeMap<MachineNo, Step>,
    /// The machines that stay down when the others are healed.
    pub(super) gone: BTreeSet<MachineNo>,
    /// The machines whose links may speak version 1 of the sync protocol.
    pub(super) old_releases: BTreeSet<MachineNo>,
    /// Whether any clock has been set, so that tokens may expire.
    pub(super) has_skew: bool,
    pub(super) backups: BTreeMap<MachineNo, VirtualDisk>,
    /// The machines that damage sealed keys, each with the copies that it damages.
    pub(super) garblers: BTreeMap<MachineNo, Damage>,
    /// The machines that have rewound, and whose bundles are therefore backdated.
    pub(super) rewound: BTreeSet<MachineNo>,
    /// How many messages and names have been made up.
    pub(super) texts: u32,
}

impl Run {
    pub(super) async fn new(setup: Setup) -> Result<Self, Error> {
        let world = setup.start_machines().await?;
        let actors = world.machines.iter().map(|it| Actor::new(it.node.id(), *it.seed()));
        let mut run = Self {
            oracle: Oracle::new(actors.collect()),
            world,
            setup,
            consumers: (0..setup.machines()).map(|_| Consumer::default()).collect(),
            accounts: Accounts::default(),
            invitations: Invitations::default(),
            leaks: Leaks::default(),
            key_watch: KeyWatch::default(),
            checked: vec![BTreeMap::new(); setup.machines()],
            finished_alone: BTreeSet::new(),
            len_when_member: BTreeMap::new(),
            interrupted: BTreeMap::new(),
            gone: BTreeSet::new(),
            old_releases: BTreeSet::new(),
            has_skew: false,
            backups: BTreeMap::new(),
            garblers: BTreeMap::new(),
            rewound: BTreeSet::new(),
            texts: 0,
        };
        run.found_first_group().await?;
        Ok(run)
    }

    async fn found_first_group(&mut self) -> Result<(), Error> {
        let setup = self.setup;
        let mut members = Vec::from_iter((0..setup.members).map(|it| self.world.id(it).into()));
        for (who, member) in members.iter_mut().enumerate().take(setup.accounts) {
            let (_, phrase) = self.own_phrase(who);
            let account = self.world.node(who).create_account(&phrase).await?;
            if setup.format == Format::V2 {
                *member = Newcomer::Card(account.card().await?);
            }
        }
        let policy = if setup.from_join { HistoryPolicy::FromJoin } else { HistoryPolicy::Shared };
        let options = GroupOptions::new().history(policy).format(setup.format);
        let group = self.world.node(0).create_group_with(&first_name(1), options).await?;
        group.add_as(members[..setup.admins].to_vec(), Role::Admin).await?;
        group.add_as(members, Role::Member).await?;
        if setup.replicas > 0 {
            let (pool, copies) = self.pool();
            group.set_replicas(pool, copies).await?;
        }
        let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await?;
        for member in 1..setup.members {
            self.world.node(member).import(Cursor::new(bundle.clone())).await?;
        }
        Ok(())
    }

    /// All the replicas, and how many of them each member keeps a link to.
    pub(super) fn pool(&self) -> (Vec<Address>, u16) {
        let replicas = self.setup.peers..self.setup.machines();
        (
            replicas.map(|it| self.world.address(it)).collect(),
            self.setup.replicas.div_ceil(2) as u16,
        )
    }

    pub(super) async fn play(&mut self, step: Step) -> Outcome {
        let Step { who, verb, other, number, .. } = step;
        let machine = &self.world.machines[who];
        let net = &self.world.net;
        let setup = self.setup;
        let all_routes = |change: &dyn Fn(&mut Faults)| {
            (0..setup.machines()).for_each(|other| net.set_both(who, other, change))
        };
        let rate = f64::from(number.min(300)) / 1000.0;
        match verb {
            Verb::Wait => {
                self.garble_owed_keys().await?;
                self.world.pass(Duration::from_millis(number.into())).await;
            }
            Verb::Garble | Verb::GarbleAbove => {
                let damage = if verb == Verb::Garble { Damage::For } else { Damage::Above };
                self.garblers.insert(who, damage(self.world.id(other)));
                self.oracle.actors[who].forges = true;
            }
            Verb::Skew => {
                self.has_skew = true;
                machine.set_clock_skew((i64::from(number) - 365 * 24) * 3_600_000);
            }
            Verb::AloneWith => {
                for third in 0..setup.machines() {
                    let is_apart = third != who && third != other;
                    net.set_both(who, third, |faults| faults.partitioned = is_apart);
                    net.set_both(other, third, |faults| faults.partitioned = is_apart);
                }
            }
            Verb::BlockRoute => net.set(who, other, |faults| faults.partitioned = true),
            Verb::Isolate => all_routes(&|faults| faults.partitioned = true),
            Verb::Lossy => all_routes(&|faults| {
                *faults = Faults { lose: rate, repeat: rate, cut_off: rate, ..*faults }
            }),
            Verb::Slow => slow_links::slow_down(&self.world, who).await,
            Verb::Outage => slow_links::interrupt(&self.world, who, number).await,
            Verb::ExcludeInTime => return slow_links::exclude_in_time(self, step).await,
            Verb::OldRelease => {
                self.old_releases.insert(who);
                all_routes(&|faults| faults.version_1 = true);
            }
            Verb::Reconnect => all_routes(&|faults| *faults = setup.healthy_route()),
            Verb::DieAt => machine.disk.die_at_operation(number as usize),
            Verb::DieAfter => machine.disk.die_after(number as usize),
            Verb::FailSyncs => machine.disk.fail_syncs(),
            Verb::LimitRoom => machine.disk.leave_room(Some(number as usize)),
            Verb::UnlimitRoom => machine.disk.leave_room(None),
            Verb::Kill => machine.kill().await,
            Verb::NeverReturn => _ = self.gone.insert(who),
            Verb::Backup => _ = self.backups.insert(who, machine.disk.copy()),
            Verb::Restart | Verb::PowerCut => return self.restart(who, verb).await,
            Verb::Rewind | Verb::Restore | Verb::RestoreLog => return self.roll_back(step).await,
            Verb::RestoreKeys | Verb::LoseKeys | Verb::DamageKeys => {
                return self.restart_from(who, None, Some(self.keys_after(step)), false).await;
            }
            Verb::Retry => return self.retry(who).await,
            _ if verb.can_be_retried() => return self.attempt(step).await.map(drop),
            _ => {
                let outcome = self.call(step).await;
                return self.tolerate(who, outcome).map(drop);
            }
        }
        Ok(())
    }

    /// Turns an error into `None` if an injected fault or the group's rules explain it. Any other
    /// error is a failure.
    pub(super) fn tolerate<T>(
        &mut self,
        who: MachineNo,
        outcome: Result<T, Error>,
    ) -> Result<Option<T>, Broken> {
        let disk = &self.world.machines[who].disk;
        let (dead, has_failed) = (disk.is_dead(), disk.has_failed());
        let reached = &mut self.oracle.reached;
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(Error::Refused(Refusal::Reader)) => reached.mark(RareBranch::ReaderRefused, true),
            Err(Error::Refused(_) | Error::UnknownGroup(_) | Error::UnknownInvitation) => {}
            Err(Error::Storage(_) | Error::Closed) if dead => {}
            Err(Error::Storage(error)) if error.kind() == StorageErrorKind::Full => {
                reached.mark(RareBranch::FullDisk, true)
            }
            Err(Error::Storage(error)) if error.kind() == StorageErrorKind::SyncFailed => {
                reached.mark(RareBranch::FailedSync, true)
            }
            // A failed sync of the file `keys` fails only the call, since nothing depends on the new file yet.
            Err(Error::Storage(error)) if has_failed && error.to_string().contains("`keys`") => {}
            Err(error) => {
                return Err(Broken::new("error", format!("{} failed: {error}", name(who))));
            }
        }
        Ok(None)
    }

    /// Kills a machine, starts it in the way that `how` says, and checks that nothing durable is lost.
    pub(super) async fn restart(&mut self, who: MachineNo, how: Verb) -> Outcome {
        self.restart_from(who, None, None, how == Verb::PowerCut).await
    }

    /// Restarts a machine from an earlier copy of its log, if there is one.
    async fn roll_back(&mut self, step: Step) -> Outcome {
        let who = step.who;
        let mut earlier = self.backups.get(&who).map(VirtualDisk::durable);
        if step.verb == Verb::Rewind {
            let group = self.oracle.numbered(step.group);
            let len = group.and_then(|group| self.len_when_member.get(&(who, group)));
            earlier = len.map(|&len| self.world.backup(who)[..len].to_vec());
            self.rewound.extend(earlier.as_ref().map(|_| who));
        }
        self.restart_from(who, earlier, Some(self.keys_after(step)), false).await
    }

    /// The machine gets an `earlier` log and other `keys`, if they are given.
    async fn restart_from(
        &mut self,
        who: MachineNo,
        earlier: Option<Vec<u8>>,
        keys: Option<Vec<u8>>,
        is_power_cut: bool,
    ) -> Outcome {
        self.count_repairs(who).await;
        self.world.kill(who).await;
        self.read_disks();
        let disk = self.world.machines[who].disk.clone();
        let rolled_back = earlier.is_some();
        if rolled_back || is_power_cut {
            self.leaks.check(who, || disk.written())?;
        }
        let cut = is_power_cut.then(|| disk.after_power_cut(&mut self.world.rng));
        let torn = cut.as_ref().is_some_and(|log| {
            log.len() > disk.durable_len() && !disk.unsynced_ends().contains(&log.len())
        });
        let next = earlier.or(cut).map_or_else(|| disk.reopened(), VirtualDisk::holding);
        let next = next.with_key_files_of(&disk).with_keys(keys.unwrap_or_else(|| disk.keys()));
        let has_other_keys = next.keys() != disk.keys();
        self.oracle.actors[who].may_lack_keys |= rolled_back || has_other_keys;
        self.oracle.reached.mark(RareBranch::TornTail, torn);
        let lost = |what: String| Broken::new("promise 4", format!("{} {what}", name(who)));
        self.world.machines[who]
            .restart_on(next)
            .await
            .map_err(|error| lost(format!("cannot start again: {error}")))?;

        let disk = &self.world.machines[who].disk;
        if rolled_back {
            self.oracle.roll_back(who);
            self.len_when_member.retain(|&(machine, _), _| machine != who);
            self.accounts.roll_back(who);
            self.invitations.roll_back(who);
        } else if self.oracle.logs[who].ids.iter().any(|&id| disk.is_durable(id) != Some(true)) {
            return Err(lost("lost an entry that was durable".into()));
        }
        self.consumers[who].node_restarted(rolled_back, has_other_keys);
        self.checked[who].clear();
        Ok(())
    }

    /// Notes the rare branches that a node's metrics show. They are lost when it stops, so this is
    /// called first.
    pub(super) async fn count_repairs(&mut self, who: MachineNo) {
        let Ok(metrics) = self.world.node(who).metrics().await else { return };
        self.oracle.reached.mark(RareBranch::WatcherRepair, metrics.repairs_made > 0);
        self.oracle.reached.mark(RareBranch::CalledOff, metrics.repairs_called_off > 0);
        self.oracle.reached.mark(
            RareBranch::ReplicaUnhealthy,
            metrics.unhealthy_replicas > 0 && who < self.setup.peers,
        );
        self.oracle.reached.mark(RareBranch::TurnedAway, metrics.waiting_entries > 0);
        let node = self.world.node(who);
        if let (Ok(linked), Ok(given)) = (node.connections().await, node.remembered().await) {
            let mut dialled = linked.into_iter().filter_map(|connection| connection.address);
            let is_unasked = self.setup.replicas == 0 && dialled.any(|at| !given.contains(&at));
            self.oracle.reached.mark(RareBranch::Discovered, is_unasked);
        }
    }
}

impl Setup {
    async fn start_machines(&self) -> Result<World, Error> {
        let mut world = World::new(self.seed);
        let settings = Node::builder("")
            .receipts(true)
            .watcher(true)
            .watcher_timeouts(WATCHER_LOW, WATCHER_HIGH)
            .monitor_every(MONITOR_EVERY)
            .discovery(self.discovery)
            .low_power(self.low_power);
        let seeds: Vec<[u8; 32]> = (0..self.peers).map(|_| world.rng.random()).collect();
        let peers = Vec::from_iter(seeds.iter().map(|&seed| Identity::from_seed(seed).id()));
        for (who, seed) in seeds.into_iter().enumerate() {
            let trusted = peers.iter().copied().filter(|_| !self.is_wary(who));
            world
                .start_on(VirtualDisk::default(), seed, settings.clone().accept_from(trusted))
                .await?;
        }
        for _ in 0..self.replicas {
            world.add(|_| settings.clone().replica_for(peers.clone())).await;
        }
        for machine in &world.machines {
            machine.set_readd_size(self.readd_size);
            if self.fan_out > 0 {
                machine.set_fan_out(self.fan_out);
            }
        }
        world.net.set_all(|faults| *faults = self.healthy_route());
        Ok(world)
    }

    pub(super) fn healthy_route(&self) -> Faults {
        let delay = Duration::from_millis(self.delay_ms);
        Faults { delay, jitter: delay / 2, ..Faults::default() }
    }
}
