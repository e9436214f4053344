//! The front end: ties a command to this process's streams, files and environment.

use std::fs::{self, File};
use std::io::{self, Cursor, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kinlog::{Builder, Error, Node};
use tempfile::TempPath;
use tokio::time::{Instant, sleep};

use crate::args::NodeCommand;
use crate::console::{Console, Input, Output, OutputFile, Source};
use crate::failure::{Failure, Outcome};
use crate::unix::{self, StopSignals};
use crate::{commands, id_list};

/// How long another short command may keep the folder before that is an error.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const LOCK_RETRY: Duration = Duration::from_millis(15);

/// What a node keeps in its folder.
const NODE_FILES: [&str; 5] = ["identity", "identity.new", "index", "lock", "log"];

/// A console on this process's standard streams.
pub(crate) fn console(json: bool) -> Console {
    Console::new(json, Box::new(tokio::io::stdout()), Box::new(tokio::io::stderr()))
}

/// Opens what a command needs, runs it, and closes the node.
pub(crate) async fn run(
    dir: Option<PathBuf>,
    command: NodeCommand,
    console: &mut Console,
) -> Outcome {
    if let Some(path) = command.input() {
        let mut input = open_input(path)?;
        if matches!(command, NodeCommand::Add(_)) {
            // The list may be piped from a command that needs the same folder first.
            let name = input.name.clone();
            let bytes = input.into_bytes(id_list::MAX_BYTES).await?;
            input = Input { name, source: Source::Stream(Box::new(Cursor::new(bytes))) };
        }
        console.set_input(input);
    }
    let mut draft = None;
    if let Some(path) = command.output() {
        let (output, temporary) = open_output(path)?;
        console.set_output(output);
        draft = temporary;
    }
    // Other commands can die at any moment without harm. A draft has to be removed.
    let mut signals = draft.as_ref().map(|_| StopSignals::listen()).transpose()?;
    let node = open(Node::builder(folder(dir)?).watcher(false)).await?;
    let outcome = tokio::select! {
        outcome = commands::run(&node, command, console) => outcome,
        Some(()) = async { signals.as_mut()?.received().await; Some(()) } => {
            Err(Failure::new("interrupted before the file was complete: run the command again"))
        }
    };
    node.close().await;
    outcome
}

/// The node's folder: the one given, or else the environment's, or else the platform's.
pub(crate) fn folder(given: Option<PathBuf>) -> Outcome<PathBuf> {
    given
        .or_else(|| std::env::var_os("KINLOG_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from))
        .or_else(|| Some(dirs::data_local_dir()?.join("kinlog")))
        .ok_or_else(|| Failure::new("this user has no data folder: pass --dir, or set KINLOG_DIR"))
}

/// Opens a node, waiting a little if another command has its folder.
pub(crate) async fn open(builder: Builder) -> Outcome<Node> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match builder.clone().open().await {
            Err(Error::Locked { .. }) if Instant::now() < deadline => sleep(LOCK_RETRY).await,
            opened => return Ok(opened?),
        }
    }
}

fn open_input(path: &Path) -> Outcome<Input> {
    if path == "-" {
        let source = Source::Stream(Box::new(tokio::io::stdin()));
        return Ok(Input { name: "standard input".to_owned(), source });
    }
    let name = path.display().to_string();
    let open = || {
        let file = File::open(path)?;
        match file.metadata()?.file_type() {
            kind if kind.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            kind if kind.is_file() => Ok(Source::File(file)),
            _ => Ok(Source::Stream(Box::new(tokio::fs::File::from_std(file)))),
        }
    };
    let source = open().map_err(|error| Failure::reading(&name, &error))?;
    Ok(Input { name, source })
}

/// Also returns the draft's path, if there is one. Dropping that removes an unfinished draft, even
/// if another thread is still writing it.
fn open_output(path: &Path) -> Outcome<(Output, Option<TempPath>)> {
    let existing = fs::metadata(path).ok();
    if path == "-" || existing.as_ref().is_some_and(unix::is_stdout) {
        if io::stdout().is_terminal() {
            return Err(Failure::new("a bundle is not text: name a file, or redirect the output"));
        }
        let file = Box::new(Plain(io::stdout()));
        return Ok((Output { name: "standard output".to_owned(), is_stdout: true, file }, None));
    }
    let name = path.display().to_string();
    let failed = |error| Failure::writing(&name, &error);
    if existing.is_some_and(|found| !found.is_file()) {
        let file = Box::new(Plain(File::options().write(true).open(path).map_err(failed)?));
        return Ok((Output { name, is_stdout: false, file }, None));
    }
    let target = resolve(path).map_err(failed)?;
    if belongs_to_a_node(&target) {
        return Err(Failure::new(format!("{name} is a node's own file: choose another name")));
    }
    let folder = target.parent().unwrap_or(&target);
    let draft =
        tempfile::Builder::new().prefix(".kinlog-").make_in(folder, |at| File::create_new(at));
    let (file, temporary) = draft.map_err(failed)?.into_parts();
    if let Ok(replaced) = fs::metadata(&target) {
        file.set_permissions(replaced.permissions()).map_err(failed)?;
    }
    let file = Box::new(Draft { file, path: temporary.to_path_buf(), target });
    Ok((Output { name, is_stdout: false, file }, Some(temporary)))
}

/// Follows every link in the path of a file that may not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|error| {
        let path = std::path::absolute(path)?;
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(error);
        };
        Ok(fs::canonicalize(folder)?.join(name))
    })
}

/// Whether a resolved path is, or is inside, something that this node or any other keeps.
fn belongs_to_a_node(path: &Path) -> bool {
    path.ancestors().any(|at| {
        let (Some(folder), Some(name)) = (at.parent(), at.file_name()) else { return false };
        NODE_FILES.iter().any(|own| name.eq_ignore_ascii_case(own))
            && folder.join("lock").is_file()
            && folder.join("log").is_file()
    })
}

/// A pipe or a device, which takes the bytes as they come.
struct Plain<W>(W);

/// A file that takes its target's place only once it is whole and durable.
struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl<W: Write> Write for Plain<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<W: Write + Send> OutputFile for Plain<W> {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.flush()
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl OutputFile for Draft {
    fn finish(self: Box<Self>) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, &self.target)?;
        self.target.parent().map_or(Ok(()), unix::sync_folder)
    }
}
