//! Keeps the node announced, and tells the engine of what it hears.
//!
//! Names and beacons are renewed when the node's groups or networks change, and otherwise about once an
//! hour. A node that is in no group sends nothing and has no timer.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::beacon::MAX_GROUPS;
use rand::RngExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::daemon::{Daemon, Flooded, Sighting};
use super::subnets::Subnet;
use crate::engine::Engine;
use crate::net::transport::{LINGER, Transport};
use crate::runtime::Handle;
use crate::types::Settings;

/// How many seconds names and beacons last.
const LIFE: Range<u64> = 2700..3300;
/// The same, while groups wait for their turn in a beacon.
const SHORT_LIFE: Range<u64> = 100..140;
/// How often the interfaces and the daemon's memory are looked at, by default and with low power. No
/// portable call reports a change of either.
const CHECKS: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(300));
/// Changes to the groups are gathered for this long.
const GATHER: Duration = Duration::from_secs(1);
/// A daemon that was flooded is replaced no sooner than this after it was started.
const AFTER_FLOOD: Duration = Duration::from_secs(60);

pub(in crate::net) struct Finder {
    handle: Handle,
    transport: Arc<dyn Transport>,
    check_every: Duration,
    network_changed: Notify,
}

/// The time for which one set of names is used.
#[derive(Default)]
struct Round {
    subnets: Vec<Subnet>,
    /// Absent if there is nothing to announce, or nowhere, or it could not be started.
    daemon: Option<Daemon>,
    /// Whether the last try at starting a daemon failed. Only the first in a row is logged.
    has_failed: bool,
}

/// Why a round ended.
#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Outdated,
    NetworkChanged,
    Flooded,
}

impl Finder {
    pub(in crate::net) fn new(
        handle: Handle,
        transport: Arc<dyn Transport>,
        settings: &Settings,
    ) -> Self {
        let check_every = if settings.low_power { CHECKS.1 } else { CHECKS.0 };
        Self { handle, transport, check_every, network_changed: Notify::new() }
    }

    /// Renews the names now. Call it once the transport has its new addresses.
    pub(in crate::net) fn network_changed(&self) {
        self.network_changed.notify_one();
    }

    /// Runs the network's other tasks and the finder, if there is one, until both have ended.
    pub(in crate::net) async fn run_beside(
        finder: Option<Arc<Self>>,
        others: impl Future<Output = ()>,
    ) {
        match finder {
            Some(finder) => _ = tokio::join!(biased; others, finder.run()),
            None => others.await,
        }
    }

    /// Runs until the engine has stopped, and the daemon with it.
    async fn run(&self) {
        let mut round = Round::default();
        tokio::select! {
            biased;
            _ = self.handle.stopped() => {}
            () = self.keep_announcing(&mut round) => {}
        }
        let _ = timeout(LINGER, self.end_round(&mut round, End::Outdated)).await;
    }

    async fn keep_announcing(&self, round: &mut Round) {
        // This is marked whenever a roster has changed, among other times.
        let subscribe = self.handle.ask_with_channels(|_, channels| Ok(channels.subscribe_acks()));
        let Ok(mut changes) = subscribe.await else { return };
        if self.subnets().is_empty() {
            tracing::warn!(
                "members cannot be found on the local network yet, because this node listens on \
                 none: connect the machine to one, and listen on its address there or on 0.0.0.0"
            );
        }
        loop {
            let began = Instant::now();
            let end = self.run_round(round, &mut changes).await;
            tracing::debug!(?end, "renewing the announcement on the local network");
            self.end_round(round, end).await;
            if end == End::Flooded && began.elapsed() < AFTER_FLOOD {
                tracing::warn!(
                    "the local network is flooded with mDNS announcements, so they are ignored \
                     for a minute: if that goes on, give members' addresses by hand"
                );
                sleep_until(began + AFTER_FLOOD).await;
            }
        }
    }

    async fn run_round(&self, round: &mut Round, changes: &mut watch::Receiver<()>) -> End {
        let Some((version, groups)) = self.start_round(round).await else {
            sleep(self.check_every).await;
            return End::Outdated;
        };
        let life = rand::rng().random_range(if groups > MAX_GROUPS { SHORT_LIFE } else { LIFE });
        let outdated = async {
            tokio::select! {
                () = self.groups_changed(version, changes) => {}
                () = sleep(Duration::from_secs(life)), if groups > 0 => {}
            }
        };
        tokio::select! {
            biased;
            () = self.network_changed.notified() => End::NetworkChanged,
            () = outdated => End::Outdated,
            end = self.listen(round), if groups > 0 => end,
        }
    }

    /// Returns the version and the number of the node's groups, unless it has failed.
    async fn start_round(&self, round: &mut Round) -> Option<(u64, usize)> {
        round.subnets = self.subnets();
        let addresses = Vec::from_iter(round.subnets.iter().map(|subnet| subnet.address));
        let announce = move |Engine { nearby, db, rng, .. }: &mut Engine| {
            nearby.announce(db, &addresses, &mut **rng)
        };
        // The engine reports its own faults.
        let announcement = self.handle.ask(announce).await.ok()?;
        if announcement.groups > 0 && !round.subnets.is_empty() {
            let started = Daemon::start(&round.subnets, &announcement.beacons);
            let had_failed = std::mem::replace(&mut round.has_failed, started.is_err());
            if let (Err(error), false) = (&started, had_failed) {
                tracing::warn!(
                    "members cannot be found on the local network ({error}): check that this \
                     program may use multicast, and that no other keeps UDP port 5353 to itself"
                );
            }
            round.daemon = Some(started.ok()?);
        }
        Some((announcement.version, announcement.groups))
    }

    async fn end_round(&self, round: &mut Round, end: End) {
        let Some(daemon) = round.daemon.take() else { return };
        // A goodbye would carry the old network's names to the new one.
        daemon.stop(end != End::NetworkChanged && self.subnets() == round.subnets).await;
    }

    /// Passes sightings on, until the interfaces change or the daemon is flooded.
    async fn listen(&self, round: &mut Round) -> End {
        let mut check_at = Instant::now() + self.check_every;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(check_at) => {
                    if self.subnets() != round.subnets {
                        return End::NetworkChanged;
                    }
                    if let Some(daemon) = &round.daemon && daemon.is_full().await {
                        return End::Flooded;
                    }
                    check_at = Instant::now() + self.check_every;
                }
                Some(heard) = async { Some(round.daemon.as_mut()?.next().await) } => match heard {
                    Ok(sightings) => self.report(sightings).await,
                    Err(Flooded) => return End::Flooded,
                },
            }
        }
    }

    /// It waits for the engine, so that strangers never have more than one job in its queue.
    async fn report(&self, sightings: Vec<Sighting>) {
        let report = self.handle.ask(move |engine| {
            for (beacon, at) in &sightings {
                if let Some(member) = engine.nearby.recognise(&engine.db, beacon, *at) {
                    engine.discovery.found_nearby(member, vec![at.to_string()]);
                }
            }
            Ok(())
        });
        let _ = report.await;
    }

    async fn groups_changed(&self, version: u64, changes: &mut watch::Receiver<()>) {
        loop {
            let _ = changes.changed().await;
            sleep(GATHER).await;
            changes.mark_unchanged();
            let update = self.handle.ask(|engine| engine.nearby.update(&engine.db));
            if update.await.ok() != Some(version) {
                return;
            }
        }
    }

    fn subnets(&self) -> Vec<Subnet> {
        Subnet::of(&self.transport.hosts())
    }
}
