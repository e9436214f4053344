//! The monitor: it checks the replicas of a slice of the groups at a time.
//!
//! A pass has five stages. It selects the groups, probes their replicas, compares what each holds with
//! what this node does, syncs with those that lag, and decides on each one's health. For example, a
//! replica that lags and then catches up in the fourth stage is healthy, and one that does not answer in
//! three passes in a row is replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::IdentityId;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use super::backoff::Effort;
use super::dialler::Dialler;
use super::visit::{TRIES, Visit};
use crate::engine::replicas::{Finding, HealthChange, Pass};
use crate::runtime::Handle;
use crate::types::{Address, Error, Stage, Trace, display_time};

/// A replica has half the time between passes to answer a probe, or to finish a sync, within these bounds.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(15);
/// The longest time between passes at low power.
const LONGEST_REST: Duration = Duration::from_secs(20 * 60);
/// How many replicas are probed, or synced, at a time.
const AT_ONCE: usize = 16;
/// The most findings that the text of one stage lists.
const LISTED: usize = 8;

type Visits = BTreeMap<IdentityId, Visit>;

/// What a visit to a replica is for.
#[derive(Clone, Copy)]
enum Check {
    Probe,
    Sync,
}

/// The stages of a pass so far.
struct Stages {
    done: Vec<Stage>,
    since: Instant,
}

/// Runs passes until the node stops. Each is a task of its own, so that not even a panic in one ends the
/// monitor.
///
/// It rests while there is no pool. At `low_power` it also rests, ever longer, while nothing changes.
pub(super) async fn run(
    dialler: &Arc<Dialler>,
    every: Duration,
    low_power: bool,
) -> Result<(), Error> {
    let handle = &dialler.handle;
    let mut ticks = interval_at(Instant::now() + every.min(Duration::from_secs(1)), every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut wake =
        handle.ask_with_channels(|_, channels| Ok(channels.subscribe_replica_checks())).await?;
    let mut rest = Duration::ZERO;
    for pass in 0.. {
        ticks.tick().await;
        wake.mark_unchanged();
        let patience = (every / 2).clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT);
        let mut running = JoinSet::new();
        running.spawn(run_pass(dialler.clone(), pass, patience));
        match running.join_next().await {
            Some(Ok(Err(error))) => tracing::warn!(pass, %error, "a pass of the monitor failed"),
            Some(Err(error)) => tracing::error!(pass, %error, "a pass of the monitor failed"),
            _ => {}
        }
        match handle.ask(|engine| Ok((engine.pools.is_empty(), engine.pools.is_steady()))).await? {
            (true, _) => {
                wake.changed().await.map_err(|_| Error::Closed)?;
                // A new pool's replicas need time to take the group.
                ticks.reset();
            }
            (_, true) if low_power => {
                rest = (2 * rest.max(every)).min(LONGEST_REST);
                if timeout(rest, wake.changed()).await.is_ok() {
                    rest = Duration::ZERO;
                }
            }
            _ => rest = Duration::ZERO,
        }
    }
    Ok(())
}

/// Syncs once with a replica that a pool has dropped. It may well be gone for good, so this soon gives up.
pub(super) async fn visit_dropped(dialler: Arc<Dialler>, replica: Address) {
    for _ in 0..TRIES {
        match Visit::new(&dialler, replica.id(), vec![replica.clone()]).sync().await {
            Ok(_) => return,
            Err(error) => tracing::debug!(%error, "a dropped replica has not been told"),
        }
    }
    tracing::info!(replica = %replica.id(), "a dropped replica could not be told");
}

