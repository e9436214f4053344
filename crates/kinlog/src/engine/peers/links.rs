//! What the node knows of each open link, besides its sync state.

use std::collections::BTreeMap;
use std::time::Duration;

use kinlog_core::IdentityId;
use kinlog_core::sync::LinkId;
use kinlog_core::sync::frame::Greeting;

use crate::types::Address;

/// Frames up to this length are acknowledgements and marks, which do not count as progress.
const IDLE_FRAME_BYTES: usize = 32;

/// A link whose peer has just proved its identity.
pub(crate) struct NewLink {
    pub(crate) id: LinkId,
    pub(crate) peer: IdentityId,
    /// Where this node dialled the peer, if it did.
    pub(crate) address: Option<Address>,
}

/// The present moment, by both clocks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Now {
    /// The time since the node started, which timers go by.
    pub(crate) elapsed: Duration,
    /// The wall clock, which is what people are shown.
    pub(crate) unix_millis: u64,
}

#[derive(Default)]
pub(super) struct Links(BTreeMap<LinkId, Link>);

pub(super) struct Link {
    pub(super) peer: IdentityId,
    /// Where this node dialled the peer, if it did.
    pub(super) address: Option<Address>,
    /// When the peer was last heard, in milliseconds since 1970.
    pub(super) last_heard: u64,
    /// The peer's greeting, once that has come.
    pub(super) greeting: Option<Greeting>,
    pub(super) traffic: Traffic,
}

/// How much has moved on a link.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Traffic {
    /// How many entries have been taken from it.
    pub(crate) received: u64,
    /// A number that grows whenever entries move, in either direction.
    pub(super) progress: u64,
}

impl Links {
    pub(super) fn insert(&mut self, id: LinkId, link: Link) {
        self.0.insert(id, link);
    }

    pub(super) fn remove(&mut self, id: LinkId) -> Option<Link> {
        self.0.remove(&id)
    }

    pub(super) fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.0.get_mut(&id)
    }

    /// Every link, oldest first.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (LinkId, &Link)> {
        self.0.iter().map(|(&id, link)| (id, link))
    }

    /// The links to one peer, oldest first. There are two while one is replacing the other.
    pub(super) fn to(&self, peer: IdentityId) -> impl DoubleEndedIterator<Item = (LinkId, &Link)> {
        self.iter().filter(move |(_, link)| link.peer == peer)
    }

    pub(super) fn last_heard(&self, peer: IdentityId) -> Option<u64> {
        self.to(peer).map(|(_, link)| link.last_heard).max()
    }

    pub(super) fn greeting(&self, peer: IdentityId) -> Option<Greeting> {
        self.to(peer).rev().find_map(|(_, link)| link.greeting)
    }
}

impl Link {
    pub(super) fn count_sent(&mut self, frames: &[Vec<u8>]) {
        let useful = frames.iter().filter(|frame| frame.len() > IDLE_FRAME_BYTES);
        self.traffic.progress += useful.count() as u64;
    }
}
