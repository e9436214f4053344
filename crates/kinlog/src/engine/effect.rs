//! What the engine asks of the world outside it. The runtime carries each effect out, in order.

use kinlog_core::sync::{Answer, Ending, LinkId};

use crate::types::{Address, Change, EventPosition, LinkError, Retry};

/// One thing to do or to pass on. Effects are handed out only while nothing is staged.
#[derive(Debug)]
pub(crate) enum Effect {
    /// Write these frames to a link.
    Send(LinkId, Vec<Vec<u8>>),
    /// The peer's opening announcement has arrived.
    Opened(LinkId),
    /// A round of sync has ended, and so have all earlier ones on the link.
    RoundEnded { link: LinkId, round: u64, received: u64 },
    /// The peer has answered a petition.
    Answered(LinkId, Answer),
    /// A link has ended. `received` counts the entries that were taken from it.
    Closed { link: LinkId, ending: Ending, received: u64 },
    /// Start a dialler for a replica, or for a member that discovery has chosen.
    Dial(DialTicket),
    /// There is a new reason to hope that a dialler's peer answers, so it should try at once.
    DialNow(DialId),
    /// Whether a dialler's peer now has a link on which it has been heard lately, whoever dialled.
    DialLinked(DialId, bool),
    /// A dialler has used up its attempts.
    DialGaveUp(DialId, LinkError),
    /// Stop a dialler.
    DialStopped(DialId),
    /// Sync once with a replica that a pool has dropped, so that it can tell those who still use it.
    VisitDroppedReplica(Address),
    /// Wake the monitor, if it is resting: a pool has changed, or a replica seems to have gone.
    CheckReplicas,
    /// Tell the application's listeners.
    Notify(Change),
    /// Wake those who wait for confirmations: what peers hold may have changed.
    AcksChanged,
    /// Wake the readers of events, if they have not yet reached this position.
    LastEvent(EventPosition),
}

/// Tells a dialler from an earlier or a later one for the same peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DialId(pub(super) u64);

/// What a dialler needs in order to start.
#[derive(Clone, Debug)]
pub(crate) struct DialTicket {
    pub(crate) id: DialId,
    pub(crate) address: Address,
    pub(crate) purpose: Purpose,
    /// Whether the peer has a link already.
    pub(crate) linked: bool,
    /// Seeds the random part of its pauses.
    pub(crate) seed: u64,
}

/// Why a peer is dialled.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Purpose {
    /// The application has asked for it.
    Requested(Retry),
    /// A group's pool names it as a replica.
    Replica,
    /// Discovery has chosen it. The dialler gives up at its first failure.
    Discovered {
        /// Whether its first attempt is only one packet to each address.
        probes: bool,
    },
}

/// What a dialler must know before each attempt.
#[derive(Default)]
pub(crate) struct DialHints {
    /// All the peer's addresses that are known, best first.
    pub(crate) addresses: Vec<Address>,
    /// Whether this node or the peer has asked for low power.
    pub(crate) low_power: bool,
}
