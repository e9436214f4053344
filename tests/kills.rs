//! SIGKILL in the middle of a call. Set `KINLOG_TEST_SEED` to try other moments.

use std::io::Write;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rand::RngExt;
use serde_json::Value;

use crate::harness::{Peer, club, column, ids, seeded, text};

const MEMBERS: usize = 3000;

/// The group's status and messages, checked against those of a copy that has no index.
#[track_caller]
fn state(peer: &Peer) -> (Value, Vec<Value>) {
    let of = |peer: &Peer| (peer.one(&["status", "club"]), peer.ok(&["read", "club"]));
    let copy = peer.without_index();
    let state = of(peer);
    assert!(of(&copy) == state, "the state differs once `index/` is deleted");
    state
}

/// Kills an exclusion `delay` after its start or, if `from_write`, after it first grows the log.
/// Says whether it had been acknowledged by then.
fn kill_exclusion(peer: &Peer, who: &str, from_write: bool, delay: Duration) -> bool {
    let length = || fs::metadata(peer.dir().join("log")).unwrap().len();
    let before = length();
    let mut process = peer.spawn(&["exclude", "club", who]);
    while from_write && length() == before && process.is_running() {
        thread::sleep(Duration::from_micros(200));
    }
    thread::sleep(delay);
    let output = process.kill();
    assert!(matches!(output.code, None | Some(0)), "{output:?}");
    output.code.is_some()
}

#[test]
fn a_killed_exclusion_loses_nothing_and_can_be_finished() {
    let mut rng = seeded();
    let [alice, bob, carol] = club();
    let crowd = ids(MEMBERS - 3);
    let list = alice.scratch("ids");
    fs::write(&list, crowd.join("\n")).unwrap();
    alice.ok(&["add", "club", "--from-file", &list]);
    alice.ok(&["publish", "club", "for all"]);
    let start = Instant::now();
    alice.ok(&["exclude", "club", &crowd[0]]);
    let mut span = start.elapsed();

    // Kills go on until enough have left the exclusion dangling, however fast the machine is.
    let mut members = MEMBERS - 1;
    let mut sent = vec!["for all".to_owned()];
    let mut dangled = 0;
    for (round, who) in [&carol.id].into_iter().chain(&crowd[1..]).enumerate() {
        if round >= 6 && dangled >= 3 {
            break;
        }
        assert!(round < 60, "only {dangled} kills landed in the middle of the call");
        let from_write = round % 2 == 0;
        let delay = span.mul_f64(rng.random());
        let acknowledged = kill_exclusion(&alice, who, from_write, delay);

        let (status, messages) = state(&alice);
        assert_eq!(column(&messages, "text"), sent);
        let began = status["members"] == members - 1;
        let settled = status["settled"] == true;
        assert!(began || (settled && status["members"] == members), "{status}");
        assert!(!acknowledged || (began && settled), "an acknowledged exclusion is lost: {status}");
        if !settled {
            dangled += 1;
        } else if began && round >= 4 {
            span /= 2;
        }

        let finish: &[&str] =
            if settled || dangled % 2 == 0 { &["exclude", "club", who] } else { &["repair"] };
        alice.ok(finish);
        members -= 1;
        let status = alice.one(&["status", "club", "--check"]);
        assert!(status["members"] == members && status["epochs"] == round + 3, "{status}");
        sent.push(format!("after round {round}"));
        alice.ok(&["publish", "club", sent.last().unwrap()]);
    }

    alice.hand("club", &bob);
    assert_eq!(bob.texts("club"), sent);
    assert_eq!(bob.one(&["status", "club"])["digest"], state(&alice).0["digest"]);
    alice.hand("club", &carol);
    assert_eq!(carol.texts("club"), ["for all"]);
}

#[test]
fn a_killed_publisher_loses_no_message_whose_id_it_printed() {
    let mut rng = seeded();
    let [alice, bob, _] = club();
    let mut kept: Vec<Value> = Vec::new();
    for round in 0..12 {
        let mut process = alice.spawn(&["publish", "club", "--lines"]);
        // The input never ends, so the kill cannot come too late.
        let mut input = process.stdin();
        let burst = rng.random_range(1..20);
        let feeder = thread::spawn(move || {
            for n in 0.. {
                if input.write_all(format!("{round}.{n}\n").as_bytes()).is_err() {
                    return;
                }
                if n % burst == 0 {
                    thread::sleep(Duration::from_micros(100));
                }
            }
        });
        let mut printed = Vec::from_iter((0..rng.random_range(1..500)).map(|_| process.next()));
        thread::sleep(Duration::from_micros(rng.random_range(0..5000)));
        let output = process.kill();
        assert_eq!(output.code, None, "it ended by itself: {}", output.stderr);
        printed.extend(output.json());
        feeder.join().unwrap();

        let (_, messages) = state(&alice);
        let new = messages.strip_prefix(&kept[..]).expect("earlier messages are as they were");
        assert!(column(new, "id").starts_with(&column(&printed, "id")), "round {round} lost some");
        for (n, message) in new.iter().enumerate() {
            assert_eq!(text(message, "text"), format!("{round}.{n}"));
        }
        kept = messages;
    }
    alice.ok(&["verify"]);
    alice.hand("club", &bob);
    assert_eq!(column(&bob.ok(&["read", "club"]), "id"), column(&kept, "id"));
}
