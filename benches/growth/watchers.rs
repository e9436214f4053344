//! How many epochs the watchers start for one dangling exclusion, in the simulator.
//!
//! Each watcher is a real node with one link, to a hub, and a frame takes 100 ms on each link:
//! 200 ms from any watcher to any other. The hub is the admin. It excludes, and never repairs.
//!
//! A thousand nodes are too slow for the many trials that a small error needs. So the trials also
//! measure the *window*, from the first repair until the last watcher hears of it, and the same
//! mean is worked out from that and from many draws of the watchers' own timeouts.

use std::time::Duration;

use kinlog::seams::ENTRY_RECORD;
use kinlog::{EventOptions, EventType, Events, ExcludeOptions, Group, Identity, Node};
use kinlog_core::Timeouts;
use kinlog_sim::world::{VirtualDisk, World};
use kinlog_store::{MemoryIndex, Store};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::common::Result;
use crate::judged;

const HUB: usize = 0;
const LEG: Duration = Duration::from_millis(100);
/// Long enough for whatever is in flight to reach everyone.
const QUIET: Duration = Duration::from_secs(2);
const EPOCHS_TARGET: f64 = 1.2;
/// A world's history grows with each trial, so it is replaced after this many.
const WORLD_TRIALS: usize = 100;
/// How many timeouts are drawn for each row, by all its watchers together.
const DRAWS: usize = 50_000_000;

/// The measurements of one dangling exclusion.
struct Trial {
    epochs: usize,
    /// From the exclusion until the last watcher was settled.
    settled_after: Duration,
    /// From the first `epoch-init` until the last watcher held one, and so would start no other.
    window: Duration,
}

/// Prints a row for each number of watchers and of trials, and says whether the target was met.
pub(crate) fn report(crowds: &[(usize, usize)]) -> Result<bool> {
    print!("| Watchers | Trials | Settled after | At worst | New epochs | Window |");
    println!(" Drawn for that window | Drawn for 200 ms | Target |\n|{}", "--:|".repeat(9));
    let mut all_met = true;
    for &(watchers, count) in crowds {
        let mut trials = Vec::new();
        while trials.len() < count {
            let seed = trials.len() as u64;
            let some = WORLD_TRIALS.min(count - trials.len());
            trials.extend(World::run(seed, async |world| play(world, watchers, some).await)?);
        }
        let times = trials.iter().map(|trial| trial.settled_after.as_secs_f64());
        let time = mean(times.clone()).0;
        let worst = times.fold(0.0, f64::max);
        print!("| {watchers} | {count} | {time:.1} s | {worst:.1} s |");

        let window = trials.iter().map(|trial| trial.window).max().unwrap_or_default();
        let played = mean(trials.iter().map(|trial| trial.epochs as f64));
        let [drawn, direct] = [window, 2 * LEG].map(|window| draw(watchers, window, count));
        let met = [played.0, drawn.0].map(|mean| mean <= EPOCHS_TARGET);
        all_met &= met == [true; 2];
        let cell = |(mean, error): (f64, f64), met| judged(format!("{mean:.3} ± {error:.3}"), met);
        let played = cell(played, met[0]);
        let drawn = cell(drawn, met[1]);
        let direct = cell(direct, true);
        println!(" {played} | {window:?} | {drawn} | {direct} | {EPOCHS_TARGET} |");
    }
    println!("\nEach mean is given with its standard error.\n");
    Ok(all_met)
}

async fn play(world: &mut World, watchers: usize, trials: usize) -> Result<Vec<Trial>> {
    let group = gather(world, watchers).await?;
    let mut played = Vec::new();
    for _ in 0..trials {
        // Timeouts depend on the number of members, which this keeps the same in every trial.
        let victim = Identity::from_seed(world.rng.random()).id();
        group.add([victim]).await?;
        world.pass(QUIET).await;
        let keyed = subscribe(world, EventType::EpochChanged).await?;
        let settled = subscribe(world, EventType::Settled).await?;
        let before = group.status().await?.epochs;
        let start = world.net.now();
        group.exclude_with([victim], ExcludeOptions::new().defer(true)).await?;
        let heard = await_each(world, keyed).await?;
        let window = heard[watchers] - heard[HUB] + LEG;
        let settled_after = await_each(world, settled).await?[watchers] - start;
        world.pass(QUIET).await;
        played.push(Trial { epochs: group.status().await?.epochs - before, settled_after, window });
    }

    let agreed = group.status().await?.epoch;
    for at in 1..=watchers {
        let status = world.group(at, group.id()).await.status().await?;
        if !(status.settled && status.has_key && status.epoch == agreed) {
            return Err(format!("watcher {at} has not settled on the hub's epoch").into());
        }
    }
    Ok(played)
}

async fn subscribe(world: &World, to: EventType) -> Result<Vec<Events>> {
    let mut streams = Vec::new();
    for machine in &world.machines {
        streams.push(machine.node.events_with(EventOptions::new().from_now().types([to])).await?);
    }
    Ok(streams)
}

/// For each machine, the time by which it and all before it had reported an event.
async fn await_each(world: &World, streams: Vec<Events>) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for mut stream in streams {
        stream.next().await?.ok_or("a node has stopped")?;
        times.push(world.net.now());
    }
    Ok(times)
}

/// Starts the hub and its watchers, and returns the hub's view of their settled group.
async fn gather(world: &mut World, watchers: usize) -> Result<Group> {
    world.add(|settings| settings).await;
    let seeds: Vec<[u8; 32]> = (0..watchers).map(|_| world.rng.random()).collect();
    let group = world.node(HUB).create_group("watched").await?;
    group.add(seeds.iter().map(|&seed| Identity::from_seed(seed).id())).await?;
    let entries = world.machines[HUB].disk.entries()?;
    for seed in seeds {
        // Each watcher starts with the group in its log. Joining would make each one check every
        // other's key, which is slow.
        let disk = VirtualDisk::default();
        let index = Box::new(MemoryIndex::default());
        let mut store = Store::open(Box::new(disk.clone()), index, world.rng.random())?;
        for entry in &entries {
            store.stage(ENTRY_RECORD, entry.bytes());
        }
        store.commit()?;
        let at = world.start_on(disk, seed, Node::builder("")).await?;
        world.net.set_both(HUB, at, |faults| faults.delay = LEG);
        world.connect(at, HUB).await;
    }
    world.pass(2 * QUIET).await;
    Ok(group)
}

/// The mean number of watchers whose timers fall due within `window` of the first.
fn draw(watchers: usize, window: Duration, trials: usize) -> (f64, f64) {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let timeouts = Timeouts::default();
    let fired = (0..(DRAWS / watchers).min(20_000 * trials)).map(|_| {
        // The hub is a member too.
        let due = Vec::from_iter((0..watchers).map(|_| timeouts.draw(watchers + 1, rng.random())));
        let heard = due.iter().min().map_or(window, |&first| first + window);
        due.iter().filter(|&&due| due < heard).count() as f64
    });
    mean(Vec::from_iter(fired).into_iter())
}

/// The mean of some figures, and its standard error.
fn mean(figures: impl ExactSizeIterator<Item = f64> + Clone) -> (f64, f64) {
    let count = figures.len() as f64;
    let mean = figures.clone().sum::<f64>() / count;
    let variance = figures.map(|figure| (figure - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, (variance / count).sqrt())
}
