//! A command's standard streams and files, whether its caller is this process or a client of the
//! socket.
//!
//! All text is printed through a [`Console`], a line at a time, and every line has its control
//! characters escaped. For example, a message that contains ESC `[2J` is printed as `\u{1b}[2J`,
//! and does not clear the screen. So no command has to track which parts of its output others
//! wrote.

use std::borrow::Cow;
use std::io::{self, Write};

use kinlog::Cursor;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::watch;

use crate::colour::{ColourSupport, Style, StyledLine};
use crate::failure::{Failure, Outcome};
use crate::text;

/// The size of the buffers for reading and writing.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

pub(crate) type Sink = Box<dyn AsyncWrite + Send + Unpin>;
pub(crate) type Stream = Box<dyn AsyncRead + Send + Unpin>;

/// A caller's streams.
pub(crate) struct Console {
    json: bool,
    colours: ColourSupport,
    out: BufWriter<Sink>,
    err: Sink,
    input: Option<Input>,
    output: Option<Output>,
    handover: Handover,
}

/// How a command with `--follow` moves from one server to the next.
#[derive(Default)]
pub(crate) struct Handover {
    /// The last event that the command printed at the previous server.
    pub(crate) resume_after: Option<Cursor>,
    /// Turns true when the command should end with [`Failure::Handover`]. Only a temporary server
    /// provides it.
    signal: Option<watch::Receiver<bool>>,
}

/// Standard input, or the file that the command line names.
pub(crate) struct Input {
    /// Its name in error messages.
    pub(crate) name: String,
    pub(crate) source: Source,
}

pub(crate) enum Source {
    /// A pipe or the like, which can be read only once and may block.
    Stream(Stream),
    /// A regular file, which can be rewound.
    File(std::fs::File),
    /// An input that has been read to its end.
    Bytes(Vec<u8>),
}

/// The most that is read of an input that must fit in memory.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) bytes: usize,
    /// The message for a longer input, given its name.
    pub(crate) refusal: fn(&str) -> String,
}

/// The file that the command line names for writing.
pub(crate) struct Output {
    /// Its name in reports and error messages.
    pub(crate) name: String,
    /// Whether it is standard output, in which case a report must not be printed there too.
    pub(crate) is_stdout: bool,
    pub(crate) file: Box<dyn OutputFile>,
}

/// A buffered file whose methods may block. What is written may be invisible until `finish`.
pub(crate) trait OutputFile: Write + Send {
    /// Flushes the file. A regular file is also synced, and renamed to its final name.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

impl Console {
    pub(crate) fn new(json: bool, colours: ColourSupport, out: Sink, err: Sink) -> Self {
        let out = BufWriter::with_capacity(BUFFER_BYTES, out);
        Self { json, colours, out, err, input: None, output: None, handover: Handover::default() }
    }

    pub(crate) fn set_input(&mut self, input: Input) {
        self.input = Some(input);
    }

    pub(crate) fn set_output(&mut self, output: Output) {
        self.output = Some(output);
    }

    pub(crate) fn take_input(&mut self) -> Input {
        self.input.take().expect("the caller opens the file that `NodeCommand::input` names")
    }

    pub(crate) fn take_output(&mut self) -> Output {
        self.output.take().expect("the caller opens the file that `NodeCommand::output` names")
    }

    pub(crate) fn handover(&mut self) -> &mut Handover {
        &mut self.handover
    }

    /// Takes the input and the output file, for a command that will run in the server.
    pub(crate) fn take_files(&mut self) -> (Option<Input>, Option<Output>) {
        (self.input.take(), self.output.take())
    }

