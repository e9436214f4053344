//! A client's streams and files, as the command that runs in the server sees them.

use std::io::{self, Cursor, ErrorKind, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::protocol::{self, FRAME_BYTES, Kind, Request};
use crate::console::{BUFFER_BYTES, Console, Input, Output, OutputFile, Source};
use crate::task::BoxFuture;

/// A read or write for the client to carry out.
pub(super) struct Call {
    pub(super) kind: Kind,
    pub(super) body: Vec<u8>,
    pub(super) reply: oneshot::Sender<Vec<u8>>,
}

/// Queues calls for one client.
#[derive(Clone)]
pub(super) struct RemoteClient {
    /// The queue needs no bound, because each stream waits for an answer before it calls again.
    calls: mpsc::UnboundedSender<Call>,
}

type PendingAnswer = BoxFuture<'static, io::Result<Vec<u8>>>;

impl RemoteClient {
    /// Also returns the queue of calls. Once that is dropped, every call fails.
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Call>) {
        let (calls, queue) = mpsc::unbounded_channel();
        (Self { calls }, queue)
    }

    /// Queues a call at once, and returns a future of its answer.
    pub(super) fn call(&self, kind: Kind, body: Vec<u8>) -> PendingAnswer {
        let (reply, answer) = oneshot::channel();
        let calls = self.calls.clone();
        let _ = calls.send(Call { kind, body, reply });
        Box::pin(async move {
            tokio::select! {
                biased;
                Ok(answer) = answer => protocol::decode_answer(answer),
                // A call that another thread sends just as the queue is dropped can stay in it,
                // with its `reply`, so waiting for the answer alone could take for ever. This is an
                // error and not an empty answer, which a reader would take for the end of its
                // input.
                () = calls.closed() => Err(ErrorKind::ConnectionAborted.into()),
            }
        })
    }

    /// A console that reads and writes the client's streams and files.
    pub(super) fn console(&self, json: bool, request: &Request) -> Console {
        let writer = |kind| {
            Box::new(RemoteWriter { kind, client: self.clone(), pending: None, error: None })
        };
        let mut console = Console::new(json, request.colours, writer(Kind::Out), writer(Kind::Err));
        if let Some(name) = request.input.clone() {
            let reader =
                RemoteReader { client: self.clone(), pending: None, unread: Cursor::default() };
            console.set_input(Input { name, source: Source::Stream(Box::new(reader)) });
        }
        if let Some((name, is_stdout)) = request.output.clone() {
            let file =
                RemoteFile { client: self.clone(), runtime: Handle::current(), unsent: Vec::new() };
            console.set_output(Output { name, is_stdout, file: Box::new(file) });
        }
        console
    }
}

/// The client's standard output or standard error. If a write fails, the next write or flush says
/// so.
struct RemoteWriter {
    kind: Kind,
    client: RemoteClient,
    pending: Option<PendingAnswer>,
    /// The bytes of a failed write are lost, so every later write must fail too.
    error: Option<io::Error>,
}

/// The client's standard input, or the file that it has opened for reading.
struct RemoteReader {
    client: RemoteClient,
    pending: Option<PendingAnswer>,
    unread: Cursor<Vec<u8>>,
}

/// The file that the client has opened for writing. Its methods block, so they run on a blocking
/// thread. It has its own buffer, because a `BufWriter` would also block when it is dropped.
struct RemoteFile {
    client: RemoteClient,
    runtime: Handle,
    unsent: Vec<u8>,
}

impl AsyncWrite for RemoteWriter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        let bytes = &bytes[..bytes.len().min(FRAME_BYTES)];
        self.pending = Some(self.client.call(self.kind, bytes.to_vec()));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(pending) = &mut self.pending {
            self.error = ready!(pending.as_mut().poll(context)).err();
            self.pending = None;
        }
        Poll::Ready(match &self.error {
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
            None => Ok(()),
        })
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

impl AsyncRead for RemoteReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { client, pending, unread } = &mut *self;
        if unread.position() == unread.get_ref().len() as u64 {
            let call = pending.get_or_insert_with(|| client.call(Kind::Read, Vec::new()));
            let answer = ready!(call.as_mut().poll(context));
            *pending = None;
            protocol::wipe(std::mem::take(unread).into_inner());
            *unread = Cursor::new(answer?);
        }
        Pin::new(unread).poll_read(context, buffer)
    }
}

impl RemoteFile {
    fn call(&self, kind: Kind, body: Vec<u8>) -> io::Result<()> {
        self.runtime.block_on(self.client.call(kind, body)).map(drop)
    }
}

impl Write for RemoteFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == BUFFER_BYTES {
            self.flush()?;
        }
        self.unsent.write(&bytes[..bytes.len().min(BUFFER_BYTES - self.unsent.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        let unsent = std::mem::take(&mut self.unsent);
        self.call(Kind::Write, unsent)
    }
}

impl OutputFile for RemoteFile {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.flush()?;
        self.call(Kind::Finish, Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_call_that_is_left_in_a_closed_queue_fails() {
        let (client, mut queue) = RemoteClient::new();
        let answer = client.call(Kind::Write, b"bundle".to_vec());
        queue.close();
        let answer = timeout(Duration::from_secs(10), answer).await.expect("the call hangs");
        assert_eq!(answer.unwrap_err().kind(), ErrorKind::ConnectionAborted);
        assert_eq!(queue.len(), 1);
    }
}
