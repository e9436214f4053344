//! All that a command knows of its caller.
//!
//! Text leaves only through here, a line at a time, and every line is neutralised. No command has
//! to remember which of its words came from others.

use std::borrow::Cow;
use std::io::{self, Read, Seek, Write};

use kinlog::Cursor;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::colour::{Colours, Tint, Tinted};
use crate::failure::{Failure, Outcome};
use crate::text;

/// How much is gathered before it is written, or asked for in one read.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

pub(crate) type Sink = Box<dyn AsyncWrite + Send + Unpin>;
pub(crate) type Stream = Box<dyn AsyncRead + Send + Unpin>;

/// A caller's streams.
pub(crate) struct Console {
    json: bool,
    colours: Colours,
    out: BufWriter<Sink>,
    err: Sink,
    input: Option<Input>,
    output: Option<Output>,
    trail: Trail,
}

/// How a command that follows is carried from one serving process to the next.
#[derive(Default)]
pub(crate) struct Trail {
    /// The last event that it printed in the process before.
    pub(crate) resume: Option<Cursor>,
    /// Turns true when it should end with [`Failure::Moved`].
    pub(crate) moving: Option<watch::Receiver<bool>>,
}

/// Standard input, or the file that the command line names.
pub(crate) struct Input {
    /// What errors call it.
    pub(crate) name: String,
    pub(crate) source: Source,
}

pub(crate) enum Source {
    /// It can be read once, and may keep its reader waiting.
    Stream(Stream),
    /// All of it is there, and it can be read again.
    File(std::fs::File),
}

/// The file that the command line names for writing.
pub(crate) struct Output {
    /// What reports and errors call it.
    pub(crate) name: String,
    /// Whether it shares standard output, where a report would spoil it.
    pub(crate) is_stdout: bool,
    pub(crate) file: Box<dyn OutputFile>,
}

/// A buffered file whose methods may block. Until it is finished, its reader may see nothing of it.
pub(crate) trait OutputFile: Write + Send {
    /// Puts what was written in its place, durably where that has a meaning.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

impl Console {
    pub(crate) fn new(json: bool, colours: Colours, out: Sink, err: Sink) -> Self {
        let out = BufWriter::with_capacity(BUFFER_BYTES, out);
        Self { json, colours, out, err, input: None, output: None, trail: Trail::default() }
    }

    pub(crate) fn set_input(&mut self, input: Input) {
        self.input = Some(input);
    }

    pub(crate) fn set_output(&mut self, output: Output) {
        self.output = Some(output);
    }

    pub(crate) fn take_input(&mut self) -> Input {
        self.input.take().expect("the front end opens what `NodeCommand::input` names")
    }

    pub(crate) fn take_output(&mut self) -> Output {
        self.output.take().expect("the front end opens what `NodeCommand::output` names")
    }

    pub(crate) fn trail(&mut self) -> &mut Trail {
        &mut self.trail
    }

    /// Both files, for a command that runs in another process.
    pub(crate) fn take_files(&mut self) -> (Option<Input>, Option<Output>) {
        (self.input.take(), self.output.take())
    }

    /// Passes on what another console has printed, and so has neutralised.
    pub(crate) async fn relay_out(&mut self, lines: &[u8]) -> io::Result<()> {
        // It goes round the buffer, which would report a failure a second time.
        self.out.get_mut().write_all(lines).await?;
        self.out.get_mut().flush().await
    }

