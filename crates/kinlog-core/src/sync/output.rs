//! What a poll tells the node: the frames to send, and what has changed about its peers.

use serde::{Deserialize, Serialize};

use super::{CloseReason, LinkId};
use crate::group::{Holding, LogTip};
use crate::id::{GroupId, IdentityId};
use crate::receipt::Receipt;

/// Something that the node must do, or may want to know.
#[derive(Debug)]
pub enum Output {
    /// Send these frames, in order.
    Send(LinkId, Vec<Vec<u8>>),
    /// The peer's opening announcement has come.
    Opened(LinkId),
    /// This round is complete: each side has fetched what the other held when it began.
    RoundComplete(LinkId, u64),
    /// The link has ended. Frames from earlier outputs should still be sent.
    Closed(LinkId, Ending),
    /// A peer's state in a group has changed.
    State(IdentityId, GroupId, PeerState),
    /// A member has come online, or gone offline.
    Presence(IdentityId, GroupId, bool),
    /// A peer may have confirmed that it holds more of a group.
    Acked(IdentityId, GroupId),
    /// Store what a peer holds of a group, so that it is still known when the peer is offline.
    Remember(IdentityId, GroupId, PeerView),
    /// A peer has durably taken these receipts, so it need not be given them again.
    ReceiptsTaken(IdentityId, Vec<Receipt>),
}

/// How a link ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Ending {
    /// This node ended it.
    #[error("this node ended the link: {0}")]
    Ours(CloseReason),
    /// The peer ended it.
    #[error("the peer ended the link: {0}")]
    Theirs(CloseReason),
    /// The transport failed, and neither side gave a reason.
    #[error("the link broke")]
    Broken,
}

/// The state of the connection to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PeerState {
    /// The peer is being dialled, or has not yet said what it holds.
    Connecting,
    /// This node has not yet received the entry that makes it a member, or lacks membership entries
    /// that the peer had when the link opened.
    CatchingUp,
    /// This node is a member, and holds the membership entries that the peer had when the link
    /// opened.
    Connected,
    /// There is no link.
    Offline,
    /// One side will not send the other the group's entries.
    Refused,
}

/// Why a peer and this node do not exchange all of a group's entries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum RefusalReason {
    /// According to the peer's entries, this identity has left or has been excluded.
    #[error("it says that this identity is out of the group")]
    WeAreOut,
    /// According to this node's entries, the peer has left or has been excluded.
    #[error("it is out of the group, and is served nothing new")]
    PeerIsOut,
    /// The peer has not mentioned the group.
    #[error("it has not joined the group, or does not know this identity as a member")]
    NotShared,
    /// The peer did not accept some entries. The reason is in its own words.
    #[error("it ignored some entries: {0}")]
    TurnedAway(String),
    /// The peer has no room for more.
    #[error("it is over its quota, or its disk is full")]
    OverQuota,
}

/// What a peer holds of a group, according to its own announcements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerView {
    /// What it holds of this node's entries. That is known only if each side serves the other.
    pub holding: Option<Holding>,
    /// Why the two do not exchange all entries, if they do not.
    pub refusal: Option<RefusalReason>,
    /// The message tips that it has announced, and that this node does not hold.
    pub unheld: Vec<LogTip>,
}
