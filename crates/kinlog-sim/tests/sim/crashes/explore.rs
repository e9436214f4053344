//! Crashes a call at each write and sync, and then each recovery at each of its own.
//!
//! Every distinct image is opened by a real node. Most are cut back to a log that has been seen
//! before, byte for byte, and what follows the opening is played only once for each such log.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use kinlog::{Error, HistoryPolicy, Node};
use kinlog_sim::world::{VirtualDisk, World};

use super::cast::{Call, Phase, Scene, WRITER, export, seed};
use super::endings::{Effect, brisk};
use super::images::Image;

/// Counts of distinct images.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) cases: usize,
    /// Those of which the opening dropped something.
    pub(super) torn: usize,
    /// Those in which work was owed.
    pub(super) dangling: usize,
    /// Those that only a crash during a recovery leaves.
    pub(super) in_recovery: usize,
}

struct Explorer {
    scene: Scene,
    tally: Tally,
    opened: HashMap<Image, Rc<Ended>>,
    ended: HashMap<Vec<u8>, Rc<Ended>>,
    /// The images, and the opened logs, whose recovery has been crashed at every point.
    explored_images: HashSet<Image>,
    explored_logs: HashSet<Vec<u8>>,
}

/// A log as its opening left it, and what came of it.
struct Ended {
    log: Vec<u8>,
    effect: Effect,
}

/// One life of the writer.
struct Life {
    disk: VirtualDisk,
    opened: bool,
    acknowledged: bool,
}

/// Names the case in which an assertion failed.
struct Case(String);

pub(super) fn explore(call: Call, history: HistoryPolicy) -> Tally {
    let (tally, opened, ended, explored_images, explored_logs) = Default::default();
    let scene = Scene::set_up(call, history);
    let mut explorer = Explorer { scene, tally, opened, ended, explored_images, explored_logs };
    explorer.crash_the_call();
    explorer.tally
}

impl Explorer {
    fn crash_the_call(&mut self) {
        let start = Image::durable(self.scene.logs[usize::from(WRITER)].clone());
        let whole = self.live(&start, Phase::Call, usize::MAX);
        assert!(whole.acknowledged);
        let nothing = self.open(&start).effect.clone();
        let all = self.open(&Image::durable(whole.disk.written())).effect.clone();
        assert_eq!(nothing == all, self.scene.call == Call::Repair, "the call must show");

        for operation in 0.. {
            let life = self.live(&start, Phase::Call, operation);
            for (what, image) in Image::all_of(&life.disk) {
                let _case = Case(format!("the call dies at operation {operation}, leaving {what}"));
                let ended = self.open(&image);
                assert!(ended.log.starts_with(&life.disk.durable()), "durable bytes were lost");
                let undone = ended.effect == nothing && !life.acknowledged;
                assert!(undone || ended.effect == all, "it ended with {:?}", ended.effect);
                if self.explored_images.insert(image.clone()) {
                    self.crash_the_recovery(&image, &ended, &nothing);
                }
            }
            // This life outlasted the call, so its images were those of a crash just afterwards.
            if !life.disk.is_dead() {
                return;
            }
        }
    }

    fn crash_the_recovery(&mut self, first: &Image, undisturbed: &Ended, nothing: &Effect) {
        let log_is_new = self.explored_logs.insert(undisturbed.log.clone());
        let (before, unsynced) = (self.tally.cases, !first.disk().unsynced_ends().is_empty());
        for operation in 0.. {
            let life = self.live(first, Phase::Recovery, operation);
            if !life.disk.is_dead() || (life.opened && !log_is_new) {
                break;
            }
            for (what, image) in Image::all_of(&life.disk) {
                let _case = Case(format!("recovery dies at operation {operation}, leaving {what}"));
                let ended = self.open(&image);
                assert!(ended.log.starts_with(&life.disk.durable()), "durable bytes were lost");
                // Until the opening has synced what it found, a power cut can still take that away.
                let undone = unsynced && operation == 0 && ended.effect == *nothing;
                assert!(undone || ended.effect == undisturbed.effect, "{:?}", ended.effect);
            }
        }
        self.tally.in_recovery += self.tally.cases - before;
    }

    /// Starts the writer, which makes the call or recovers, and dies at an operation if it gets there.
    fn live(&self, image: &Image, phase: Phase, dies_at: usize) -> Life {
        let (disk, recovers) = (image.disk(), matches!(phase, Phase::Recovery));
        disk.die_at_operation(dies_at);
        let mut opened = false;
        let outcome = World::run(phase as u64, async |world| {
            let settings = brisk(Node::builder("")).watcher(recovers).auto_dial(false);
            let at = world.start_on(disk.clone(), seed(WRITER), settings).await?;
            opened = !disk.is_dead();
            world.machines[at].set_readd_size(1);
            if !recovers {
                return self.scene.call(world.node(at)).await;
            }
            world.pass(Duration::from_secs(1)).await;
            Ok(())
        });
        assert!(outcome.is_ok() || disk.is_dead(), "{outcome:?}");
        Life { disk, opened, acknowledged: outcome.is_ok() }
    }

    /// Opens an image, and follows it to both endings.
    fn open(&mut self, image: &Image) -> Rc<Ended> {
        if let Some(ended) = self.opened.get(image) {
            return ended.clone();
        }
        let opened = World::run(Phase::Recovery as u64, async |world| {
            let (disk, settings) =
                (image.disk(), Node::builder("").watcher(false).auto_dial(false));
            let at = world.start_on(disk.clone(), seed(WRITER), settings).await?;
            let (log, mut bundle) = (disk.written(), None);
            if let Some(group) = world.node(at).groups().await?.pop() {
                self.tally.dangling += usize::from(!group.status().await?.settled);
                if !self.ended.contains_key(&log) {
                    bundle = Some(export(&group).await?);
                }
            }
            Ok::<_, Error>((log, bundle))
        });
        let (log, bundle) = opened.expect("whatever a crash leaves can be opened");
        self.tally.cases += 1;
        self.tally.torn += usize::from(!log.starts_with(&image.bytes));
        let ended = self.ended.entry(log.clone()).or_insert_with(|| {
            let effect = self.scene.end(&log, bundle.as_deref()).expect("the group settles");
            Rc::new(Ended { log, effect })
        });
        self.opened.insert(image.clone(), ended.clone());
        ended.clone()
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("when {}", self.0);
        }
    }
}
