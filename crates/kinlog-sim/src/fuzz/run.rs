//! Runs a story's steps on real nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use kinlog::{
    Builder, Error, ExcludeOptions, ExportOptions, Group, GroupId, HistoryPolicy, IdentityId, Role,
    StorageErrorKind,
};
use kinlog_core::Entry;
use kinlog_core::entry::Kind;
use kinlog_core::model::Model;

use super::consumer::Consumer;
use super::oracle::Oracle;
use super::rare::RareBranch;
use super::slow_links;
use super::story::{MachineNo, Setup, Step, Verb, name};
use super::{Broken, Outcome};
use crate::call::GroupCall;
use crate::disk::VirtualDisk;
use crate::forge;
use crate::world::{Faults, World};

/// The watchers' timeouts. They are short, so that a run has to simulate few heartbeats.
const WATCHER_LOW: Duration = Duration::from_millis(100);
const WATCHER_HIGH: Duration = Duration::from_millis(900);
const MONITOR_EVERY: Duration = Duration::from_secs(1);

/// The state of one random run.
pub(super) struct Run {
    pub(super) world: World,
    pub(super) setup: Setup,
    pub(super) group: GroupId,
    pub(super) oracle: Oracle,
    pub(super) consumers: Vec<Consumer>,
    /// The fingerprint of each node's entries when it was last checked, unless it has restarted
    /// since.
    pub(super) checked: Vec<Option<[u8; 32]>>,
    /// The sets of entries from which a member has been shown to finish alone.
    pub(super) finished_alone: BTreeSet<[u8; 32]>,
    /// How long each machine's log was when it last believed that it was a member.
    pub(super) len_when_member: BTreeMap<MachineNo, usize>,
    /// The machines that stay down when the others are healed.
    pub(super) gone: BTreeSet<MachineNo>,
    /// Whether any link may speak version 1 of the sync protocol.
    pub(super) has_old_release: bool,
    backups: BTreeMap<MachineNo, Vec<u8>>,
    /// The machines that damage sealed keys, each with the recipient whose keys it damages.
    garblers: BTreeMap<MachineNo, IdentityId>,
    /// The machines that have rewound, and whose bundles are therefore backdated.
    rewound: BTreeSet<MachineNo>,
    published: u32,
}

impl Run {
    pub(super) async fn new(setup: Setup) -> Result<Self, Error> {
        let mut world = World::new(setup.seed);
        let settings = |builder: Builder| {
            builder
                .watcher(true)
                .watcher_timeouts(WATCHER_LOW, WATCHER_HIGH)
                .monitor_every(MONITOR_EVERY)
                .discovery(setup.discovery)
                .low_power(setup.low_power)
        };
        world.add_friends(setup.peers, settings).await;
        let peers: Vec<_> = (0..setup.peers).map(|peer| world.id(peer)).collect();
        for _ in 0..setup.replicas {
            world.add(|builder| settings(builder).replica_for(peers.clone())).await;
        }
        for machine in &world.machines {
            machine.set_readd_size(setup.readd_size);
        }
        world.net.set_all(|faults| *faults = setup.healthy_route());

        let policy = if setup.from_join { HistoryPolicy::FromJoin } else { HistoryPolicy::Shared };
        let group = world
            .node(0)
            .create_group_with("fuzz", kinlog::GroupOptions::new().history(policy))
            .await?;
        group.add_admins(peers[..setup.admins].to_vec()).await?;
        group.add(peers[..setup.members].to_vec()).await?;
        if setup.replicas > 0 {
            let pool = (setup.peers..setup.machines()).map(|replica| world.address(replica));
            group.set_replicas(pool, setup.replicas.div_ceil(2) as u16).await?;
        }
        let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await?;
        for member in 1..setup.members {
            world.node(member).import(Cursor::new(bundle.clone())).await?;
        }

        let mut oracle = Oracle::default();
        oracle.identities =
            world.machines.iter().map(|machine| (machine.node.id(), *machine.seed())).collect();
        oracle.logs.resize(setup.machines(), Default::default());
        Ok(Self {
            world,
            setup,
            group: group.id(),
            oracle,
            consumers: (0..setup.machines()).map(|_| Consumer::default()).collect(),
            checked: vec![None; setup.machines()],
            finished_alone: BTreeSet::new(),
            len_when_member: BTreeMap::new(),
            gone: BTreeSet::new(),
            has_old_release: false,
            backups: BTreeMap::new(),
            garblers: BTreeMap::new(),
            rewound: BTreeSet::new(),
            published: 0,
        })
    }

