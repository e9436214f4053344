//! A client's streams, as the command that runs in the server sees them.

use std::io::{self, Cursor, ErrorKind, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{mpsc, oneshot};

use super::frame::{self, FRAME_BYTES, Kind, Request};
use crate::console::{BUFFER_BYTES, Console, Input, Output, OutputFile, Source};

/// Something for the client to do.
pub(super) struct Call {
    pub(super) kind: Kind,
    pub(super) body: Vec<u8>,
    pub(super) reply: oneshot::Sender<Vec<u8>>,
}

/// It needs no bound, because each stream waits for one answer before it calls again.
pub(super) type Calls = mpsc::UnboundedSender<Call>;
type Reply = oneshot::Receiver<Vec<u8>>;

/// A console whose every stream is the client's.
pub(super) fn console(json: bool, request: Request, calls: &Calls) -> Console {
    let sink = |kind| Box::new(Sink { kind, calls: calls.clone(), reply: None, failed: None });
    let mut console = Console::new(json, request.colours, sink(Kind::Out), sink(Kind::Err));
    console.trail().resume = request.resume.and_then(|cursor| cursor.parse().ok());
    if let Some(name) = request.input {
        let stream = Stream { calls: calls.clone(), reply: None, unread: Cursor::default() };
        console.set_input(Input { name, source: Source::Stream(Box::new(stream)) });
    }
    if let Some((name, is_stdout)) = request.output {
        let file = Box::new(File { calls: calls.clone(), unsent: Vec::new() });
        console.set_output(Output { name, is_stdout, file });
    }
    console
}

/// Standard output or standard error. A write's fate shows at the next write or flush.
struct Sink {
    kind: Kind,
    calls: Calls,
    reply: Option<Reply>,
    /// The bytes of a failed write are gone, so every later one must fail too.
    failed: Option<io::Error>,
}

struct Stream {
    calls: Calls,
    reply: Option<Reply>,
    unread: Cursor<Vec<u8>>,
}

/// It gathers its own bytes: a `BufWriter` would wait for the client when it is dropped.
struct File {
    calls: Calls,
    unsent: Vec<u8>,
}

impl AsyncWrite for Sink {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        let bytes = &bytes[..bytes.len().min(FRAME_BYTES)];
        self.reply = Some(call(&self.calls, self.kind, bytes.to_vec()));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(reply) = &mut self.reply {
            self.failed = result(ready!(Pin::new(reply).poll(context))).err();
            self.reply = None;
        }
        let again = |error: &io::Error| Err(io::Error::new(error.kind(), error.to_string()));
        Poll::Ready(self.failed.as_ref().map_or(Ok(()), again))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { calls, reply, unread } = &mut *self;
        if unread.position() == unread.get_ref().len() as u64 {
            let awaited = reply.get_or_insert_with(|| call(calls, Kind::Read, Vec::new()));
            let answer = ready!(Pin::new(awaited).poll(context));
            *reply = None;
            *unread = Cursor::new(result(answer)?);
        }
        Pin::new(unread).poll_read(context, buffer)
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == BUFFER_BYTES {
            self.flush()?;
        }
        self.unsent.write(&bytes[..bytes.len().min(BUFFER_BYTES - self.unsent.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        let reply = call(&self.calls, Kind::Write, std::mem::take(&mut self.unsent));
        result(reply.blocking_recv()).map(drop)
    }
}

impl OutputFile for File {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.flush()?;
        result(call(&self.calls, Kind::Finish, Vec::new()).blocking_recv()).map(drop)
    }
}

pub(super) fn call(calls: &Calls, kind: Kind, body: Vec<u8>) -> Reply {
    let (reply, awaited) = oneshot::channel();
    // If the client has gone, the reply says so.
    let _ = calls.send(Call { kind, body, reply });
    awaited
}

/// A client that has gone must not look like the end of its input.
fn result(answer: Result<Vec<u8>, oneshot::error::RecvError>) -> io::Result<Vec<u8>> {
    frame::result(answer.map_err(|_| ErrorKind::ConnectionAborted)?)
}
