//! A UDP socket for quinn that reports its own death, and that can be closed while quinn still holds it.
//!
//! iOS kills the sockets of a suspended app, and Android those of a network that has gone. quinn's own
//! socket discards the errors of sends, and repeats a failed receive without end. Passing them on would be
//! no better, since quinn then stops the endpoint. So a dead socket here is merely never ready, and quinn
//! keeps what it wanted to send for the next one.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};

use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use quinn::{AsyncUdpSocket, ConnectionId, UdpPoller};
use socket2::{Domain, Protocol, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::SetOnce;

use crate::runtime::lock;

/// A socket that is ready this many times in a row, and yields nothing, is dead whatever its error.
const EMPTY_RECEIVES: usize = 64;
/// How many abandoned handshakes are remembered. Each is needed only until quinn next runs.
const ABANDONED: usize = 256;
/// It has this number on every Unix, and no `ErrorKind`.
const EBADF: i32 = 9;

#[derive(Debug)]
pub(super) struct Socket {
    /// Absent once it is closed.
    io: Mutex<Option<Arc<UdpSocket>>>,
    state: UdpSocketState,
    address: SocketAddr,
    takes_ipv4: bool,
    /// Why it has died, once it has.
    death: SetOnce<String>,
    writers: Arc<Wakers>,
    abandoned: Arc<Abandoned>,
}

/// The first connection ids of handshakes that were given up. Nothing more is sent to them.
///
/// quinn says goodbye even if nobody has answered, in a packet padded to 1,200 bytes, which would double
/// the cost of a probe. A peer that has answered is addressed by an id of its own, so it still hears.
#[derive(Debug, Default)]
pub(super) struct Abandoned(Mutex<VecDeque<ConnectionId>>);

/// The connections that wait to send. tokio's socket keeps only one waker, so this one stands for them all.
#[derive(Debug, Default)]
struct Wakers(Mutex<Vec<Waker>>);

#[derive(Debug)]
struct Poller(Arc<Socket>, Waker);

impl Socket {
    /// Panics if the runtime has no I/O driver.
    pub(super) fn bind(address: SocketAddr, abandoned: Arc<Abandoned>) -> io::Result<Arc<Self>> {
        let socket =
            socket2::Socket::new(Domain::for_address(address), Type::DGRAM, Some(Protocol::UDP))?;
        if address.is_ipv6() {
            // Systems differ in their default, and some cannot do it at all.
            let _ = socket.set_only_v6(false);
        }
        socket.bind(&address.into())?;
        let takes_ipv4 = address.is_ipv4() || !socket.only_v6()?;
        let state = UdpSocketState::new((&socket).into())?;
        let io = UdpSocket::from_std(socket.into())?;
        Ok(Arc::new(Self {
            address: io.local_addr()?,
            io: Mutex::new(Some(Arc::new(io))),
            state,
            takes_ipv4,
            death: SetOnce::new(),
            writers: Arc::default(),
            abandoned,
        }))
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where others can reach it, each as `HOST:PORT`.
    pub(super) fn hosts(&self) -> Vec<String> {
        hosts(self.address, self.takes_ipv4)
    }

    /// Waits until the socket has died, and says why. The port stays in use while this waits.
    pub(super) async fn died(&self) -> &str {
        // A pending error does not make a socket readable, so an idle one would never meet it.
        let pending_error = async {
            let io = lock(&self.io).clone()?;
            let take = || io.take_error()?.filter(is_fatal).ok_or(ErrorKind::WouldBlock.into());
            self.die(&io.async_io(Interest::ERROR, take).await.unwrap_or_else(|error| error));
            Some(())
        };
        tokio::select! {
            why = self.death.wait() => why,
            _ = pending_error => self.death.wait().await,
        }
    }

    /// Frees the port, as soon as any send or receive in progress has returned.
    pub(super) async fn close(&self) {
        let Some(mut io) = lock(&self.io).take() else { return };
        while let Err(in_use) = Arc::try_unwrap(io) {
            io = in_use;
            tokio::task::yield_now().await;
        }
    }

    /// Makes the real socket fail as a dead one does.
    #[cfg(all(test, target_os = "linux"))]
    pub(super) fn shut_down(&self, how: std::net::Shutdown) {
        // Linux reports that it is not connected, and shuts it down all the same.
        let _ = socket2::SockRef::from(&*self.live().unwrap()).shutdown(how);
    }

    fn live(&self) -> Option<Arc<UdpSocket>> {
        lock(&self.io).clone().filter(|_| !self.death.initialized())
    }

    fn die(&self, error: &io::Error) {
        let _ = self.death.set(error.to_string());
    }
}

/// Nothing here wakes a task that waits on a dead socket. quinn does so when it is given the next one.
impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        let all = Waker::from(self.writers.clone());
        Box::pin(Poller(self, all))
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        if self.abandoned.is_destination_of(transmit.contents) {
            return Ok(());
        }
        let io = self.live().ok_or(ErrorKind::WouldBlock)?;
        match io.try_io(Interest::WRITABLE, || self.state.try_send((&*io).into(), transmit)) {
            Err(error) if is_fatal(&error) => {
                self.die(&error);
                Err(ErrorKind::WouldBlock.into())
            }
            // Such as a missing route, or a packet too large for the path. QUIC treats it as lost.
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                tracing::debug!(%error, to = %transmit.destination, "a packet was not sent");
                Ok(())
            }
            sent => sent,
        }
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let Some(io) = self.live() else { return Poll::Pending };
        for left in (0..EMPTY_RECEIVES).rev() {
            let receive = || self.state.recv((&*io).into(), buffers, meta);
            let received = ready!(io.poll_recv_ready(cx))
                .and_then(|()| io.try_io(Interest::READABLE, receive));
            match received {
                Ok(count) => return Poll::Ready(Ok(count)),
                Err(error) if is_fatal(&error) || left == 0 => {
                    self.die(&error);
                    break;
                }
                Err(_) => {}
            }
        }
        Poll::Pending
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    fn max_transmit_segments(&self) -> usize {
        self.state.max_gso_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.state.gro_segments()
    }

    fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }
}

