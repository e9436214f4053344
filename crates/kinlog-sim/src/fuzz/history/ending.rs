//! The end of every run: all faults stop, the group goes idle until all has expired, and then wakes again.

use kinlog_core::entry::Kind;
use kinlog_core::retention::{DAY, HOUR};

use super::run::Run;
use super::{bounds, calls, consumer, logs, meetings, theft};
use crate::fuzz::story::name;
use crate::fuzz::{Broken, Outcome};

/// This is long enough for every device key to be stale.
const LONG_SILENCE: u64 = 40 * DAY;

pub(super) async fn play(run: &mut Run) -> Outcome {
    let machines = 0..run.devices.len();
    for who in machines.clone() {
        run.world.machines[who].disk.cancel_faults();
        run.set_clock(who, 0);
        run.bring_back(who).await?;
    }
    meetings::gather(run).await?;
    run.wait(HOUR).await;
    meetings::gather(run).await?;
    check_health(run)?;
    for who in machines.clone() {
        consumer::read(run, who, u32::MAX, true).await?;
    }

    bounds::idle(run).await?;
    let longest = run.recording.retentions().pop_last().unwrap_or(0);
    bounds::stay_silent(run, LONG_SILENCE.max(longest + 7 * DAY)).await?;
    for who in machines.clone() {
        theft::rob(run, who)?;
        logs::compact(run, who).await?;
    }
    stay_compact(run).await?;

    for who in 0..run.setup.peers {
        run.reopen(who).await?;
        calls::publish(run, who, 1, 20).await?;
        run.check().await?;
        meetings::meet(run, who, (who + 1) % run.setup.peers).await?;
    }
    meetings::gather(run).await?;
    for who in machines {
        consumer::read(run, who, u32::MAX, true).await?;
    }
    consumer::rebuild(run, 0).await?;
    run.reopen(0).await?;
    calls::publish(run, 0, 1, 20).await?;
    run.check().await
}

/// Checks that peers do not hand each other what they would then compact away.
async fn stay_compact(run: &mut Run) -> Outcome {
    run.devices.iter_mut().for_each(|device| device.needless_compactions = 0);
    meetings::gather(run).await?;
    run.wait(run.recording.longest_period() + DAY).await;
    run.check().await?;
    match run.devices.iter().position(|device| device.needless_compactions > 0) {
        Some(who) => Err(Broken::new("silence", format!("{} goes on compacting", name(who)))),
        None => Ok(()),
    }
}

/// Checks that no member goes on reporting a fault whose cause has gone.
fn check_health(run: &Run) -> Outcome {
    let is_whole = !run.may_lack_entries && !run.recording.has(Kind::EXCLUDE_MEMBER);
    for (who, device) in run.devices.iter().enumerate().filter(|(_, it)| it.is_member()) {
        let missing = device.report.as_ref().map_or(0, |report| report.status.missing_entries);
        let what = match () {
            () if device.is_clock_off() => "that its clock is off, though all clocks are right",
            () if is_whole && missing > 0 => "missing entries, though nothing was lost",
            () => continue,
        };
        return Err(Broken::new("rest", format!("{} reports {what}", name(who))));
    }
    Ok(())
}
