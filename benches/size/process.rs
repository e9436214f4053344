//! Runs one `kinlog` process, and measures it.
//!
//! Linux starts a child's peak memory at its parent's, so this process must stay small: all bulk
//! data goes through files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use wait4::Wait4;

use crate::Result;

/// A node's folder, and the file that holds the output of its last command.
pub(crate) struct Peer {
    pub(crate) dir: PathBuf,
    pub(crate) output: PathBuf,
}

/// A running `watch`, which is killed when this is dropped.
pub(crate) struct Watch {
    child: Option<Child>,
    started: Instant,
    /// Its `ID@HOST:PORT`, or nothing if it does not listen.
    pub(crate) address: String,
}

/// What a process cost, from its start to its exit.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub(crate) time: Duration,
    pub(crate) peak_bytes: u64,
}

impl Peer {
    pub(crate) fn new(root: &Path, name: &str) -> Self {
        Self { dir: root.join(name), output: root.join(format!("{name}.out")) }
    }

    /// Another peer, beside this one.
    pub(crate) fn neighbour(&self, name: &str) -> Self {
        Self::new(&self.dir.with_file_name(""), name)
    }

    /// Makes the identity if there is none.
    pub(crate) fn id(&self) -> Result<String> {
        self.field(&["id"], "id")
    }

    /// The objects that a command prints, which must be few.
    pub(crate) fn json(&self, args: &[&str]) -> Result<Vec<Value>> {
        self.run(&[&["--json"], args].concat())?;
        Ok(fs::read_to_string(&self.output)?
            .lines()
            .map(str::parse)
            .collect::<serde_json::Result<_>>()?)
    }

    /// A text in the first object that a command prints.
    pub(crate) fn field(&self, args: &[&str], name: &str) -> Result<String> {
        let text =
            self.json(args)?.first().and_then(|object| Some(object[name].as_str()?.to_owned()));
        Ok(text.ok_or_else(|| format!("`kinlog {}` printed no `{name}`", args.join(" ")))?)
    }

    /// How many members of a group this peer shows as online, itself included.
    pub(crate) fn online(&self, group: &str) -> Result<usize> {
        Ok(self.json(&["members", group])?.iter().filter(|member| member["online"] == true).count())
    }

    /// Starts `watch`, and waits until it is ready.
    pub(crate) fn watch(&self, args: &[&str]) -> Result<Watch> {
        let log = self.output.with_extension("log");
        let mut command = Command::new(env!("CARGO_BIN_EXE_kinlog"));
        command.arg("--dir").arg(&self.dir).args(["--json", "watch"]).args(args);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let started = Instant::now();
        let mut child = command.spawn()?;
        let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let mut watch = Watch { child: Some(child), started, address: String::new() };
        let Some(line) = lines.next() else { return Err(fs::read_to_string(log)?.into()) };
        watch.address = line?.parse::<Value>()?["address"].as_str().unwrap_or_default().to_owned();
        Ok(watch)
    }

    pub(crate) fn run(&self, args: &[&str]) -> Result<Cost> {
        self.run_on(args, Stdio::null())
    }

    pub(crate) fn run_on(&self, args: &[&str], input: impl Into<Stdio>) -> Result<Cost> {
        let errors = self.output.with_extension("err");
        let mut command = Command::new(env!("CARGO_BIN_EXE_kinlog"));
        command.arg("--dir").arg(&self.dir).args(args).stdin(input);
        command.stdout(File::create(&self.output)?).stderr(File::create(&errors)?);
        let start = Instant::now();
        let ended = command.spawn()?.wait4()?;
        let time = start.elapsed();
        if !ended.status.success() {
            let said = fs::read_to_string(errors)?;
            return Err(format!("`kinlog {}`: {}: {said}", args.join(" "), ended.status).into());
        }
        Ok(Cost { time, peak_bytes: ended.rusage.maxrss })
    }

    /// Fails unless the last command printed this many lines. A step that skipped its work would
    /// look fast.
    pub(crate) fn printed(&self, expected: usize) -> Result<()> {
        match BufReader::new(File::open(&self.output)?).lines().count() {
            lines if lines == expected => Ok(()),
            lines => Err(format!("expected {expected} lines of output, not {lines}").into()),
        }
    }

    /// A new peer with this one's identity and log, and no index.
    pub(crate) fn copy(&self, name: &str) -> Result<Self> {
        let copy = self.twin(name)?;
        fs::copy(self.dir.join("log"), copy.dir.join("log"))?;
        Ok(copy)
    }

    /// A new peer with this one's identity, and nothing else.
    pub(crate) fn twin(&self, name: &str) -> Result<Self> {
        let twin = self.neighbour(name);
        fs::create_dir(&twin.dir)?;
        fs::copy(self.dir.join("identity"), twin.dir.join("identity"))?;
        Ok(twin)
    }
}

impl Watch {
    pub(crate) fn pid(&self) -> u32 {
        self.child.as_ref().expect("only `stop` takes it").id()
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        let child = self.child.as_ref().expect("only `stop` takes it");
        Ok(kill_process(Pid::from_child(child), signal)?)
    }

    /// Asks the process to stop, and returns what it cost from its start.
    pub(crate) fn stop(mut self) -> Result<Cost> {
        self.signal(Signal::TERM)?;
        let ended = self.child.take().expect("only this takes it").wait4()?;
        if !ended.status.success() {
            return Err(format!("`kinlog watch`: {}", ended.status).into());
        }
        Ok(Cost { time: self.started.elapsed(), peak_bytes: ended.rusage.maxrss })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Polls until something holds. The deadline only keeps a failure from hanging.
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > Duration::from_secs(120) {
            return Err(format!("gave up waiting until {what}").into());
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
