//! The turn: what shares a commit, and what becomes of each job when a round fails.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use kinlog_core::sync::{CloseReason, Ending};
use kinlog_core::{Command, GroupId, Refusal};

use super::db::{self, CONTACTS};
use super::testing::{TestNode, exchange, founder, id, link};
use super::{Effect, Engine, Job};
use crate::types::{Error, Settings, StorageErrorKind};

/// A job's work, which is told how often it has run before.
type Work = Box<dyn FnMut(&mut Engine, usize) -> Result<(), Error> + Send>;

struct TestJob {
    work: Work,
    exclusive: bool,
    repair: Option<GroupId>,
    trace: Arc<Trace>,
}

/// What has become of a job.
#[derive(Default)]
struct Trace {
    runs: AtomicUsize,
    outcome: OnceLock<Result<(), Error>>,
}

impl Job for TestJob {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        (self.work)(engine, self.trace.runs.fetch_add(1, Relaxed))
    }

    fn is_exclusive(&self) -> bool {
        self.exclusive
    }

    fn group_to_repair(&self) -> Option<GroupId> {
        self.repair
    }

    fn finish(self: Box<Self>, engine: &mut Engine, outcome: Result<(), Error>) {
        assert!(outcome.is_err() || engine.db.store().staged_bytes() == 0, "it is not durable");
        self.trace.outcome.set(outcome).unwrap();
    }
}

impl Trace {
    /// How often the job ran, and the kind of storage error that it ended with, if any.
    fn summary(&self) -> (usize, Option<StorageErrorKind>) {
        let failure = match self.outcome.get().expect("every job is finished") {
            Ok(()) => None,
            Err(Error::Storage(error)) => Some(error.kind()),
            Err(other) => panic!("{other}"),
        };
        (self.runs.load(Relaxed), failure)
    }
}

fn job(work: impl FnMut(&mut Engine, usize) -> Result<(), Error> + Send + 'static) -> TestJob {
    TestJob { work: Box::new(work), exclusive: false, repair: None, trace: Arc::default() }
}

fn add_contact(name: &'static str) -> TestJob {
    job(move |engine, _| engine.db.set(CONTACTS, &name.to_owned(), Some(&id(9))).map(drop))
}

fn exclude(group: GroupId, who: u8) -> TestJob {
    let work =
        job(move |engine, _| engine.command(group, &Command::exclude(vec![id(who)])).map(drop));
    TestJob { repair: Some(group), ..work }
}

/// Runs one turn, and says whether the engine survived it.
fn run<const N: usize>(node: &mut TestNode, jobs: [TestJob; N]) -> (bool, [Arc<Trace>; N]) {
    let traces = jobs.each_ref().map(|job| job.trace.clone());
    (node.turn(jobs.map(|job| Box::new(job) as Box<dyn Job>).into()).is_ok(), traces)
}

fn contacts(node: &TestNode) -> Vec<String> {
    node.engine.db.list(CONTACTS).unwrap().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn jobs_share_a_commit_unless_one_is_exclusive() {
    let mut node = TestNode::open(1, &Settings::default());
    let before = node.disk.syncs();
    run(&mut node, ["a", "b", "c"].map(add_contact));
    assert_eq!(node.disk.syncs() - before, 1);
    let alone = TestJob { exclusive: true, ..add_contact("e") };
    run(&mut node, [add_contact("d"), alone, add_contact("f")]);
    assert_eq!(node.disk.syncs() - before, 4);
}

#[test]
fn a_refusal_fails_only_its_own_job_and_starts_no_repair() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    node.command(group, Command::exclude(vec![id(2)]));
    let (_, [refused, other]) = run(&mut node, [exclude(group, 1), add_contact("a")]);
    assert!(matches!(refused.outcome.get(), Some(Err(Error::Refused(Refusal::ExcludesSelf)))));
    assert_eq!(other.summary(), (1, None));
    assert!(!node.is_settled(group));
}

