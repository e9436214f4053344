//! The process in which the user started a command: it sends the command to the server, and carries
//! out the server's reads and writes.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use kinlog::Cursor;
use tokio::io::{AsyncReadExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;

use super::protocol::{self, Frame, GREETING, Kind, Request};
use crate::console::{BUFFER_BYTES, Console, Input, OutputFile};
use crate::failure::{Failure, Outcome};
use crate::folder::NodeFolder;
use crate::platform::{self, Connection};
use crate::progress;
use crate::task;

/// The delay before connecting again when the socket's backlog is full.
const BACKLOG_RETRY_DELAY: Duration = Duration::from_millis(50);
/// Standard output, standard error and the output file. Each has at most one call waiting.
const WRITABLE_STREAMS: usize = 3;

/// A connection to a server that is ready for a command.
pub(crate) struct Client {
    reader: BufReader<ReadHalf<Connection>>,
    writer: WriteHalf<Connection>,
}

impl Client {
    /// Connects to the process that serves a folder, if one does, and waits until its node is open.
    pub(crate) async fn connect(folder: &Path) -> Outcome<Option<Self>> {
        let connection = loop {
            match platform::connect(folder).await {
                Ok(Some(connection)) => break connection,
                Ok(None) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    sleep(BACKLOG_RETRY_DELAY).await
                }
                Err(error) => {
                    return Err(Failure::new(format!(
                        "cannot open the socket in {}: {error}; run this as the folder's owner",
                        folder.display()
                    )));
                }
            }
        };
        let (reader, writer) = tokio::io::split(connection);
        let mut reader = BufReader::new(reader);
        match protocol::receive(&mut reader).await {
            Ok((Kind::Hello, body)) if body == GREETING => Ok(Some(Self { reader, writer })),
            Err(error) if error.kind() != ErrorKind::InvalidData => Ok(None),
            _ => Err(protocol::other_release()),
        }
    }

    /// Asks the server to stop. A temporary server does so, and a `watch` ignores it.
    pub(super) async fn ask_to_release_folder(mut self) {
        let _ = protocol::send(&mut self.writer, Kind::ReleaseFolder, &[]).await;
    }

    /// Has the server run this process's command line, with this console's streams and files.
    pub(crate) async fn run(
        mut self,
        folder: &NodeFolder,
        console: &mut Console,
        resume_after: Option<Cursor>,
    ) -> Outcome {
        let (input, output) = console.take_files();
        let request = Request {
            arguments: std::env::args_os().collect(),
            input: input.as_ref().map(|input| input.name.clone()),
            output: output.as_ref().map(|output| (output.name.clone(), output.is_stdout)),
            resume: resume_after.map(|cursor| cursor.to_string()),
            identity: folder.expected_id()?.map(|id| id.to_string()),
            colours: console.colours(),
            progress: progress::has_terminal(),
        };
        let request =
            serde_json::to_vec(&request).expect("a request has no maps, so it always encodes");
        protocol::send(&mut self.writer, Kind::Run, &request)
            .await
            .map_err(|_| server_stopped())?;

        // Reads and writes are served independently, since either may wait for the other.
        let (reads, to_read) = mpsc::channel(1);
        let (writes, to_write) = mpsc::channel(WRITABLE_STREAMS);
        let answers = &AnswerWriter(Mutex::new(self.writer));
        let file = output.map(|output| output.file);
        let listen = async move {
            loop {
                match protocol::receive(&mut self.reader).await.ok()? {
                    last @ (Kind::Exit | Kind::Handover, _) => return decode_outcome(last),
                    (Kind::Read, _) => reads.send(()).await.ok()?,
                    // Progress is shown at once, because a blocked write may be why the task is
                    // slow.
                    (Kind::Progress, state) => {
                        progress::show(serde_json::from_slice(&state).ok()?);
                        answers.send(Kind::Progress, Ok(Vec::new())).await;
                    }
                    call => writes.send(call).await.ok()?,
                }
            }
        };
        let outcome = tokio::select! {
            // Writes that have been received are finished even if the server has gone, so that
            // no line is left half printed.
            (outcome, ()) = async {
                tokio::join!(listen, serve_writes(to_write, console, file, answers))
            } => outcome,
            never = serve_reads(to_read, input, answers) => match never {},
        };
        outcome.unwrap_or_else(|| Err(server_stopped()))
    }
}

/// Reads the server's last frame. Returns `None` if it is malformed.
fn decode_outcome((kind, body): Frame) -> Option<Outcome> {
    Some(match (kind, &body[..]) {
        (Kind::Exit, [0]) => Ok(()),
        (Kind::Exit, &[code]) => Err(Failure::Relayed(code)),
        (Kind::Handover, []) => Err(Failure::Handover(None)),
        _ => Err(Failure::Handover(Some(str::from_utf8(&body).ok()?.parse().ok()?))),
    })
}

fn server_stopped() -> Failure {
    Failure::new(
        "the `kinlog watch` (or the `--follow`) that served this folder stopped before the command \
         ended: what was printed is done, so check the rest before you run it again",
    )
}

/// The writing half of the connection, shared by all that answer calls.
struct AnswerWriter(Mutex<WriteHalf<Connection>>);

impl AnswerWriter {
    async fn send(&self, kind: Kind, result: io::Result<Vec<u8>>) {
        // A failure is ignored: the reading half notices a closed connection, and first gets any
        // last frame that the server sent.
        let _ =
            protocol::send(&mut *self.0.lock().await, kind, &protocol::encode_answer(result)).await;
    }
}

async fn serve_reads(
    mut calls: mpsc::Receiver<()>,
    input: Option<Input>,
    answers: &AnswerWriter,
) -> Infallible {
    let mut input = input.map_or_else(|| Box::new(tokio::io::empty()) as _, Input::into_stream);
    let mut buffer = vec![0; BUFFER_BYTES];
    while calls.recv().await.is_some() {
        let read = input.read(&mut buffer).await;
        answers.send(Kind::Read, read.map(|length| buffer[..length].to_vec())).await;
    }
    std::future::pending().await
}

async fn serve_writes(
    mut calls: mpsc::Receiver<Frame>,
    console: &mut Console,
    mut file: Option<Box<dyn OutputFile>>,
    answers: &AnswerWriter,
) {
    while let Some((kind, bytes)) = calls.recv().await {
        if matches!(kind, Kind::Out | Kind::Err) {
            // The frame that removes the progress bar may come later than the output.
            progress::show(None);
        }
        let done = match kind {
            Kind::Out => console.relay_out(&bytes).await,
            Kind::Err => console.relay_err(&bytes).await,
            _ => {
                let written = write_file(file.take(), kind, bytes).await;
                written.map(|unfinished| file = unfinished)
            }
        };
        answers.send(kind, done.map(|()| Vec::new())).await;
    }
}

/// Writes to the file or finishes it, on a blocking thread. Returns the file if it is still open.
async fn write_file(
    file: Option<Box<dyn OutputFile>>,
    kind: Kind,
    bytes: Vec<u8>,
) -> io::Result<Option<Box<dyn OutputFile>>> {
    let write = move || match (file, kind) {
        (Some(mut file), Kind::Write) => file.write_all(&bytes).map(|()| Some(file)),
        (Some(file), Kind::Finish) => file.finish().map(|()| None),
        _ => Err(ErrorKind::InvalidData.into()),
    };
    task::blocking(write).await?
}
