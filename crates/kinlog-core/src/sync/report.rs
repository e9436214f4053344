//! What the node can tell of each peer: its state, how much it holds, and why it refuses.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::link::{Link, Rounds};
use super::share::{GroupSession, Introduction, unheld};
use super::{Archive, Context, LinkId, Log, Output, SyncState};
use crate::entry::Tip;
use crate::group::{Access, Holding, LogTip};
use crate::id::{GroupId, IdentityId};
use crate::messages::IndexError;

/// How things stand with a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PeerState {
    /// It is being dialled, or its opening announcement has not come yet.
    Connecting,
    /// This node does not yet see its own seat, or lacks membership entries that the peer announced
    /// when the link opened.
    CatchingUp,
    /// This node is a member, and holds the membership entries that the peer had when the link opened.
    Connected,
    /// There is no link.
    Offline,
    /// One side will not serve the other.
    Refused,
}

/// Why a peer and this node do not exchange a group's entries freely.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum RefusalReason {
    /// The peer says that this identity is out.
    #[error("it says that this identity is out of the group")]
    WeAreOut,
    /// This node holds the peer to be out.
    #[error("it is out of the group, and is served nothing new")]
    PeerIsOut,
    /// The peer says nothing of the group.
    #[error("it has not joined the group, or does not know this identity as a member")]
    NotShared,
    /// The peer did not take some entries. The reason is in its own words.
    #[error("it turned entries away: {0}")]
    TurnedAway(String),
    /// The peer is a replica, and has no room for more.
    #[error("it is over its quota")]
    OverQuota,
}

/// What a peer holds of a group, by its own announcements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerView {
    /// What it holds of the entries that are held here, unless it does not say.
    pub holding: Option<Holding>,
    /// Why the two do not exchange freely.
    pub rebuff: Option<RefusalReason>,
    /// The message tips that it has announced, and that are not held here.
    pub unheld: Vec<LogTip>,
}

impl SyncState {
    /// Whether a peer may be about to bring membership entries that it had when its link opened.
    pub fn is_catching_up(&self, group: GroupId) -> bool {
        self.links.values().any(|link| {
            let share = link.shares.get(&group).filter(|share| share.serving == Access::Everything);
            share.is_some_and(|share| !link.is_open() || share.awaits_opening())
        })
    }

    /// Whether a link has opened, and something has been heard on it lately.
    pub fn is_lively(&self, now: Duration, id: LinkId) -> bool {
        self.links.get(&id).is_some_and(|link| link.is_open() && !link.wire.is_quiet(now))
    }

    /// The state of a link as a whole: the least advanced of its groups that is not refused.
    pub fn link_state(&self, id: LinkId) -> PeerState {
        let Some(link) = self.links.get(&id) else { return PeerState::Offline };
        let any = |state| link.shares.values().any(|share| share.reported == Some(state));
        let states = [PeerState::CatchingUp, PeerState::Connected, PeerState::Refused];
        match link.is_open() {
            true => states.into_iter().find(|&state| any(state)).unwrap_or(PeerState::Connected),
            false => PeerState::Connecting,
        }
    }

    /// The tips of one log that each linked peer has announced, if the two exchange the group freely.
    /// Membership tips count from a peer that holds this node to be out, too: they confirm a leaving.
    pub fn announced(&self, group: GroupId, log: Log) -> Vec<(IdentityId, Vec<Tip>)> {
        let tips = |link: &Link| {
            let share = link.shares.get(&group).filter(|share| match log {
                None => share.has_announced(),
                Some(_) => share.is_mutual() && !share.partial,
            })?;
            Some((link.peer, share.tips_of(log).iter().map(|log| log.tip).collect()))
        };
        self.links.values().filter(|link| link.is_open()).filter_map(tips).collect()
    }

    /// What one linked peer holds of a group.
    pub fn view(
        &self,
        archive: &dyn Archive,
        group: GroupId,
        peer: IdentityId,
    ) -> Result<Option<PeerView>, IndexError> {
        let link = self.links.values().rfind(|link| link.peer == peer && link.is_open());
        let context = Context { now: Duration::ZERO, me: self.me, archive };
        link.and_then(|link| link.shares.get(&group))
            .map_or(Ok(None), |share| share.view(context, group))
    }

    /// Each linked peer of a group, with its state and, once it has opened, what it holds.
    pub fn peers(
        &self,
        archive: &dyn Archive,
        group: GroupId,
    ) -> Result<Vec<(IdentityId, PeerState, Option<PeerView>)>, IndexError> {
        let context = Context { now: Duration::ZERO, me: self.me, archive };
        let mut peers = Vec::new();
        for link in self.links.values() {
            if let Some((share, state)) =
                link.shares.get(&group).and_then(|share| Some((share, share.reported?)))
            {
                peers.push((link.peer, state, share.view(context, group)?));
            }
        }
        Ok(peers)
    }
}

