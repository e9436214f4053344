//! The part of the harness that runs `watch`, on loopback only, and asks what it sees.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Output, Peer, Process, column, eventually, text};

/// The flags of a `watch` that finishes others' work without much of a wait.
pub(crate) const QUICK: &[&str] = &["--timeout-low", "20ms", "--timeout-high", "100ms"];

/// A `watch` that is ready, and listens.
pub(crate) struct Watch {
    pub(crate) process: Process,
    pub(crate) address: String,
}

impl Peer {
    /// Starts `watch` on a free port.
    #[track_caller]
    pub(crate) fn watch(&self, args: &[&str]) -> Watch {
        self.watch_at("127.0.0.1:0", args)
    }

    /// Starts `watch` at a `HOST:PORT`, or at that of an address.
    #[track_caller]
    pub(crate) fn watch_at(&self, address: &str, args: &[&str]) -> Watch {
        let host = address.rsplit('@').next().unwrap();
        let mut process = self.spawn(&[&["watch", "--listen", host], args].concat());
        let address = text(&process.next(), "address");
        Watch { process, address }
    }

    /// Waits until exactly these members of `club` show as online.
    #[track_caller]
    pub(crate) fn sees_online(&self, expected: &[&Peer]) {
        let mut expected = Vec::from_iter(expected.iter().map(|peer| peer.id.clone()));
        expected.sort();
        eventually("the right members are online", || {
            let mut members = self.ok(&["members", "club"]);
            members.retain(|member| member["online"] == true);
            let mut online = column(&members, "id");
            online.sort();
            online == expected
        });
    }

    /// Waits until `club` is held, and has exactly these messages.
    #[track_caller]
    pub(crate) fn comes_to_read(&self, expected: &[&str]) {
        eventually("the messages arrive", || {
            let read = self.run(&["read", "club"]);
            read.code == Some(0) && column(&read.json(), "text") == expected
        });
    }

    /// Waits until what `status` says of another peer of `club` passes a test, and returns that.
    #[track_caller]
    pub(crate) fn sees_peer(&self, other: &Peer, passes: impl Fn(&Value) -> bool) -> Value {
        let mut seen = None;
        eventually("`status` shows the peer as expected", || {
            let status = self.one(&["status", "club"]);
            let mut peers = status["peers"].as_array().expect("a list of peers").iter();
            seen = peers.find(|peer| peer["id"] == other.id && passes(peer)).cloned();
            seen.is_some()
        });
        seen.unwrap()
    }
}

impl Watch {
    /// Sends SIGTERM, after which it must exit 0. The log is the result's standard error.
    #[track_caller]
    pub(crate) fn stop(self) -> Output {
        self.process.stop(Signal::TERM).exits(0)
    }

    /// Sends SIGKILL, and returns the address that it had.
    #[track_caller]
    pub(crate) fn kill(self) -> String {
        let output = self.process.kill();
        assert_eq!(output.code, None, "it had ended by itself: {}", output.stderr);
        self.address
    }
}

/// The members of a new group `club`, who all hold it. The first is its admin.
pub(crate) fn members<const N: usize>() -> [Peer; N] {
    let peers = [(); N].map(|()| Peer::new());
    let (admin, others) = peers.split_first().unwrap();
    admin.ok(&["create", "club"]);
    admin.ok(&Vec::from_iter(["add", "club"].into_iter().chain(others.iter().map(|p| &*p.id))));
    others.iter().for_each(|other| admin.hand("club", other));
    peers
}

/// Starts a replica that serves `admin`.
pub(crate) fn replica(admin: &Peer, args: &[&str]) -> (Peer, Watch) {
    let peer = Peer::new();
    let watch = peer.watch(&[&["--replica-for", &admin.id], args].concat());
    (peer, watch)
}
