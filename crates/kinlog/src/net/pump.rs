//! The task that runs one link: it cuts bytes into frames for the engine, and writes the engine's.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kinlog_core::limits;
use kinlog_core::sync::{CloseReason, Ending, Incoming, LinkId};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::{LINGER, Net, Pipe};
use crate::engine::{Outbound, Socket};
use crate::host::blocking;
use crate::{Address, LinkError};

/// Bytes of one link that may wait for the engine. Each frame counts as [`FRAME_COST`] more.
const BACKLOG_BYTES: usize = 1 << 20;
const FRAME_COST: usize = 4096;
/// A frame this short holds too few signatures to be worth another thread.
const INLINE_BYTES: usize = 1024;
/// While a long frame arrives or is checked, the engine is told this often that the peer is alive.
const PROGRESS: Duration = Duration::from_secs(1);

/// A link that runs by itself.
pub(super) struct Running {
    pub(super) id: LinkId,
    /// Resolves when the peer's opening announcement has come, or the link has ended first.
    pub(super) opened: oneshot::Receiver<Result<(), LinkError>>,
}

/// Hears, once, whether a link opened.
type Opened = Option<oneshot::Sender<Result<(), LinkError>>>;

impl Net {
    /// `address` is where the peer was dialled, if it was.
    pub(super) fn spawn_link(self: &Arc<Self>, pipe: Pipe, address: Option<Address>) -> Running {
        let (net, id, (report, opened)) = (self.clone(), self.next_link(), oneshot::channel());
        tokio::spawn(async move { net.run_link(id, pipe, address, Some(report)).await });
        Running { id, opened }
    }

    pub(super) fn next_link(&self) -> LinkId {
        self.links_made.fetch_add(1, Ordering::Relaxed)
    }

    /// If this future is dropped, the engine finds out when it next has something to send. It returns
    /// how the link ended, and how many entries were taken on it.
    pub(super) async fn run_link(
        &self,
        id: LinkId,
        pipe: Pipe,
        address: Option<Address>,
        mut opened: Opened,
    ) -> (Ending, u64) {
        let _running = self.running.read().await;
        let Pipe { peer, mut reader, writer } = pipe;
        let ((out, mut outbound), unwritten) =
            (mpsc::unbounded_channel(), Arc::new(AtomicUsize::new(0)));
        let socket = Socket::new(peer, address, out, unwritten.clone());
        self.handle.note(move |engine| engine.open_link(id, socket)).await;

        // Writing is apart from listening to the engine, so that a peer which reads nothing cannot
        // keep a link that the engine has closed.
        let (frames, to_write) = mpsc::unbounded_channel();
        let direct = async {
            let frames = frames;
            let (ending, taken) = loop {
                match outbound.recv().await {
                    Some(Outbound::Frames(burst)) => drop(frames.send(burst)),
                    Some(Outbound::Opened) => drop(opened.take().map(|report| report.send(Ok(())))),
                    Some(Outbound::Closed(ending, taken)) => break (ending, taken),
                    None => break (Ending::Ours(CloseReason::Finished), 0),
                }
            };
            let _ = opened.take().map(|report| report.send(Err(LinkError::ended(peer, ending))));
            (ending, taken)
        };
        let read = async {
            let ending =
                self.read_frames(id, &mut reader).await.map_or(Ending::Broken, Ending::Ours);
            self.handle.note(move |engine| engine.close_link(id, ending)).await;
            // The peer closes its side once it has read the goodbye.
            let _ = tokio::io::copy(&mut reader, &mut tokio::io::sink()).await;
        };
        let transfer =
            async { tokio::join!(biased; read, write_frames(writer, to_write, &unwritten)) };
        tokio::pin!(direct, transfer);
        tokio::select! {
            biased;
            ending = &mut direct => {
                let _ = timeout(LINGER, transfer).await;
                ending
            }
            _ = &mut transfer => direct.await,
        }
    }

    /// Ends with the reason for which this node drops the peer, or with the stream's own end.
    async fn read_frames(
        &self,
        id: LinkId,
        reader: impl AsyncRead + Unpin,
    ) -> io::Result<CloseReason> {
        let (mut reader, backlog) =
            (BufReader::new(reader), Arc::new(Semaphore::new(BACKLOG_BYTES)));
        loop {
            let length = reader.read_u32().await? as usize;
            if length > limits::FRAME_BYTES {
                return Ok(CloseReason::FrameTooLarge);
            }
            let room = backlog
                .clone()
                .acquire_many_owned((length + FRAME_COST).min(BACKLOG_BYTES) as u32)
                .await;
            let bytes = self.read_body(id, &mut reader, length).await?;
            let verifier = self.handle.verifier.clone();
            let decode = move || Ok(Incoming::decode(&bytes, &verifier));
            let decoded = if length <= INLINE_BYTES {
                decode()
            } else {
                self.while_heard(id, blocking(&*self.handle.host, decode)).await
            };
            match decoded.map_err(io::Error::other)? {
                Ok(frame) => {
                    self.handle
                        .tell(move |engine| {
                            engine.receive_frame(id, frame).inspect(|()| drop(room))
                        })
                        .await
                }
                Err(farewell) => return Ok(farewell),
            }
        }
    }

    /// Nothing is read while a frame is checked, and that silence is not the peer's. If it counted,
    /// a slow node would replace the link, lose the frame, and ask for it again without end.
    async fn while_heard<T>(&self, id: LinkId, check: impl Future<Output = T>) -> T {
        tokio::pin!(check);
        loop {
            match timeout(PROGRESS, &mut check).await {
                Ok(checked) => return checked,
                Err(_) => self.handle.note(move |engine| engine.link_progress(id)).await,
            }
        }
    }

    /// Memory grows as the bytes arrive, not as the length claims.
    async fn read_body(
        &self,
        id: LinkId,
        reader: impl AsyncRead + Unpin,
        length: usize,
    ) -> io::Result<Vec<u8>> {
        let (mut body, mut bytes) =
            (reader.take(length as u64), Vec::with_capacity(length.min(FRAME_COST)));
        let mut told = Instant::now();
        while bytes.len() < length {
            if body.read_buf(&mut bytes).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if told.elapsed() >= PROGRESS {
                told = Instant::now();
                self.handle.note(move |engine| engine.link_progress(id)).await;
            }
        }
        Ok(bytes)
    }
}

/// A failure to write ends nothing by itself: the peer's goodbye may still be on its way.
async fn write_frames(
    writer: impl AsyncWrite + Unpin,
    mut bursts: mpsc::UnboundedReceiver<Vec<Vec<u8>>>,
    unwritten: &AtomicUsize,
) -> io::Result<()> {
    let mut writer = BufWriter::new(writer);
    while let Some(burst) = bursts.recv().await {
        for frame in burst {
            writer.write_u32(frame.len() as u32).await?;
            writer.write_all(&frame).await?;
            unwritten.fetch_sub(frame.len(), Ordering::Relaxed);
        }
        writer.flush().await?;
    }
    writer.shutdown().await
}
