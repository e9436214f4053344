//! `watch --metrics`, on loopback.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Peer, Process, club, eventually, text};

/// Starts `watch`, and returns it with the address of its metrics.
pub(crate) fn watch(peer: &Peer, args: &[&str]) -> (Process, String) {
    let mut process = peer.spawn(&[&["watch", "--metrics", "127.0.0.1:0"], args].concat());
    let address = text(&process.next(), "metrics");
    (process, address)
}

/// Sends some bytes, and returns all that comes back.
fn exchange(address: &str, request: &[u8]) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut answer = String::new();
    // The server may hang up on a request that it will not read to the end.
    let _ = stream.write_all(request);
    let _ = stream.read_to_string(&mut answer);
    answer
}

pub(crate) fn get(address: &str, path: &str) -> String {
    exchange(address, format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes())
}

#[track_caller]
pub(crate) fn scrape(address: &str) -> BTreeMap<String, f64> {
    let answer = get(address, "/metrics");
    let (head, page) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 200") && head.contains("version=0.0.4"), "{head}");
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let samples = samples.map(|line| line.split_once(' ').unwrap());
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

#[test]
fn metrics_show_an_exclusion_dangle_and_be_repaired() {
    let [alice, _, carol] = club();
    let (idle, address) = watch(&alice, &["--no-recovery"]);
    let at_first = scrape(&address);
    assert_eq!(at_first["kinlog_unsettled_groups"], 0.0);
    alice.ok(&["create", "\"} 1\nkinlog_forged 1"]);
    alice.ok(&["exclude", "club", &carol.id, "--defer"]);
    let dangling = scrape(&address);
    assert!(dangling.keys().eq(at_first.keys()), "the series are always the same");
    assert_eq!([dangling["kinlog_groups"], dangling["kinlog_unsettled_groups"]], [2.0, 1.0]);
    assert!(dangling["kinlog_disk_sync_seconds_total"] > 0.0);
    eventually("the exclusion ages", || scrape(&address)["kinlog_oldest_unsettled_seconds"] > 0.1);
    idle.kill();

    let (_watch, address) = watch(&alice, &["--timeout-high", "50ms"]);
    eventually("the repair is counted", || scrape(&address)["kinlog_repairs_made_total"] == 1.0);
    let repaired = scrape(&address);
    assert_eq!(repaired["kinlog_repairs_armed_total"], 1.0);
    assert_eq!(repaired["kinlog_oldest_unsettled_seconds"], 0.0);

    let manual = include_str!("../docs/metrics.md");
    for name in repaired.keys().map(|series| series.split('{').next().unwrap()) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[test]
fn idle_and_garbled_clients_do_not_block_the_health_check() {
    let alice = Peer::new();
    let (_watch, address) = watch(&alice, &[]);
    let mut idle = Vec::from_iter((0..100).map(|_| TcpStream::connect(&address).unwrap()));
    idle[99].write_all(b"GET /metr").unwrap();
    assert!(exchange(&address, b"\x00\xff not HTTP\r\n\r\n").starts_with("HTTP/1.1 400"));
    assert!(!get(&address, &"/long".repeat(20_000)).starts_with("HTTP/1.1 200"));
    assert!(exchange(&address, b"POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
    assert!(get(&address, "/").starts_with("HTTP/1.1 404"));
    for path in ["/health", "/healthz"] {
        assert!(get(&address, path).starts_with("HTTP/1.1 200"));
    }
    alice.ok(&["create", "club"]);
    Peer::new().run(&["watch", "--metrics", &address]).exits(1).says("cannot serve metrics");
}
