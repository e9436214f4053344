//! The membership entries that a retention adds to a group, in the simulator.
//!
//! Every member is a real node with its watcher on, and is always linked to the first. Without a retention
//! such a group writes no membership entry at all, so all that it writes here is the retention's cost.

use std::time::Duration;

use kinlog::{GroupId, GroupOptions};
use kinlog_sim::world::World;
use rand::RngExt;

use crate::table::Figure;
use crate::{Result, history};

const DAY: Duration = Duration::from_secs(24 * 3600);
const RETENTION_DAYS: u32 = 30;
/// A period is a week with that retention. These are whole periods, so each is counted once.
const WARM_UP_DAYS: u32 = 14;
const MEASURED_DAYS: u32 = 28;
const MONTH_DAYS: f64 = 30.0;
/// How long the nodes run each day, which is enough for a watcher's timeouts. The rest is skipped.
const AWAKE: Duration = Duration::from_secs(120);
const HUB: usize = 0;

struct Calendar<'a> {
    world: &'a mut World,
    group: GroupId,
    day: u32,
}

pub(crate) fn measure(members: usize) -> Result<Vec<Figure>> {
    World::run(1, async |world| {
        let all = world.add_friends(members, |settings| settings.watcher(true)).await;
        let options = GroupOptions::new().retention(RETENTION_DAYS * DAY);
        let group = world.node(HUB).create_group_with("team", options).await?;
        group.add(all.clone().skip(1).map(|at| world.id(at))).await?;
        for at in all.skip(1) {
            world.connect(at, HUB).await;
        }
        world.pass(AWAKE).await;

        let mut calendar = Calendar { world, group: group.id(), day: 0 };
        let mut figures = Vec::new();
        for (is_active, kind) in [(true, "An active"), (false, "An idle")] {
            calendar.pass(WARM_UP_DAYS, is_active).await?;
            let before = calendar.membership()?;
            calendar.pass(MEASURED_DAYS, is_active).await?;
            let after = calendar.membership()?;
            let [entries, bytes] = [after.0 - before.0, after.1 - before.1]
                .map(|count| count as f64 * MONTH_DAYS / f64::from(MEASURED_DAYS) / members as f64);
            figures.push(Figure::without_target(
                format!("{kind} group of {members} with a retention, a member and a month"),
                format!("{bytes:.0} bytes in {entries:.1} entries"),
            ));
        }
        Ok(figures)
    })
}

impl Calendar<'_> {
    /// On each day that the group `is_active`, one member writes a message, and all must be able to read it.
    async fn pass(&mut self, days: u32, is_active: bool) -> Result<()> {
        let Self { world, group, day } = self;
        for _ in 0..days {
            *day += 1;
            let skipped = (*day * (DAY - AWAKE)).as_millis() as i64;
            world.machines.iter().for_each(|machine| machine.set_clock_skew(skipped));
            world.pass(AWAKE / 2).await;
            let author = world.rng.random_range(0..world.machines.len());
            let mut written = None;
            if is_active {
                let body = history::message(*day as usize);
                written = Some(world.group(author, *group).await.publish(body).await?);
            }
            world.pass(AWAKE / 2).await;
            for (at, id) in (0..world.machines.len()).filter_map(|at| Some((at, written?))) {
                world.group(at, *group).await.message(id).await?;
            }
        }
        Ok(())
    }

    /// How many membership entries the group has, and how many bytes they take.
    fn membership(&self) -> Result<(usize, usize)> {
        let mut entries = self.world.machines[HUB].disk.entries()?;
        entries.retain(|entry| !entry.is_message());
        Ok((entries.len(), entries.iter().map(|entry| entry.bytes().len()).sum()))
    }
}
