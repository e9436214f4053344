//! The end of the socket that has the caller's streams and files.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use kinlog::Cursor;
use tokio::io::{AsyncReadExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::frame::{self, Frame, GREETING, Kind, Request};
use crate::console::{BUFFER_BYTES, Console, Input, OutputFile};
use crate::failure::{Failure, Outcome};
use crate::home::Home;
use crate::progress;
use crate::unix::{self, Connection};

/// The pause when so many callers are waiting that the system takes no more.
const QUEUE_RETRY: Duration = Duration::from_millis(50);
/// One for each stream that can be written.
const WRITES: usize = 3;

/// A connection to a server that is ready for a command.
pub(crate) struct Client {
    reader: BufReader<ReadHalf<Connection>>,
    writer: WriteHalf<Connection>,
}

impl Client {
    /// Reaches the process that serves a folder, if one does, and waits until its node is open.
    pub(crate) async fn connect(folder: &Path) -> Outcome<Option<Self>> {
        let connection = loop {
            match unix::connect(folder).await {
                Ok(Some(connection)) => break connection,
                Ok(None) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(QUEUE_RETRY).await,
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
        match frame::receive(&mut reader).await {
            Ok((Kind::Hello, body)) if body == GREETING => Ok(Some(Self { reader, writer })),
            Err(error) if error.kind() != ErrorKind::InvalidData => Ok(None),
            _ => Err(other_release()),
        }
    }

    /// Asks for the folder. Only a stand-in heeds that.
    pub(super) async fn ask_to_give_way(mut self) {
        let _ = frame::send(&mut self.writer, Kind::GiveWay, &[]).await;
    }

    /// Has the server run this process's command line, on this console.
    pub(crate) async fn run(
        mut self,
        home: &Home,
        console: &mut Console,
        resume: Option<Cursor>,
    ) -> Outcome {
        let (input, output) = console.take_files();
        let request = Request {
            arguments: std::env::args_os().collect(),
            input: input.as_ref().map(|input| input.name.clone()),
            output: output.as_ref().map(|output| (output.name.clone(), output.is_stdout)),
            resume: resume.map(|cursor| cursor.to_string()),
            identity: home.expected_id()?.map(|id| id.to_string()),
            colours: console.colours(),
            progress: progress::is_wanted(),
        };
        let request = serde_json::to_vec(&request).expect("it has no map, and no float");
        frame::send(&mut self.writer, Kind::Run, &request).await.map_err(|_| cut_off())?;

        // Reads and writes are served apart, since either may wait for the other.
        let ((reads, to_read), (writes, to_write)) = (mpsc::channel(1), mpsc::channel(WRITES));
        let (answers, file) = (Answers(Mutex::new(self.writer)), output.map(|output| output.file));
        let answers = &answers;
        let listen = async move {
            loop {
                match frame::receive(&mut self.reader).await.ok()? {
                    last @ (Kind::Exit | Kind::Moved, _) => return ending(last),
                    (Kind::Read, _) => reads.send(()).await.ok()?,
                    // It does not queue behind a write, which may be what the work waits for.
                    (Kind::Progress, reading) => {
                        progress::show(serde_json::from_slice(&reading).ok()?);
                        answers.send(Kind::Progress, Ok(Vec::new())).await;
                    }
                    call => writes.send(call).await.ok()?,
                }
            }
        };
        let outcome = tokio::select! {
            // A line that has been received is printed whole, whatever becomes of the server.
            (outcome, ()) = async {
                tokio::join!(listen, serve_writes(to_write, console, file, answers))
            } => outcome,
            never = serve_reads(to_read, input, answers) => match never {},
        };
        outcome.unwrap_or_else(|| Err(cut_off()))
    }
}

pub(super) fn other_release() -> Failure {
    Failure::new("another release of kinlog serves this folder: restart its `kinlog watch`")
}

fn ending((kind, body): Frame) -> Option<Outcome> {
    Some(match (kind, &body[..]) {
        (Kind::Exit, [0]) => Ok(()),
        (Kind::Exit, &[code]) => Err(Failure::Relayed(code)),
        (Kind::Moved, []) => Err(Failure::Moved(None)),
        _ => Err(Failure::Moved(Some(str::from_utf8(&body).ok()?.parse().ok()?))),
    })
}

fn cut_off() -> Failure {
    Failure::new(
        "the `kinlog watch` (or the `--follow`) that served this folder stopped before the command \
         ended: what was printed is done, so check the rest before you run it again",
    )
}

struct Answers(Mutex<WriteHalf<Connection>>);

impl Answers {
    async fn send(&self, kind: Kind, result: io::Result<Vec<u8>>) {
        // If the server has gone, the reading half finds that out, after any last frame.
        let _ = frame::send(&mut *self.0.lock().await, kind, &frame::answer(result)).await;
    }
}

async fn serve_reads(
    mut calls: mpsc::Receiver<()>,
    input: Option<Input>,
    answers: &Answers,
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
    answers: &Answers,
) {
    while let Some((kind, bytes)) = calls.recv().await {
        if matches!(kind, Kind::Out | Kind::Err) {
            // The end of the work may not have been told yet.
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

/// Gives the file back, unless that was the end of it.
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
    spawn_blocking(write).await?
}
