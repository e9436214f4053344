//! What differs between a terminal and a pipe: colour, the progress bar, and a reader that goes
//! away.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, tcgetattr};

use crate::accounts::OTHER_PHRASE;
use crate::harness::{Peer, Process, eventually};
use crate::watch::members;

const WIPE_LINE: &str = "\x1b[2K";

/// A `kinlog` whose standard error is a terminal. It is killed when this is dropped.
struct OnScreen {
    child: Child,
    keyboard: File,
    shown: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl OnScreen {
    /// Standard output goes to the same terminal, unless it is given.
    fn spawn(command: Command, stdout: Option<Stdio>) -> Self {
        Self::start(command, stdout, false)
    }

    /// With `is_typed`, its standard input is the terminal too.
    fn start(mut command: Command, stdout: Option<Stdio>, is_typed: bool) -> Self {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        fcntl_setfd(&master, FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
        let name = pty::ptsname(&master, []).unwrap();
        let flags = OFlags::NOCTTY | OFlags::CLOEXEC;
        let screen = rustix::fs::open(name, OFlags::RDWR | flags, Mode::empty()).unwrap();
        command.stdout(stdout.unwrap_or_else(|| screen.try_clone().unwrap().into()));
        if is_typed {
            command.stdin(screen.try_clone().unwrap());
        }
        let child = command.stderr(screen).spawn().unwrap();
        let shown = Arc::<Mutex<Vec<u8>>>::default();
        let mut master = File::from(master);
        let keyboard = master.try_clone().unwrap();
        let seen = shown.clone();
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = master.read(&mut buffer) {
                seen.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { child, keyboard, shown, reader: Some(reader) }
    }

    fn shown(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap()).into_owned()
    }

    fn finish(mut self) -> String {
        self.child.wait().unwrap();
        self.reader.take().unwrap().join().unwrap();
        self.shown()
    }
}

impl Drop for OnScreen {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn kinlog(peer: &Peer, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kinlog"));
    command.arg("--dir").arg(peer.dir()).args(args).stdin(Stdio::null()).env("TERM", "xterm");
    command.env_remove("NO_COLOR").env_remove("KINLOG_IDENTITY_FILE");
    command
}

#[test]
fn colour_is_for_terminals_that_have_not_refused_it() {
    let alice = Peer::new();
    alice.ok(&["create", "club\x1b[35m"]);
    let cases: [(&[&str], &str); 5] = [
        (&["status"], "\x1b[32msettled\x1b[0m"),
        (&["status", "club"], "\x1b[32mSettled:\x1b[0m"),
        (&["status", "club"], "\x1b[33mWarning:\x1b[0m only one admin"),
        (&["read", "\x1b[35m"], "\x1b[1;31merror:\x1b[0m no group"),
        (&["frobnicate"], "\x1b[1;31merror:\x1b[0m unrecognized"),
    ];
    for is_watched in [false, true] {
        let _watch = is_watched.then(|| alice.watch(&[]));
        for (args, coloured) in cases {
            let shown = OnScreen::spawn(kinlog(&alice, args), None).finish();
            assert!(shown.contains(coloured) && !shown.contains("\x1b[35m"), "{shown:?}");

            let mut refusing = kinlog(&alice, args);
            refusing.env("NO_COLOR", "1");
            let plain = OnScreen::spawn(refusing, None).finish();
            let piped = kinlog(&alice, args).output().unwrap();
            let piped = String::from_utf8([piped.stdout, piped.stderr].concat()).unwrap();
            assert!(!piped.is_empty() && !piped.contains('\x1b'), "{piped:?}");
            assert!(plain.replace('\r', "").ends_with(&piped), "{plain:?}");
        }
    }
}

#[test]
fn a_slow_export_shows_a_bar_on_a_terminal_only() {
    let [alice, _bob] = members();
    let lines = format!("{}\n", "x".repeat(10_000)).repeat(100);
    alice.spawn(&["publish", "club", "--lines"]).feed(lines.as_bytes()).exits(0);
    let copy = alice.without_index();
    for is_watched in [false, true] {
        let _watch = is_watched.then(|| alice.watch(&[]));
        // Neither bundle is read before the bar shows, so both exports are held up that long.
        let mut piped = kinlog(&copy, &["export", "club", "-"]);
        let mut piped = piped.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        piped.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let mut export =
            OnScreen::spawn(kinlog(&alice, &["export", "club", "-"]), Some(Stdio::piped()));
        eventually("the bar shows", || export.shown().contains("Exporting ["));
        io::copy(export.child.stdout.as_mut().unwrap(), &mut io::sink()).unwrap();
        let shown = export.finish();
        let last = shown.rsplit(WIPE_LINE).next().unwrap();
        assert!(last.starts_with("Exported "), "{shown:?}");

        let said = String::from_utf8(piped.wait_with_output().unwrap().stderr).unwrap();
        assert_eq!(said, last.replace('\r', ""));
    }
}

#[test]
fn a_typed_phrase_is_not_shown_and_the_echo_comes_back() {
    let alice = Peer::new();
    for is_interrupted in [false, true] {
        let mut screen =
            OnScreen::start(kinlog(&alice, &["recover", "--phrase-file", "-"]), None, true);
        eventually("it asks", || screen.shown().contains("Type the twelve words"));
        let terminal = screen.keyboard.try_clone().unwrap();
        let echoes = || tcgetattr(&terminal).unwrap().local_modes.contains(LocalModes::ECHO);
        assert!(!echoes());
        if is_interrupted {
            kill_process(Pid::from_child(&screen.child), Signal::INT).unwrap();
        } else {
            writeln!(screen.keyboard, "{}", OTHER_PHRASE.replace(' ', "\n")).unwrap();
        }
        let shown = screen.finish();
        let ending = if is_interrupted { "interrupted" } else { "no group was found" };
        assert!(shown.contains(ending) && !shown.contains("sausage") && echoes(), "{shown:?}");
    }
}

#[test]
fn fuzzing_shows_a_bar() {
    let command = kinlog(&Peer::new(), &["sim", "fuzz", "--runs", "1000000000", "--jobs", "1"]);
    let fuzz = OnScreen::spawn(command, None);
    eventually("the bar shows", || fuzz.shown().contains("Fuzzing ["));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let [alice, bob] = members();
    alice.ok(&["publish", "club", "hello"]);
    let log = alice.dir().join("log");
    for is_watched in [false, true] {
        let _watch = is_watched.then(|| alice.watch(&[]));
        let copy = alice.scratch(&format!("copy-{is_watched}"));
        for args in [
            &["--help"][..],
            &["backup", &copy],
            &["completions", "zsh"],
            &["events", "--follow"],
            &["exclude", "--all-groups", &bob.id],
            &["export", "club", "-"],
            &["graph", "club"],
            &["groups"],
            &["id"],
            &["log", "club"],
            &["members", "club"],
            &["publish", "club", "again"],
            &["read", "club"],
            &["read", "club", "--follow"],
            &["--json", "replay", log.to_str().unwrap()],
            &["sim", "ids", "100000000"],
            &["status"],
            &["verify"],
        ] {
            let (_, unread) = io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
            // A process that another test is starting may hold the reading end for a moment.
            eventually("the pipe is closed", || io::Write::write(&mut &unread, b" ").is_err());
            let ended = kinlog(&alice, args).stdout(unread).output().unwrap();
            let said = String::from_utf8_lossy(&ended.stderr);
            assert_eq!((ended.status.code(), &*said), (Some(0), ""), "{args:?}");
        }
    }
}

#[test]
fn an_idle_follower_ends_when_its_reader_goes() {
    let [alice, _] = members();
    alice.ok(&["publish", "club", "hello"]);
    let command = kinlog(&alice, &["read", "club", "--follow"]);
    let mut screen = OnScreen::spawn(command, Some(Stdio::piped()));
    let follower = &mut screen.child;
    follower.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    eventually("it has ended", || follower.try_wait().unwrap().is_some());
    assert_eq!(follower.wait().unwrap().code(), Some(0));
}

#[test]
fn completions_know_the_commands_and_flags() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = Process::spawn(&["completions", shell]).finish().exits(0).stdout.join("\n");
        assert!(script.contains("exclude") && script.contains("all-groups"), "{shell}");
    }
}