    pub(super) async fn play(&mut self, step: Step) -> Outcome {
        let Step { who, verb, other, number } = step;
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
            Verb::Garble => _ = self.garblers.insert(who, self.world.id(other)),
            Verb::Skew => machine.set_clock_skew((i64::from(number) - 365 * 24) * 3_600_000),
            Verb::BlockRoute => net.set(who, other, |faults| faults.partitioned = true),
            Verb::Isolate => all_routes(&|faults| faults.partitioned = true),
            Verb::Lossy => all_routes(&|faults| {
                *faults = Faults { lose: rate, repeat: rate, cut_off: rate, ..*faults }
            }),
            Verb::Slow => slow_links::slow_down(&self.world, who).await,
            Verb::Outage => slow_links::interrupt(&self.world, who, number).await,
            Verb::ExcludeInTime => return slow_links::exclude_in_time(self, step).await,
            Verb::OldRelease => {
                self.has_old_release = true;
                all_routes(&|faults| faults.version_1 = true);
            }
            Verb::Reconnect => all_routes(&|faults| *faults = setup.healthy_route()),
            Verb::DieAt => machine.disk.die_at_operation(number as usize),
            Verb::FailSyncs => machine.disk.fail_syncs(),
            Verb::LimitRoom => machine.disk.leave_room(Some(number as usize)),
            Verb::UnlimitRoom => machine.disk.leave_room(None),
            Verb::Kill => machine.kill().await,
            Verb::NeverReturn => _ = self.gone.insert(who),
            Verb::Backup => _ = self.backups.insert(who, machine.disk.durable()),
            Verb::Restart | Verb::PowerCut | Verb::Restore | Verb::Rewind => {
                return self.restart(who, verb).await;
            }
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
        let dead = self.world.machines[who].disk.is_dead();
        let reached = &mut self.oracle.reached;
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(Error::Refused(_) | Error::UnknownGroup(_)) => {}
            Err(Error::Storage(_) | Error::Closed) if dead => {}
            Err(Error::Storage(error)) if error.kind() == StorageErrorKind::Full => {
                reached.mark(RareBranch::FullDisk, true)
            }
            Err(Error::Storage(error)) if error.kind() == StorageErrorKind::SyncFailed => {
                reached.mark(RareBranch::FailedSync, true)
            }
            Err(error) => {
                return Err(Broken::new("error", format!("{} failed: {error}", name(who))));
            }
        }
        Ok(None)
    }

    /// Kills a machine, starts it in the way that `how` says, and checks that nothing durable is lost.
    pub(super) async fn restart(&mut self, who: MachineNo, how: Verb) -> Outcome {
        let earlier = match how {
            Verb::Restore => self.backups.get(&who).cloned(),
            Verb::Rewind => {
                self.len_when_member.get(&who).map(|&len| self.world.backup(who)[..len].to_vec())
            }
            _ => None,
        };
        self.count_repairs(who).await;
        self.world.kill(who).await;
        self.read_disks();
        let disk = self.world.machines[who].disk.clone();
        let rolled_back = earlier.is_some();
        let cut = (how == Verb::PowerCut).then(|| disk.after_power_cut(&mut self.world.rng));
        let torn = cut.as_ref().is_some_and(|log| {
            log.len() > disk.durable_len() && !disk.unsynced_ends().contains(&log.len())
        });
        let next = earlier.or(cut).map_or_else(|| disk.reopened(), VirtualDisk::holding);
        self.oracle.reached.mark(RareBranch::TornTail, torn);
        let lost = |what: String| Broken::new("promise 4", format!("{} {what}", name(who)));
        self.world.machines[who]
            .restart_on(next)
            .await
            .map_err(|error| lost(format!("cannot start again: {error}")))?;

        let disk = &self.world.machines[who].disk;
        if rolled_back {
            self.oracle.roll_back(who);
            self.len_when_member.remove(&who);
            self.rewound.extend((how == Verb::Rewind).then_some(who));
        } else if self.oracle.logs[who]
            .entries
            .iter()
            .any(|entry| disk.is_durable(entry.id()) != Some(true))
        {
            return Err(lost("lost an entry that was durable".into()));
        }
        self.consumers[who].node_restarted(rolled_back);
        self.checked[who] = None;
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

    pub(super) async fn call(
        &mut self,
        Step { who, verb, other, number }: Step,
    ) -> Result<(), Error> {
        let node = self.world.node(who).clone();
        let target = self.world.id(other);
        let exclude = |keep_messages, defer| {
            GroupCall::Exclude(
                vec![target],
                ExcludeOptions::new().keep_messages(keep_messages).defer(defer),
            )
        };
        let call = match verb {
            Verb::Dial | Verb::HangUp if who == other => return Ok(()),
            Verb::Dial => return node.connect(self.world.address(other)).await.map(drop),
            Verb::HangUp => return node.disconnect(target).await.map(drop),
            Verb::Roam => return node.network_changed().await,
            Verb::SendBundle => {
                return self.send_bundle(&node.group(self.group).await?, who, other).await;
            }
            Verb::Add => GroupCall::Add(vec![target.into()], Role::Member),
            Verb::AddAdmin => GroupCall::Add(vec![target.into()], Role::Admin),
            Verb::Promote => GroupCall::Promote(vec![target], Role::Admin),
            Verb::Demote => GroupCall::Demote(vec![target], Role::Member),
            Verb::Exclude => exclude(false, false),
            Verb::ExcludeKeeping => exclude(true, false),
            Verb::ExcludeDeferred => exclude(false, true),
            Verb::Leave => GroupCall::Leave,
            Verb::Rotate => GroupCall::Rotate,
            Verb::Repair => GroupCall::Repair,
            Verb::Publish | Verb::PublishLarge => {
                self.published += 1;
                let padding = ".".repeat(1000 * number.min(1000) as usize);
                GroupCall::Publish(format!("{}{padding}", self.published))
            }
            _ => unreachable!("{verb:?} is a fault, and not a call"),
        };
        let group = node.group(self.group).await?;
        let disk = self.world.machines[who].disk.clone();
        let written_before = disk.entries_written();
        let durable_before = disk.durable_entries(0).len();

        let outcome = match self.garble(who, &group, call).await {
            Ok(rest) => rest.make(&group).await,
            Err(error) => Err(error),
        };
        let died_midway = disk.is_dead() && disk.entries_written() > written_before;
        self.oracle.reached.mark(RareBranch::DiedInCall, died_midway);

        if outcome?.is_some_and(|message| disk.is_durable(message.entry()) != Some(true)) {
            let what = format!("{} returned a message's id before it was durable", name(who));
            self.world.net.report_breach(what);
        }
        let unsynced = disk.has_unsynced_entries() && !disk.has_failed();
        let durable = disk.durable_entries(0);
        if unsynced || !took_effect(verb, node.id(), target, &durable, durable_before) {
            let what =
                format!("{} returned from a call before its entries were durable", name(who));
            self.world.net.report_breach(what);
        }
        Ok(())
    }

    /// If the machine damages keys, forges that part of a call. Returns the rest of the call.
    async fn garble(
        &mut self,
        who: MachineNo,
        group: &Group,
        call: GroupCall,
    ) -> Result<GroupCall, Error> {
        let Some(&victim) = self.garblers.get(&who) else { return Ok(call) };
        forge::garble_keys(&mut self.world.machines[who], group, call, victim).await
    }

    /// A node's watcher seals keys correctly. So before time passes, each machine that damages keys
    /// makes any repair that it owes its victim, ahead of its watcher.
    async fn garble_owed_keys(&mut self) -> Outcome {
        for who in Vec::from_iter(self.garblers.keys().copied()) {
            let outcome = match self.world.node(who).group(self.group).await {
                Ok(group) => self.garble(who, &group, GroupCall::Repair).await,
                Err(error) => Err(error),
            };
            self.tolerate(who, outcome)?;
        }
        Ok(())
    }

    async fn send_bundle(
        &mut self,
        group: &Group,
        from: MachineNo,
        to: MachineNo,
    ) -> Result<(), Error> {
        let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await?;
        let imported = self.world.node(to).import(Cursor::new(bundle)).await;
        match self.tolerate(to, imported) {
            Ok(imported) => {
                let taken = imported.is_some_and(|imported| imported.taken > 0);
                self.oracle
                    .reached
                    .mark(RareBranch::Backdated, taken && self.rewound.contains(&from));
            }
            Err(broken) => self.world.net.report_breach(broken.to_string()),
        }
        Ok(())
    }
}

