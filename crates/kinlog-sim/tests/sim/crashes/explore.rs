//! Crashes a call at each write and sync, and then each recovery at each of its own.
//!
//! An *image* is what a crash leaves of the log. Every distinct image is opened by a real node.
//! Opening cuts most of them back to a log that has been seen before, byte for byte, so the rest of
//! the case is run only once for each such log.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use kinlog::{Error, HistoryPolicy, Node};
use kinlog_sim::world::{VirtualDisk, World};

use super::endings::{Effect, short_timeouts};
use super::images::Image;
use super::setup::{Call, Phase, Setup, WRITER, export, seed};

/// Counts of distinct images.
#[derive(Debug, Default)]
pub(super) struct Counts {
    pub(super) cases: usize,
    /// The images from which opening cut off a torn tail.
    pub(super) torn: usize,
    /// The images in which a repair was owed.
    pub(super) dangling: usize,
    /// The images that only a crash during a recovery leaves.
    pub(super) in_recovery: usize,
}

struct Explorer {
    setup: Setup,
    counts: Counts,
    opened: HashMap<Image, Rc<Recovered>>,
    recovered: HashMap<Vec<u8>, Rc<Recovered>>,
    /// The images, and the opened logs, whose recovery has been crashed at every point.
    explored_images: HashSet<Image>,
    explored_logs: HashSet<Vec<u8>>,
}

/// A log as it was after being opened, and the state in which the group then settled.
struct Recovered {
    log: Vec<u8>,
    effect: Effect,
}

/// One run of the writer's process, from its start until it dies or finishes.
struct WriterRun {
    disk: VirtualDisk,
    opened: bool,
    acknowledged: bool,
}

/// Names the case in which an assertion failed.
struct Case(String);

pub(super) fn explore(call: Call, history: HistoryPolicy) -> Counts {
    let mut explorer = Explorer {
        setup: Setup::new(call, history),
        counts: Counts::default(),
        opened: HashMap::new(),
        recovered: HashMap::new(),
        explored_images: HashSet::new(),
        explored_logs: HashSet::new(),
    };
    explorer.crash_the_call();
    explorer.counts
}

impl Explorer {
    fn crash_the_call(&mut self) {
        let start = Image::durable(self.setup.logs[usize::from(WRITER)].clone());
        let whole = self.run_writer(&start, Phase::Call, usize::MAX);
        assert!(whole.acknowledged);
        let nothing = self.open(&start).effect.clone();
        let all = self.open(&Image::durable(whole.disk.written())).effect.clone();
        assert_eq!(nothing == all, self.setup.call == Call::Repair, "the call must show");

        for operation in 0.. {
            let run = self.run_writer(&start, Phase::Call, operation);
            for (what, image) in Image::all_of(&run.disk) {
                let _case = Case(format!("the call dies at operation {operation}, leaving {what}"));
                let recovered = self.open(&image);
                assert!(recovered.log.starts_with(&run.disk.durable()), "durable bytes were lost");
                let undone = recovered.effect == nothing && !run.acknowledged;
                assert!(undone || recovered.effect == all, "it ended with {:?}", recovered.effect);
                if self.explored_images.insert(image.clone()) {
                    self.crash_the_recovery(&image, &recovered, &nothing);
                }
            }
            // The writer survived the whole call, so these were the images of a crash just after
            // it.
            if !run.disk.is_dead() {
                return;
            }
        }
    }

    fn crash_the_recovery(&mut self, first: &Image, undisturbed: &Recovered, nothing: &Effect) {
        let log_is_new = self.explored_logs.insert(undisturbed.log.clone());
        let before = self.counts.cases;
        let unsynced = !first.disk().unsynced_ends().is_empty();
        for operation in 0.. {
            let run = self.run_writer(first, Phase::Recovery, operation);
            if !run.disk.is_dead() || (run.opened && !log_is_new) {
                break;
            }
            for (what, image) in Image::all_of(&run.disk) {
                let _case = Case(format!("recovery dies at operation {operation}, leaving {what}"));
                let recovered = self.open(&image);
                assert!(recovered.log.starts_with(&run.disk.durable()), "durable bytes were lost");
                // Until the opening has synced what it found, a power cut can still take that away.
                let undone = unsynced && operation == 0 && recovered.effect == *nothing;
                assert!(undone || recovered.effect == undisturbed.effect, "{:?}", recovered.effect);
            }
        }
        self.counts.in_recovery += self.counts.cases - before;
    }

    /// Starts the writer, which makes the call or recovers. It dies at disk operation `dies_at`, if
    /// it gets that far.
    fn run_writer(&self, image: &Image, phase: Phase, dies_at: usize) -> WriterRun {
        let disk = image.disk();
        let recovers = matches!(phase, Phase::Recovery);
        disk.die_at_operation(dies_at);
        let mut opened = false;
        let outcome = World::run(phase as u64, async |world| {
            let settings = short_timeouts(Node::builder("")).watcher(recovers).auto_dial(false);
            let at = world.start_on(disk.clone(), seed(WRITER), settings).await?;
            opened = !disk.is_dead();
            world.machines[at].set_readd_size(1);
            if !recovers {
                return self.setup.call(world.node(at)).await;
            }
            world.pass(Duration::from_secs(1)).await;
            Ok(())
        });
        let died = disk.is_dead() && matches!(outcome, Err(Error::Storage(_)));
        assert!(outcome.is_ok() || died, "{outcome:?}");
        WriterRun { disk, opened, acknowledged: outcome.is_ok() }
    }

    /// Opens an image, and runs both endings from it.
    fn open(&mut self, image: &Image) -> Rc<Recovered> {
        if let Some(recovered) = self.opened.get(image) {
            return recovered.clone();
        }
        let opened = World::run(Phase::Recovery as u64, async |world| {
            let disk = image.disk();
            let settings = Node::builder("").watcher(false).auto_dial(false);
            let at = world.start_on(disk.clone(), seed(WRITER), settings).await?;
            let log = disk.written();
            let mut bundle = None;
            if let Some(group) = world.node(at).groups().await?.pop() {
                self.counts.dangling += usize::from(!group.status().await?.settled);
                if !self.recovered.contains_key(&log) {
                    bundle = Some(export(&group).await?);
                }
            }
            Ok::<_, Error>((log, bundle))
        });
        let (log, bundle) = opened.expect("whatever a crash leaves can be opened");
        self.counts.cases += 1;
        self.counts.torn += usize::from(!log.starts_with(&image.bytes));
        let recovered = self.recovered.entry(log.clone()).or_insert_with(|| {
            let effect = self.setup.end(&log, bundle.as_deref()).expect("the group settles");
            Rc::new(Recovered { log, effect })
        });
        self.opened.insert(image.clone(), recovered.clone());
        recovered.clone()
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("when {}", self.0);
        }
    }
}
