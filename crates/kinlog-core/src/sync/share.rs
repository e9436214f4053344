//! What one link knows about one group.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::answer::Answer;
use super::frame::Announce;
use super::report::PeerState;
use super::{Archive, Log};
use crate::group::{Access, LogTip};
use crate::id::{GroupId, IdentityId};
use crate::index::Position;
use crate::messages::IndexError;

/// For each log, tips that were served in full and are still not held: they are malformed, were
/// turned away, or wait for their past. They are not asked for again.
pub(super) type Answered = BTreeMap<Log, Vec<LogTip>>;

#[derive(Default)]
pub(super) struct GroupSession {
    /// What the peer may be served.
    pub(super) serving: Access,
    /// Whether the next announcement starts afresh.
    pub(super) fresh: bool,
    /// The logs that have grown since they were last announced.
    pub(super) unannounced: BTreeSet<Log>,
    /// Membership entries to be sent unasked, and the last that were.
    pub(super) push: VecDeque<Position>,
    pub(super) pushed: Option<Position>,
    pub(super) introduction: Introduction,
    pub(super) answer: Option<Answer>,
    /// The members that the peer has been told are online, with their distances.
    pub(super) told_online: BTreeMap<IdentityId, u8>,

    /// Whether the peer serves this node everything. Absent until it has announced the group.
    pub(super) welcome: Option<bool>,
    pub(super) tips: BTreeMap<Log, Vec<LogTip>>,
    /// Whether message tips were not kept, because nothing was being taken from the peer.
    pub(super) partial: bool,
    /// Membership entries that both sides hold.
    pub(super) common: Vec<Position>,
    /// The membership tips that the peer first announced, for as long as some are not held.
    pub(super) opening: Vec<LogTip>,
    /// The logs in which the peer may have something that is lacking here.
    pub(super) wanted: BTreeSet<Log>,
    /// What must be held, or given up, before the present round is reached.
    pub(super) goals: BTreeMap<Log, Vec<LogTip>>,
    pub(super) answered: Answered,
    /// Whether the next want must be answered exactly and in full: the last answer suggested a
    /// forked log, or was cut short before it brought anything.
    pub(super) insists: bool,
    /// Whether the peer has begun to serve everything since the open want was made. Its answer then
    /// says nothing of what it will serve now.
    pub(super) welcomed_anew: bool,
    /// Whether the peer has sent something malformed. It is then asked for one log at a time, so
    /// that the log which cannot be taken is given up alone.
    pub(super) poisoned: bool,
    /// The members that the peer says are online, with their distances from it.
    pub(super) online: BTreeMap<IdentityId, u8>,

    /// Whether the peer has asked for anything, which shows that it is joining.
    pub(super) has_asked: bool,
    /// Why the peer last turned entries away.
    pub(super) complaint: Option<String>,
    /// Why this node last did, so that it says so only once.
    pub(super) complained: Option<String>,
    /// Whether the peer has said that it has no room, and whether this node has.
    pub(super) full: bool,
    pub(super) told_full: bool,
    pub(super) reported: Option<PeerState>,
}

/// How far this node has come in showing a peer, which did not announce the group, why it should.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Introduction {
    #[default]
    NotMade,
    Sending,
    /// Its last frame had this number.
    Sent(u64),
}

impl GroupSession {
    /// Takes an announcement. Message tips are kept only if `taking`.
    pub(super) fn hear(&mut self, announce: Announce, taking: bool) {
        let Announce { welcome, fresh, membership, messages, .. } = announce;
        if fresh {
            self.tips.clear();
            self.common.clear();
            (self.partial, self.pushed, self.complaint) = (false, None, None);
        }
        if welcome && self.welcome == Some(false) {
            // What it withheld while this node was out is worth asking for again.
            self.answered.retain(|_, _| self.poisoned);
            self.welcomed_anew = true;
        }
        if self.welcome.replace(welcome) != Some(welcome) {
            self.opening = membership.clone().unwrap_or_default();
        }
        if let Some(tips) = membership {
            self.tips.insert(None, tips);
            self.wanted.insert(None);
        }
        self.partial |= !taking && !messages.is_empty();
        for (author, tips) in messages.into_iter().filter(|_| taking) {
            self.tips
                .insert(Some(author), tips.into_iter().map(|tip| LogTip { author, tip }).collect());
            self.wanted.insert(Some(author));
        }
    }

    pub(super) fn tips_of(&self, log: Log) -> &[LogTip] {
        self.tips.get(&log).map_or(&[], Vec::as_slice)
    }

    /// Whether the peer is served only the notice that it is out.
    pub(super) fn is_out(&self) -> bool {
        matches!(self.serving, Access::Notice(_))
    }

    /// Whether each side serves the other everything.
    pub(super) fn is_mutual(&self) -> bool {
        self.serving == Access::Everything && self.welcome == Some(true)
    }

    /// Whether the peer announced membership entries at the start that may still come.
    pub(super) fn awaits_opening(&self) -> bool {
        !self.opening.is_empty() && self.wanted.contains(&None)
    }
}

/// Whether this node takes a group's entries from a peer. It asks a stranger for nothing, since that
/// would show that the group is held.
pub(super) fn takes_from(
    archive: &dyn Archive,
    me: IdentityId,
    id: GroupId,
    peer: IdentityId,
) -> bool {
    match archive.group(id) {
        Some(group) if group.knows(&peer) => true,
        Some(group) if group.knows(&me) => false,
        _ => archive.joins_through(id, peer),
    }
}

/// Those of some tips of a log that are not held.
pub(super) fn unheld(
    archive: &dyn Archive,
    id: GroupId,
    log: Log,
    tips: &[LogTip],
) -> Result<Vec<LogTip>, IndexError> {
    let Some(group) = archive.group(id) else { return Ok(tips.to_vec()) };
    let (index, mut unheld) = (archive.message_index(id), Vec::new());
    for &tip in tips {
        let held = match log {
            None => group.position(&tip.tip.id).is_some(),
            Some(author) => group.find_message(&author, tip.tip, &*index)?.is_some(),
        };
        unheld.extend(Some(tip).filter(|_| !held));
    }
    Ok(unheld)
}