    /// Writes bytes to standard output unchanged. They must be safe already, as the lines from a
    /// server's console are.
    pub(crate) async fn relay_out(&mut self, lines: &[u8]) -> io::Result<()> {
        // This bypasses the buffer, which would keep the bytes of a failed write and fail again
        // later.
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

    pub(crate) fn colours(&self) -> ColourSupport {
        self.colours
    }

    /// Prints one result: `object` with `--json`, and `line` without.
    pub(crate) async fn report(&mut self, object: Value, line: impl AsRef<str>) -> Outcome {
        if self.json { self.object(&object).await } else { self.line(line.as_ref()).await }
    }

    /// Prints a line of JSON.
    pub(crate) async fn object(&mut self, object: &Value) -> Outcome {
        self.write(&text::json_line(object)).await
    }

    /// Prints compact JSON that is already encoded. The buffer is changed, and can be cleared and
    /// reused.
    pub(crate) async fn encoded(&mut self, json: &mut String) -> Outcome {
        if let Cow::Owned(escaped) = text::escape_controls_in_json(json) {
            *json = escaped;
        }
        json.push('\n');
        self.write_whole(json).await
    }

    /// Prints a line for people.
    pub(crate) async fn line(&mut self, line: &str) -> Outcome {
        self.write(&text::escape_controls(line)).await
    }

    /// Prints a line for people, in colour if they see it on a terminal.
    pub(crate) async fn styled(&mut self, line: &StyledLine) -> Outcome {
        self.write(&line.render(self.colours.out)).await
    }

    /// Prints a line of a drawing, in black on white if the terminal takes colour.
    pub(crate) async fn black_on_white(&mut self, line: &str) -> Outcome {
        let line = text::escape_controls(line);
        match self.colours.out {
            true => self.write(&format!("\x1b[30;107m{line}\x1b[0m")).await,
            false => self.write(&line).await,
        }
    }

    /// Prints whole lines that hold a secret and no text of anyone else's, and leaves no copy in the
    /// buffer. They have reached the caller's standard output when this returns.
    pub(crate) async fn secret(&mut self, lines: &str) -> Outcome {
        self.flush().await?;
        let written = self.relay_out(lines.as_bytes()).await;
        written.map_err(|error| Failure::writing("standard output", &error))
    }

    /// Prints a line on standard error, after all that has been printed so far.
    pub(crate) async fn note(&mut self, line: impl AsRef<str>) {
        self.write_err(&text::without_secrets(line.as_ref()).into()).await;
    }

    /// Prints a warning on standard error, about something that succeeded but may not have been
    /// meant.
    pub(crate) async fn warn(&mut self, what: impl AsRef<str>) {
        let what = format!(" {}", text::without_secrets(what.as_ref()));
        self.write_err(&StyledLine::new("warning:", Style::Warning, what)).await;
    }

    pub(crate) async fn flush(&mut self) -> Outcome {
        self.out.flush().await.map_err(|error| Failure::writing("standard output", &error))
    }

    /// Flushes the output of a command that has ended, prints any error, and returns the exit code.
    pub(crate) async fn finish(&mut self, outcome: Outcome) -> u8 {
        if matches!(outcome, Err(Failure::Stopped)) {
            return 0;
        }
        let Err(failure) = outcome.and(self.flush().await) else { return 0 };
        for line in failure.lines() {
            self.write_err(&StyledLine::error(&line)).await;
        }
        failure.exit_code()
    }

    async fn write_err(&mut self, line: &StyledLine) {
        // Errors are ignored here. One on standard output recurs at the next flush, and one on
        // standard error cannot be reported anywhere.
        let _ = self.out.flush().await;
        let line = format!("{}\n", line.render(self.colours.err));
        let _ = self.err.write_all(line.as_bytes()).await;
        let _ = self.err.flush().await;
    }

    async fn write(&mut self, line: &str) -> Outcome {
        self.write_whole(&format!("{line}\n")).await
    }

    /// Writes a line and its newline in one call, so that a kill between two writes leaves whole
    /// lines.
    async fn write_whole(&mut self, line: &str) -> Outcome {
        let written = self.out.write_all(line.as_bytes()).await;
        written.map_err(|error| Failure::writing("standard output", &error))
    }
}

impl Handover {
    pub(crate) fn new(resume_after: Option<Cursor>, signal: Option<watch::Receiver<bool>>) -> Self {
        Self { resume_after, signal }
    }

    /// Whether the command runs in a temporary server, which may ask it to move.
    pub(crate) fn is_possible(&self) -> bool {
        self.signal.is_some()
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.signal.as_ref().is_some_and(|signal| *signal.borrow())
    }

    /// Waits until the server asks the command to move, which may be never.
    pub(crate) async fn requested(&mut self) {
        if let Some(signal) = &mut self.signal
            && signal.wait_for(|&requested| requested).await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

impl Limit {
    /// Far more than a token needs, however it is wrapped.
    pub(crate) const TOKEN: Self = Self {
        bytes: 64 << 10,
        refusal: |name| {
            let advice = "give only what `kinlog invite` printed";
            format!("{name} is past the limit of 64 KiB, so it is no token: {advice}")
        },
    };
}

impl Input {
    pub(crate) fn into_stream(self) -> Stream {
        match self.source {
            Source::Stream(stream) => stream,
            Source::File(file) => Box::new(tokio::fs::File::from_std(file)),
            Source::Bytes(bytes) => Box::new(io::Cursor::new(bytes)),
        }
    }

    /// Reads to the end, and fails as soon as there is more than the limit. It never holds more
    /// than that, and a lack of memory is an error too.
    pub(crate) async fn into_bytes(self, limit: Limit) -> Outcome<Vec<u8>> {
        let name = self.name.clone();
        let mut stream = match self.source {
            Source::Bytes(bytes) if bytes.len() <= limit.bytes => return Ok(bytes),
            _ => self.into_stream(),
        };
        let mut bytes = Vec::new();
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let read = stream.read(&mut buffer).await;
            let length = read.map_err(|error| Failure::reading(&name, &error))?;
            let total = bytes.len() + length;
            if length == 0 {
                return Ok(bytes);
            } else if total > limit.bytes {
                return Err(Failure::new((limit.refusal)(&name)));
            }
            let room = total.next_power_of_two().min(limit.bytes);
            bytes.try_reserve_exact(room - bytes.len()).map_err(|_| {
                let advice = "give a shorter input, or raise the limit on memory";
                Failure::new(format!("no memory is left after {total} bytes of {name}: {advice}"))
            })?;
            bytes.extend_from_slice(&buffer[..length]);
        }
    }
}
