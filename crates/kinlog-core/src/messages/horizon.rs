//! Which messages a node may lack, though it announces later ones.
//!
//! A tip normally says that its whole past is held. That is not so on a phone that keeps only a month, nor on a
//! newcomer who has so far met only that phone. Such a node tells its peers, so that they do not take it
//! for a holder of what it lacks.

use serde::{Deserialize, Serialize};

use crate::entry::Header;
use crate::id::IdentityId;
use crate::retention::Retention;

/// What a node may lack of one group, apart from what has expired or been erased.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Horizon {
    /// How much history it keeps, unless it keeps all.
    pub keep: Option<Retention>,
    /// For each log in which it lacks something that it wants, the highest such sequence number.
    pub lacking: Vec<(IdentityId, u64)>,
}

impl Horizon {
    /// Whether the node's tips speak for all their past.
    pub fn is_whole(&self) -> bool {
        self.keep.is_none() && self.lacking.is_empty()
    }

    /// Whether the node holds a message entry that leads to one of its tips, and means to keep it for `now`.
    pub fn includes(&self, entry: &Header, now: u64) -> bool {
        self.keep.is_none_or(|keep| entry.time >= now.saturating_sub(keep.0))
            && self.lacking.iter().all(|&(author, seq)| author != entry.author || seq < entry.seq)
    }
}