/// Whether the durable entries show a call's effect at some moment after the first `before` of
/// them. A later entry from a peer may already have undone it.
fn took_effect(
    verb: Verb,
    caller: IdentityId,
    target: IdentityId,
    durable: &[Arc<Entry>],
    before: usize,
) -> bool {
    let ever = |who, holds: fn(Option<Role>) -> bool| {
        (before..=durable.len())
            .any(|end| holds(Model::of(durable[..end].iter().map(|entry| &**entry)).role(who)))
    };
    match verb {
        Verb::Add | Verb::AddAdmin => ever(target, |role| role >= Some(Role::Member)),
        Verb::Promote => ever(target, |role| role == Some(Role::Admin)),
        Verb::Demote => ever(target, |role| role == Some(Role::Member)),
        Verb::Exclude | Verb::ExcludeKeeping | Verb::ExcludeDeferred => {
            ever(target, |role| role == Some(Role::Former))
        }
        Verb::Leave => ever(caller, |role| role == Some(Role::Former)),
        Verb::Rotate => durable[before..]
            .iter()
            .map(|entry| entry.header())
            .any(|header| header.kind == Kind::EPOCH_INIT && header.author == caller),
        _ => true,
    }
}

impl Setup {
    pub(super) fn healthy_route(&self) -> Faults {
        let delay = Duration::from_millis(self.delay_ms);
        Faults { delay, jitter: delay / 2, ..Faults::default() }
    }
}