impl UdpPoller for Poller {
    fn poll_writable(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let Self(socket, all) = &*self;
        let Some(io) = socket.live() else { return Poll::Pending };
        let poll = || io.poll_send_ready(&mut Context::from_waker(all));
        if let ready @ Poll::Ready(_) = poll() {
            return ready;
        }
        socket.writers.add(cx.waker());
        // It may have become writable before the waker was added.
        poll()
    }
}

impl Abandoned {
    pub(super) fn add(&self, id: ConnectionId) {
        let mut ids = lock(&self.0);
        ids.truncate(ABANDONED - 1);
        ids.push_front(id);
    }

    /// A long header is a byte with its top bit set, the version, and the destination id after its length
    /// (RFC 8999, section 5.1).
    fn is_destination_of(&self, packet: &[u8]) -> bool {
        let [0x80..=0xff, _, _, _, _, length, rest @ ..] = packet else { return false };
        rest.get(..usize::from(*length))
            .is_some_and(|to| lock(&self.0).iter().any(|id| **id == *to))
    }
}

impl Wakers {
    fn add(&self, waker: &Waker) {
        let mut wakers = lock(&self.0);
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
    }
}

impl Wake for Wakers {
    fn wake(self: Arc<Self>) {
        let wakers = std::mem::take(&mut *lock(&self.0));
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// Whether an error is about the socket itself. No packet from outside can cause one of these.
fn is_fatal(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, NotConnected};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | NotConnected)
        || cfg!(unix) && error.raw_os_error() == Some(EBADF)
}

/// A wildcard cannot be dialled, so it stands for the machine's own addresses, loopback last.
fn hosts(bound: SocketAddr, takes_ipv4: bool) -> Vec<String> {
    if !bound.ip().is_unspecified() {
        return vec![bound.to_string()];
    }
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let is_taken = |is_ipv4| if is_ipv4 { takes_ipv4 } else { bound.is_ipv6() };
    interfaces.retain(|at| !at.is_link_local() && is_taken(at.ip().is_ipv4()));
    interfaces.sort_by_key(|at| (at.is_loopback(), at.ip().is_ipv6()));
    interfaces.iter().map(|at| SocketAddr::new(at.ip(), bound.port()).to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_only_for_the_addresses_that_the_socket_takes() {
        let hosts = |bound: &str, takes_ipv4| hosts(bound.parse().unwrap(), takes_ipv4);
        assert!(hosts("[::]:9", true).contains(&"127.0.0.1:9".to_owned()));
        assert!(hosts("[::]:9", false).iter().all(|host| host.starts_with('[')));
        assert!(hosts("0.0.0.0:9", true).iter().all(|host| !host.starts_with('[')));
    }
}
