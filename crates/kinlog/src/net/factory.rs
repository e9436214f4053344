//! Makes an application's transports, once the node's identity has been read.

use std::fmt;
use std::sync::Arc;

use super::transport::Transport;
use crate::runtime::BoxFuture;
use crate::types::{Error, Identity};

type Make = dyn Fn(Identity) -> BoxFuture<'static, Result<Arc<dyn Transport>, Error>> + Send + Sync;

/// The functions that were given to the builder, in order.
#[derive(Clone, Default)]
pub(crate) struct TransportFactories(Vec<Arc<Make>>);

impl TransportFactories {
    pub(crate) fn push<T, F>(&mut self, make: impl Fn(Identity) -> F + Send + Sync + 'static)
    where
        T: Transport + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.0.push(Arc::new(move |identity| {
            let made = make(identity);
            Box::pin(async { Ok(Arc::new(made.await?) as Arc<dyn Transport>) })
        }));
    }

    /// If one fails, those before it are closed again.
    pub(crate) async fn make(&self, identity: &Identity) -> Result<Vec<Arc<dyn Transport>>, Error> {
        let mut made = Vec::new();
        for make in &self.0 {
            match make(identity.clone()).await {
                Ok(transport) => made.push(transport),
                Err(error) => {
                    for transport in made {
                        close_unused(&*transport).await;
                    }
                    return Err(error);
                }
            }
        }
        Ok(made)
    }
}

impl fmt::Debug for TransportFactories {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TransportFactories").field(&self.0.len()).finish()
    }
}

/// Closes the transport of a node that has failed to open.
pub(crate) async fn close_unused(transport: &dyn Transport) {
    let _ = tokio::time::timeout(super::transport::LINGER, transport.close()).await;
}
