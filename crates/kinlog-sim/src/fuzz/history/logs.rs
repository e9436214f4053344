//! Checks what each log gains and loses.
//!
//! A node drops a payload only for a reason: its time is up, it is erased, or it is beyond `keep`. It then
//! does not fetch it again. And once there is such a reason, the payload goes: at once if the node is told to
//! compact, and otherwise within a period. For example, of five messages in a row that have expired, a
//! compaction may leave nothing but the header of the fifth.

use std::collections::BTreeMap;
use std::sync::Arc;

use kinlog_core::entry::{Body, Kind, KnownExtension};
use kinlog_core::retention::{DAY, HOUR};
use kinlog_core::{Entry, EntryId};

use super::bounds;
use super::messages::{broken, is_erased};
use super::rare::RareBranch;
use super::run::Run;
use crate::disk::VirtualDisk;
use crate::fuzz::leaks::find_any;
use crate::fuzz::story::{MachineNo, name};
use crate::fuzz::{Broken, Outcome};

/// A log with less garbage than this is compacted only to destroy something.
const LEAST_GARBAGE: usize = 256 << 10;

type Held = BTreeMap<EntryId, Arc<Entry>>;

/// Records the entries that have been written since the last call, and checks how each log has changed.
pub(super) fn check(run: &mut Run) -> Outcome {
    record(run)?;
    for who in 0..run.devices.len() {
        let disk = run.world.machines[who].disk.clone();
        compare(run, who, &disk)?;
    }
    Ok(())
}

/// The same, for a machine that has been killed, and whose next node will find `next`.
pub(super) fn check_before_restart(
    run: &mut Run,
    who: MachineNo,
    next: &VirtualDisk,
    has_old_log: bool,
) -> Outcome {
    check(run)?;
    let (now, device) = (run.now(), &mut run.devices[who]);
    (device.entries_seen, device.replacements_seen, device.log_bytes) = (0, 0, 0);
    if has_old_log {
        device.held.clear();
        device.stored.clear();
        device.acts.clear();
        let kept = held_on(next);
        device.arrived =
            kept.values().filter(|it| !it.is_stub()).map(|it| (it.id(), now)).collect();
        (device.report, device.out_since) = (None, None);
    }
    compare(run, who, next)
}

/// Compacts, and searches the bytes of the new log for all that should have gone.
pub(super) async fn compact(run: &mut Run, who: MachineNo) -> Outcome {
    // The call vouches for the clock.
    run.devices[who].jump = None;
    run.compacting = Some(who);
    let compacted = run.world.node(who).compact().await;
    let compacted = run.tolerate(who, compacted)?;
    run.check().await?;
    run.compacting = None;
    let device = &run.devices[who];
    if compacted.is_none() || !device.has_right_clock() || device.steady_since + HOUR > run.now() {
        return Ok(());
    }
    let clock = device.clock(run.now()) - 1000;
    let mut gone: Vec<(Arc<Entry>, &str, Vec<u8>)> = Vec::new();
    for entry in run.recording.messages.clone() {
        let Body::Message(text) = entry.body() else { continue };
        let is_expired = run.recording.expiry(&entry) < clock;
        let is_own = entry.header().author == run.world.id(who);
        let is_old = run.devices[who].is_beyond_keep(&entry, clock);
        if is_expired
            || (is_old && !is_own)
            || entry.message_ids().all(|id| is_erased(run, who, id))
        {
            gone.push((entry.clone(), "payload", text.encrypted[..16].to_vec()));
        }
        run.reached.mark(
            RareBranch::UnconfirmedKept,
            is_old && is_own && run.devices[who].has_payload(entry.id()),
        );
        if is_expired
            && is_inside_run(run, who, &entry, clock)
            && !ends_a_run(run, who, &entry, clock)
        {
            gone.push((entry.clone(), "header", entry.header().payload_hash.to_vec()));
        }
    }
    let disk = &run.world.machines[who].disk;
    let folder = [disk.written(), disk.draft_bytes().unwrap_or_default()].concat();
    match find_any(&folder, gone.iter().map(|(_, _, bytes)| &bytes[..])) {
        Some(at) => {
            let (entry, part, _) = &gone[at];
            Err(broken(
                run,
                "kept",
                who,
                &format!("has compacted, and still has the {part} of"),
                entry,
            ))
        }
        None => Ok(()),
    }
}

