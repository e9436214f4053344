//! The open requests of all links, which decide whose turn it is to serve a log.
//!
//! Each log is requested from one peer at a time, so that an entry reaches a node about once
//! however many links it has. Another peer is asked as well if the answer stalls or is slow. For
//! example, Bob and Carol both announce Alice's new messages. Only Bob is asked, but if nothing new
//! has come from him for 2 s, so is Carol.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Lane, LinkId, Log, TipsByLog};
use crate::id::GroupId;

/// An answer that has brought nothing new for this long, plus what its path needs, no longer keeps
/// other peers from being asked.
const STALLED: Duration = Duration::from_secs(2);
/// Once an answer has taken this long, one more peer is asked, so that a slow peer delays nothing.
const SLOW: Duration = Duration::from_secs(5);

/// The requests that have not been answered in full. A link has at most one in each lane of a group.
#[derive(Default)]
pub(crate) struct Requests {
    open: BTreeMap<(GroupId, Lane, LinkId), Request>,
    /// When each link last brought anything new. Groups take turns on a link, so a request for
    /// messages has not stalled while another group's are coming.
    link_progress: BTreeMap<LinkId, Duration>,
    /// The groups in which a request has ended since the last poll.
    finished: BTreeSet<GroupId>,
}

pub(crate) struct Request {
    targets: TipsByLog,
    allows_guessing: bool,
    made_progress: bool,
    sent_at: Duration,
    progress_at: Duration,
    stalls_after: Duration,
}

impl Request {
    pub(crate) fn new(now: Duration, targets: TipsByLog, allows_guessing: bool) -> Self {
        Self {
            targets,
            allows_guessing,
            made_progress: false,
            sent_at: now,
            progress_at: now,
            stalls_after: STALLED,
        }
    }

    pub(crate) fn lane(&self) -> Lane {
        Lane::of(&self.targets)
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
    pub(crate) fn is_open(&self, group: GroupId, lane: Lane, link: LinkId) -> bool {
        self.open.contains_key(&(group, lane, link))
    }

    /// Whether enough peers are already serving a log, so that no other should be asked for it.
    pub(crate) fn is_being_fetched(&self, now: Duration, group: GroupId, log: Log) -> bool {
        let lane = if log.is_none() { Lane::Membership } else { Lane::Messages };
        let requests = self.open.range((group, lane, 0)..=(group, lane, LinkId::MAX));
        let mut live = requests.filter(|((_, _, link), request)| {
            let others = self.link_progress.get(link).filter(|_| lane == Lane::Messages);
            let progress_at = request.progress_at.max(others.copied().unwrap_or_default());
            now < progress_at + request.stalls_after && request.targets.contains_key(&log)
        });
        live.next().is_some_and(|(_, first)| now < first.sent_at + SLOW || live.next().is_some())
    }

    /// `path_delay` is how much longer than a fast one the link may take to bring anything.
    pub(crate) fn insert(
        &mut self,
        group: GroupId,
        link: LinkId,
        mut request: Request,
        path_delay: Duration,
    ) {
        request.stalls_after += path_delay;
        self.open.insert((group, request.lane(), link), request);
    }

    /// Something of a group has come on a link: entries that were `taken`, or else a part of one.
    pub(crate) fn handle_progress(
        &mut self,
        now: Duration,
        group: GroupId,
        link: LinkId,
        taken: bool,
    ) {
        self.link_progress.insert(link, now);
        for lane in [Lane::Membership, Lane::Messages] {
            if let Some(request) = self.open.get_mut(&(group, lane, link)) {
                request.progress_at = now;
                request.made_progress |= taken;
            }
        }
    }

    /// Ends a link's request in one lane of a group, and returns it, if there was one.
    pub(crate) fn finish(&mut self, group: GroupId, lane: Lane, link: LinkId) -> Option<Request> {
        let request = self.open.remove(&(group, lane, link))?;
        self.finished.insert(group);
        Some(request)
    }

    /// Ends all the requests of a link that has ended.
    pub(crate) fn remove_link(&mut self, link: LinkId) {
        self.link_progress.remove(&link);
        let ended = self.open.extract_if(.., |(_, _, on), _| *on == link);
        self.finished.extend(ended.map(|((group, ..), _)| group));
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
        let request = Request::new(secs(now), [(None, Vec::new())].into(), true);
        requests.insert(GROUP, link, request, Duration::ZERO);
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
    fn a_long_path_and_other_groups_turns_are_no_stall() {
        let mut requests = Requests::default();
        let log = Some(id(ALICE));
        requests.insert(GROUP, 1, Request::new(secs(0), [(log, Vec::new())].into(), true), secs(1));
        assert_eq!(
            [2, 3].map(|now| requests.is_being_fetched(secs(now), GROUP, log)),
            [true, false]
        );
        requests.handle_progress(secs(2), GroupId::from_bytes([2; 32]), 1, false);
        assert!(requests.is_being_fetched(secs(4), GROUP, log));
    }

    #[test]
    fn a_slow_answer_lets_exactly_one_more_peer_be_asked() {
        let mut requests = Requests::default();
        request_membership(&mut requests, 0, 1);
        requests.handle_progress(secs(4), GROUP, 1, true);
        assert!(requests.is_being_fetched(secs(4), GROUP, None));
        assert!(!requests.is_being_fetched(secs(5), GROUP, None));
        request_membership(&mut requests, 5, 2);
        assert!(requests.is_being_fetched(secs(5), GROUP, None));

        assert!(requests.finish(GROUP, Lane::Membership, 1).unwrap().made_progress());
        assert_eq!(requests.take_finished(), [GROUP].into());
    }
}
