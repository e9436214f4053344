//! Decides which process serves a folder.
//!
//! The first process to claim the socket serves the folder, and a `watch` can take it over from a
//! temporary server. For example, a `watch` that starts while `read --follow` is running gets the
//! folder, but one that starts while another `watch` is running fails with "in use".

use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

use super::client::Client;
use crate::failure::{Failure, Outcome};
use crate::folder::NodeFolder;
use crate::lock::LockRetry;
use crate::platform::Listener;

/// How often a `watch` asks the present server to release the folder.
const REQUEST_INTERVAL: Duration = Duration::from_millis(200);

/// Creates a folder's socket, or returns `None` if another process has it. Clients that connect
/// wait until a server is started on it.
pub(crate) fn try_claim(folder: &Path) -> Outcome<Option<Listener>> {
    Listener::claim(folder).map_err(|error| {
        let advice = "check the path, its permissions and the free space";
        Failure::new(format!("cannot make a socket in {}: {error}; {advice}", folder.display()))
    })
}

/// Creates a folder's socket, and asks any process that has it to release it. If that process keeps
/// it for more than a few seconds, this fails with the usual error for a locked folder.
pub(crate) async fn take_over(folder: &NodeFolder) -> Outcome<Listener> {
    let keep_asking = async {
        loop {
            if let Ok(Some(client)) = Client::connect(&folder.path).await {
                client.ask_to_release_folder().await;
            }
            sleep(REQUEST_INTERVAL).await;
        }
    };
    let claim = async {
        let mut retry = LockRetry::new();
        loop {
            if let Some(listener) = try_claim(&folder.path)? {
                return Ok(listener);
            }
            if !retry.wait().await {
                // Opening the node gives the error to report. It succeeds only if the other process
                // has the socket but not the node, so it is starting or stopping: wait again then.
                folder.passive_builder().open().await?.close().await;
                retry = LockRetry::new();
            }
        }
    };
    tokio::select! {
        biased;
        claimed = claim => claimed,
        never = keep_asking => never,
    }
}
