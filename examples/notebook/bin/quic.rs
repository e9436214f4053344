//! The network of the default build: kinlog's own QUIC, and no photos. `iroh.rs` takes its place with the
//! feature `photos`.

use std::net::SocketAddr;
use std::path::Path;

use kinlog::{MessageId, Node};
use kinlog_examples::notebook::{Notebook, configure};

use crate::terminal::Result;

const NO_PHOTOS: &str = "this build has no photos: build it with --features photos";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Where others reach this device. With a fixed port, they find it again after a restart.
    #[arg(long, global = true, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
}

pub(crate) struct Network;

impl Network {
    pub(crate) async fn open(dir: &Path, options: Options) -> Result<(Node, Self)> {
        Ok((configure(Node::builder(dir)).listen(options.listen).open().await?, Self))
    }

    pub(crate) fn serve(&mut self, _: &Notebook) -> Result<()> {
        Ok(())
    }

    pub(crate) async fn add_photo(&self, _file: &str, _text: &str) -> Result<()> {
        Err(NO_PHOTOS.into())
    }

    pub(crate) fn save_photo(&self, _note: MessageId, _file: &str) -> Result<()> {
        Err(NO_PHOTOS.into())
    }

    pub(crate) async fn sweep_photos(&self) -> Result<()> {
        Ok(())
    }

    pub(crate) async fn close(self) {}
}
