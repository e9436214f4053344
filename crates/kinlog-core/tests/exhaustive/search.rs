//! Visits every state within the bounds, those with the fewest calls first.
//!
//! One move has a device receive any entries that it can, make a call, and stop after any of the call's
//! entries. Deliveries are no moves of their own, since what a device holds matters only when it writes,
//! and the judge checks every view that it could have in between.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use crate::bounds::{Bounds, Call};
use crate::device::{Cast, Device};
use crate::promises::{Judge, Tally};
use crate::view::{Fingerprint, Part, View};

/// Progress is reported after each so many states.
const REPORT_EVERY: usize = 5_000;

#[derive(Clone)]
struct State {
    /// All that has been written, in that order.
    world: View,
    devices: Vec<Device>,
    /// What each device held after its last call.
    held: Vec<Part>,
    trace: Vec<Move>,
}

#[derive(Clone, Copy)]
struct Move {
    device: Device,
    view: Part,
    call: Call,
    /// How many entries it wrote, and how many the whole call has.
    wrote: [usize; 2],
}

struct Search<'a> {
    cast: Cast<'a>,
    judge: Judge,
    /// The entries that all hold from the start.
    start: Part,
    visited: HashSet<Vec<(Fingerprint, bool)>>,
    /// What a call writes on a view. The order of arrival can change which nodes a writer picks.
    outcomes: HashMap<(Device, Fingerprint, Call), Rc<[View]>>,
}

/// Returns what the search has come across, or a trace to a broken promise with as few calls as any.
pub(crate) fn run(bounds: &Bounds) -> Result<Tally, String> {
    let mut cast = Cast::new(bounds);
    let world = cast.found();
    let start = world.whole();
    let devices = (0..bounds.devices).map(|who| Device { who, is_restored: false }).collect();
    let first = State { world, devices, held: vec![start; bounds.devices], trace: Vec::new() };
    let (judge, visited, outcomes) = Default::default();
    let mut search = Search { cast, judge, start, visited, outcomes };
    search.visit(&first)?;
    let mut level = vec![first];
    for calls in 1..=bounds.calls {
        let mut next = Vec::new();
        for (done, state) in level.iter().enumerate() {
            let before = search.visited.len();
            for successor in search.successors(state)? {
                if search.visit(&successor)? && calls < bounds.calls {
                    next.push(successor);
                }
            }
            let states = search.visited.len();
            if states / REPORT_EVERY > before / REPORT_EVERY {
                println!("{states} states, and {done} of {} taken to {calls} calls", level.len());
            }
        }
        println!("{} states with up to {calls} calls", search.visited.len());
        level = next;
    }
    println!("{:?}", search.judge.tally);
    Ok(search.judge.tally)
}

impl Search<'_> {
    /// Checks a state, unless it has been reached before. Says whether it is new.
    fn visit(&mut self, state: &State) -> Result<bool, String> {
        let State { world, devices, held, .. } = state;
        let views = held.iter().zip(devices).map(|(&part, it)| (part, it.is_restored));
        let views = views.chain([(world.whole(), false)]);
        if !self.visited.insert(views.map(|(part, it)| (world.fingerprint(part), it)).collect()) {
            return Ok(false);
        }
        guarded(|| self.judge.check(&mut self.cast, world, self.start, devices))
            .map_err(|fault| self.report(state, &fault))?;
        Ok(true)
    }

    fn successors(&mut self, state: &State) -> Result<Vec<State>, String> {
        let bounds = self.cast.bounds;
        let mut all = Vec::new();
        for &device in &state.devices[..bounds.callers] {
            let held = state.held[device.who];
            for &call in &bounds.menu {
                if call == Call::Restore {
                    // Only a device that has written something has anything to lose.
                    let can_lose = !device.is_restored && held != self.start;
                    let restored = Device { is_restored: true, ..device };
                    let step = Move { device: restored, view: self.start, call, wrote: [0; 2] };
                    all.extend(can_lose.then(|| state.after(step, &View::default())));
                    continue;
                }
                for view in state.world.parts_above(held) {
                    let step = |wrote| Move { device, view, call, wrote };
                    let outcomes = self.outcomes(&state.world, step([0; 2])).map_err(|fault| {
                        self.report(&state.after(step([0; 2]), &View::default()), &fault)
                    })?;
                    for entries in outcomes.iter() {
                        let len = entries.0.len();
                        all.extend((1..=len).map(|some| state.after(step([some, len]), entries)));
                    }
                }
            }
        }
        Ok(all)
    }

    fn outcomes(&mut self, world: &View, step: Move) -> Result<Rc<[View]>, String> {
        let Move { device, view, call, .. } = step;
        let key = (device, world.fingerprint(view), call);
        if let Some(known) = self.outcomes.get(&key) {
            return Ok(known.clone());
        }
        let mut outcomes: Vec<View> = Vec::new();
        for order in world.only(view).orders(self.cast.bounds.all_orders) {
            let mut replica = self.cast.replay(&order, &[device]);
            if !replica.group.is_member(&self.cast.ids[device.who]) {
                break;
            }
            guarded(|| self.cast.call(&mut replica, call))?;
            let new = View(replica.view.0.split_off(order.0.len()));
            let is_same =
                |old: &View| old.entries().map(|it| it.id()).eq(new.entries().map(|it| it.id()));
            if !outcomes.iter().any(is_same) {
                outcomes.push(new);
            }
        }
        Ok(self.outcomes.entry(key).or_insert(outcomes.into()).clone())
    }

    /// A line for each move. The entries are numbered from 1, in the order in which they were written.
    fn report(&self, state: &State, fault: &str) -> String {
        let first = self.start.count_ones() as usize;
        let mut written = (1..).zip(state.world.entries().skip(first));
        let mut text = format!("{fault}\nafter {} calls:\n", state.trace.len());
        for &Move { device, view, call, wrote: [some, all] } in &state.trace {
            let places = (first..state.world.0.len()).filter(|at| view >> at & 1 == 1);
            let held = Vec::from_iter(places.map(|at| at + 1 - first));
            write!(text, "device {} holds {held:?}, and calls {call:?}", device.who).unwrap();
            for (number, entry) in written.by_ref().take(some) {
                write!(text, "; {number} is its {}", entry.header().kind).unwrap();
            }
            text += if some < all { "; it crashes\n" } else { "\n" };
        }
        text
    }
}

impl State {
    fn after(&self, step: Move, entries: &View) -> Self {
        let mut next = self.clone();
        next.world.0.extend_from_slice(&entries.0[..step.wrote[0]]);
        next.devices[step.device.who] = step.device;
        next.held[step.device.who] = step.view | (next.world.whole() ^ self.world.whole());
        next.trace.push(step);
        next
    }
}

/// Turns a panic into a fault, so that it gets a trace too.
fn guarded(work: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("the panic above".into()))
}