/// Checks that a node which has kept running has by itself dropped what expired a period ago, or was erased
/// a day ago.
pub(super) fn check_background(run: &mut Run, who: MachineNo) -> Outcome {
    let (now, period) = (run.now(), run.recording.longest_period());
    let held = run.devices[who].held.values().filter(|it| matches!(it.body(), Body::Message(_)));
    for entry in Vec::from_iter(held.cloned()) {
        let device = &run.devices[who];
        let expiry = run.recording.expiry(&entry);
        let is_spared = device.is_clock_off() && expiry < device.clock(now);
        run.reached.mark(RareBranch::SparedByClock, is_spared);
        let since = device.steady_since.max(device.arrived[&entry.id()]);
        let expired =
            Some(since.max(expiry.saturating_add_signed(-device.skew)).saturating_add(period));
        let arrival = |erase: &Arc<Entry>| device.arrived.get(&erase.id()).copied();
        let erasures = entry.message_ids().flat_map(|id| run.recording.erasures_of(id));
        let last_act = device.acts.iter().map(|id| device.arrived[id]).max().unwrap_or(0);
        let erased = erasures.filter_map(arrival).max().map(|at| at.max(since).max(last_act) + DAY);
        let is_late = |due: Option<u64>| due.is_some_and(|due| due < now - DAY - HOUR);
        if is_late(expired)
            || is_late(erased) && entry.message_ids().all(|id| is_erased(run, who, id))
        {
            return Err(broken(run, "kept", who, "has not by itself dropped", &entry));
        }
    }
    Ok(())
}

/// An entry is recorded from its author's disk, which has it first.
fn record(run: &mut Run) -> Outcome {
    let mut new = Vec::new();
    for (who, machine) in run.world.machines.iter().enumerate() {
        let written = machine.disk.entries_written_after(run.devices[who].entries_seen);
        let is_new = |it: &Arc<Entry>| {
            it.header().author == machine.node.id() && run.recording.get(it.id()).is_none()
        };
        new.extend(written.into_iter().filter(is_new).map(|entry| (who, entry)));
    }
    // Within one step, machines may have written on each other's entries.
    while !new.is_empty() {
        let is_ready = |(_, entry): &(MachineNo, Arc<Entry>)| {
            let mut past = entry.header().membership_deps().chain(entry.header().prev);
            past.all(|id| run.recording.get(id).is_some())
        };
        let at = new.iter().position(is_ready).expect("each entry's past has been written");
        let (who, entry) = new.remove(at);
        run.recording.add(&entry);
        bounds::count(run, who, &entry)?;
    }
    run.reached.mark(RareBranch::RetentionChanged, run.recording.retentions().len() > 1);
    Ok(())
}

fn held_on(disk: &VirtualDisk) -> Held {
    let (stubs, whole): (Vec<_>, Vec<_>) =
        disk.durable_entries(0).into_iter().partition(|entry| entry.is_stub());
    stubs.into_iter().chain(whole).map(|entry| (entry.id(), entry)).collect()
}

/// Checks a disk against what the machine held at the last check, and has stored since.
fn compare(run: &mut Run, who: MachineNo, disk: &VirtualDisk) -> Outcome {
    let (now, device) = (run.now(), &mut run.devices[who]);
    let written = disk.entries_written_after(device.entries_seen);
    let compactions = disk.replacements() - device.replacements_seen;
    let log_bytes = std::mem::replace(&mut device.log_bytes, disk.durable_len());
    if compactions == 0 && written.is_empty() && log_bytes == device.log_bytes {
        return Ok(());
    }
    device.entries_seen += written.len();
    device.replacements_seen += compactions;
    device.has_compacted |= compactions > 0;
    let mut before = std::mem::replace(&mut device.held, held_on(disk));
    for entry in written.into_iter().filter(|it| disk.is_durable(it.id()) == Some(true)) {
        if entry.is_stub() && compactions > 0 {
            run.devices[who].stored.remove(&(entry.id(), true));
        }
        check_stored(run, who, &entry)?;
        if !entry.is_stub() || !before.contains_key(&entry.id()) {
            before.insert(entry.id(), entry);
        }
    }
    let device = &mut run.devices[who];
    for entry in device.held.values().chain(before.values()).filter(|it| !it.is_stub()) {
        device.arrived.entry(entry.id()).or_insert(now);
        let kind = entry.header().kind;
        let is_act = !entry.is_message() && !kind.is_about_keys() && kind != Kind::MERGE;
        // An exclusion can withdraw an `erase`, whose messages are then wanted again.
        if is_act && device.acts.insert(entry.id()) && kind == Kind::EXCLUDE_MEMBER {
            device.stored.clear();
        }
    }
    let is_kept =
        |it: &Entry| device.held.get(&it.id()).is_some_and(|now| now.is_stub() <= it.is_stub());
    let dropped = Vec::from_iter(before.into_values().filter(|entry| !is_kept(entry)));
    // A peer that is behind may announce a stub again, which is then taken again.
    device.stored.retain(|(id, is_stub)| !is_stub || device.held.contains_key(id));
    dropped
        .iter()
        .filter(|it| !it.is_stub())
        .try_for_each(|entry| check_dropped(run, who, entry))?;
    if run.compacting != Some(who) && compactions > 0 {
        run.reached.mark(RareBranch::Background, true);
        let has_freed = dropped.iter().any(|entry| !entry.is_stub());
        run.devices[who].needless_compactions += if has_freed { 0 } else { compactions };
        // A payload and its header may go at different times.
        // An `erase` may name what was never held, or may have been withdrawn since.
        let erasures = run.recording.entries.iter().filter(|it| it.header().kind == Kind::ERASE);
        if compactions
            > 2 * dropped.len() + erasures.count() + usize::from(log_bytes > LEAST_GARBAGE)
        {
            let what = format!("{} compacts, and frees nothing", name(who));
            return Err(Broken::new("silence", what));
        }
    }
    Ok(())
}

