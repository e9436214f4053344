//! Runs one `kinlog` process, and measures it.
//!
//! Linux starts a child's peak memory at its parent's, so this process must stay small: all bulk
//! data goes through files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use wait4::Wait4;

use crate::Result;

/// A node's folder, and the file that holds the output of its last command.
pub(crate) struct Peer {
    pub(crate) dir: PathBuf,
    pub(crate) output: PathBuf,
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
        self.run(&["--json", "id"])?;
        let object: serde_json::Value = serde_json::from_slice(&fs::read(&self.output)?)?;
        Ok(object["id"].as_str().ok_or("`id` printed no id")?.to_owned())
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

    /// Fails unless the last command printed this many lines: a step that skips its work is fast.
    pub(crate) fn printed(&self, expected: usize) -> Result<()> {
        match BufReader::new(File::open(&self.output)?).lines().count() {
            lines if lines == expected => Ok(()),
            lines => Err(format!("expected {expected} lines of output, not {lines}").into()),
        }
    }

    /// A new peer with this one's identity and log, and no index.
    pub(crate) fn copy(&self, name: &str) -> Result<Self> {
        let copy = self.neighbour(name);
        fs::create_dir(&copy.dir)?;
        for file in ["identity", "log"] {
            fs::copy(self.dir.join(file), copy.dir.join(file))?;
        }
        Ok(copy)
    }
}
