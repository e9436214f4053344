//! The demo's plumbing: a temporary folder, and child processes of this executable.

use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};

use crate::failure::{Failure, Outcome};
use crate::platform;

/// Owns every process that it starts, so that a story can be abandoned at any point.
pub(super) struct Sandbox {
    children: Vec<Child>,
    folder: TempDir,
    program: PathBuf,
}

/// A process that has been started.
pub(super) struct Running {
    pub(super) pid: u32,
    /// Its index among the sandbox's children.
    child: usize,
    command: String,
    out: Lines<BufReader<ChildStdout>>,
    err: Lines<BufReader<ChildStderr>>,
}

/// What a process printed, and how it ended.
pub(super) struct Finished {
    pub(super) status: ExitStatus,
    pub(super) objects: Vec<Value>,
    pub(super) stderr: String,
}

impl Sandbox {
    pub(super) fn new() -> Outcome<Self> {
        let folder = tempfile::Builder::new().prefix("kinlog-demo-").tempdir();
        let folder = folder.map_err(|error| Failure::writing("a temporary folder", &error))?;
        let program = std::env::current_exe().map_err(process_failure)?;
        Ok(Self { children: Vec::new(), folder, program })
    }

    /// Starts `kinlog --json` on a person's folder.
    pub(super) fn start(&mut self, person: &str, args: &[&str]) -> Outcome<Running> {
        let mut child = Command::new(&self.program)
            .current_dir(self.folder.path())
            .args(["--json", "--dir", person])
            .args(args)
            .env_remove("KINLOG_IDENTITY_FILE")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(process_failure)?;
        let running = Running {
            pid: child.id().unwrap_or_default(),
            child: self.children.len(),
            command: format!("kinlog --dir {person} {}", args.join(" ")),
            out: BufReader::new(child.stdout.take().expect("it was piped")).lines(),
            err: BufReader::new(child.stderr.take().expect("it was piped")).lines(),
        };
        self.children.push(child);
        Ok(running)
    }

    /// Runs a command that may fail.
    pub(super) async fn attempt(&mut self, person: &str, args: &[&str]) -> Outcome<Finished> {
        let running = self.start(person, args)?;
        self.wait(running).await
    }

    /// Runs a command that must succeed.
    pub(super) async fn run(&mut self, person: &str, args: &[&str]) -> Outcome<Finished> {
        let running = self.start(person, args)?;
        let command = running.command.clone();
        let finished = self.wait(running).await?;
        if !finished.status.success() {
            let what = format!("`{command}` failed, with {}", finished.status);
            let details = finished.stderr.lines().map(str::to_owned).collect();
            return Err(Failure::Failed { what, details });
        }
        Ok(finished)
    }

    /// Runs a command that must succeed, for the one object that it prints.
    pub(super) async fn ask(&mut self, person: &str, args: &[&str]) -> Outcome<Value> {
        Ok(self.run(person, args).await?.objects.pop().unwrap_or_default())
    }

    /// Sends SIGKILL, and says whether that is what ended the process.
    pub(super) async fn kill(&mut self, running: Running) -> Outcome<bool> {
        self.children[running.child].start_kill().map_err(process_failure)?;
        Ok(platform::was_killed(self.wait(running).await?.status))
    }

    /// Sends SIGTERM, and waits.
    pub(super) async fn stop(&mut self, running: Running) -> Outcome<Finished> {
        platform::ask_to_stop(&mut self.children[running.child]).map_err(process_failure)?;
        self.wait(running).await
    }

    /// Removes the folder, once no process is left that could write in it.
    pub(super) async fn clear(mut self) -> Outcome {
        for child in &mut self.children {
            // This fails only for one that has ended.
            let _ = child.kill().await;
        }
        let name = self.folder.path().display().to_string();
        let removed = self.folder.close();
        removed.map_err(|error| Failure::new(format!("cannot remove {name}: {error}; delete it")))
    }

    async fn wait(&mut self, running: Running) -> Outcome<Finished> {
        let mut out = running.out.into_inner();
        let mut err = running.err.into_inner();
        let mut printed = String::new();
        let mut stderr = String::new();
        let (_, _, status) = tokio::try_join!(
            out.read_to_string(&mut printed),
            err.read_to_string(&mut stderr),
            self.children[running.child].wait(),
        )
        .map_err(process_failure)?;
        let objects = printed.lines().map(parse).collect::<Outcome<_>>()?;
        Ok(Finished { status, objects, stderr })
    }
}

impl Running {
    /// Waits for the next object on standard output.
    pub(super) async fn next_object(&mut self) -> Outcome<Value> {
        match self.out.next_line().await.map_err(process_failure)? {
            Some(line) => parse(&line),
            None => Err(self.ended_early(Vec::new()).await),
        }
    }

    /// Waits for a line of the log that has these words, and returns it from there on.
    pub(super) async fn logs(&mut self, words: &str) -> Outcome<String> {
        let mut others = Vec::new();
        while let Some(line) = self.err.next_line().await.map_err(process_failure)? {
            match line.find(words) {
                Some(at) => return Ok(line[at..].to_owned()),
                None => others.push(line),
            }
        }
        Err(self.ended_early(others).await)
    }

    async fn ended_early(&mut self, mut details: Vec<String>) -> Failure {
        while let Ok(Some(line)) = self.err.next_line().await {
            details.push(line);
        }
        Failure::Failed { what: format!("`{}` ended early", self.command), details }
    }
}

fn parse(line: &str) -> Outcome<Value> {
    serde_json::from_str(line).map_err(|error| process_failure(error.into()))
}

fn process_failure(error: io::Error) -> Failure {
    Failure::new(format!("cannot run the demo's processes: {error}; check `ulimit -a`"))
}
