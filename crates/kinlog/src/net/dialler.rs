//! Dials peers, and keeps a link to each on the assumption that links end with no goodbye.
//!
//! A peer is dialled again as soon as its link falls quiet, well before that link is given up. For
//! example, when a peer is killed and restarts, the new link replaces the old one within seconds.

use std::sync::Arc;
use std::time::Duration;

use kinlog_core::sync::{Ending, LinkId};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, timeout};

use super::links::LinkRunner;
use super::transport::{HANDSHAKE, Transport};
use crate::runtime::{Dialling, Handle};
use crate::types::{Address, LinkError, LinkFailure, Retry};

/// After a link that lasted this long, the next is dialled with no pause.
const STEADY: Duration = Duration::from_secs(2);
/// A peer that answers and refuses is left alone for about this long.
const AFTER_REFUSAL: Duration = Duration::from_secs(15);

/// Makes a node's outgoing links.
pub(super) struct Dialler {
    pub(super) handle: Handle,
    pub(super) links: Arc<LinkRunner>,
    /// Absent in a build without QUIC.
    pub(super) transport: Option<Arc<dyn Transport>>,
}

impl Dialler {
    /// Keeps a link to a peer, in a task of its own, until the engine stops the dialler or it gives up.
    pub(super) fn spawn(self: &Arc<Self>, dialling: Dialling, retry: Retry) {
        let dialler = self.clone();
        let mut status = dialling.status.clone();
        tokio::spawn(async move {
            let stopped = async { while status.changed().await.is_ok() {} };
            tokio::select! {
                biased;
                () = stopped => {}
                () = dialler.keep_dialling(dialling, retry) => {}
            }
        });
    }

    /// Dials once, and waits for the peer's opening announcement. It returns no link if another one to
    /// the same peer was kept in its place.
    pub(super) async fn attempt(&self, address: &Address) -> Result<Option<LinkId>, LinkError> {
        let peer = address.id();
        let failed = |failure| LinkError::failed(Some(peer), failure);
        let transport = self.transport.as_ref().ok_or_else(|| failed(LinkFailure::NoTransport))?;
        let no_answer = || LinkFailure::NoAnswer { host: address.host().into(), waited: HANDSHAKE };
        let pipe = timeout(HANDSHAKE, transport.dial(address)).await;
        let link = self.links.spawn(pipe.map_err(|_| failed(no_answer()))??, Some(address.clone()));
        match link.opened.await.unwrap_or(Err(LinkError::ended(peer, Ending::Broken))) {
            Ok(()) => Ok(Some(link.id)),
            Err(error) if error.is_duplicate() => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn keep_dialling(&self, dialling: Dialling, retry: Retry) {
        let Dialling { ticket, mut status } = dialling;
        let mut rng = ChaCha8Rng::seed_from_u64(ticket.seed);
        // The attempts since the last steady link, successful or not, by which the pause grows.
        let mut attempts: u32 = 0;
        // The attempts in a row that have failed.
        let mut failures = 0;
        let mut least_pause = Duration::ZERO;
        loop {
            let since = Instant::now();
            let _ = status.wait_for(|status| !status.linked).await.map(drop);
            if since.elapsed() >= STEADY {
                attempts = 0;
                failures = 0;
                least_pause = Duration::ZERO;
            }
            let pause = retry.pause(attempts).max(least_pause);
            sleep(pause - (pause / 2).mul_f64(rng.random())).await;
            if status.borrow().linked {
                continue;
            }
            attempts = attempts.saturating_add(1);
            least_pause = Duration::ZERO;
            let Err(failure) = self.attempt(&ticket.address).await else {
                // The turn that opened the link also updates `status`, but perhaps a moment later.
                self.handle.flush().await;
                failures = 0;
                continue;
            };
            failures += 1;
            if failure.is_refusal() && !retry.is_bounded() {
                least_pause = AFTER_REFUSAL;
            }
            let is_last = retry.is_used_up(failures);
            let failure = failure.after(if is_last { failures } else { 1 });
            let (peer, id) = (ticket.address.id(), ticket.id);
            self.handle
                .inform(move |engine| engine.peers.dial_failed(peer, id, failure, is_last))
                .await;
            if is_last {
                return;
            }
        }
    }
}