async fn run_pass(dialler: Arc<Dialler>, number: u64, patience: Duration) -> Result<(), Error> {
    let handle = &dialler.handle;
    let began = display_time(handle.host.unix_millis());
    let mut stages = Stages { done: Vec::new(), since: Instant::now() };
    let pass = handle.ask(move |engine| Ok(engine.pools.begin_pass(&engine.db, number))).await?;
    if pass.groups.is_empty() {
        return Ok(());
    }
    let pass = Arc::new(pass);
    let groups = count(pass.groups.len(), "group");
    let found = format!("{groups} in slice {} of {}", pass.slice + 1, pass.slices);
    stages.end("select", found, format!("probe {}", count(pass.replicas.len(), "replica")));

    let visit = |(&id, at): (_, &BTreeSet<_>)| {
        let effort = if pass.silent.contains(&id) { Effort::Probe } else { Effort::Dial };
        (id, Visit::new(&dialler, id, at.iter().cloned().collect()).with_effort(effort))
    };
    let (mut visits, failures) =
        check_all(pass.replicas.iter().map(visit).collect(), Check::Probe, patience).await;
    visits.retain(|replica, _| !failures.contains_key(replica));
    let reached: BTreeSet<IdentityId> = visits.keys().copied().collect();
    let found = outcome(reached.len(), "answered", &failures);
    stages.end("probe", found, format!("compare {}", count(reached.len(), "replica")));

    let mut findings = compare(handle, &pass, &reached).await?;
    let is_lagging = |finding: &&Finding| finding.lag > 0 && reached.contains(&finding.replica);
    let lagging = || findings.iter().filter(is_lagging);
    let to_sync: Visits =
        lagging().filter_map(|finding| visits.remove_entry(&finding.replica)).collect();
    let found = summarise(lagging().map(describe_lag), "none lags");
    stages.end("compare", found, format!("sync {}", count(to_sync.len(), "replica")));

    let (synced, failures) = check_all(to_sync, Check::Sync, patience).await;
    if !synced.is_empty() {
        findings = compare(handle, &pass, &reached).await?;
    }
    let found = outcome(synced.len() - failures.len(), "finished", &failures);
    stages.end("sync", found, "judge each replica's health".into());
    drop((visits, synced));

    let found = summarise(findings.iter().filter_map(describe_fault), "all are well");
    let judged = pass.clone();
    let decide = handle.ask(move |engine| Ok(engine.pools.decide(&engine.db, &judged, &findings)));
    stages.end("decide", found, summarise(decide.await?.iter().map(describe_change), "no change"));

    let trace = Arc::new(Trace { pass: number, began, stages: stages.done });
    log(&trace);
    handle.inform(move |engine| engine.pools.keep_trace(&pass, &trace)).await;
    Ok(())
}

async fn compare(
    handle: &Handle,
    pass: &Arc<Pass>,
    reached: &BTreeSet<IdentityId>,
) -> Result<Vec<Finding>, Error> {
    let pass = pass.clone();
    let reached = reached.clone();
    handle.ask(move |engine| engine.pools.compare(&engine.db, &engine.peers, &pass, &reached)).await
}

/// Checks several replicas at once. It gives every visit back, and says why each that failed did.
async fn check_all(
    visits: Visits,
    check: Check,
    patience: Duration,
) -> (Visits, BTreeMap<IdentityId, String>) {
    let room = Arc::new(Semaphore::new(AT_ONCE));
    let mut running = JoinSet::new();
    for (replica, mut visit) in visits {
        let room = room.clone();
        running.spawn(async move {
            let _room = room.acquire().await;
            let work = async {
                match check {
                    Check::Probe => visit.reach().await,
                    Check::Sync => visit.sync().await.map(drop),
                }
            };
            let failure = match timeout(patience, work).await {
                Ok(outcome) => outcome.err().map(|error| error.to_string()),
                Err(_) => Some(format!("{replica} took over {} s", patience.as_secs())),
            };
            (replica, visit, failure)
        });
    }
    let mut visits = Visits::new();
    let mut failures = BTreeMap::new();
    for (replica, visit, failure) in running.join_all().await {
        visits.insert(replica, visit);
        failures.extend(failure.map(|failure| (replica, failure)));
    }
    (visits, failures)
}

impl Stages {
    fn end(&mut self, name: &'static str, found: String, decided: String) {
        let took = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        self.done.push(Stage { name, found, decided, took });
    }
}

fn describe_lag(Finding { group, replica, lag, .. }: &Finding) -> String {
    format!("{replica} lacks {lag} entries of {group}")
}

fn describe_fault(Finding { group, replica, fault, .. }: &Finding) -> Option<String> {
    fault.map(|fault| format!("{replica} is {fault} for {group}"))
}

fn describe_change(HealthChange(Finding { group, replica, fault, .. }): &HealthChange) -> String {
    match fault {
        None => format!("{replica} is healthy again for {group}"),
        Some(fault) => format!("{replica} is {fault}, and is replaced for {group}"),
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn outcome(succeeded: usize, verb: &str, failures: &BTreeMap<IdentityId, String>) -> String {
    summarise([format!("{succeeded} {verb}")].into_iter().chain(failures.values().cloned()), "")
}

fn summarise(mut items: impl Iterator<Item = String>, if_none: &str) -> String {
    let text = items.by_ref().take(LISTED).collect::<Vec<_>>().join("; ");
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
