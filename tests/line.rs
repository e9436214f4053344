//! SIGKILL while messages stream. Set `KINLOG_TEST_SEED` to try other moments.
//!
//! ```text
//! left ──dials──> middle ──dials──> right
//! ```
//!
//! Both ends publish, so each hears the other only through the middle.

use std::io::Write;
use std::process::ChildStdin;
use std::thread;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use crate::harness::{Peer, Process, column, eventually, seeded};
use crate::watch::members;

const MESSAGES: usize = 12_000;
/// Each node is killed four times.
const KILLS: usize = 12;
/// Lines that are written together, and so may share an entry.
const BURST: usize = 16;

/// One end's `publish --lines`. Its messages are the numbers from 0.
struct Publisher {
    process: Process,
    input: ChildStdin,
    sent: usize,
    acknowledged: usize,
}

impl Publisher {
    /// Goes on after the last message that the node holds.
    fn resume(peer: &Peer, acknowledged: usize) -> Self {
        let messages = peer.ok(&["read", "club"]);
        let sent = messages.iter().filter(|message| message["author"] == peer.id).count();
        assert!(sent >= acknowledged, "{acknowledged} were acknowledged, and {sent} are left");
        let mut process = peer.spawn(&["publish", "club", "--lines"]);
        Self { input: process.stdin(), process, sent, acknowledged: sent }
    }

    /// Waits for the last burst to be durable, and starts another that stops short of `end`.
    fn burst(&mut self, rng: &mut ChaCha8Rng, end: usize) {
        self.settle();
        let numbers = self.sent..end.min(self.sent + rng.random_range(1..=BURST));
        self.sent += numbers.len();
        let lines = String::from_iter(numbers.map(|n| format!("{n}\n")));
        self.input.write_all(lines.as_bytes()).unwrap();
    }

    fn settle(&mut self) {
        while self.acknowledged < self.sent {
            self.process.next();
            self.acknowledged += 1;
        }
    }
}

/// Has the running publishers take turns until each has sent `end` messages. The last bursts are
/// still on their way when it returns.
fn stream(publishers: &mut [Option<Publisher>], rng: &mut ChaCha8Rng, end: usize) {
    while publishers.iter().flatten().any(|publisher| publisher.sent < end) {
        publishers.iter_mut().flatten().for_each(|publisher| publisher.burst(rng, end));
    }
}

#[test]
fn each_message_arrives_once_and_in_order_whichever_node_is_killed() {
    let mut rng = seeded();
    let peers = members::<3>();
    let [left, middle, right] = &peers;
    let at_right = right.watch(&[]);
    let at_middle = middle.watch(&["--peer", &at_right.address]);
    let mut watches = [left.watch(&["--peer", &at_middle.address]), at_middle, at_right].map(Some);
    let mut publishers =
        [Some(Publisher::resume(left, 0)), None, Some(Publisher::resume(right, 0))];

    let mut victims = Vec::from_iter((0..KILLS).map(|n| n % 3));
    victims.shuffle(&mut rng);
    let share = MESSAGES / 2 / KILLS;
    for (round, victim) in victims.into_iter().enumerate() {
        // Otherwise most kills would find the links still down from the last.
        peers.iter().for_each(|peer| peer.sees_online(&[left, middle, right]));
        let moment = round * share + rng.random_range(1..share);
        stream(&mut publishers, &mut rng, moment);
        thread::sleep(Duration::from_micros(rng.random_range(0..3000)));
        let address = watches[victim].take().unwrap().kill();
        let acknowledged =
            publishers[victim].take().map(|Publisher { process, acknowledged, .. }| {
                acknowledged + process.kill().stdout.len()
            });

        stream(&mut publishers, &mut rng, (round + 1) * share);
        watches[victim] = Some(peers[victim].watch_at(&address, &[]));
        publishers[victim] = acknowledged.map(|count| Publisher::resume(&peers[victim], count));
    }
    stream(&mut publishers, &mut rng, MESSAGES / 2);
    publishers.iter_mut().flatten().for_each(Publisher::settle);

    let numbers = Vec::from_iter((0..MESSAGES / 2).map(|n| n.to_string()));
    let read = peers.each_ref().map(|peer| {
        let mut messages = Vec::new();
        eventually("every message arrives", || {
            messages = peer.ok(&["read", "club"]);
            messages.len() >= MESSAGES
        });
        messages
    });
    assert!(read[0] == read[1] && read[1] == read[2], "the three read differently");
    for author in [left, right] {
        let mut own = read[0].clone();
        own.retain(|message| message["author"] == author.id);
        assert!(column(&own, "text") == numbers, "some are lost, repeated or out of order");
    }
    for peer in &peers {
        let mut entries = column(&peer.ok(&["log", "club"]), "id");
        let count = entries.len();
        entries.sort();
        entries.dedup();
        assert!(count > MESSAGES / BURST && entries.len() == count, "{count} entries");
        assert_eq!(peer.one(&["status", "club"])["forked"], serde_json::json!([]));
        peer.ok(&["verify"]);
    }
}
