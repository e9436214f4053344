//! The sync protocol: one state machine for all of a node's links, over any transport.
//!
//! Each side *announces* the tips of the logs that it may serve, and keeps them up to date. The
//! other side requests what it lacks with a *want*, and the *answer* comes in batches, within a
//! window of unacknowledged bytes. For example, when Alice has written a message:
//!
//! ```text
//! Alice -> Bob   Announce   my log now ends at entry 8
//! Bob -> Alice   Want       I hold it up to entry 7
//! Alice -> Bob   Batch      entry 8, and then Served
//! Bob -> Alice   Announce   Alice's log now ends at entry 8, which confirms that he has stored it
//! ```
//!
//! The inputs are the `handle_*` methods of [`SyncState`]. [`SyncState::poll`] returns the frames
//! to send, and must be called only when all that the [`Archive`] holds is durable. That is what
//! makes every acknowledgement, announcement and batch durable before it is sent.
//!
//! State lives at three levels, and each level only calls the one below it:
//!
//! | Level | Owner | Parts |
//! |---|---|---|
//! | The node | `state` | `requests`, `routing`, `blocklists`, `partials` |
//! | One link | `link` | `wire`, `liveness`, `rounds`, `sessions`, `reconciler`, `scheduler` and their parts |
//! | One group on one link | `session` | `announcer`, `remote`, `requester`, `refiller`, `responder`, `pusher`, `introduction`, `presence`, `refusals` |

mod blocklists;
mod context;
mod delivery;
// The simulator reads frames, and its scripted peers write them.
#[doc(hidden)]
pub mod frame;
mod link;
mod output;
mod partials;
mod petition;
mod ranges;
mod requests;
mod routing;
mod session;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

#[cfg(test)]
pub(crate) use context::{Context, SessionContext};
pub use delivery::{BatchOutcome, Delivery};
pub use frame::{CloseReason, FIRST_VERSION, Incoming, VERSION};
pub use output::{Ending, Output, PeerState, PeerView, RefusalReason};
pub use petition::{Answer, Decision, Petition, RecoveryProof};
pub use state::SyncState;

use crate::entry::Tip;
use crate::group::{Group, LogTip, Span};
use crate::id::{GroupId, IdentityId};
use crate::index::Position;
use crate::messages::{Horizon, IndexError, MessageIndex};
use crate::retention::Retention;

/// How many entries that have ended are passed over in one go. An answer may end there, so that a peer which
/// keeps little cannot have a long log read in one turn.
pub const SKIPPED_AT_ONCE: u64 = 8192;

/// Identifies a link. The caller chooses it, and never uses one twice.
pub type LinkId = u64;

/// One of a group's logs: the message log of an author, or `None` for all membership entries.
pub type Log = Option<IdentityId>;

/// The two kinds of entries, which are requested and served apart so that neither waits for the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Membership,
    Messages,
}

impl Lane {
    /// The lane of something about these logs. Any membership entry in it makes it urgent.
    fn of<T>(logs: &BTreeMap<Log, T>) -> Self {
        if logs.contains_key(&None) { Self::Membership } else { Self::Messages }
    }
}

/// Some tips of each of several logs.
type TipsByLog = BTreeMap<Log, Vec<LogTip>>;

/// Which of a group's entries a node has room for. It requests no others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    /// None.
    Nothing,
    /// Its membership entries, but no messages.
    Membership,
    /// All.
    Everything,
}

impl Room {
    /// Whether a message entry fits, or else a membership entry.
    pub fn fits(self, is_message: bool) -> bool {
        self >= if is_message { Self::Everything } else { Self::Membership }
    }
}

/// An entry whose payload the node wants, or the gap before it filled, since nothing accounts for those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lack {
    /// The entry.
    pub entry: LogTip,
    /// The entry before it, if that is held.
    pub prev: Option<Tip>,
}

/// What has changed about the history that a node holds of a group.
#[derive(Clone, Copy, Debug)]
pub enum HistoryChange {
    /// What it lacks, or how much it keeps.
    Lacks,
    /// Its clock has been set.
    Clock,
    /// A compaction has removed entries.
    Compacted,
}

/// How much of a span is to be served in one go.
#[derive(Clone, Copy, Debug)]
pub struct Portion {
    /// No more entries are added once they add up to this.
    pub bytes: usize,
    /// The most entries.
    pub entries: usize,
    /// How much history the peer keeps, unless it keeps all.
    pub keep: Option<Retention>,
    /// Whether the stub of the span's first entry has just been served.
    pub follows_its_stub: bool,
}

/// Read access to what the node holds.
pub trait Archive {
    /// The ids of all groups of which the node holds anything.
    fn group_ids(&self) -> Vec<GroupId>;
    /// A group's state, if the node holds anything of it.
    fn group(&self, id: GroupId) -> Option<&Group>;
    /// The index of a group's message entries.
    fn message_index(&self, id: GroupId) -> Box<dyn MessageIndex + '_>;
    /// The bytes of one of a group's membership entries.
    fn membership_entry(&self, id: GroupId, at: Position) -> Result<Vec<u8>, IndexError>;
    /// The first message entries of a span: at least one, and no more once they add up to `bytes`.
    fn message_entries(
        &self,
        id: GroupId,
        span: Span,
        bytes: usize,
    ) -> Result<Vec<(Tip, Vec<u8>)>, IndexError>;
    /// As [`Archive::message_entries`], for a peer. Of a run of entries that have expired, have been erased
    /// or are older than it keeps, only the last is given, as a stub. Each comes with its sequence number.
    ///
    /// A whole entry that follows a gap is first given alone, as a stub and with the number before its own.
    fn serve(
        &self,
        id: GroupId,
        span: Span,
        portion: Portion,
    ) -> Result<Vec<(u64, Vec<u8>)>, IndexError> {
        let last = span.last.min(span.first + portion.entries as u64 - 1);
        let entries = self.message_entries(id, Span { last, ..span }, portion.bytes)?;
        Ok(entries.into_iter().map(|(tip, entry)| (tip.seq, entry)).collect())
    }
    /// What the node lacks of a group. When that changes, call [`SyncState::handle_history`].
    fn lacks(&self, _id: GroupId) -> Result<Arc<[Lack]>, IndexError> {
        Ok(Arc::default())
    }
    /// The `erase`s by admins that show, each as its author and a span of one entry.
    fn admins_erases(&self, _id: GroupId) -> Result<Vec<(IdentityId, Span)>, IndexError> {
        Ok(Vec::new())
    }
    /// What the node tells peers that it may lack of a group, with the time by its clock. It tells them
    /// nothing if the group's history has never been limited.
    fn horizon(&self, _id: GroupId) -> Result<Option<(Horizon, u64)>, IndexError> {
        Ok(None)
    }
    /// Whether this node was told to join a group through a peer.
    fn joins_through(&self, id: GroupId, peer: IdentityId) -> bool;
    /// What more of a group the node can store. When that grows, call [`SyncState::handle_room`].
    fn room(&self, _id: GroupId) -> Room {
        Room::Everything
    }
}
