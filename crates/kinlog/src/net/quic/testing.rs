//! Transports on loopback, and a relay that shows and spoils what passes between them.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;
use tokio::time::{sleep, timeout};

use super::resolver::Resolver;
use super::transport::Quic;
use crate::net::transport::{Pipe, Transport};
use crate::runtime::lock;
use crate::types::{Address, Identity, LinkError};

/// Only keeps a failure from hanging.
const DEADLINE: Duration = Duration::from_secs(60);

pub(super) struct Peer {
    pub(super) identity: Identity,
    pub(super) quic: Quic,
}

/// Stands in front of one listener, for one dialler.
pub(super) struct Relay {
    pub(super) at: SocketAddr,
    pub(super) path: Arc<Mutex<Path>>,
}

pub(super) struct Path {
    pub(super) delay: Duration,
    /// Longer packets are lost.
    pub(super) mtu: usize,
    /// Every packet that was offered, and whether the listener sent it.
    pub(super) packets: Vec<(bool, Vec<u8>)>,
}

impl Peer {
    pub(super) async fn new() -> Self {
        Self::at(Identity::generate(), "127.0.0.1:0").await
    }

    pub(super) async fn at(identity: Identity, host: &str) -> Self {
        Self { quic: Quic::new(&identity, Some(host)).await.unwrap(), identity }
    }

    pub(super) fn bound(&self) -> SocketAddr {
        self.quic.listener().unwrap().port.socket().address()
    }

    pub(super) fn via(&self, host: impl ToString) -> Address {
        Address::new(self.identity.id(), host).unwrap()
    }

    pub(super) fn resolve_names_to(&mut self, addresses: &[SocketAddr]) {
        let addresses = addresses.to_vec();
        self.quic.resolver = Resolver::new(move |_| Ok(addresses.clone()));
    }

    /// Returns the dialler's end, and this listener's.
    pub(super) async fn answer(
        &self,
        dial: impl Future<Output = Result<Pipe, LinkError>>,
    ) -> (Pipe, Pipe) {
        let dial = async {
            let mut pipe = dial.await.unwrap();
            pipe.writer.write_u8(1).await.unwrap();
            pipe
        };
        let (dialled, accepted) = soon(async { tokio::join!(dial, self.quic.accept()) }).await;
        let mut accepted = accepted.unwrap();
        assert_eq!(soon(accepted.reader.read_u8()).await.unwrap(), 1);
        (dialled, accepted)
    }

    pub(super) async fn dial(&self, listener: &Peer) -> (Pipe, Pipe) {
        listener.answer(self.quic.dial(&listener.via(listener.bound()))).await
    }
}

impl Relay {
    pub(super) async fn before(listener: SocketAddr) -> Self {
        let socket = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
        let path = Path { delay: Duration::ZERO, mtu: usize::MAX, packets: Vec::new() };
        let relay = Self { at: socket.local_addr().unwrap(), path: Arc::new(Mutex::new(path)) };
        let path = relay.path.clone();
        tokio::spawn(async move {
            let (mut buffer, mut dialler) = ([0; 2048], listener);
            while let Ok((length, from)) = socket.recv_from(&mut buffer).await {
                let to = if from == listener { dialler } else { listener };
                dialler = if from == listener { dialler } else { from };
                let packet = buffer[..length].to_vec();
                let mut path = lock(&path);
                path.packets.push((from == listener, packet.clone()));
                let (socket, delay) = (socket.clone(), path.delay);
                if length <= path.mtu {
                    tokio::spawn(async move {
                        sleep(delay).await;
                        socket.send_to(&packet, to).await
                    });
                }
            }
        });
        relay
    }

    /// The lengths of the packets since the last call.
    pub(super) fn take_lengths(&self) -> Vec<usize> {
        lock(&self.path).packets.drain(..).map(|(_, packet)| packet.len()).collect()
    }
}

/// Makes a paused clock move in small steps. It would otherwise jump to a distant timer while a packet
/// waits in a socket.
pub(super) fn step_clock(step: Duration) {
    tokio::spawn(async move {
        loop {
            sleep(step).await;
        }
    });
}

pub(super) async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(DEADLINE, future).await.expect("it hangs")
}

pub(super) async fn carries(from: &mut Pipe, to: &mut Pipe) {
    from.writer.write_u8(7).await.unwrap();
    assert_eq!(soon(to.reader.read_u8()).await.unwrap(), 7);
}