#[test]
fn on_a_full_disk_writers_fail_and_readers_run_again() {
    let mut node = TestNode::open(1, &Settings::default());
    node.disk.fill_after(0);
    let reader = job(|engine, earlier_runs| {
        assert_eq!(engine.db.list(CONTACTS)?.len(), 1 - earlier_runs);
        Ok(())
    });
    let (alive, [writer, reader]) = run(&mut node, [add_contact("a"), reader]);
    assert!(alive);
    assert_eq!(writer.summary(), (1, Some(StorageErrorKind::Full)));
    assert_eq!(reader.summary(), (2, None));

    node.disk.fill_after(usize::MAX);
    run(&mut node, [add_contact("b")]);
    assert_eq!(contacts(&node), ["b"]);
}

#[test]
fn after_a_fault_in_the_index_the_whole_round_runs_again() {
    let mut node = TestNode::open(1, &Settings::default());
    let flaky = job(|_, earlier_runs| if earlier_runs == 0 { Err(db::bad_row()) } else { Ok(()) });
    let (_, [before, flaky, after]) = run(&mut node, [add_contact("a"), flaky, add_contact("b")]);
    assert_eq!([before, flaky, after].map(|job| job.summary()), [(2, None), (2, None), (1, None)]);
    assert_eq!(contacts(&node), ["a", "b"]);
}

#[test]
fn a_job_that_always_blames_the_index_fails_the_second_time() {
    let mut node = TestNode::open(1, &Settings::default());
    let hopeless = job(|_, earlier_runs| {
        assert!(earlier_runs < 10, "the retries never end");
        Err(db::bad_row())
    });
    let (alive, [hopeless, after]) = run(&mut node, [hopeless, add_contact("a")]);
    assert!(alive);
    assert_eq!(hopeless.summary(), (2, Some(StorageErrorKind::Other)));
    assert_eq!(after.summary(), (1, None));
}

#[test]
fn a_failed_sync_is_fatal_and_every_unfinished_job_is_told() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    node.disk.break_after(1);
    let alone = TestJob { exclusive: true, ..add_contact("a") };
    let (alive, [waiting_for_repair, failed, queued]) =
        run(&mut node, [exclude(group, 2), alone, add_contact("b")]);
    assert!(!alive);
    let fatal = Some(StorageErrorKind::SyncFailed);
    let summaries = [waiting_for_repair, failed, queued].map(|job| job.summary());
    assert_eq!(summaries, [(1, fatal), (1, fatal), (0, fatal)]);
}

#[test]
fn an_exclusion_takes_two_commits_and_its_job_runs_once() {
    let (mut node, group) = founder(&Settings::default(), &[2, 3]);
    let before = node.disk.syncs();
    let (_, [exclusion]) = run(&mut node, [exclude(group, 3)]);
    assert_eq!(exclusion.summary(), (1, None));
    assert_eq!(node.disk.syncs() - before, 2);
    assert!(node.is_settled(group) && node.member_count(group) == 2);
}

#[test]
fn an_exclusion_stands_when_there_is_no_room_for_its_epoch() {
    let (mut node, group) = founder(&Settings::default(), &[2, 3]);
    node.disk.fill_after(1);
    let (_, [exclusion]) = run(&mut node, [exclude(group, 3)]);
    assert_eq!(exclusion.summary(), (1, Some(StorageErrorKind::Full)));
    assert!(!node.is_settled(group) && node.member_count(group) == 2);
    assert!(node.engine.repair_deadline().is_some(), "the watcher must take over");
}

#[test]
fn what_was_rolled_back_reaches_no_peer() {
    let (mut alice, group) = founder(&Settings::default(), &[2, 3]);
    let mut bob = TestNode::open(2, &Settings::default());
    bob.copy_from(&alice, group);
    link(&mut alice, &mut bob, 1);

    alice.disk.fill_after(0);
    run(&mut alice, [exclude(group, 3)]);
    exchange(&mut alice, &mut bob);
    assert_eq!((alice.member_count(group), bob.member_count(group)), (3, 3));
    let closed = Ending::Ours(CloseReason::Storage);
    assert!(
        alice
            .effects
            .iter()
            .any(|e| matches!(e, Effect::Closed { ending, .. } if *ending == closed))
    );
}
