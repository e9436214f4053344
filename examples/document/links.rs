//! The application's own network: two TCP streams to each peer, told apart by their first byte.
//!
//! kinlog authenticates and encrypts its stream. The other needs neither, since it carries only
//! ciphertext that counts for nothing until a message vouches for it.

use std::time::Duration;

use kinlog::Node;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

use crate::shelf::{MAX_SEALED_BYTES, Shelf};
use crate::terminal::Result;

const KINLOG: u8 = b'k';
const CHANGES: u8 = b'c';
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Links {
    pub(crate) node: Node,
    pub(crate) shelf: Shelf,
}

impl Links {
    /// Serves whoever connects, from now on.
    pub(crate) fn accept(&self, listener: TcpListener) {
        let links = self.clone();
        tokio::spawn(async move {
            loop {
                let Ok((mut stream, _)) = listener.accept().await else {
                    tokio::time::sleep(PAUSE).await;
                    continue;
                };
                let links = links.clone();
                tokio::spawn(async move { links.serve(stream.read_u8().await?, stream).await });
            }
        });
    }

    /// Keeps both streams to a peer from now on, and dials again whenever one breaks.
    pub(crate) fn dial(&self, host: &str) {
        for purpose in [KINLOG, CHANGES] {
            let (links, host) = (self.clone(), host.to_owned());
            tokio::spawn(async move {
                loop {
                    _ = links.dial_once(&host, purpose).await;
                    tokio::time::sleep(PAUSE).await;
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

    /// Sends all that is on the shelf, and then whatever is added.
    async fn send_changes(&self, mut to: WriteHalf<'_>) -> Result<()> {
        let (mut arrivals, mut sent) = (self.shelf.watch(), 0);
        loop {
            for sealed in self.shelf.after(sent) {
                to.write_u32(sealed.len().try_into()?).await?;
                to.write_all(&sealed).await?;
                sent += 1;
            }
            arrivals.changed().await?;
        }
    }

    async fn receive_changes(&self, mut from: ReadHalf<'_>) -> Result<()> {
        loop {
            let length = from.read_u32().await? as usize;
            if length > MAX_SEALED_BYTES {
                return Err("the peer sent too large a change".into());
            }
            let mut sealed = vec![0; length];
            from.read_exact(&mut sealed).await?;
            self.shelf.put(sealed.into()).await?;
        }
    }
}
