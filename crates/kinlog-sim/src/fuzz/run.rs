//! Plays a story's steps on real nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use kinlog::{
    Builder, Error, ExportOptions, Group, GroupId, HistoryPolicy, IdentityId, Role,
    StorageErrorKind,
};

use kinlog_core::Entry;
use kinlog_core::entry::Kind;
use kinlog_core::model::Model;

use super::consumer::Consumer;
use super::oracle::Oracle;
use super::rare::Rare;
use super::story::{Cast, Step, Verb, Who, name};
use super::{Broken, Outcome};
use crate::call::GroupCall;
use crate::disk::VirtualDisk;
use crate::forge;
use crate::world::{Faults, World};

/// The watchers' timeouts, short so that a run needs few heartbeats.
pub(super) const LOW: Duration = Duration::from_millis(100);
pub(super) const HIGH: Duration = Duration::from_millis(900);
const MONITOR_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Run {
    pub(super) world: World,
    pub(super) cast: Cast,
    pub(super) group: GroupId,
    pub(super) oracle: Oracle,
    pub(super) consumers: Vec<Consumer>,
    /// The set of entries at which each node was last checked since it started.
    pub(super) checked: Vec<Option<[u8; 32]>>,
    /// The sets of entries from which a member has been shown to finish alone.
    pub(super) finished_alone: BTreeSet<[u8; 32]>,
    /// How long each log was when its owner last took itself for a member.
    pub(super) last_a_member: BTreeMap<Who, usize>,
    pub(super) perished: BTreeSet<Who>,
    backups: BTreeMap<Who, Vec<u8>>,
    /// The machines that damage sealed keys, each with the recipient whose keys it damages.
    garblers: BTreeMap<Who, IdentityId>,
    /// Those who have rewound, and whose bundles are therefore backdated.
    rewound: BTreeSet<Who>,
    published: u32,
}

impl Run {
    pub(super) async fn set_up(cast: Cast) -> Result<Self, Error> {
        let mut world = World::new(cast.seed);
        let settings = |builder: Builder| {
            builder.watcher(true).watcher_timeouts(LOW, HIGH).monitor_every(MONITOR_EVERY)
        };
        world.add_friends(cast.peers, settings).await;
        let peers: Vec<_> = (0..cast.peers).map(|peer| world.id(peer)).collect();
        for _ in 0..cast.replicas {
            world.add(|builder| settings(builder).replica_for(peers.clone())).await;
        }
        for machine in &world.machines {
            machine.set_readd_size(cast.readd_size);
        }
        world.net.set_all(|faults| *faults = cast.sound_route());

        let policy = if cast.from_join { HistoryPolicy::FromJoin } else { HistoryPolicy::Shared };
        let group = world
            .node(0)
            .create_group_with("fuzz", kinlog::GroupOptions::new().history(policy))
            .await?;
        group.add_admins(peers[..cast.admins].iter().copied()).await?;
        group.add(peers[..cast.members].iter().copied()).await?;
        if cast.replicas > 0 {
            let pool = (cast.peers..cast.machines()).map(|replica| world.address(replica));
            group.set_replicas(pool, cast.replicas.div_ceil(2) as u16).await?;
        }
        let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await?;
        for member in 1..cast.members {
            world.node(member).import(Cursor::new(bundle.clone())).await?;
        }

        let mut oracle = Oracle::default();
        oracle.cast =
            world.machines.iter().map(|machine| (machine.node.id(), *machine.seed())).collect();
        oracle.ledgers.resize(cast.machines(), Default::default());
        let (finished_alone, last_a_member, perished, backups, rewound) = Default::default();
        Ok(Self {
            world,
            cast,
            group: group.id(),
            oracle,
            consumers: (0..cast.machines()).map(|_| Consumer::default()).collect(),
            checked: vec![None; cast.machines()],
            finished_alone,
            last_a_member,
            perished,
            backups,
            garblers: BTreeMap::new(),
            rewound,
            published: 0,
        })
    }

