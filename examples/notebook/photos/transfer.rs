//! Both ends of the `iroh-blobs` protocol, with one photo to a connection.
//!
//! That crate's own handler serves whoever knows a hash. This one asks kinlog who is a member.

use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bao_tree::io::BaoContentItem;
use iroh_blobs::Hash;
use iroh_blobs::get::fsm;
use iroh_blobs::protocol::{ERR_PERMISSION, GetRequest, Request};
use iroh_blobs::provider::events::EventSender;
use iroh_blobs::provider::{StreamPair, handle_get};
use iroh_blobs::store::readonly_mem::ReadonlyMemStore;
use kinlog_iroh::iroh::endpoint::Connection;
use kinlog_iroh::iroh::protocol::{AcceptError, ProtocolHandler};
use kinlog_iroh::iroh::{Endpoint, EndpointAddr};
use tokio::time::timeout;

use super::{MAX_PHOTO_BYTES, NONCE_BYTES, Photos, TAG_BYTES};

/// How long the other end may take over one step, such as answering a dial or sending 16 KiB.
const PATIENCE: Duration = Duration::from_secs(15);

type Failure = Box<dyn Error + Send + Sync>;

/// Answers requests for photos. Give it to the endpoint's router under [`iroh_blobs::ALPN`].
///
/// The router has to run before the device can join a notebook, so this refuses everyone until it is
/// [started](Server::start).
#[derive(Clone, Debug, Default)]
pub struct Server(Arc<OnceLock<Photos>>);

impl Server {
    /// Serves these photos from now on. A second call changes nothing.
    pub fn start(&self, photos: Photos) {
        self.0.get_or_init(|| photos);
    }

    /// Sends one photo, or says why not.
    async fn answer(&self, connection: &Connection) -> Result<Result<(), &'static str>, Failure> {
        // iroh has proved the peer's key, and that key is its kinlog id.
        let peer = kinlog_iroh::identity_id(connection.remote_id());
        let photos = match self.0.get() {
            Some(photos) if photos.is_member(peer).await? => photos,
            _ => return Ok(Err("not a member")),
        };
        let accept = StreamPair::accept(connection, EventSender::DEFAULT);
        let mut streams = timeout(PATIENCE, accept).await??;
        let Request::Get(request) = timeout(PATIENCE, streams.read_request()).await?? else {
            return Ok(Err("only get is served"));
        };
        // The peer may have been excluded while it held the connection open.
        if !photos.is_member(peer).await? {
            return Ok(Err("not a member"));
        }
        let Some(file) = photos.servable(request.hash).await? else {
            return Ok(Err("no such photo"));
        };
        handle_get(streams, ReadonlyMemStore::new([file]).into(), request).await?;
        Ok(Ok(()))
    }
}

impl ProtocolHandler for Server {
    async fn accept(&self, connection: Connection) -> Result<(), AcceptError> {
        match self.answer(&connection).await.map_err(AcceptError::from_boxed)? {
            // Closing would drop what is still on its way, so that is left to the peer.
            Ok(()) => _ = connection.closed().await,
            Err(reason) => connection.close(ERR_PERMISSION, reason.as_bytes()),
        }
        Ok(())
    }
}

pub(super) async fn dial(endpoint: Endpoint, to: EndpointAddr) -> Option<Connection> {
    timeout(PATIENCE, endpoint.connect(to, iroh_blobs::ALPN)).await.ok()?.ok()
}

/// Downloads an encrypted photo. Each piece is checked against the hash as it arrives.
pub async fn fetch(connection: Connection, hash: Hash) -> Result<Vec<u8>, Failure> {
    let start = fsm::start(connection.clone(), GetRequest::blob(hash), Default::default());
    let connected = timeout(PATIENCE, start.next()).await??;
    let fsm::ConnectedNext::StartRoot(root) = timeout(PATIENCE, connected.next()).await?? else {
        unreachable!("the request is for one blob");
    };
    let (mut content, size) = timeout(PATIENCE, root.next().next()).await??;
    // The hash came from another member, and could be that of a file of any size.
    if size > (NONCE_BYTES + MAX_PHOTO_BYTES + TAG_BYTES) as u64 {
        return Err(super::Error::PhotoTooLarge.into());
    }
    let mut file = Vec::new();
    while let fsm::BlobContentNext::More((rest, piece)) = timeout(PATIENCE, content.next()).await? {
        if let BaoContentItem::Leaf(leaf) = piece? {
            file.extend_from_slice(&leaf.data);
        }
        content = rest;
    }
    Ok(file)
}
