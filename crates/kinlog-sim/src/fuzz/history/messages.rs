//! Checks that a message shows for as long as it should, and no longer.
//!
//! Two rules together say that none is lost. A node that has shown a message goes on showing it, unless it
//! has a reason of its own. And at a gathering, each member shows every message whose payload and key are
//! there. For example, a member that is back after 50 days must read last week's messages, though their
//! epoch was never sealed to it.

use kinlog::MessageId;
use kinlog_core::Entry;
use kinlog_core::retention::DAY;

use super::device::{Device, Report, TOLERANCE};
use super::rare::RareBranch;
use super::recording::{epoch_of, period_of, retention_of};
use super::run::Run;
use crate::fuzz::story::{MachineNo, name};
use crate::fuzz::{Broken, Outcome};

/// Takes a node's report, and checks it against the last one and the entries that the node has held.
pub(super) fn check(run: &mut Run, who: MachineNo, report: Report) -> Outcome {
    let now = run.now();
    let shown = report.shown.clone();
    note_report(&mut run.devices[who], report, now);
    check_clock_fault(run, who)?;
    let clock = run.devices[who].clock(now);
    for (id, hash) in &shown {
        let entry = run.recording.entry(id.entry()).clone();
        let wrong = match () {
            () if run.bodies.get(id).is_some_and(|body| body != hash) => "has another body",
            () if run.recording.expiry(&entry) < clock => "has expired",
            () if is_erased(run, who, *id) && run.devices[who].has_right_clock() => "is erased",
            () => continue,
        };
        return Err(broken(run, "shown", who, &format!("shows, though it {wrong},"), &entry));
    }
    for id in Vec::from_iter(run.devices[who].readable.iter().copied()) {
        let entry = run.recording.entry(id.entry()).clone();
        let device = &run.devices[who];
        let is_over_at =
            |clock| run.recording.expiry(&entry) <= clock || device.is_beyond_keep(&entry, clock);
        let is_over = is_over_at(device.trusted_clock(now));
        if shown.contains_key(&id) && !is_over {
            continue;
        }
        if is_over_at(clock) && !is_over_at(now) {
            run.devices[who].hidden_by_clock.insert(id);
        }
        if is_over || may_lose_key(run, who, &entry) || has_other_reason(run, who, id, &entry) {
            run.devices[who].readable.remove(&id);
        } else if clock <= run.recording.expiry(&entry)
            && !run.devices[who].is_beyond_keep(&entry, clock)
        {
            return Err(broken(run, "lost", who, "has stopped showing", &entry));
        }
    }
    let device = &mut run.devices[who];
    let is_back = device.hidden_by_clock.extract_if(.., |id| shown.contains_key(id)).count() > 0;
    run.reached.mark(RareBranch::ReadAfterJump, is_back);
    device.readable.extend(shown.keys());
    device.consumer.due.extend(shown.keys());
    Ok(())
}

/// Checks the members among machines that have just been linked until they came to rest.
pub(super) async fn check_at_rest(run: &mut Run, present: &[MachineNo]) -> Outcome {
    let sound =
        Vec::from_iter(present.iter().copied().filter(|&it| run.devices[it].has_right_clock()));
    for &who in &sound {
        if !run.devices[who].is_member() {
            continue;
        }
        let sources = Vec::from_iter(sound.iter().copied().filter(|&it| serves(run, it, who)));
        for entry in run.recording.messages.clone() {
            for id in entry.message_ids() {
                check_one(run, who, &sources, id, &entry).await?;
            }
        }
    }
    present.iter().for_each(|&who| run.devices[who].was_away_for = 0);
    Ok(())
}

/// Whether a machine has held an `erase` that names a message, and that shows there.
pub(super) fn is_erased(run: &mut Run, who: MachineNo, id: MessageId) -> bool {
    let Run { recording, rules, devices, .. } = run;
    let device = &devices[who];
    let mut held =
        recording.erasures_of(id).iter().filter(|it| device.arrived.contains_key(&it.id()));
    held.any(|erase| rules.shows(recording, device, erase))
}

pub(super) fn broken(
    run: &Run,
    kind: &'static str,
    who: MachineNo,
    does: &str,
    entry: &Entry,
) -> Broken {
    let header = entry.header();
    let author = (0..run.devices.len()).find(|&it| run.world.id(it) == header.author);
    let (author, seq, what) = (author.map_or('?', name), header.seq, header.kind);
    let age = (run.now() as f64 - header.time as f64) / DAY as f64;
    Broken::new(kind, format!("{} {does} {author}'s {what} {seq}, {age:.2} days old", name(who)))
}

