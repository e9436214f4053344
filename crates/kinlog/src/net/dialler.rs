//! Keeps a link to one peer, on the assumption that links end with no goodbye.

use std::sync::Arc;
use std::time::Duration;

use kinlog_core::sync::{CloseReason, Ending, LinkId};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{HANDSHAKE, Net};
use crate::engine::{DialStatus, DialTicket};
use crate::{Address, Error, LinkError, LinkErrorKind};

/// A link that lasted this long was no flap, so the next is dialled at once.
const STEADY: Duration = Duration::from_secs(2);
/// A peer that answers and refuses is left alone for about this long.
const AFTER_REFUSAL: Duration = Duration::from_secs(15);

/// When to dial a peer again.
///
/// The pause doubles with each failure, up to a cap, and a random part of up to half is taken off.
/// An attempt that gets no answer itself takes 5 s.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    attempts: Option<u32>,
    first: Duration,
    cap: Duration,
}

/// The dialling of one peer, from [`Node::connect`](crate::Node::connect). It goes on if this is
/// dropped.
#[derive(Clone)]
pub struct Dial {
    address: Address,
    status: watch::Receiver<DialStatus>,
}

impl Retry {
    /// Never gives up. The pause grows from 100 ms to 2 s.
    pub fn forever() -> Self {
        Self { attempts: None, first: Duration::from_millis(100), cap: Duration::from_secs(2) }
    }

    /// Gives up once this many attempts in a row have failed.
    pub fn at_most(attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..Self::forever() }
    }

    /// Sets the first pause, and the longest.
    pub fn pauses(self, first: Duration, cap: Duration) -> Self {
        Self {
            first: first.max(Duration::from_millis(1)),
            cap: cap.max(Duration::from_millis(1)),
            ..self
        }
    }

    pub(super) fn is_bounded(&self) -> bool {
        self.attempts.is_some()
    }

    fn pause(&self, streak: u32) -> Duration {
        streak.checked_sub(1).map_or(Duration::ZERO, |doublings| {
            self.first.saturating_mul(1 << doublings.min(31)).min(self.cap)
        })
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::forever()
    }
}

impl Dial {
    /// Waits until there is a link to the peer. Fails, and says why, if the dialling stops first.
    pub async fn linked(&self) -> Result<(), Error> {
        self.wait(|status| status.linked).await
    }

    /// Waits until the dialling stops, and says why: it gave up, was called off, or the node closed.
    pub async fn gave_up(&self) -> Error {
        self.wait(|_| false).await.expect_err("it ends only when the dialling does")
    }

    async fn wait(&self, done: fn(&DialStatus) -> bool) -> Result<(), Error> {
        let mut status = self.status.clone();
        match status.wait_for(|status| done(status) || status.gave_up.is_some()).await {
            Ok(status) if done(&status) => Ok(()),
            Ok(status) => Err(status.gave_up.clone().map_or(Error::Closed, Error::Link)),
            Err(_) => Err(LinkError::new(
                Some(self.address.id()),
                LinkErrorKind::Lost,
                "the dialling was called off",
            )
            .into()),
        }
    }
}

impl std::fmt::Debug for Dial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Dial").field(&self.address).finish()
    }
}

impl Net {
    pub(super) fn spawn_dialler(self: &Arc<Self>, ticket: DialTicket, retry: Retry) -> Dial {
        let dial = Dial { address: ticket.address.clone(), status: ticket.status.clone() };
        let (net, mut status) = (self.clone(), ticket.status.clone());
        tokio::spawn(async move {
            let called_off = async { while status.changed().await.is_ok() {} };
            tokio::select! {
                biased;
                () = called_off => {}
                () = net.keep_dialling(ticket, retry) => {}
            }
        });
        dial
    }

    /// Dials once, and waits for the peer's opening. There is no id if another link won.
    pub(super) async fn attempt(
        self: &Arc<Self>,
        address: &Address,
    ) -> Result<Option<LinkId>, LinkError> {
        let peer = address.id();
        let unreachable = |why: String| LinkError::new(Some(peer), LinkErrorKind::Unreachable, why);
        let transport = self
            .transport
            .as_ref()
            .ok_or_else(|| unreachable("kinlog was built without its `quic` feature".into()))?;
        let pipe = timeout(HANDSHAKE, transport.dial(address)).await;
        let pipe =
            pipe.map_err(|_| unreachable(format!("no answer from {} in 5 s", address.host())))??;
        let link = self.spawn_link(pipe, Some(address.clone()));
        let duplicate = |error: &LinkError| {
            [Ending::Ours, Ending::Theirs]
                .iter()
                .any(|side| *error == LinkError::ended(peer, side(CloseReason::Duplicate)))
        };
        match link.opened.await.unwrap_or(Err(LinkError::ended(peer, Ending::Broken))) {
            Ok(()) => Ok(Some(link.id)),
            Err(error) if duplicate(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// It dials as soon as a link falls quiet, well before that link is given up. The new link then
    /// takes its place, so a peer that has restarted is back in step quickly.
    async fn keep_dialling(self: &Arc<Self>, ticket: DialTicket, retry: Retry) {
        let DialTicket { address, mut status, seed } = ticket;
        let (mut rng, peer) = (ChaCha8Rng::seed_from_u64(seed), address.id());
        let (mut streak, mut failures, mut least) = (0, 0, Duration::ZERO);
        loop {
            let since = Instant::now();
            let _ = status.wait_for(|status| !status.linked).await.map(drop);
            if since.elapsed() >= STEADY {
                (streak, failures, least) = (0, 0, Duration::ZERO);
            }
            let pause = retry.pause(streak).max(least);
            sleep(pause - (pause / 2).mul_f64(rng.random())).await;
            if status.borrow().linked {
                continue;
            }
            streak = streak.saturating_add(1);
            let Err(failure) = self.attempt(&address).await else {
                // The engine reports the link in the same turn, though perhaps a moment later.
                let _ = self.handle.ask(|_| Ok(())).await;
                (failures, least) = (0, Duration::ZERO);
                continue;
            };
            failures += 1;
            least = if failure.is_refusal() && !retry.is_bounded() {
                AFTER_REFUSAL
            } else {
                Duration::ZERO
            };
            let last = retry.attempts.is_some_and(|attempts| failures >= attempts);
            let (failure, status) =
                (failure.after(if last { failures } else { 1 }), status.clone());
            self.handle.note(move |engine| engine.dial_failed(peer, &status, failure, last)).await;
            if last {
                return;
            }
        }
    }
}
