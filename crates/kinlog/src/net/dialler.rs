//! Dials peers, and keeps a link to each on the assumption that links end with no goodbye.
//!
//! A peer is dialled again as soon as its link falls quiet, well before that link is given up. For
//! example, when a peer is killed and restarts, the new link replaces the old one within seconds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::sync::{Ending, LinkId};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::backoff::{Effort, Streak};
use super::links::LinkRunner;
use super::transport::{Pipe, Transport};
use crate::engine::{DialHints, DialTicket, Engine, Purpose};
use crate::runtime::{DialStatus, Dialling, Handle};
use crate::types::{Address, Error, LinkError, LinkFailure, Retry};

/// After a link that lasted this long, the next is dialled with no pause.
const STEADY: Duration = Duration::from_secs(2);
/// A member that discovery has chosen is given up after this many links in a row that were not steady.
const SHORT_LINKS: u32 = 2;
/// An address gets this head start on the next, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
/// Transports have their own timeouts. This is for one that has none.
const LONGEST_DIAL: Duration = Duration::from_secs(60);

/// Makes a node's outgoing links.
pub(super) struct Dialler {
    pub(super) handle: Handle,
    pub(super) links: Arc<LinkRunner>,
    /// Absent in a build without QUIC.
    pub(super) transport: Option<Arc<dyn Transport>>,
}

/// The dialling of one peer.
struct Task {
    dialler: Arc<Dialler>,
    ticket: DialTicket,
    status: watch::Receiver<DialStatus>,
    retry: Retry,
    rng: ChaCha8Rng,
    /// The address that answered last, or else the ticket's.
    best: Address,
    /// Why that address last failed. The others may be stale, and their failures would mislead.
    failure: Option<LinkError>,
    /// The attempts in a row that have failed.
    failures: u32,
}

impl Dialler {
    /// Keeps a link to a peer, in a task of its own, until the engine stops the dialler or it gives up.
    pub(super) fn spawn(self: &Arc<Self>, Dialling { ticket, status }: Dialling) {
        let mut task = Task {
            dialler: self.clone(),
            retry: match &ticket.purpose {
                Purpose::Requested(retry) => retry.clone(),
                Purpose::Replica => Retry::forever(),
                Purpose::Discovered { .. } => Retry::at_most(1),
            },
            rng: ChaCha8Rng::seed_from_u64(ticket.seed),
            best: ticket.address.clone(),
            failure: None,
            failures: 0,
            status: status.clone(),
            ticket,
        };
        tokio::spawn(async move {
            let mut status = status;
            loop {
                // A nudge starts the dialling afresh, and the engine stops it by closing the channel.
                let nudges = status.borrow().nudges;
                tokio::select! {
                    biased;
                    nudged = status.wait_for(|status| status.nudges != nudges) => {
                        if nudged.is_err() {
                            return;
                        }
                    }
                    _ = task.keep_dialling() => return,
                }
            }
        });
    }

    /// Dials until one address answers, and waits for the peer's opening. It returns no link if another
    /// one to the same peer was kept in its place. The failures are in the order of the addresses.
    pub(super) async fn attempt(
        &self,
        addresses: &[Address],
        effort: Effort,
    ) -> Result<(Option<LinkId>, Address), Vec<LinkError>> {
        let (pipe, address) = self.race(addresses, effort).await?;
        let link = self.links.spawn(pipe, Some(address.clone()));
        match link.opened.await.unwrap_or(Err(LinkError::ended(address.id(), Ending::Broken))) {
            Ok(()) => Ok((Some(link.id), address)),
            Err(error) if error.is_duplicate() => Ok((None, address)),
            Err(error) => Err(vec![error]),
        }
    }

    async fn race(
        &self,
        addresses: &[Address],
        effort: Effort,
    ) -> Result<(Pipe, Address), Vec<LinkError>> {
        let mut waiting = addresses.iter().cloned().enumerate();
        let mut running = JoinSet::new();
        let mut failures = BTreeMap::new();
        loop {
            if let Some((at, address)) = waiting.next() {
                let transport = self.transport.clone();
                running.spawn(async move { (at, connect(transport, &address, effort).await) });
            }
            tokio::select! {
                biased;
                done = running.join_next() => match done {
                    Some(Ok((at, Ok(pipe)))) => return Ok((pipe, addresses[at].clone())),
                    Some(Ok((at, Err(failure)))) => _ = failures.insert(at, failure),
                    Some(Err(error)) => tracing::debug!(%error, "a dial did not finish"),
                    None => return Err(failures.into_values().collect()),
                },
                () = sleep(HEAD_START), if waiting.len() > 0 => {}
            }
        }
    }
}