/// A node that doubts its clock destroys nothing, so it may do that for only a week after it has had a cause.
fn check_clock_fault(run: &mut Run, who: MachineNo) -> Outcome {
    let device = &run.devices[who];
    run.reached.mark(RareBranch::ClockOff, device.is_clock_off());
    let cause = run.last_disagreement.max(device.clock_set_at);
    if device.is_clock_off() && cause + 7 * DAY + 2 * TOLERANCE < run.now() {
        return Err(Broken::new("clock", format!("{} doubts its clock for no reason", name(who))));
    }
    Ok(())
}

fn note_report(device: &mut Device, report: Report, now: u64) {
    if report.is_clock_off || device.is_clock_off() {
        device.steady_since = now;
    }
    if device.report.as_ref().is_none_or(|last| last.status.keep != report.status.keep) {
        device.keeps_since = now;
    }
    let is_out = report.status.role.is_some() && !report.status.is_member();
    device.out_since = is_out.then(|| device.out_since.unwrap_or(now));
    device.report = Some(report);
}

/// Whether a node may have erased the key of a message for good. Either the epoch closes too far ahead by its
/// clock, or it has less than a period left, and had expired by a clock that has since been set back.
fn may_lose_key(run: &Run, who: MachineNo, entry: &Entry) -> bool {
    let device = &run.devices[who];
    let clock = device.clock(run.now());
    run.recording.lifetime(entry).is_some_and(|lifetime| {
        let period = period_of(retention_of(lifetime));
        lifetime.closes > clock + 2 * period
            || lifetime.expires <= device.furthest_clock.min(clock + period)
    })
}

/// Whether an erasure or an exclusion explains why a node does not show a message.
fn has_other_reason(run: &mut Run, who: MachineNo, id: MessageId, entry: &Entry) -> bool {
    let device = &run.devices[who];
    run.recording.erasures_of(id).iter().any(|erase| device.arrived.contains_key(&erase.id()))
        || !run.rules.shows(&run.recording, device, entry)
}

/// Whether one machine passes entries on to a member, which takes them.
fn serves(run: &Run, source: MachineNo, member: MachineNo) -> bool {
    let counts = |at: MachineNo, who| {
        let report = run.devices[at].report.as_ref();
        report.is_some_and(|report| report.members.contains(&run.world.id(who)))
    };
    counts(source, member) && (source >= run.setup.peers || counts(member, source))
}

async fn check_one(
    run: &mut Run,
    who: MachineNo,
    sources: &[MachineNo],
    id: MessageId,
    entry: &Entry,
) -> Outcome {
    let later = run.now() + 2 * TOLERANCE;
    if run.recording.expiry(entry) <= later {
        return Ok(());
    }
    if run.devices[who].shows(id) {
        note_reading(run, who, entry);
        for erase in run.recording.erasures_of(id) {
            let is_there = sources.iter().any(|&it| run.devices[it].has_payload(erase.id()));
            if is_there && run.rules.shows(&run.recording, &run.devices[who], erase) {
                return Err(broken(run, "shown", who, "has not heard of the erasing of", entry));
            }
        }
        return Ok(());
    }
    let has_it =
        |device: &Device| device.has_payload(entry.id()) && !device.is_beyond_keep(entry, later);
    if run.devices[who].is_beyond_keep(entry, later)
        || !sources.iter().any(|&it| has_it(&run.devices[it]))
        || sources.iter().any(|&it| is_erased(run, it, id))
        || may_lose_key(run, who, entry)
    {
        return Ok(());
    }
    let mut has_key = false;
    for &source in sources {
        let Some(group) = run.group_on(source).await else { continue };
        has_key |= group.read_key(epoch_of(entry), "").await.is_ok();
    }
    let verdict = has_key.then(|| run.rules.judge(&run.recording, &run.devices[who], entry));
    if verdict.is_some_and(|it| it.shows && it.entitled.contains(&run.world.id(who))) {
        let lacks = if run.devices[who].has_payload(entry.id()) { "cannot read" } else { "lacks" };
        return Err(broken(run, "lost", who, &format!("is at rest, and {lacks}"), entry));
    }
    Ok(())
}

fn note_reading(run: &mut Run, who: MachineNo, entry: &Entry) {
    let (device, reached) = (&run.devices[who], &mut run.reached);
    if run.recording.lifetime(entry).is_none() {
        let is_earlier = |it: &&_| Entry::header(it).time < entry.header().time;
        let mut earlier = run.recording.messages.iter().map(|it| &**it).filter(is_earlier);
        reached
            .mark(RareBranch::RetentionOff, earlier.any(|it| run.recording.lifetime(it).is_some()));
    } else if entry.header().author != run.world.id(who) {
        let joined = device.arrived.values().min().copied().unwrap_or(0);
        reached.mark(RareBranch::ReadAfterWeeks, device.was_away_for > 14 * DAY);
        reached.mark(RareBranch::ReadAfterStale, device.was_away_for > 37 * DAY);
        reached.mark(RareBranch::ReadByNewcomer, entry.header().time + DAY < joined);
        reached.mark(RareBranch::ReadAfterRestore, device.has_restored);
    }
}
