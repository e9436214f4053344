//! `watch` as a service on its folder: its socket, its signals, and `read --follow`.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use rustix::process::Signal;

use crate::harness::{Output, Peer, club, ids, text};
use crate::watch::members;

/// A way to run a command, with or without `--json`.
type Run = fn(&Peer, &[&str]) -> Output;

#[test]
fn a_command_gives_the_same_through_the_socket_as_without() {
    let [alice, bob, carol] = club();
    let other = ids(1).remove(0);
    alice.spawn(&["publish", "club", "--lines"]).feed(b"one\n\x1b[2J\n\xff\n").exits(0);
    let bundle = alice.scratch("club.bundle");
    let missing = alice.scratch("missing");
    // Each command, its exit code, and the error that it must print.
    let commands: &[(&[&str], i32, &str)] = &[
        (&["id"], 0, ""),
        (&["contact", "add", "bob", &bob.id], 0, ""),
        (&["contact", "list"], 0, ""),
        (&["groups"], 0, ""),
        (&["members", "club", "--all"], 0, ""),
        (&["status"], 0, ""),
        (&["status", "club", "--check"], 0, ""),
        (&["read", "club"], 0, ""),
        (&["read", "club", "--last", "1"], 0, ""),
        (&["log", "club"], 0, ""),
        (&["peers"], 0, ""),
        (&["invites"], 0, ""),
        (&["invite", "list", "club"], 0, ""),
        (&["export", "club", &bundle], 0, ""),
        (&["import", &bundle], 0, ""),
        (&["verify"], 0, ""),
        (&["import", &missing], 1, "cannot read"),
        (&["read", "no such group"], 1, "no group matches"),
        (&["add", "club", "nobody"], 1, "no contact is named"),
        (&["join", "no token"], 1, "not a token"),
        (&["read"], 2, "required arguments"),
        (&["invite", "--uses", "2", "list", "club"], 2, "come straight after `invite`"),
        (&["add", "club", &other], 0, ""),
        (&["promote", "club", "bob"], 0, ""),
        (&["exclude", "club", &carol.id, "--defer"], 0, ""),
        (&["status", "club", "--check"], 3, ""),
        (&["repair"], 0, ""),
        (&["leave", "club"], 0, ""),
        (&["publish", "club", "too late"], 1, "not a member"),
    ];
    for run in [Peer::run as Run, Peer::run_plain] {
        let [alone, served] = [(); 2].map(|()| alice.without_index());
        let watch = served.watch(&["--no-recovery"]);
        for &(args, code, error) in commands {
            let [alone, served] =
                [&alone, &served].map(|peer| run(peer, args).exits(code).says(error));
            // Each copy records its own time at which the group became unsettled.
            let untimed = |lines: &[String]| {
                let untimed = |line: &String| {
                    line.split(',')
                        .filter(|part| !part.contains("unsettled_since"))
                        .collect::<String>()
                        .split("(due since")
                        .next()
                        .map(String::from)
                };
                Vec::from_iter(lines.iter().map(untimed))
            };
            assert_eq!(
                (untimed(&served.stdout), served.stderr),
                (untimed(&alone.stdout), alone.stderr),
                "{args:?}"
            );
        }
        watch.stop();
    }
}

#[test]
fn input_reaches_a_command_through_the_socket() {
    let [alice, bob, _] = club();
    let other = ids(1).remove(0);
    let _watches = [&alice, &bob].map(|peer| peer.watch(&[]));
    let published = alice.spawn(&["publish", "club", "--lines"]).feed(b"one\ntwo\n").exits(0);
    assert_eq!(published.stdout.len(), 2);
    alice.spawn(&["add", "club", "--from-file", "-"]).feed(other.as_bytes()).exits(0);
    let bundle = alice.scratch("club.bundle");
    alice.ok(&["export", "club", &bundle]);
    bob.spawn(&["import", "-"]).feed(&fs::read(bundle).unwrap()).exits(0);
    assert_eq!(bob.texts("club"), ["one", "two"]);
    assert_eq!(bob.one(&["status", "club"])["members"], 4);
}

#[test]
fn the_socket_is_private_and_a_stale_one_is_no_obstacle_however_long_the_path() {
    for folder in ["node".to_owned(), vec!["long".repeat(50); 5].join("/")] {
        let alice = Peer::in_folder(&folder);
        alice.ok(&["create", "club"]);
        let socket = alice.dir().join("socket");
        for round in ["one", "two"] {
            let watch = alice.watch(&[]);
            let file = fs::metadata(&socket).unwrap();
            assert!(file.file_type().is_socket() && file.permissions().mode() & 0o077 == 0);
            // Only a node that listens can invite, so this went through `watch`.
            alice.ok(&["invite", "club"]);
            watch.kill();
            assert!(socket.exists());
            alice.ok(&["publish", "club", round]);
        }
        assert_eq!(alice.texts("club"), ["one", "two"]);
    }
}

#[test]
fn sigterm_and_sigint_exit_0_and_say_goodbye() {
    let [alice, bob] = members();
    let at_bob = bob.watch(&[]);
    for signal in [Signal::TERM, Signal::INT] {
        let watch = alice.watch(&["--peer", &at_bob.address]);
        bob.sees_online(&[&alice, &bob]);
        // A command that is waiting for its input does not hold the exit up.
        let mut publisher = alice.spawn(&["publish", "club", "--lines"]);
        let mut input = publisher.stdin();
        std::io::Write::write_all(&mut input, b"one\n").unwrap();
        publisher.next();

        watch.process.stop(signal).exits(0);
        publisher.finish().exits(1).says("stopped before the command ended");
        assert!(!alice.dir().join("socket").exists());
        bob.sees_online(&[&bob]);
    }
    at_bob.stop().says("the peer ended the link: it has finished");
}

#[test]
fn follow_prints_what_is_held_and_then_each_new_message_once() {
    let [alice, bob] = members();
    alice.ok(&["publish", "club", "first"]);
    alice.ok(&["publish", "club", "second"]);
    alice.hand("club", &bob);
    // Bob writes this while apart, so that it sorts before messages that Alice has printed by then.
    bob.ok(&["publish", "club", "late"]);

    let watch = alice.watch(&[]);
    let mut follower = alice.spawn(&["read", "club", "--follow", "--last", "1"]);
    let mut next = || text(&follower.next(), "text");
    assert_eq!(next(), "second");
    for own in ["third", "fourth"] {
        alice.ok(&["publish", "club", own]);
        assert_eq!(next(), own);
    }
    bob.ok(&["sync", &watch.address]);
    assert_eq!(next(), "late");
    alice.ok(&["rotate", "club"]);
    alice.ok(&["publish", "club", "last"]);
    assert_eq!(next(), "last");
    watch.stop();
    assert!(follower.finish().stdout.is_empty());
}
