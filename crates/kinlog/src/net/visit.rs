//! A visit: some business with one peer, such as a sync or the redeeming of a token.
//!
//! It uses the link that there is. If there is none it makes one, and closes that again at its end.

use std::sync::Arc;
use std::time::Duration;

use kinlog_core::IdentityId;
use kinlog_core::sync::{Answer, CloseReason, Ending, LinkId, Petition};
use tokio::time::timeout;

use super::backoff::Effort;
use super::dialler::Dialler;
use crate::engine::Engine;
use crate::engine::peers::Traffic;
use crate::runtime::{BoxFuture, require_timers, run_to_end};
use crate::types::{Address, Error, LinkError, LinkFailure, Synced};

/// A visit stops waiting for a peer that is alive, but moves nothing for this long.
const STALL: Duration = Duration::from_secs(30);
/// How often a visit starts again because its link has closed or been replaced.
pub(super) const TRIES: usize = 3;

pub(crate) struct Visit {
    dialler: Arc<Dialler>,
    peer: IdentityId,
    addresses: Vec<Address>,
    effort: Effort,
    /// The link that the visit has made, and the address that answered.
    own_link: Option<(LinkId, Address)>,
    /// How many entries had been taken from the link before the visit.
    taken_before: u64,
    /// The link on which the last petition was answered.
    answered_on: Option<LinkId>,
}

impl Visit {
    pub(super) fn new(dialler: &Arc<Dialler>, peer: IdentityId, addresses: Vec<Address>) -> Self {
        let (dialler, effort) = (dialler.clone(), Effort::Dial);
        Self {
            dialler,
            peer,
            addresses,
            effort,
            own_link: None,
            taken_before: 0,
            answered_on: None,
        }
    }

    pub(super) fn with_effort(mut self, effort: Effort) -> Self {
        self.effort = effort;
        self
    }

    pub(crate) fn peer(&self) -> IdentityId {
        self.peer
    }

    /// The address that answered, if the visit had to dial.
    pub(crate) fn dialled_at(&self) -> Option<&Address> {
        self.own_link.as_ref().map(|(_, address)| address)
    }

    /// Makes sure that there is a link. If it has to dial, it tries all the addresses.
    pub(crate) fn reach(&mut self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            require_timers()?;
            match self.traffic().await? {
                Some(_) if self.own_link.is_some() => self.taken_before = 0,
                Some(traffic) => self.taken_before = traffic.received,
                None => {
                    self.own_link = self.dial().await?;
                    self.taken_before = 0;
                }
            }
            Ok(())
        })
    }

    /// Runs one round of sync: it waits until each side has what the other holds now.
    pub(crate) fn sync(&mut self) -> BoxFuture<'_, Result<Synced, Error>> {
        Box::pin(async {
            for _ in 0..TRIES {
                self.reach().await?;
                if let Some(taken) = self.run_round(None).await? {
                    let taken = taken.saturating_sub(self.taken_before);
                    return Ok(Synced { peer: self.peer, taken });
                }
            }
            Err(self.failed(LinkFailure::ClosedDuringSync))
        })
    }

    /// As [`Visit::sync`], but the round goes on even if the caller stops waiting.
    pub(crate) async fn sync_to_end(mut self) -> Result<Synced, Error> {
        run_to_end(Box::pin(async move { self.sync().await })).await
    }

    /// Runs a round on the link that answered the last petition, since what that proved holds only there. It
    /// fails if that link has closed or been replaced.
    pub(crate) async fn sync_as_answered(&mut self) -> Result<(), Error> {
        let ended = self.run_round(self.answered_on).await?;
        ended.map(drop).ok_or_else(|| self.failed(LinkFailure::ClosedDuringSync))
    }

    /// Sends the peer a petition, and waits for its answer.
    pub(crate) async fn ask(&mut self, petition: Petition) -> Result<Answer, Error> {
        let (peer, too_old) = (self.peer, self.failed(LinkFailure::OldRelease));
        for _ in 0..TRIES {
            self.reach().await?;
            let (petition, too_old) = (petition.clone(), too_old.clone());
            let present =
                self.dialler.handle.ask_with_channels(move |engine, channels| {
                    match engine.peers.petition(peer, petition.clone()) {
                        None if engine.peers.releases().any(|it| it == (peer, true)) => {
                            Err(too_old.clone())
                        }
                        link => Ok(link.zip(
                            link.and_then(|link| channels.await_answer(link, petition.group())),
                        )),
                    }
                });
            let Some((link, answer)) = present.await? else { continue };
            self.answered_on = Some(link);
            match timeout(STALL, answer).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(_closed)) => {}
                Err(_) => return Err(self.failed(LinkFailure::TokenUnanswered(STALL))),
            }
        }
        Err(self.failed(LinkFailure::ClosedDuringToken))
    }

    /// Of several failures it reports a refusal, which says more than silence does.
    async fn dial(&self) -> Result<Option<(LinkId, Address)>, Error> {
        match self.dialler.attempt(&self.addresses, self.effort).await {
            Ok((link, address)) => Ok(link.map(|id| (id, address))),
            Err(failures) => {
                let worst = failures.iter().find(|it| it.is_refusal()).or(failures.first());
                Err(worst.cloned().map_or_else(|| self.failed(LinkFailure::NoAddress), Error::Link))
            }
        }
    }

    /// Returns how many entries have been taken from the link, or nothing if that closed first, or is not
    /// the one `required`.
    async fn run_round(&self, required: Option<LinkId>) -> Result<Option<u64>, Error> {
        let peer = self.peer;
        let start = self.dialler.handle.ask_with_channels(move |engine, channels| {
            let round = engine
                .peers
                .start_round(peer)
                .filter(|it| required.is_none_or(|link| link == it.0));
            Ok(round.and_then(|(link, round)| channels.await_round(link, round)))
        });
        let Some(mut end) = start.await? else { return Ok(None) };
        let mut traffic = self.traffic().await?;
        loop {
            if let Ok(ended) = timeout(STALL, &mut end).await {
                return Ok(ended.ok());
            }
            if std::mem::replace(&mut traffic, self.traffic().await?) == traffic {
                return Err(self.failed(LinkFailure::Stalled(STALL)));
            }
        }
    }

    async fn traffic(&self) -> Result<Option<Traffic>, Error> {
        let peer = self.peer;
        self.dialler.handle.ask(move |engine| Ok(engine.peers.traffic(engine.now, peer))).await
    }

    fn failed(&self, failure: LinkFailure) -> Error {
        LinkError::failed(Some(self.peer), failure).into()
    }
}

impl Drop for Visit {
    /// Closes the visit's own link, unless the peer has meanwhile become one that is kept connected.
    fn drop(&mut self) {
        let Some((link, _)) = self.own_link.take() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let handle = self.dialler.handle.clone();
        let peer = self.peer;
        let close = move |engine: &mut Engine| {
            if !engine.peers.is_dialled(peer) {
                engine.peers.close_link(link, Ending::Ours(CloseReason::Finished));
            }
        };
        runtime.spawn(async move { handle.inform(close).await });
    }
}
