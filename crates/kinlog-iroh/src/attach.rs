//! Puts a node on iroh.

use std::sync::Arc;

use iroh::Endpoint;
use iroh::endpoint::Connection;
use iroh::protocol::{AcceptError, ProtocolHandler};
use kinlog::Builder;

use crate::options::Options;
use crate::own::OwnTransport;
use crate::shared::SharedEndpoint;

/// A node's way onto iroh. Clones are the same way.
///
/// ```no_run
/// use kinlog_iroh::{Iroh, Options};
///
/// # async fn example(peer: kinlog::IdentityId) -> Result<(), kinlog::Error> {
/// let iroh = Iroh::new(Options::new().relay("https://relay.example")?);
/// let node = iroh.attach(kinlog::Node::builder("data")).open().await?;
/// node.connect(kinlog::Address::new(peer, "")?).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Iroh(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Own(Options),
    Shared(Arc<SharedEndpoint>),
}

impl Iroh {
    /// The node binds an endpoint of its own as it opens, and closes it as it closes.
    pub fn new(options: Options) -> Self {
        Self(Kind::Own(options))
    }

    /// The node uses an endpoint that the application has, and never closes or reconfigures it.
    ///
    /// The endpoint must have the node's [key](crate::secret_key), or the node fails to open. If that is
    /// kept in a folder, get it from [`Builder::load_identity`]. If the endpoint has a
    /// relay, wait for [`Endpoint::online`] before making a token, so that the token names the relay.
    ///
    /// The application goes on accepting, and passes on the connections whose ALPN is
    /// [`ALPN`](crate::ALPN). This is a [`ProtocolHandler`], so give it to a `Router` as below, or call
    /// its `accept` in a task of your own loop. Connections are closed while no node is open.
    ///
    /// ```
    /// use kinlog_iroh::iroh::protocol::Router;
    /// use kinlog_iroh::{ALPN, Iroh, Options};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?;
    /// # let identity = kinlog::Identity::generate();
    /// # let options = Options::new().bind("127.0.0.1:0".parse()?);
    /// let endpoint = options.endpoint_builder(&identity).bind().await?;
    /// let iroh = Iroh::shared(endpoint.clone());
    /// let router = Router::builder(endpoint).accept(ALPN, iroh.clone()).spawn();
    /// let node = iroh.attach(kinlog::Node::builder(&dir).identity(identity)).open().await?;
    ///
    /// node.close().await;
    /// assert!(!router.endpoint().is_closed());
    /// router.shutdown().await?;
    /// # Ok(()) }
    /// ```
    pub fn shared(endpoint: Endpoint) -> Self {
        Self(Kind::Shared(Arc::new(SharedEndpoint::new(endpoint))))
    }

    /// Adds iroh to a node's transports. The node needs a tokio runtime with its I/O driver.
    pub fn attach(&self, builder: Builder) -> Builder {
        match self.0.clone() {
            Kind::Own(options) => {
                builder.transport(move |identity| OwnTransport::open(identity, options.clone()))
            }
            Kind::Shared(endpoint) => builder.transport(move |identity| {
                let endpoint = endpoint.clone();
                async move { endpoint.open(&identity).await }
            }),
        }
    }
}

/// Takes a connection from a [shared](Iroh::shared) endpoint, and returns once the node has it.
impl ProtocolHandler for Iroh {
    async fn accept(&self, connection: Connection) -> Result<(), AcceptError> {
        let Kind::Shared(endpoint) = &self.0 else {
            let why = "this `Iroh` has an endpoint of its own: make it with `Iroh::shared`";
            return Err(std::io::Error::other(why).into());
        };
        endpoint.hand_over(connection).await;
        Ok(())
    }
}
