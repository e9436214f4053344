//! The monitor: passes that probe a slice of the pools, sync the replicas that lag, and replace
//! those that stay bad.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::IdentityId;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use super::Net;
use super::calls::{TRIES, Visit};
use crate::engine::{Finding, Slice};
use crate::views::display_time;
use crate::{Address, Error, ReplicaFault, Stage, Trace};

/// How long one replica may take to answer a probe, or to finish a sync.
const PATIENCE: Duration = Duration::from_secs(3);
/// Replicas that are probed, or synced, at a time.
const AT_ONCE: usize = 16;
/// The most findings that one stage spells out.
const SPELT_OUT: usize = 8;

/// What is asked of a replica.
#[derive(Clone, Copy)]
enum Errand {
    Probe,
    Sync,
}

/// A trace that is being written.
struct Stages {
    done: Vec<Stage>,
    since: Instant,
}

impl Net {
    /// Runs passes until the node stops. Each is a task of its own, so that not even a panic in one
    /// ends the monitor.
    pub(super) async fn monitor(self: &Arc<Self>, every: Duration) {
        let mut ticks = interval_at(Instant::now() + every.min(Duration::from_secs(1)), every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for pass in 0.. {
            ticks.tick().await;
            let mut running = JoinSet::new();
            running.spawn(self.clone().pass(pass));
            match running.join_next().await {
                Some(Ok(Err(error))) => {
                    tracing::warn!(pass, %error, "a pass of the monitor failed")
                }
                Some(Err(error)) => tracing::error!(pass, %error, "a pass of the monitor failed"),
                _ => {}
            }
        }
    }

    /// A replica is often dropped because it is gone for good, so this soon gives up.
    pub(super) async fn notify(self: Arc<Self>, dropped: Address) {
        for _ in 0..TRIES {
            match Visit::new(&self, dropped.id(), vec![dropped.clone()]).round().await {
                Ok(_) => return,
                Err(error) => tracing::debug!(%error, "a dropped replica has not been told"),
            }
        }
        tracing::info!(replica = %dropped.id(), "a dropped replica could not be told");
    }

    async fn pass(self: Arc<Self>, pass: u64) -> Result<(), Error> {
        let began = display_time(self.handle.host.unix_millis());
        let mut stages = Stages { done: Vec::new(), since: Instant::now() };
        let slice = Arc::new(self.handle.ask(move |engine| Ok(engine.slice(pass))).await?);
        if slice.groups.is_empty() {
            return Ok(());
        }
        let found = format!(
            "{} in slice {} of {}",
            count(slice.groups.len(), "group"),
            slice.index + 1,
            slice.slices
        );
        stages.end("select", found, format!("probe {}", count(slice.replicas.len(), "replica")));

        let visits = slice
            .replicas
            .iter()
            .map(|(&id, at)| (id, Visit::new(&self, id, at.iter().cloned().collect())));
        let (mut visits, failures) = run_errands(visits.collect(), Errand::Probe).await;
        visits.retain(|replica, _| !failures.contains_key(replica));
        let reached: BTreeSet<IdentityId> = visits.keys().copied().collect();
        stages.end(
            "probe",
            outcome(reached.len(), "answered", &failures),
            format!("compare {}", count(reached.len(), "replica")),
        );

        let findings = self.compare(&slice, &reached).await?;
        let lagging: Vec<&Finding> = findings
            .iter()
            .filter(|finding| finding.lag > 0 && reached.contains(&finding.replica))
            .collect();
        let to_sync: BTreeMap<_, _> =
            lagging.iter().filter_map(|finding| visits.remove_entry(&finding.replica)).collect();
        let lags = lagging.iter().map(|Finding { group, replica, lag, .. }| {
            format!("{replica} lacks {lag} entries of {group}")
        });
        stages.end(
            "compare",
            spell_out(lags, "none lags"),
            format!("sync {}", count(to_sync.len(), "replica")),
        );

        let (synced, failures) = run_errands(to_sync, Errand::Sync).await;
        let findings =
            if synced.is_empty() { findings } else { self.compare(&slice, &reached).await? };
        stages.end(
            "sync",
            outcome(synced.len() - failures.len(), "finished", &failures),
            "judge each replica's health".into(),
        );
        drop((visits, synced));

        let ailing = findings.iter().filter_map(|finding| Some((finding, finding.found.err()?)));
        let ailing = ailing.map(|(Finding { group, replica, .. }, ailment): (_, ReplicaFault)| {
            format!("{replica} is {ailment} for {group}")
        });
        let (found, judged) = (spell_out(ailing, "all are well"), slice.clone());
        let decisions =
            self.handle.ask(move |engine| Ok(engine.decide(&judged, &findings))).await?;
        stages.end("decide", found, spell_out(decisions.into_iter(), "no change"));

        let trace = Arc::new(Trace { pass, began, stages: stages.done });
        log(&trace);
        self.handle.note(move |engine| engine.keep_trace(&slice, &trace)).await;
        Ok(())
    }

    async fn compare(
        &self,
        slice: &Arc<Slice>,
        reached: &BTreeSet<IdentityId>,
    ) -> Result<Vec<Finding>, Error> {
        let (slice, reached) = (slice.clone(), reached.clone());
        self.handle.ask(move |engine| engine.compare(&slice, &reached)).await
    }
}

impl Stages {
    fn end(&mut self, name: &'static str, found: String, decided: String) {
        let took = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        self.done.push(Stage { name, found, decided, took });
    }
}

/// Gives every visit back, with why each that failed did.
async fn run_errands(
    visits: BTreeMap<IdentityId, Visit>,
    errand: Errand,
) -> (BTreeMap<IdentityId, Visit>, BTreeMap<IdentityId, String>) {
    let (room, mut running) = (Arc::new(Semaphore::new(AT_ONCE)), JoinSet::new());
    for (replica, mut visit) in visits {
        let room = room.clone();
        running.spawn(async move {
            let _room = room.acquire().await;
            let work = async {
                match errand {
                    Errand::Probe => visit.reach().await,
                    Errand::Sync => visit.round().await.map(drop),
                }
            };
            let failure = match timeout(PATIENCE, work).await {
                Ok(outcome) => outcome.err().map(|error| error.to_string()),
                Err(_) => Some(format!("{replica} took over 3 s")),
            };
            (replica, visit, failure)
        });
    }
    let (mut visits, mut failures) = (BTreeMap::new(), BTreeMap::new());
    for (replica, visit, failure) in running.join_all().await {
        visits.insert(replica, visit);
        failures.extend(failure.map(|failure| (replica, failure)));
    }
    (visits, failures)
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn outcome(succeeded: usize, verb: &str, failures: &BTreeMap<IdentityId, String>) -> String {
    spell_out([format!("{succeeded} {verb}")].into_iter().chain(failures.values().cloned()), "")
}

fn spell_out(mut items: impl Iterator<Item = String>, if_none: &str) -> String {
    let text = items.by_ref().take(SPELT_OUT).collect::<Vec<_>>().join("; ");
    match items.count() {
        _ if text.is_empty() => if_none.to_owned(),
        0 => text,
        more => format!("{text}; and {more} more"),
    }
}

fn log(trace: &Trace) {
    let [select, probe, compare, sync, decide] = &trace.stages[..] else { return };
    let ms = |stage: &Stage| stage.took.as_millis() as u64;
    tracing::info!(
        pass = trace.pass,
        select.found = select.found,
        select.decided = select.decided,
        select.ms = ms(select),
        probe.found = probe.found,
        probe.decided = probe.decided,
        probe.ms = ms(probe),
        compare.found = compare.found,
        compare.decided = compare.decided,
        compare.ms = ms(compare),
        sync.found = sync.found,
        sync.decided = sync.decided,
        sync.ms = ms(sync),
        decide.found = decide.found,
        decide.decided = decide.decided,
        decide.ms = ms(decide),
        "monitor pass"
    );
}
