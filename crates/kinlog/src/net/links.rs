//! The task that runs one link. It cuts the incoming bytes into frames for the engine, and writes the
//! frames that the engine gives it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use kinlog_core::limits;
use kinlog_core::sync::{CloseReason, Ending, Incoming, LinkId};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{Notify, RwLock, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::transport::{LINGER, Pipe};
use crate::engine::peers::NewLink;
use crate::runtime::{BoxFuture, Handle, LinkSender, Outbound, blocking};
use crate::types::{Address, LinkError};

/// How many bytes of one link may wait for the engine. Each frame counts as [`FRAME_COST`] more.
const BACKLOG_BYTES: usize = 1 << 20;
const FRAME_COST: usize = 4096;
/// A frame this short holds too few signatures to be worth another thread.
const INLINE_BYTES: usize = 1024;
/// While a long frame arrives or is verified, the engine is told this often that the peer is alive.
const PROGRESS: Duration = Duration::from_secs(1);

/// Runs a node's links.
pub(super) struct LinkRunner {
    handle: Handle,
    next_id: AtomicU64,
    /// Each running link holds this for reading.
    running: RwLock<()>,
    /// Notified when a link starts.
    pub(super) started: Notify,
}

/// A link that runs in a task of its own.
pub(super) struct SpawnedLink {
    pub(super) id: LinkId,
    /// Resolves when the peer's opening announcement has come, or the link has ended first.
    pub(super) opened: oneshot::Receiver<Result<(), LinkError>>,
}

/// Whoever is still waiting to hear whether a link has opened.
type OpenWaiter = Option<oneshot::Sender<Result<(), LinkError>>>;

impl LinkRunner {
    pub(super) fn new(handle: Handle) -> Self {
        Self {
            handle,
            next_id: AtomicU64::new(0),
            running: RwLock::new(()),
            started: Notify::new(),
        }
    }

    /// Runs a link in a task of its own. `address` is where this node dialled the peer, if it did.
    pub(super) fn spawn(self: &Arc<Self>, pipe: Pipe, address: Option<Address>) -> SpawnedLink {
        let (waiter, opened) = oneshot::channel();
        let id = self.new_id();
        let runner = self.clone();
        tokio::spawn(async move { runner.run_boxed(id, pipe, address, Some(waiter)).await });
        SpawnedLink { id, opened }
    }

    /// Runs a link in the caller's task. Returns how it ended, and how many entries were taken from it.
    /// If the future is dropped, the engine finds out when it next has something to send.
    pub(super) fn run(&self, pipe: Pipe) -> BoxFuture<'_, (Ending, u64)> {
        self.run_boxed(self.new_id(), pipe, None, None)
    }

    /// Waits until no link is running.
    pub(super) async fn all_ended(&self) {
        drop(self.running.write().await);
    }

    fn new_id(&self) -> LinkId {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    fn run_boxed(
        &self,
        id: LinkId,
        pipe: Pipe,
        address: Option<Address>,
        opened: OpenWaiter,
    ) -> BoxFuture<'_, (Ending, u64)> {
        Box::pin(self.run_link(id, pipe, address, opened))
    }

    async fn run_link(
        &self,
        id: LinkId,
        pipe: Pipe,
        address: Option<Address>,
        mut opened: OpenWaiter,
    ) -> (Ending, u64) {
        let _running = self.running.read().await;
        self.started.notify_one();
        let Pipe { peer, mut reader, writer } = pipe;
        let (sender, mut outbound) = mpsc::unbounded_channel();
        let unwritten = Arc::new(AtomicUsize::new(0));
        let sender = LinkSender { outbound: sender, unwritten: unwritten.clone() };
        let open = self.handle.inform_with_channels(move |engine, channels| {
            channels.add_link(id, sender);
            engine.open_link(NewLink { id, peer, address });
        });
        open.await;

        // Writing is kept apart from listening to the engine. Otherwise a peer that reads nothing could
        // keep a link that the engine has closed.
        let (frames, to_write) = mpsc::unbounded_channel();
        let listen = async {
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
            self.handle.inform(move |engine| engine.peers.close_link(id, ending)).await;
            // The peer closes its side once it has read the goodbye.
            let _ = tokio::io::copy(&mut reader, &mut tokio::io::sink()).await;
        };
        let transfer =
            async { tokio::join!(biased; read, write_frames(writer, to_write, &unwritten)) };
        tokio::pin!(listen, transfer);
        tokio::select! {
            biased;
            ending = &mut listen => {
                let _ = timeout(LINGER, transfer).await;
                ending
            }
            _ = &mut transfer => listen.await,
        }
    }

    /// Reads frames until there is a reason to drop the peer, and returns that. If the stream ends
    /// first, it returns an error.
    async fn read_frames(
        &self,
        id: LinkId,
        reader: impl AsyncRead + Unpin,
    ) -> io::Result<CloseReason> {
        let mut reader = BufReader::new(reader);
        let backlog = Arc::new(Semaphore::new(BACKLOG_BYTES));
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
                self.while_reporting_progress(id, blocking(&*self.handle.host, decode)).await
            };
            match decoded.map_err(io::Error::other)? {
                Ok(frame) => {
                    let verifier = self.handle.verifier.clone();
                    self.handle
                        .tell(move |engine| {
                            engine.receive_frame(id, frame, &verifier).inspect(|()| drop(room))
                        })
                        .await
                }
                Err(reason) => return Ok(reason),
            }
        }
    }

    /// Nothing is read while a frame is verified, and that must not count as the peer's silence. If it
    /// did, a slow node would replace the link, lose the frame, and ask for it again without end.
    async fn while_reporting_progress<T>(&self, id: LinkId, check: impl Future<Output = T>) -> T {
        tokio::pin!(check);
        loop {
            match timeout(PROGRESS, &mut check).await {
                Ok(checked) => return checked,
                Err(_) => self.report_progress(id).await,
            }
        }
    }

    async fn report_progress(&self, id: LinkId) {
        self.handle.inform(move |engine| engine.peers.handle_progress(engine.now, id)).await;
    }

    /// Reads a frame. Memory grows as its bytes arrive, so a false length costs nothing.
    async fn read_body(
        &self,
        id: LinkId,
        reader: impl AsyncRead + Unpin,
        length: usize,
    ) -> io::Result<Vec<u8>> {
        let mut body = reader.take(length as u64);
        let mut bytes = Vec::with_capacity(length.min(FRAME_COST));
        let mut told = Instant::now();
        while bytes.len() < length {
            if body.read_buf(&mut bytes).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if told.elapsed() >= PROGRESS {
                told = Instant::now();
                self.report_progress(id).await;
            }
        }
        Ok(bytes)
    }
}

/// A failure to write does not end the link, because the peer's goodbye may still be on its way.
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
