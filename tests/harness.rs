//! Runs `kinlog --dir D --json ...`. Each process is killed when its handle is dropped.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{TempDir, tempdir, tempfile};

/// A process that is silent for this long has hung. No test that passes waits for it.
const TIMEOUT: Duration = Duration::from_secs(120);

/// An identity with a temporary folder of its own.
pub(crate) struct Peer {
    root: TempDir,
    folder: String,
    pub(crate) id: String,
}

/// A running `kinlog`, which is killed when this is dropped.
pub(crate) struct Process {
    child: Child,
    args: String,
    lines: Receiver<String>,
    stderr: File,
}

/// The exit code and output of a process that has ended.
#[derive(Debug)]
pub(crate) struct Output {
    args: String,
    /// Absent if a signal ended it.
    pub(crate) code: Option<i32>,
    /// The whole lines of standard output that had not been read.
    pub(crate) stdout: Vec<String>,
    pub(crate) stderr: String,
}

impl Peer {
    pub(crate) fn new() -> Self {
        Self::in_folder("node")
    }

    /// A peer whose folder has this path inside its temporary one.
    pub(crate) fn in_folder(folder: &str) -> Self {
        let mut peer = Self { root: tempdir().unwrap(), folder: folder.into(), id: String::new() };
        peer.id = text(&peer.one(&["init"]), "id");
        peer
    }

    /// A copy with the same identity and log, and no `index/`.
    pub(crate) fn without_index(&self) -> Self {
        let copy = Self { root: tempdir().unwrap(), folder: "node".into(), id: self.id.clone() };
        fs::create_dir(copy.dir()).unwrap();
        for name in ["identity", "log"] {
            fs::copy(self.dir().join(name), copy.dir().join(name)).unwrap();
        }
        copy
    }

    pub(crate) fn dir(&self) -> PathBuf {
        self.root.path().join(&self.folder)
    }

    /// A path beside the node's folder, for a bundle or a list.
    pub(crate) fn scratch(&self, name: &str) -> String {
        self.root.path().join(name).to_str().unwrap().to_owned()
    }

    pub(crate) fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(&[&["--dir", self.dir().to_str().unwrap(), "--json"], args].concat())
    }

    /// Runs a command as people do, without `--json`.
    pub(crate) fn run_plain(&self, args: &[&str]) -> Output {
        Process::spawn(&[&["--dir", self.dir().to_str().unwrap()], args].concat()).finish()
    }

    pub(crate) fn run(&self, args: &[&str]) -> Output {
        self.spawn(args).finish()
    }

    /// Runs a command that must succeed, and returns the object on each line.
    #[track_caller]
    pub(crate) fn ok(&self, args: &[&str]) -> Vec<Value> {
        self.run(args).exits(0).json()
    }

    /// Runs a command that must succeed and print exactly one object.
    #[track_caller]
    pub(crate) fn one(&self, args: &[&str]) -> Value {
        let [object] = self.ok(args).try_into().expect("one line of output");
        object
    }

    /// Gives another peer every entry of a group, by exporting and importing a bundle.
    #[track_caller]
    pub(crate) fn hand(&self, group: &str, to: &Peer) {
        let bundle = self.scratch("handed.bundle");
        self.ok(&["export", group, &bundle]);
        to.ok(&["import", &bundle]);
    }

    /// The messages that this peer can read.
    #[track_caller]
    pub(crate) fn texts(&self, group: &str) -> Vec<String> {
        column(&self.ok(&["read", group]), "text")
    }
}

impl Process {
    /// Starts `kinlog` with exactly these arguments, and its standard input open.
    pub(crate) fn spawn(args: &[&str]) -> Self {
        let stderr = tempfile().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_kinlog"));
        command.args(args).env_remove("KINLOG_DIR").env_remove("RUST_LOG");
        command.env_remove("KINLOG_IDENTITY_FILE");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.try_clone().unwrap());
        let mut child = command.spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut line = String::new();
            // A last line with no newline was cut short by a kill, and is dropped.
            while stdout.read_line(&mut line).is_ok() && line.pop() == Some('\n') {
                let _ = sender.send(std::mem::take(&mut line));
            }
        });
        Self { child, args: args.join(" "), lines, stderr }
    }

    /// Takes its standard input, which then stays open until the result is dropped.
    pub(crate) fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    /// Waits for the object on its next line.
    #[track_caller]
    pub(crate) fn next(&mut self) -> Value {
        match self.next_line() {
            Some(line) => parse(&line),
            None => panic!("`{}` ended early: {}", self.args, self.read_stderr()),
        }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Gives it the whole of its input, and waits for it to end.
    pub(crate) fn feed(mut self, input: &[u8]) -> Output {
        self.stdin().write_all(input).unwrap();
        self.finish()
    }

    /// Sends SIGKILL, unless it has ended.
    pub(crate) fn kill(mut self) -> Output {
        self.child.kill().unwrap();
        self.finish()
    }

    /// Sends a signal, and waits for it to end.
    pub(crate) fn stop(self, signal: Signal) -> Output {
        kill_process(self.pid(), signal).unwrap();
        self.finish()
    }

    /// Closes its input, and waits for it to end.
    pub(crate) fn finish(mut self) -> Output {
        drop(self.child.stdin.take());
        let stdout = std::iter::from_fn(|| self.next_line()).collect();
        let code = self.child.wait().unwrap().code();
        Output { args: self.args.clone(), code, stdout, stderr: self.read_stderr() }
    }

    fn next_line(&mut self) -> Option<String> {
        match self.lines.recv_timeout(TIMEOUT) {
            Err(RecvTimeoutError::Timeout) => {
                panic!("`{}` hangs: {}", self.args, self.read_stderr())
            }
            line => line.ok(),
        }
    }

    fn read_stderr(&self) -> String {
        let mut file = &self.stderr;
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Output {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "`{}`: {}", self.args, self.stderr);
        self
    }

    /// Asserts that standard error contains these words.
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "`{}` does not say {words:?}: {self:?}", self.args);
        self
    }

    pub(crate) fn json(&self) -> Vec<Value> {
        self.stdout.iter().map(|line| parse(line)).collect()
    }
}

/// Alice, who has created the group `club`, and Bob and Carol, whom she has added but sent nothing.
pub(crate) fn club() -> [Peer; 3] {
    let [alice, bob, carol] = [(); 3].map(|()| Peer::new());
    alice.ok(&["create", "club"]);
    alice.ok(&["add", "club", &bob.id, &carol.id]);
    [alice, bob, carol]
}

/// Polls until something holds.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(30));
    }
}

/// Randomness from `KINLOG_TEST_SEED`, which is 1 unless it is set.
pub(crate) fn seeded() -> ChaCha8Rng {
    let seed = env::var("KINLOG_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("KINLOG_TEST_SEED={seed}");
    ChaCha8Rng::seed_from_u64(seed)
}

/// Throw-away identities.
pub(crate) fn ids(count: usize) -> Vec<String> {
    Process::spawn(&["sim", "ids", &count.to_string()]).finish().exits(0).stdout
}

#[track_caller]
pub(crate) fn text(object: &Value, field: &str) -> String {
    object[field].as_str().unwrap_or_else(|| panic!("no text in `{field}` of {object}")).to_owned()
}

pub(crate) fn column(objects: &[Value], field: &str) -> Vec<String> {
    objects.iter().map(|object| text(object, field)).collect()
}

fn parse(line: &str) -> Value {
    let object = serde_json::from_str(line).ok().filter(Value::is_object);
    object.unwrap_or_else(|| panic!("not a JSON object: {line:?}"))
}
