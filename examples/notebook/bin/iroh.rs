//! The network of the build with photos: one iroh endpoint, on which both kinlog and `iroh-blobs` answer.

use std::fs::File;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kinlog::{MessageId, Node};
use kinlog_examples::notebook::photos::{MAX_PHOTO_BYTES, Photos, Server};
use kinlog_examples::notebook::{Notebook, configure};
use kinlog_iroh::Iroh;
use kinlog_iroh::iroh::protocol::Router;

use crate::terminal::{Result, escape_controls, report};

/// How long to wait for the relay at the start, so that tokens can name it.
const RELAY_WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Where others reach this device. With a fixed port, they find it again after a restart.
    #[arg(long, global = true, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// An iroh relay, through which others reach this device from behind NAT. There is no default.
    #[arg(long, global = true, value_name = "URL")]
    relay: Option<String>,
}

pub(crate) struct Network {
    router: Router,
    server: Server,
    photos_dir: PathBuf,
    /// Absent until the device has its notebook.
    photos: Option<Photos>,
}

impl Network {
    pub(crate) async fn open(dir: &Path, options: Options) -> Result<(Node, Self)> {
        let builder = configure(Node::builder(dir));
        let mut settings = kinlog_iroh::Options::new().bind(options.listen);
        if let Some(relay) = &options.relay {
            settings = settings.relay(relay)?;
        }
        let endpoint = settings.endpoint_builder(&builder.load_identity().await?).bind().await?;
        if options.relay.is_some()
            && tokio::time::timeout(RELAY_WAIT, endpoint.online()).await.is_err()
        {
            println!("* the relay has not answered yet");
        }
        let (iroh, server) = (Iroh::shared(endpoint.clone()), Server::default());
        let router = Router::builder(endpoint)
            .accept(kinlog_iroh::ALPN, iroh.clone())
            .accept(iroh_blobs::ALPN, server.clone())
            .spawn();
        let node = iroh.attach(builder).open().await?;
        Ok((node, Self { router, server, photos_dir: dir.join("photos"), photos: None }))
    }

    /// Starts serving a notebook's photos to its members.
    pub(crate) fn serve(&mut self, notebook: &Notebook) -> Result<()> {
        let photos =
            Photos::open(notebook.clone(), self.router.endpoint().clone(), &self.photos_dir)?;
        self.server.start(photos.clone());
        self.photos = Some(photos);
        Ok(())
    }

    pub(crate) async fn add_photo(&self, file: &str, text: &str) -> Result<()> {
        let mut picture = Vec::new();
        // One byte over the limit is enough to have it refused.
        File::open(file)
            .and_then(|it| it.take(MAX_PHOTO_BYTES as u64 + 1).read_to_end(&mut picture))
            .map_err(|error| format!("cannot read \"{file}\" ({error}): check the path"))?;
        self.photos().add(text, &picture).await?;
        Ok(())
    }

    /// Fetches a photo into a new file, in the background.
    pub(crate) fn save_photo(&self, note: MessageId, file: &str) -> Result<()> {
        let (photos, file) = (self.photos().clone(), file.to_owned());
        let save = async move {
            let picture = photos.get(note).await?;
            File::create_new(&file)
                .and_then(|mut it| it.write_all(&picture))
                .map_err(|error| format!("cannot write \"{file}\" ({error}): name a new file"))?;
            println!("* saved {} bytes in {}", picture.len(), escape_controls(file));
            Ok(())
        };
        tokio::spawn(async { report(save.await) });
        Ok(())
    }

    pub(crate) async fn sweep_photos(&self) -> Result<()> {
        Ok(self.photos().sweep().await?)
    }

    pub(crate) async fn close(self) {
        _ = self.router.shutdown().await;
    }

    fn photos(&self) -> &Photos {
        self.photos.as_ref().expect("`serve` comes before any command")
    }
}