impl Link {
    pub(super) fn report(
        &mut self,
        context: Context<'_>,
        id: LinkId,
        out: &mut Vec<Output>,
    ) -> Result<(), IndexError> {
        let heard = |group: &GroupId| {
            let introduction = self.shares.get(group).map(|share| share.introduction);
            matches!(introduction, Some(Introduction::Sent(number)) if number <= self.wire.acked)
        };
        self.touched.extend(self.introducing.extract_if(.., heard));
        let open = self.is_open();
        for group in std::mem::take(&mut self.touched) {
            let Some(share) = self.shares.get_mut(&group) else { continue };
            if open && share.has_announced() {
                out.push(Output::Acked(self.peer, group));
            }
            let joining = context.archive.joins_through(group, self.peer);
            let state =
                share.state(context, group, open, joining, self.introducing.contains(&group));
            if let Some(state) = state.filter(|&state| share.reported.replace(state) != Some(state))
            {
                out.push(Output::State(self.peer, group, state));
                if matches!(state, PeerState::Connected | PeerState::Refused) {
                    self.to_remember.add(group, context.now);
                }
            }
        }
        for group in self.to_remember.take_due(context.now) {
            if let Some(view) = self
                .shares
                .get(&group)
                .map(|share| share.view(context, group))
                .transpose()?
                .flatten()
            {
                out.push(Output::Remember(self.peer, group, view));
            }
        }
        if open && !std::mem::replace(&mut self.rounds.opening_reported, true) {
            out.push(Output::Opened(id));
        }
        // The acknowledgement shows that nothing said in this round made the peer begin another.
        let Rounds { current, reached, reached_in, they_reached, reported, .. } = self.rounds;
        if reported < current
            && reached == current
            && they_reached == current
            && self.wire.acked >= reached_in
        {
            self.rounds.reported = current;
            out.push(Output::InStep(id, current));
        }
        Ok(())
    }
}

impl GroupSession {
    /// Whether the peer is a member or a replica, and has announced the group.
    fn has_announced(&self) -> bool {
        self.serving == Access::Everything && self.welcome.is_some()
    }

    /// Nothing, if the peer has no part in the group as far as this node knows.
    fn state(
        &self,
        context: Context<'_>,
        id: GroupId,
        open: bool,
        joining: bool,
        introducing: bool,
    ) -> Option<PeerState> {
        let seated = context
            .archive
            .group(id)
            .is_some_and(|group| group.access(&context.me) == Access::Everything);
        Some(match (&self.serving, self.welcome) {
            (Access::Nothing, _) if !joining => return self.reported.map(|_| PeerState::Refused),
            _ if !open => PeerState::Connecting,
            (Access::Notice(_), _) | (_, Some(false)) => PeerState::Refused,
            (_, None) if introducing || self.has_asked => PeerState::CatchingUp,
            (_, None) => PeerState::Refused,
            (Access::Everything, Some(true)) if seated && self.opening.is_empty() => {
                PeerState::Connected
            }
            (_, Some(true)) => PeerState::CatchingUp,
        })
    }

    pub(super) fn view(
        &self,
        context: Context<'_>,
        id: GroupId,
    ) -> Result<Option<PeerView>, IndexError> {
        let known = self.serving != Access::Nothing
            && self.reported.is_some_and(|state| state != PeerState::Connecting);
        let Some(group) = context.archive.group(id).filter(|_| known) else { return Ok(None) };
        let rebuff = match (&self.serving, self.welcome) {
            (_, Some(false)) => Some(RefusalReason::WeAreOut),
            (Access::Notice(_), _) => Some(RefusalReason::PeerIsOut),
            _ if self.full => Some(RefusalReason::OverQuota),
            (_, None) if self.reported == Some(PeerState::Refused) => {
                Some(RefusalReason::NotShared)
            }
            _ => self.complaint.clone().map(RefusalReason::TurnedAway),
        };
        let mut lacking = Vec::new();
        for &log in self.tips.keys().filter(|log| log.is_some()) {
            lacking.extend(unheld(context.archive, id, log, self.tips_of(log))?);
        }
        let common = self.common.iter().map(|&at| group.log_tip(at));
        let membership: Vec<LogTip> = common.chain(self.tips_of(None).iter().copied()).collect();
        let tips_in =
            |author: &IdentityId| self.tips_of(Some(*author)).iter().map(|log| log.tip).collect();
        let holding = self.is_mutual().then(|| {
            group.holding(context.me, &membership, tips_in, &*context.archive.message_index(id))
        });
        Ok(Some(PeerView { holding: holding.transpose()?, rebuff, unheld: lacking }))
    }
}