impl Task {
    /// Returns when the dialler has given up, or the node has stopped.
    async fn keep_dialling(&mut self) -> Result<(), Error> {
        let (mut streak, mut began) = (Streak::default(), Instant::now());
        loop {
            let since = Instant::now();
            let _ = self.status.wait_for(|status| !status.linked).await.map(drop);
            if since.elapsed() >= STEADY {
                (streak, began, self.failures) = (Streak::default(), Instant::now(), 0);
            }
            if matches!(self.ticket.purpose, Purpose::Discovered { .. })
                && streak.attempts >= SHORT_LINKS
            {
                self.report(LinkError::ended(self.best.id(), Ending::Broken)).await;
                return Ok(());
            }
            streak.length = began.elapsed();
            let hints = self.hints().await?;
            let (pause, effort) = streak.next(&self.retry, hints.low_power);
            sleep(pause - (pause / 2).mul_f64(self.rng.random())).await;
            if self.status.borrow().linked {
                continue;
            }
            let outcome = self.attempt(hints.addresses, effort, streak.attempts).await;
            streak.attempts = streak.attempts.saturating_add(1);
            streak.was_refused = outcome.as_ref().is_err_and(LinkError::is_refusal);
            match outcome {
                // The turn that opened the link also updates `status`, but perhaps a moment later.
                Ok(()) => self.dialler.handle.flush().await,
                Err(failure) if self.report(failure.clone()).await => return Ok(()),
                Err(_) => {}
            }
        }
    }

    /// A storage error is no reason to stop dialling, so it only costs the other addresses.
    async fn hints(&self) -> Result<DialHints, Error> {
        let peer = self.best.id();
        let ask = move |Engine { db, peers, discovery, .. }: &mut Engine| {
            discovery.hints(db, peers, peer)
        };
        match self.dialler.handle.ask(ask).await {
            Err(Error::Storage(_)) => Ok(DialHints::default()),
            hints => hints,
        }
    }

    async fn attempt(
        &mut self,
        known: Vec<Address>,
        mut effort: Effort,
        number: u32,
    ) -> Result<(), LinkError> {
        let mut addresses = vec![self.best.clone()];
        if !matches!(&self.ticket.purpose, Purpose::Requested(retry) if retry.is_bounded()) {
            for address in [self.ticket.address.clone()].into_iter().chain(known) {
                addresses.extend(Some(address).filter(|address| !addresses.contains(address)));
            }
        }
        if effort == Effort::Probe {
            // Every second probe goes to the best address, and the others take turns at the rest.
            let other = (number as usize / 2).checked_rem(addresses.len() - 1);
            let at = other.filter(|_| number % 2 == 1).map_or(0, |other| other + 1);
            addresses = vec![addresses.swap_remove(at)];
        }
        if let Purpose::Discovered { probes } = &mut self.ticket.purpose
            && std::mem::take(probes)
        {
            effort = Effort::Probe;
        }
        match self.dialler.attempt(&addresses, effort).await {
            Ok((link, address)) => {
                (self.best, self.failure, self.failures) = (address, None, 0);
                if link.is_none() {
                    // The link that was kept may still be opening, and a new one could end it.
                    let _ = timeout(STEADY, self.status.wait_for(|status| status.linked)).await;
                }
                Ok(())
            }
            Err(failures) => {
                let broken = || LinkError::ended(self.best.id(), Ending::Broken);
                let first = failures.into_iter().next().unwrap_or_else(broken);
                self.failure.take_if(|_| addresses[0] == self.best);
                Err(self.failure.get_or_insert(first).clone())
            }
        }
    }

    /// Tells the engine of a failure, and says whether it was the last that the policy allows.
    async fn report(&mut self, failure: LinkError) -> bool {
        self.failures = self.failures.saturating_add(1);
        let is_last = self.retry.is_used_up(self.failures);
        let failure = failure.after(if is_last { self.failures } else { 1 });
        let (peer, id) = (self.best.id(), self.ticket.id);
        let report =
            move |engine: &mut Engine| engine.peers.dial_failed(peer, id, failure, is_last);
        self.dialler.handle.inform(report).await;
        is_last
    }
}

async fn connect(
    transport: Option<Arc<dyn Transport>>,
    address: &Address,
    effort: Effort,
) -> Result<Pipe, LinkError> {
    let failed = |failure| LinkError::failed(Some(address.id()), failure);
    let transport = transport.ok_or_else(|| failed(LinkFailure::NoTransport))?;
    let dial = match effort {
        Effort::Dial => transport.dial(address),
        Effort::Probe => transport.probe(address),
    };
    let no_answer = || LinkFailure::NoAnswer { host: address.host().into(), waited: LONGEST_DIAL };
    timeout(LONGEST_DIAL, dial).await.map_err(|_| failed(no_answer()))?
}
