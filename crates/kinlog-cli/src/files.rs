//! Opens the files that a command line names, always in the process in which the user started it.
//!
//! An output file is written under a temporary name, and renamed once it is complete and synced. So
//! an `export` that is interrupted leaves any earlier file of that name as it was. A node's own
//! files and secret keys are never overwritten.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::console::{BUFFER_BYTES, Input, Output, OutputFile, Source};
use crate::failure::{Failure, Outcome};
use crate::platform;

/// What a node keeps in its folder.
const NODE_FILES: [&str; 13] = [
    "groups.tally",
    "identity",
    "identity.new",
    "index",
    "index.new",
    "keys",
    "keys.new",
    "lock",
    "log",
    "log.reserve",
    "socket",
    "socket.lock",
    "socket.new",
];

/// Opens a file for reading, where `-` is standard input.
pub(crate) fn open_input(path: &Path) -> Outcome<Input> {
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

/// Opens a file for writing, where `-` is standard output. Also returns the temporary file, if one
/// is used. Dropping that removes an unfinished file, even if another thread is still writing it.
pub(crate) fn open_output(path: &Path) -> Outcome<(Output, Option<TempPath>)> {
    let existing = fs::metadata(path).ok();
    if path == "-" || existing.as_ref().is_some_and(platform::is_stdout) {
        if io::stdout().is_terminal() {
            return Err(Failure::new("a bundle is not text: name a file, or redirect the output"));
        }
        let file = buffered(Streamed(io::stdout()));
        return Ok((Output { name: "standard output".to_owned(), is_stdout: true, file }, None));
    }
    let name = path.display().to_string();
    let failed = |error| Failure::writing(&name, &error);
    if existing.is_some_and(|found| !found.is_file()) {
        let file = buffered(Streamed(File::options().write(true).open(path).map_err(failed)?));
        return Ok((Output { name, is_stdout: false, file }, None));
    }
    let target = resolve(path).map_err(failed)?;
    if belongs_to_a_node(&target) {
        return Err(Failure::new(format!("{name} is a node's own file: choose another name")));
    }
    if kinlog::Identity::from_file(&target).is_ok() {
        return Err(Failure::new(format!("{name} holds a secret key: choose another name")));
    }
    let folder = target.parent().unwrap_or(&target);
    let created =
        tempfile::Builder::new().prefix(".kinlog-").make_in(folder, |at| File::create_new(at));
    let (file, temporary) = created.map_err(failed)?.into_parts();
    if let Ok(replaced) = fs::metadata(&target) {
        file.set_permissions(replaced.permissions()).map_err(failed)?;
    }
    let file = buffered(AtomicFile { file, path: temporary.to_path_buf(), target });
    Ok((Output { name, is_stdout: false, file }, Some(temporary)))
}

fn buffered(file: impl OutputFile + 'static) -> Box<dyn OutputFile> {
    Box::new(BufWriter::with_capacity(BUFFER_BYTES, file))
}

/// Follows every symlink in the path of a file that may not exist yet.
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
        let is_salvage = name == "log.new" || name.to_string_lossy().starts_with("log.damaged-");
        (is_salvage || NODE_FILES.iter().any(|own| name.eq_ignore_ascii_case(own)))
            && folder.join("lock").is_file()
            && folder.join("log").is_file()
    })
}

/// A pipe or a device, which takes the bytes as they come.
struct Streamed<W>(W);

/// A file that takes its target's place only once it is whole and durable.
struct AtomicFile {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl<W: Write> Write for Streamed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<W: Write + Send> OutputFile for Streamed<W> {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.flush()
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl OutputFile for AtomicFile {
    fn finish(self: Box<Self>) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, &self.target)?;
        self.target.parent().map_or(Ok(()), platform::sync_folder)
    }
}

impl<F: OutputFile> OutputFile for BufWriter<F> {
    fn finish(self: Box<Self>) -> io::Result<()> {
        Box::new(self.into_inner()?).finish()
    }
}
