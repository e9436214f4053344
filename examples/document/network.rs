//! The application's own network: two TCP streams to each peer, told apart by their first byte.
//!
//! kinlog authenticates and encrypts its stream. The other needs neither, since it carries only
//! encrypted changes, which are ignored until a kinlog message names their hashes.

use std::time::Duration;

use kinlog::Node;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

use crate::store::{ChangeStore, MAX_ENCRYPTED_BYTES};
use crate::terminal::Result;

const KINLOG: u8 = b'k';
const CHANGES: u8 = b'c';
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) node: Node,
    pub(crate) store: ChangeStore,
}

impl Network {
    /// Serves whoever connects, from now on.
    pub(crate) fn accept(&self, listener: TcpListener) {
        let network = self.clone();
        tokio::spawn(async move {
            loop {
                let Ok((mut stream, _)) = listener.accept().await else {
                    tokio::time::sleep(RETRY_DELAY).await;
                    continue;
                };
                let network = network.clone();
                tokio::spawn(async move { network.serve(stream.read_u8().await?, stream).await });
            }
        });
    }

    /// Keeps both streams to a peer from now on, and dials again whenever one breaks.
    pub(crate) fn dial(&self, host: &str) {
        for purpose in [KINLOG, CHANGES] {
            let network = self.clone();
            let host = host.to_owned();
            tokio::spawn(async move {
                loop {
                    _ = network.dial_once(&host, purpose).await;
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            });
        }
    }

    async fn dial_once(&self, host: &str, purpose: u8) -> Result<()> {
        let mut stream = TcpStream::connect(host).await?;
        stream.write_u8(purpose).await?;
        self.serve(purpose, stream).await
    }

    /// Both ends do the same, whichever dialled.
    async fn serve(&self, purpose: u8, mut stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        match purpose {
            KINLOG => _ = self.node.sync_over(stream).await?,
            CHANGES => {
                let (from, to) = stream.split();
                tokio::try_join!(self.receive_changes(from), self.send_changes(to))?;
            }
            _ => return Err("the peer is not an editor".into()),
        }
        Ok(())
    }

    /// Sends all that is in the store, and then whatever is added.
    async fn send_changes(&self, mut to: WriteHalf<'_>) -> Result<()> {
        let mut arrivals = self.store.watch();
        let mut sent = 0;
        loop {
            for encrypted in self.store.after(sent) {
                to.write_u32(encrypted.len().try_into()?).await?;
                to.write_all(&encrypted).await?;
                sent += 1;
            }
            arrivals.changed().await?;
        }
    }

    async fn receive_changes(&self, mut from: ReadHalf<'_>) -> Result<()> {
        loop {
            let length = from.read_u32().await? as usize;
            if length > MAX_ENCRYPTED_BYTES {
                return Err("the peer sent too large a change".into());
            }
            let mut encrypted = vec![0; length];
            from.read_exact(&mut encrypted).await?;
            self.store.put(encrypted.into()).await?;
        }
    }
}