fn check_stored(run: &mut Run, who: MachineNo, entry: &Entry) -> Outcome {
    let device = &mut run.devices[who];
    run.reached.mark(RareBranch::GapTaken, entry.is_stub());
    let is_again = !entry.is_stub() && device.arrived.contains_key(&entry.id());
    run.reached
        .mark(RareBranch::FetchedAgain, is_again && device.keeps_since > device.steady_since);
    if entry.is_message() && !device.stored.insert((entry.id(), entry.is_stub())) {
        let part = if entry.is_stub() { "stub" } else { "payload" };
        return Err(broken(
            run,
            "silence",
            who,
            &format!("has fetched again the {part} of"),
            entry,
        ));
    }
    Ok(())
}

fn check_dropped(run: &mut Run, who: MachineNo, entry: &Entry) -> Outcome {
    let device = &run.devices[who];
    let clock = device.trusted_clock(run.now());
    if !entry.is_message() {
        return Err(broken(run, "lost", who, "has dropped", entry));
    }
    if run.recording.expiry(entry) <= clock {
        run.reached.mark(RareBranch::Expired, true);
        return Ok(());
    }
    let is_named = |id| {
        run.recording.erasures_of(id).iter().any(|erase| device.arrived.contains_key(&erase.id()))
    };
    if entry.message_ids().all(is_named) {
        run.reached.mark(RareBranch::ErasedOnReplica, who >= run.setup.peers);
        return Ok(());
    }
    // The other machine's latest entries may not have been checked yet.
    let has_held = |other: MachineNo| {
        let new = run.world.machines[other].disk.entries_written_after(0);
        run.devices[other].arrived.contains_key(&entry.id())
            || new.iter().any(|it| it.id() == entry.id() && !it.is_stub())
    };
    let is_passed_on = entry.header().author != run.world.id(who)
        || (0..run.devices.len()).any(|it| it != who && has_held(it))
        || run.devices.iter().any(|it| it.has_restored);
    if device.is_beyond_keep(entry, clock) && is_passed_on {
        run.reached.mark(RareBranch::DroppedByKeep, true);
        return Ok(());
    }
    Err(broken(run, "lost", who, "has for no reason dropped", entry))
}

/// Whether a machine holds a later entry of the same log, and all up to that one have expired.
fn is_inside_run(run: &Run, who: MachineNo, entry: &Entry, clock: u64) -> bool {
    let follows = |next: &&Arc<Entry>| next.is_message() && next.header().prev == Some(entry.id());
    let mut next = run.recording.entries.iter().filter(follows);
    next.any(|next| {
        run.recording.expiry(next) < clock
            && (run.devices[who].held.contains_key(&next.id())
                || is_inside_run(run, who, next, clock))
    })
}

/// Whether an entry's header may stay, though a later one has expired too. A cut or a `Since` names it, a fork
/// from it has not expired, or it is the last before a gap.
fn ends_a_run(run: &Run, who: MachineNo, entry: &Entry, clock: u64) -> bool {
    let held = &run.devices[who].held;
    let is_before_gap = entry.header().prev.is_some_and(|prev| held.contains_key(&prev))
        && held.values().all(|next| next.header().prev != Some(entry.id()));
    is_before_gap
        || run.recording.entries.iter().any(|later| match later.body() {
            Body::ExcludeMember(list) => {
                list.iter().flat_map(|it| &it.cut).any(|cut| cut.contains(&entry.tip()))
            }
            _ if !later.is_message() => false,
            _ => {
                KnownExtension::Since.read(&later.header().extensions) == Some(entry.tip())
                    || later.header().prev == Some(entry.id())
                        && run.recording.expiry(later) >= clock
            }
        })
}
