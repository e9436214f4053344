//! A running example, which a test types into and reads from.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Program {
    child: Child,
    lines: Receiver<String>,
    /// What has been read so far, of standard output and standard error together.
    pub(crate) seen: Vec<String>,
}

impl Program {
    pub(crate) fn start(program: &str, dir: &Path, args: &[&str]) -> Self {
        let (output, writer) = io::pipe().unwrap();
        let mut command = Command::new(program);
        command.arg(dir).args(args).stdin(Stdio::piped());
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().try_for_each(|line| sender.send(line.unwrap()))
        });
        Self { child, lines, seen: Vec::new() }
    }

    pub(crate) fn type_in(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Reads on until all that has been printed passes a check.
    #[track_caller]
    pub(crate) fn until<T>(&mut self, check: impl Fn(&[String]) -> Option<T>) -> T {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            if let Some(found) = check(&self.seen) {
                return found;
            }
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => self.seen.push(line),
                Err(error) => panic!("{error}, after:\n{}", self.seen.join("\n")),
            }
        }
    }

    /// Waits for a line that contains `text`, and returns what comes before and after it there.
    #[track_caller]
    pub(crate) fn shows(&mut self, text: &str) -> (String, String) {
        self.until(|seen| {
            let (before, after) = seen.iter().find_map(|line| line.split_once(text))?;
            Some((before.to_owned(), after.to_owned()))
        })
    }

    /// Sends SIGKILL, and returns all that the program printed.
    pub(crate) fn kill(mut self) -> Vec<String> {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.seen.drain(..).chain(&self.lines).collect()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
