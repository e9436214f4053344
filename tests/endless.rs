//! Input that never ends is refused early, whichever command reads it.

use std::fs;
use std::io::Write;

use crate::harness::{Output, Peer, club};

const MIB: usize = 1 << 20;

/// Feeds a command `start` and then zeros. It must fail before it has taken `most` bytes of them.
#[track_caller]
fn flood(peer: &Peer, args: &[&str], start: &[u8], most: usize) -> Output {
    let mut process = peer.spawn(args);
    let mut input = process.stdin();
    let zeros = vec![0; MIB];
    let _ = input.write_all(start);
    let refused = (0..most / MIB).any(|_| input.write_all(&zeros).is_err());
    assert!(refused, "{args:?} took {most} bytes");
    process.finish().exits(1)
}

#[test]
fn every_command_refuses_an_endless_input_with_or_without_a_watch() {
    let [alice, ..] = club();
    let [bundle, out] = ["bundle", "out"].map(|name| alice.scratch(name));
    alice.ok(&["export", "club", &bundle]);
    let bundle = fs::read(bundle).unwrap();
    let check = || {
        for args in [&["import", "-"][..], &["export", "club", &out, "--since", "-"]] {
            flood(&alice, args, b"", 2 * MIB).says("not a kinlog bundle");
            flood(&alice, args, &bundle, 2 * MIB).says("bytes follow its signature");
        }
        for args in [
            &["join", "-"][..],
            &["device", "join", "-"],
            &["recover", "--phrase-file", "-"],
            &["device", "remove", &alice.id, "--phrase-file", "/dev/stdin"],
        ] {
            flood(&alice, args, b"", 2 * MIB).says("limit of 64 KiB");
        }
        flood(&alice, &["add", "club", "--from-file", "-"], b"", 66 * MIB).says("is 64 MiB");
        flood(&alice, &["publish", "club", "--lines"], b"", 8 * MIB)
            .says("line 1 is past the limit");
    };
    check();
    let _watch = alice.watch(&[]);
    check();

    flood(&alice, &["replay", "-"], b"", 2 * MIB).says("neither a bundle nor");
    flood(&alice, &["sim", "run", "/dev/stdin"], b"", 18 * MIB).says("limit of 16 MiB");
    flood(&alice, &["id", "--identity-file", "/dev/stdin"], b"", 2 * MIB).says("limit of 64 KiB");
    assert!(!fs::exists(out).unwrap());
}