    /// As [`Console::relay_out`], on standard error.
    pub(crate) async fn relay_err(&mut self, lines: &[u8]) -> io::Result<()> {
        self.err.write_all(lines).await?;
        self.err.flush().await
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    pub(crate) fn colours(&self) -> Colours {
        self.colours
    }

    /// Prints one result, in the form that the caller asked for.
    pub(crate) async fn report(&mut self, object: Value, line: impl AsRef<str>) -> Outcome {
        if self.json { self.object(&object).await } else { self.line(line.as_ref()).await }
    }

    /// Prints a line of JSON.
    pub(crate) async fn object(&mut self, object: &Value) -> Outcome {
        self.write(&text::json_line(object)).await
    }

    /// Prints a line of compact JSON that the caller has encoded, in a buffer that it may use again.
    pub(crate) async fn encoded(&mut self, json: &mut String) -> Outcome {
        if let Cow::Owned(inert) = text::inert_json(json) {
            *json = inert;
        }
        json.push('\n');
        self.write_whole(json).await
    }

    /// Prints a line for people.
    pub(crate) async fn line(&mut self, line: &str) -> Outcome {
        self.write(&text::neutralise(line)).await
    }

    /// Prints a line for people, in colour if they see it on a terminal.
    pub(crate) async fn tinted(&mut self, line: &Tinted) -> Outcome {
        self.write(&line.render(self.colours.out)).await
    }

    /// Prints a line on standard error, after all that has been printed so far.
    pub(crate) async fn note(&mut self, line: impl AsRef<str>) {
        self.write_err(&text::without_secrets(line.as_ref()).into()).await;
    }

    /// As [`Console::note`], of something that went through but may not be what was meant.
    pub(crate) async fn warn(&mut self, what: impl AsRef<str>) {
        let what = format!(" {}", text::without_secrets(what.as_ref()));
        self.write_err(&Tinted::new("warning:", Tint::Warning, what)).await;
    }

    pub(crate) async fn flush(&mut self) -> Outcome {
        self.out.flush().await.map_err(|error| Failure::writing("standard output", &error))
    }

    /// Prints what is left to print of a command that has ended, and gives its exit code.
    pub(crate) async fn conclude(&mut self, outcome: Outcome) -> u8 {
        if matches!(outcome, Err(Failure::Stopped)) {
            return 0;
        }
        let Err(failure) = outcome.and(self.flush().await) else { return 0 };
        for line in failure.lines() {
            self.write_err(&Tinted::complaint(&line)).await;
        }
        failure.exit_code()
    }

    async fn write_err(&mut self, line: &Tinted) {
        // A failure of standard output shows again at the next flush. One of standard error has
        // nowhere to be reported.
        let _ = self.out.flush().await;
        let line = format!("{}\n", line.render(self.colours.err));
        let _ = self.err.write_all(line.as_bytes()).await;
        let _ = self.err.flush().await;
    }

    async fn write(&mut self, line: &str) -> Outcome {
        self.write_whole(&format!("{line}\n")).await
    }

    /// One piece, so that a process that is killed between two writes leaves whole lines.
    async fn write_whole(&mut self, line: &str) -> Outcome {
        let written = self.out.write_all(line.as_bytes()).await;
        written.map_err(|error| Failure::writing("standard output", &error))
    }
}

impl Trail {
    /// Whether it is time to move.
    pub(crate) fn is_moving(&self) -> bool {
        self.moving.as_ref().is_some_and(|moving| *moving.borrow())
    }

    /// Waits until it is time to move, which may be never.
    pub(crate) async fn must_move(&mut self) {
        if let Some(moving) = &mut self.moving
            && moving.wait_for(|&moving| moving).await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

impl Input {
    pub(crate) fn into_stream(self) -> Stream {
        match self.source {
            Source::Stream(stream) => stream,
            Source::File(file) => Box::new(tokio::fs::File::from_std(file)),
        }
    }

    /// Reads to the end, or to one byte past `limit`.
    pub(crate) async fn into_bytes(self, limit: usize) -> Outcome<Vec<u8>> {
        let (name, mut bytes) = (self.name.clone(), Vec::new());
        let read = self.into_stream().take(limit as u64 + 1).read_to_end(&mut bytes).await;
        read.map(|_| bytes).map_err(|error| Failure::reading(&name, &error))
    }

    /// Makes the input one that can be read twice, by way of an anonymous file if need be.
    pub(crate) async fn into_rewindable(self) -> Outcome<impl Read + Seek + Send + 'static> {
        let stream = match self.source {
            Source::File(file) => return Ok(file),
            Source::Stream(stream) => stream,
        };
        spool(stream).await.map_err(|error| {
            let advice = "save it to a file, and name that";
            Failure::new(format!(
                "cannot keep a temporary copy of {}: {error}; {advice}",
                self.name
            ))
        })
    }
}

async fn spool(stream: Stream) -> io::Result<std::fs::File> {
    let mut copy = tokio::fs::File::from_std(spawn_blocking(tempfile::tempfile).await??);
    let mut stream = tokio::io::BufReader::with_capacity(BUFFER_BYTES, stream);
    tokio::io::copy_buf(&mut stream, &mut copy).await?;
    copy.flush().await?;
    let mut copy = copy.into_std().await;
    copy.rewind()?;
    Ok(copy)
}
