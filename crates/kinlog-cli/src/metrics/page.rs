//! A node's figures in the Prometheus text format.
//!
//! Every label's value is one of a fixed few, and every series is there from the start. So the page
//! has the same size whatever the node holds, and nothing that a peer wrote can reach it.

use kinlog::{LinkErrorKind, Metrics, PeerState};
use prometheus::core::Collector;
use prometheus::{Counter, CounterVec, Gauge, GaugeVec, Opts, Registry, TextEncoder};

const STATES: [(PeerState, &str); 5] = [
    (PeerState::Connecting, "connecting"),
    (PeerState::CatchingUp, "catching-up"),
    (PeerState::Connected, "connected"),
    (PeerState::Offline, "offline"),
    (PeerState::Refused, "refused"),
];
const CAUSES: [(LinkErrorKind, &str); 5] = [
    (LinkErrorKind::Unreachable, "unreachable"),
    (LinkErrorKind::WrongIdentity, "wrong-identity"),
    (LinkErrorKind::Version, "version"),
    (LinkErrorKind::Limit, "limit"),
    (LinkErrorKind::Lost, "lost"),
];

pub(super) fn render(metrics: &Metrics) -> String {
    try_render(metrics).expect("every name is valid, and is used once")
}

fn try_render(metrics: &Metrics) -> prometheus::Result<String> {
    let registry = Registry::new();
    let opts = |name, help| Opts::new(name, help).namespace("kinlog");
    let add = |collector: Box<dyn Collector>| registry.register(collector);
    for (name, help, value) in gauges(metrics) {
        let gauge = Gauge::with_opts(opts(name, help))?;
        gauge.set(value);
        add(Box::new(gauge))?;
    }
    for (name, help, value) in counters(metrics) {
        let counter = Counter::with_opts(opts(name, help))?;
        counter.inc_by(value);
        add(Box::new(counter))?;
    }
    let peers = GaugeVec::new(opts("peers", "Peers that are linked or dialled."), &["state"])?;
    for (state, label) in STATES {
        peers.with_label_values(&[label]).set(*metrics.peers.get(&state).unwrap_or(&0) as f64);
    }
    add(Box::new(peers))?;
    let redials = CounterVec::new(opts("redials_total", "Peers dialled again."), &["cause"])?;
    for (cause, label) in CAUSES {
        let number = *metrics.redials.get(&cause).unwrap_or(&0);
        redials.with_label_values(&[label]).inc_by(number as f64);
    }
    add(Box::new(redials))?;
    TextEncoder::new().encode_to_string(&registry.gather())
}

fn gauges(m: &Metrics) -> [(&'static str, &'static str, f64); 13] {
    [
        ("groups", "Groups held.", m.groups as f64),
        (
            "unsettled_groups",
            "Groups with an unfinished membership change.",
            m.unsettled_groups as f64,
        ),
        (
            "oldest_unsettled_seconds",
            "The longest time for which any group has been seen unsettled.",
            m.oldest_unsettled.as_secs_f64(),
        ),
        (
            "greatest_lag_entries",
            "The most entries of one group that one linked peer lacks.",
            m.greatest_lag as f64,
        ),
        (
            "unhealthy_replicas",
            "Replicas that are unhealthy for some group.",
            m.unhealthy_replicas as f64,
        ),
        (
            "waiting_entries",
            "Entries not yet applied, because earlier ones are missing or their author is not a member.",
            m.waiting_entries as f64,
        ),
        ("replicated_bytes", "Bytes of entries held for others.", m.replicated_bytes as f64),
        ("over_quota", "1 while a quota is keeping entries out.", m.over_quota.into()),
        ("disk_full", "1 while the disk is full.", m.disk_full.into()),
        ("storage_failed", "1 if the log could not be read or written.", m.storage_failed.into()),
        (
            "incomplete_groups",
            "Groups of which the log has lost entries.",
            m.incomplete_groups as f64,
        ),
        (
            "groups_with_key_lost",
            "Groups in which this device lacks the secret of its own key.",
            m.groups_with_key_lost as f64,
        ),
        ("clock_off", "1 while the clock is far from most peers'.", m.clock_off.into()),
    ]
}

fn counters(m: &Metrics) -> [(&'static str, &'static str, f64); 8] {
    [
        ("repairs_armed_total", "Timers that the watcher has armed.", m.repairs_armed as f64),
        ("repairs_made_total", "Repairs that the watcher has made.", m.repairs_made as f64),
        (
            "repairs_called_off_total",
            "Timers disarmed because someone else did the work.",
            m.repairs_called_off as f64,
        ),
        ("repairs_failed_total", "Repairs that could not be written.", m.repairs_failed as f64),
        ("refused_entries_total", "Entries refused for breaking a rule.", m.refused_entries as f64),
        ("disk_syncs_total", "Commits to the disk.", m.disk_syncs as f64),
        ("disk_sync_seconds_total", "Time spent on those commits.", m.disk_sync_time.as_secs_f64()),
        (
            "log_rewrites_total",
            "Times that the log was written again, to compact it or to forget a group.",
            m.log_rewrites as f64,
        ),
    ]
}
