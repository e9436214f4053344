//! The steps in which entries travel: a sync, a bundle, a join, and a gathering of all who are present.

use std::io::Cursor;
use std::time::Duration;

use kinlog::{Error, ExportOptions, InviteOptions, JoinOptions, Retry, seams};
use kinlog_core::retention::DAY;

use super::device::TOLERANCE;
use super::rare::RareBranch;
use super::run::{Run, WATCHER_HIGH};
use super::{bounds, messages};
use crate::fuzz::story::MachineNo;
use crate::fuzz::{Broken, Outcome};

/// Links that have not come to rest after this many of the watchers' timeouts never will.
const MOST_ROUNDS: usize = 30;
/// How often a gathering starts again, after a crash or to let a reset's back-off pass.
const MOST_ATTEMPTS: usize = 12;
const LONGEST_BACKOFF: Duration = Duration::from_secs(3601);

pub(super) async fn meet(run: &mut Run, who: MachineNo, other: MachineNo) -> Outcome {
    if can_meet(run, who, other) {
        let synced = run.world.node(who).sync(&run.world.address(other)).await;
        run.tolerate(who, synced)?;
    }
    Ok(())
}

pub(super) async fn send_bundle(run: &mut Run, who: MachineNo, other: MachineNo) -> Outcome {
    let Some(group) = run.group_on(who).await else { return Ok(()) };
    if !can_meet(run, who, other) {
        return Ok(());
    }
    let options = ExportOptions::new().for_peer(run.world.id(other));
    let bundle = match group.export(Vec::new(), options).await {
        Err(Error::Stranger(_)) => return Ok(()),
        exported => run.tolerate(who, exported)?,
    };
    let Some((bundle, _)) = bundle else { return Ok(()) };
    let disk = run.world.machines[other].disk.clone();
    let before = disk.entries_written();
    let imported = run.world.node(other).import(Cursor::new(bundle)).await;
    let has_stub = disk.entries_written_after(before).iter().any(|entry| entry.is_stub());
    run.reached.mark(RareBranch::GapInBundle, has_stub);
    run.tolerate(other, imported).map(drop)
}

pub(super) async fn admit(run: &mut Run, who: MachineNo, other: MachineNo) -> Outcome {
    let Some(group) = run.group_on(who).await else { return Ok(()) };
    if !can_meet(run, who, other) || other >= run.setup.peers {
        return Ok(());
    }
    bounds::disturb(run);
    let invited = group.invite(InviteOptions::new()).await;
    let Some(token) = run.tolerate(who, invited)? else { return Ok(()) };
    // The token may name other members, and none who is away must be reached.
    let world = &run.world;
    let isolate = |is_apart| {
        for third in (0..world.machines.len()).filter(|&third| third != who) {
            world.net.set_both(other, third, |faults| faults.partitioned = is_apart);
        }
    };
    isolate(true);
    let options = JoinOptions::new().peer(world.address(who));
    let joined = world.node(other).join_with(&token, options).await;
    let hung_up = world.node(other).disconnect(world.id(who)).await;
    isolate(false);
    run.tolerate(other, hung_up)?;
    // Either may know of an exclusion that the other has not heard of.
    if !matches!(joined, Err(Error::Token(_))) && run.tolerate(other, joined)?.is_some() {
        let is_expiring = group.status().await.is_ok_and(|status| status.retention.is_some());
        run.reached.mark(RareBranch::JoinedByToken, is_expiring);
    }
    Ok(())
}

/// Links all who are present until nothing more is written, and checks that they then show the same.
pub(super) async fn gather(run: &mut Run) -> Outcome {
    let present = Vec::from_iter((0..run.devices.len()).filter(|&it| run.devices[it].is_present()));
    let pairs = present.iter().flat_map(|&a| present.iter().map(move |&b| (a, b)));
    let pairs = Vec::from_iter(pairs.filter(|(a, b)| a < b));
    for _ in 0..MOST_ATTEMPTS {
        pairs.iter().for_each(|&(from, to)| _ = can_meet(run, from, to));
        // A call fails only on a machine that has died, and then the gathering starts again.
        for &(from, to) in &pairs {
            let _ =
                run.world.node(from).connect_with(run.world.address(to), Retry::at_most(3)).await;
        }
        come_to_rest(run).await?;
        for &(from, to) in &pairs {
            let _ = run.world.node(from).disconnect(run.world.id(to)).await;
        }
        run.wait(1).await;
        let has_crash = run.dead_machine().is_some();
        run.check().await?;
        let mut backoff = None;
        for &who in &present {
            let wait = seams::next_repair(run.world.node(who)).await.ok().flatten();
            backoff = backoff.max(wait.filter(|&wait| wait <= LONGEST_BACKOFF));
        }
        match backoff {
            Some(wait) => run.world.pass(wait).await,
            None if has_crash => {}
            None => return messages::check_at_rest(run, &present).await,
        }
    }
    Err(Broken::new("rest", "a watcher always has more to do".into()))
}

async fn come_to_rest(run: &Run) -> Outcome {
    let activity = || {
        let written = run.world.machines.iter().map(|machine| machine.disk.entries_written());
        (written.sum::<usize>(), run.world.net.total().entries)
    };
    for _ in 0..MOST_ROUNDS {
        let before = activity();
        run.world.pass(2 * WATCHER_HIGH).await;
        if activity() == before {
            return Ok(());
        }
    }
    Err(Broken::new("rest", "linked nodes never stop writing or sending entries".into()))
}

/// Whether two machines can meet. If so, each may confirm or contradict the other's clock.
fn can_meet(run: &mut Run, who: MachineNo, other: MachineNo) -> bool {
    let can_meet = who != other && [who, other].iter().all(|&it| run.devices[it].is_present());
    if can_meet {
        (run.devices[who].jump, run.devices[other].jump) = (None, None);
        if run.devices[who].skew.abs_diff(run.devices[other].skew) > DAY - TOLERANCE {
            run.last_disagreement = run.now();
        }
    }
    can_meet
}
