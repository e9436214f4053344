//! The steps of a story that make links slow, and the check that an exclusion still arrives in time.
//!
//! For example, an admin with 400 kB to send at 256 kbit/s excludes someone. The backlog needs 12 s, and
//! every member that the admin has a sound link to must hold the exclusion within 5 s.

use std::time::Duration;

use kinlog::{EntryId, GroupId, PeerState};
use kinlog_core::entry::Kind;

use super::rare::RareBranch;
use super::run::Run;
use super::story::{MachineNo, Step, name};
use super::verbs::Verb;
use super::{Broken, Outcome};
use crate::world::World;

const BYTES_PER_SECOND: usize = 256_000 / 8;
const QUEUE_BYTES: usize = 1 << 20;
const EXCLUSION_WITHIN: Duration = Duration::from_secs(5);
/// In this time a backlog fills its window, and a link that has lost a frame ends.
const WARM_UP: Duration = Duration::from_secs(4);
const POLL_EVERY: Duration = Duration::from_millis(250);

/// What was sent at the old rate arrives first. Nothing can overtake it, so the bound would not hold.
pub(super) async fn slow_down(world: &World, who: MachineNo) {
    world.pass(Duration::from_secs(2)).await;
    for other in 0..world.machines.len() {
        world.net.set_both(who, other, |faults| {
            (faults.bytes_per_second, faults.queue_bytes) =
                (Some(BYTES_PER_SECOND), Some(QUEUE_BYTES));
        });
    }
}

/// Afterwards the machine's routes are no longer partitioned, whatever they were before.
pub(super) async fn interrupt(world: &World, who: MachineNo, millis: u32) {
    for (is_out, millis) in [(true, millis), (false, 0)] {
        for other in 0..world.machines.len() {
            world.net.set_both(who, other, |it| (it.stalled, it.partitioned) = (is_out, is_out));
        }
        world.pass(Duration::from_millis(millis.into())).await;
    }
}

pub(super) async fn exclude_in_time(run: &mut Run, step: Step) -> Outcome {
    let admin = step.who;
    let Some(group) = run.oracle.numbered(step.group) else { return Ok(()) };
    run.world.pass(WARM_UP).await;
    let mut waiting = Vec::new();
    for member in (0..run.setup.machines()).filter(|&it| it != admin && it != step.other) {
        if run.old_releases.is_empty() && is_sound(run, group, admin, member).await {
            waiting.push(member);
        }
    }
    let disk = run.world.machines[admin].disk.clone();
    let before = disk.durable_entries(0).len();
    let outcome = run.call(Step { verb: Verb::Exclude, ..step }).await;
    run.tolerate(admin, outcome)?;
    let own = |author| author == run.world.id(admin);
    let Some(exclusion) = disk
        .durable_entries(before)
        .into_iter()
        .find(|entry| entry.header().kind == Kind::EXCLUDE_MEMBER && own(entry.header().author))
    else {
        return Ok(());
    };

    let deadline = run.world.net.now() + EXCLUSION_WITHIN;
    while let Some(&member) = waiting.last() {
        if holds(run, member, exclusion.id()) {
            let earlier = disk.durable_entries(0).into_iter().take(before);
            let large = Vec::from_iter(earlier.filter(|entry| entry.bytes().len() > 4000));
            let overtook = large.iter().any(|entry| !holds(run, member, entry.id()));
            run.oracle.reached.mark(RareBranch::Overtaking, overtook);
        } else if run.world.net.now() < deadline {
            run.world.pass(POLL_EVERY).await;
            continue;
        } else if is_sound(run, group, admin, member).await {
            let (admin, member) = (name(admin), name(member));
            let what =
                format!("{admin}'s exclusion has not reached {member} in {EXCLUSION_WITHIN:?}");
            return Err(Broken::new("urgency", what));
        }
        waiting.pop();
    }
    Ok(())
}

fn holds(run: &Run, who: MachineNo, entry: EntryId) -> bool {
    run.world.machines[who].disk.is_durable(entry) == Some(true)
}

/// Whether two machines are linked, serve each other, and have no fault but a low rate.
async fn is_sound(run: &Run, group: GroupId, a: MachineNo, b: MachineNo) -> bool {
    for (from, to) in [(a, b), (b, a)] {
        let (route, disk) = (run.world.net.faults(from, to), &run.world.machines[from].disk);
        if route.partitioned || route.lose > 0.0 || disk.has_failed() || disk.has_faults_ahead() {
            return false;
        }
        let peer = run.world.peer(from, group, to).await;
        if peer.is_none_or(|peer| peer.state != PeerState::Connected) {
            return false;
        }
    }
    true
}
