//! Closes the nodes that have been dropped.
//!
//! Closing waits for a turn and syncs the index, so it must not run on an async worker. But whoever drops a
//! node may open its folder again at once, so an opener first waits for the nodes that are still closing.

use std::sync::{Arc, Mutex, Weak};

use super::actor::Actor;
use super::threads::lock;
use crate::host::Host;
use crate::types::Error;

static CLOSING: Mutex<Vec<Weak<Actor>>> = Mutex::new(Vec::new());

/// Stops its node when it is dropped, which happens even if a runtime shuts down before running it.
struct Close(Arc<Actor>);

impl Drop for Close {
    fn drop(&mut self) {
        self.0.stop(Error::Closed);
        lock(&CLOSING).retain(|actor| actor.as_ptr() != Arc::as_ptr(&self.0));
    }
}

/// Closes a node on a thread that may block. Outside a runtime, that is this one.
pub(super) fn start(actor: Arc<Actor>, host: &dyn Host) {
    let close = Close(actor);
    if host.has_threads() && tokio::runtime::Handle::try_current().is_ok() {
        lock(&CLOSING).push(Arc::downgrade(&close.0));
        host.offload(Box::new(move || drop(close)));
    }
}

/// Blocks until every node that this process has dropped so far has freed its folder.
pub(crate) fn finish_closing() {
    let closing: Vec<_> = lock(&CLOSING).iter().filter_map(Weak::upgrade).collect();
    closing.iter().for_each(|actor| actor.stop(Error::Closed));
}