    pub(super) async fn play(&mut self, step: Step) -> Outcome {
        let Step { who, verb, other, number } = step;
        let (machine, net, cast) = (&self.world.machines[who], &self.world.net, self.cast);
        let all_routes = |change: &dyn Fn(&mut Faults)| {
            (0..cast.machines()).for_each(|other| net.set_both(who, other, change))
        };
        let rate = f64::from(number.min(300)) / 1000.0;
        match verb {
            Verb::Wait => {
                self.garble_owed_keys().await?;
                self.world.pass(Duration::from_millis(number.into())).await;
            }
            Verb::Garble => _ = self.garblers.insert(who, self.world.id(other)),
            Verb::Skew => machine.set_clock_skew((i64::from(number) - 365 * 24) * 3_600_000),
            Verb::Mute => net.set(who, other, |faults| faults.partitioned = true),
            Verb::Isolate => all_routes(&|faults| faults.partitioned = true),
            Verb::Lossy => all_routes(&|faults| {
                (faults.lose, faults.repeat, faults.cut_off) = (rate, rate, rate)
            }),
            Verb::Mend => all_routes(&|faults| *faults = cast.sound_route()),
            Verb::DieAt => machine.disk.die_at_operation(number as usize),
            Verb::FailSyncs => machine.disk.fail_syncs(),
            Verb::Fill => machine.disk.leave_room(Some(number as usize)),
            Verb::Free => machine.disk.leave_room(None),
            Verb::Kill => machine.kill().await,
            Verb::Perish => _ = self.perished.insert(who),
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

    /// Passes the errors that a fault, or the group's rules, explain. Any other is a failure.
    pub(super) fn tolerate<T>(
        &mut self,
        who: Who,
        outcome: Result<T, Error>,
    ) -> Result<Option<T>, Broken> {
        let (dead, tally) = (self.world.machines[who].disk.is_dead(), &mut self.oracle.tally);
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(Error::Refused(_) | Error::UnknownGroup(_)) => {}
            Err(Error::Storage(_) | Error::Closed) if dead => {}
            Err(Error::Storage(error)) if error.kind() == StorageErrorKind::Full => {
                tally.count(Rare::FullDisk, true)
            }
            Err(Error::Storage(error)) if error.kind() == StorageErrorKind::SyncFailed => {
                tally.count(Rare::FailedSync, true)
            }
            Err(error) => {
                return Err(Broken::new("error", format!("{} failed: {error}", name(who))));
            }
        }
        Ok(None)
    }

    pub(super) async fn restart(&mut self, who: Who, how: Verb) -> Outcome {
        let earlier = match how {
            Verb::Restore => self.backups.get(&who).cloned(),
            Verb::Rewind => {
                self.last_a_member.get(&who).map(|&len| self.world.backup(who)[..len].to_vec())
            }
            _ => None,
        };
        self.count_repairs(who).await;
        self.world.kill(who).await;
        self.read_disks();
        let (disk, rolled_back) = (self.world.machines[who].disk.clone(), earlier.is_some());
        let cut = (how == Verb::PowerCut).then(|| disk.after_power_cut(&mut self.world.rng));
        let torn = cut.as_ref().is_some_and(|log| {
            log.len() > disk.durable_len() && !disk.unsynced_ends().contains(&log.len())
        });
        let next = earlier.or(cut).map_or_else(|| disk.reopened(), VirtualDisk::holding);
        self.oracle.tally.count(Rare::TornTail, torn);
        let lost = |what: String| Broken::new("promise 4", format!("{} {what}", name(who)));
        self.world.machines[who]
            .restart_on(next)
            .await
            .map_err(|error| lost(format!("cannot start again: {error}")))?;

        let disk = &self.world.machines[who].disk;
        if rolled_back {
            self.oracle.roll_back(who);
            self.last_a_member.remove(&who);
            self.rewound.extend((how == Verb::Rewind).then_some(who));
        } else if self.oracle.ledgers[who]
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

    /// A node's counters die with it, so they are read first.
    pub(super) async fn count_repairs(&mut self, who: Who) {
        let Ok(metrics) = self.world.node(who).metrics().await else { return };
        self.oracle.tally.count(Rare::WatcherRepair, metrics.repairs_made > 0);
        self.oracle.tally.count(Rare::CalledOff, metrics.repairs_called_off > 0);
        self.oracle
            .tally
            .count(Rare::ReplicaUnhealthy, metrics.unhealthy_replicas > 0 && who < self.cast.peers);
        self.oracle.tally.count(Rare::TurnedAway, metrics.waiting_entries > 0);
    }

    async fn call(&mut self, Step { who, verb, other, .. }: Step) -> Result<(), Error> {
        let node = self.world.node(who).clone();
        let target = self.world.id(other);
        let exclude =
            |keep_messages, defer| GroupCall::Exclude { who: vec![target], keep_messages, defer };
        let call = match verb {
            Verb::Dial | Verb::HangUp if who == other => return Ok(()),
            Verb::Dial => return node.connect(self.world.address(other)).await.map(drop),
            Verb::HangUp => return node.disconnect(target).await.map(drop),
            Verb::Hand => return self.hand(&node.group(self.group).await?, who, other).await,
            Verb::Add => GroupCall::Add(vec![target]),
            Verb::AddAdmin => GroupCall::AddAdmins(vec![target]),
            Verb::Promote => GroupCall::Promote(vec![target]),
            Verb::Demote => GroupCall::Demote(vec![target]),
            Verb::Exclude => exclude(false, false),
            Verb::ExcludeKeeping => exclude(true, false),
            Verb::ExcludeDeferred => exclude(false, true),
            Verb::Leave => GroupCall::Leave,
            Verb::Rotate => GroupCall::Rotate,
            Verb::Repair => GroupCall::Repair,
            Verb::Publish => {
                self.published += 1;
                GroupCall::Publish(self.published.to_string())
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
        self.oracle.tally.count(Rare::DiedInCall, died_midway);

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
        who: Who,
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

    async fn hand(&mut self, group: &Group, from: Who, to: Who) -> Result<(), Error> {
        let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await?;
        let imported = self.world.node(to).import(Cursor::new(bundle)).await;
        match self.tolerate(to, imported) {
            Ok(imported) => {
                let taken = imported.is_some_and(|imported| imported.taken > 0);
                self.oracle.tally.count(Rare::Backdated, taken && self.rewound.contains(&from));
            }
            Err(broken) => self.world.net.report_breach(broken.to_string()),
        }
        Ok(())
    }
}

/// Whether durable entries show a call's effect, at some moment since the first `before` of them.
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

impl Cast {
    pub(super) fn sound_route(&self) -> Faults {
        let delay = Duration::from_millis(self.delay_ms);
        Faults { delay, jitter: delay / 2, ..Faults::default() }
    }
}
