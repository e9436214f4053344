//! The open requests of all links, which decide whose turn it is to serve a log.
//!
//! Each log is requested from one peer at a time, so that an entry reaches a node about once
//! however many links it has. Another peer is asked as well if the answer stalls or is slow. For
//! example, Bob and Carol both announce Alice's new messages. Only Bob is asked, but if nothing new
//! has come from him for 2 s, so is Carol.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{LinkId, Log, TipsByLog};
use crate::id::GroupId;

/// An answer that has brought nothing new for this long no longer keeps other peers from being
/// asked.
const STALLED: Duration = Duration::from_secs(2);
/// Once an answer has taken this long, one more peer is asked, so that a slow peer delays nothing.
const SLOW: Duration = Duration::from_secs(5);

/// The requests that have not been answered in full. A link has at most one for each group.
#[derive(Default)]
pub(crate) struct Requests {
    open: BTreeMap<(GroupId, LinkId), Request>,
    /// The groups in which a request has ended since the last poll.
    finished: BTreeSet<GroupId>,
}

pub(crate) struct Request {
    targets: TipsByLog,
    allows_guessing: bool,
    made_progress: bool,
    sent_at: Duration,
    progress_at: Duration,
}

impl Request {
    pub(crate) fn new(now: Duration, targets: TipsByLog, allows_guessing: bool) -> Self {
        Self { targets, allows_guessing, made_progress: false, sent_at: now, progress_at: now }
    }

    pub(crate) fn targets(&self) -> &TipsByLog {
        &self.targets
    }

    pub(crate) fn into_targets(self) -> TipsByLog {
        self.targets
    }

    /// Whether the peer may assume that no log has forked, and may end a long answer early.
    pub(crate) fn allows_guessing(&self) -> bool {
        self.allows_guessing
    }

    /// Whether the answer has brought anything new.
    pub(crate) fn made_progress(&self) -> bool {
        self.made_progress
    }
}

impl Requests {
    pub(crate) fn is_open(&self, group: GroupId, link: LinkId) -> bool {
        self.open.contains_key(&(group, link))
    }

    /// Whether enough peers are already serving a log, so that no other should be asked for it.
    pub(crate) fn is_being_fetched(&self, now: Duration, group: GroupId, log: Log) -> bool {
        let requests =
            self.open.range((group, 0)..=(group, LinkId::MAX)).map(|(_, request)| request);
        let mut live = requests.filter(|request| {
            now < request.progress_at + STALLED && request.targets.contains_key(&log)
        });
        live.next().is_some_and(|first| now < first.sent_at + SLOW || live.next().is_some())
    }

    pub(crate) fn insert(&mut self, group: GroupId, link: LinkId, request: Request) {
        self.open.insert((group, link), request);
    }

    /// New entries of a group have come on a link.
    pub(crate) fn handle_progress(&mut self, now: Duration, group: GroupId, link: LinkId) {
        if let Some(request) = self.open.get_mut(&(group, link)) {
            request.progress_at = now;
            request.made_progress = true;
        }
    }

    /// Ends a link's request in a group, and returns it, if there was one.
    pub(crate) fn finish(&mut self, group: GroupId, link: LinkId) -> Option<Request> {
        let request = self.open.remove(&(group, link))?;
        self.finished.insert(group);
        Some(request)
    }

    /// The groups in which a request has ended, so that it may be another link's turn.
    pub(crate) fn take_finished(&mut self) -> BTreeSet<GroupId> {
        std::mem::take(&mut self.finished)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ALICE, GROUP, id, secs};

    fn request_membership(requests: &mut Requests, now: u64, link: LinkId) {
        requests.insert(GROUP, link, Request::new(secs(now), [(None, Vec::new())].into(), true));
    }

    #[test]
    fn a_request_holds_back_only_its_own_logs_and_only_until_it_stalls() {
        let mut requests = Requests::default();
        request_membership(&mut requests, 0, 1);
        assert!(requests.is_being_fetched(secs(1), GROUP, None));
        assert!(!requests.is_being_fetched(secs(1), GROUP, Some(id(ALICE))));
        assert!(!requests.is_being_fetched(secs(2), GROUP, None));
    }

    #[test]
    fn a_slow_answer_lets_exactly_one_more_peer_be_asked() {
        let mut requests = Requests::default();
        request_membership(&mut requests, 0, 1);
        requests.handle_progress(secs(4), GROUP, 1);
        assert!(requests.is_being_fetched(secs(4), GROUP, None));
        assert!(!requests.is_being_fetched(secs(5), GROUP, None));
        request_membership(&mut requests, 5, 2);
        assert!(requests.is_being_fetched(secs(5), GROUP, None));

        assert!(requests.finish(GROUP, 1).unwrap().made_progress());
        assert_eq!(requests.take_finished(), [GROUP].into());
    }
}
