//! What this node requests from the peer.
//!
//! Membership entries are requested before messages, since a message can only be judged against the
//! roster. A tip that the peer has served in full, and that is still not held, is *abandoned*: it
//! is not requested from that peer again. For example, if Bob serves an entry that turns out to be
//! malformed, requesting it again would only download it again.

use std::collections::{BTreeMap, BTreeSet};

use super::remote::Remote;
use crate::entry::Tip;
use crate::group::{Access, LogTip};
use crate::id::IdentityId;
use crate::limits;
use crate::messages::IndexError;
use crate::sync::context::SessionContext;
use crate::sync::frame::{LogWant, Served, Want};
use crate::sync::requests::{Request, Requests};
use crate::sync::{Lane, Log, TipsByLog};

#[derive(Default)]
pub(super) struct Requester {
    /// The logs in which the peer may have something that this node lacks.
    wanted: BTreeSet<Log>,
    /// The tips that must be held, or abandoned, before this node has reached the current round.
    goals: TipsByLog,
    /// Tips that were served and are not held. They are malformed, were not admitted, or wait for
    /// their past.
    abandoned: TipsByLog,
    /// For each lane, whether the next request forbids guessing, because the last answer suggested a
    /// forked log or was cut short before it brought anything new.
    needs_exact_answer: [bool; 2],
    /// For each lane, whether the peer has begun to serve everything since the open request was
    /// sent. The answer to that request then says nothing about what it will serve now.
    access_restored: [bool; 2],
    /// Whether the peer has sent a malformed entry. It is then asked for one log at a time, so that
    /// only the log with that entry is abandoned.
    sent_malformed: bool,
}

/// What a link can ask for now.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    /// Whether a request for membership entries is allowed.
    pub(crate) membership: bool,
    /// How many message logs a request may name, which may be none.
    pub(crate) logs: usize,
}

impl Requester {
    pub(super) fn wants_anything(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub(super) fn wants_membership(&self) -> bool {
        self.wanted.contains(&None)
    }

    pub(super) fn peer_sent_malformed(&self) -> bool {
        self.sent_malformed
    }

    /// The peer has announced new tips in these logs.
    pub(super) fn handle_new_tips(&mut self, logs: Vec<Log>) {
        self.wanted.extend(logs);
    }

    /// The peer no longer holds the group, so no round may wait for what it had announced.
    pub(super) fn handle_withdrawal(&mut self) {
        self.wanted.clear();
        self.goals.clear();
    }

    /// The peer serves this node everything again, so what it withheld is worth requesting again.
    pub(super) fn handle_access_restored(&mut self) {
        if !self.sent_malformed {
            self.abandoned.clear();
        }
        self.access_restored = [true; 2];
    }

    /// What was left out, or served and dropped, for lack of room is worth requesting again.
    pub(super) fn handle_room(&mut self, remote: &Remote) {
        self.handle_access_restored();
        self.wanted.extend(remote.logs());
    }

    pub(super) fn handle_malformed(&mut self) {
        self.sent_malformed = true;
    }

    /// The answer to a request overfilled the inbox. If its entries were waiting behind a malformed
    /// one, they would only do so again, so the log is abandoned.
    pub(super) fn handle_overflow(&mut self, request: Request) {
        if self.sent_malformed && request.targets().len() == 1 {
            for (log, tips) in request.into_targets() {
                self.abandoned.insert(log, tips);
            }
        }
    }

    /// What the next link to this peer must not request, if the peer sent a malformed entry.
    pub(super) fn into_blocklist(self) -> Option<TipsByLog> {
        self.sent_malformed.then_some(self.abandoned)
    }

    /// Resumes from what [`Requester::into_blocklist`] returned for an earlier link.
    pub(super) fn restore_blocklist(&mut self, blocklist: &TipsByLog) {
        if !self.sent_malformed {
            self.abandoned = blocklist.clone();
            self.sent_malformed = true;
        }
    }

    /// Makes the next request, unless there is nothing to ask this peer for now. `access` is what
    /// the peer may be served, which limits what the request may reveal.
    pub(super) fn poll(
        &mut self,
        context: SessionContext<'_>,
        remote: &Remote,
        access: &Access,
        requests: &Requests,
        allowance: Allowance,
    ) -> Result<Option<(Want, Request)>, IndexError> {
        let targets = self.choose_targets(context, remote, requests, allowance)?;
        if targets.is_empty() {
            return Ok(None);
        }
        let peer_is_out = matches!(access, Access::Notice(_));
        let lane = Lane::of(&targets);
        let exact = std::mem::take(&mut self.needs_exact_answer[lane as usize])
            || self.sent_malformed
            || peer_is_out;
        let mut want =
            Want { group: context.group_id, guess: !exact, membership: None, messages: Vec::new() };
        for (log, tips) in &targets {
            // Abandoned tips are reported as held, so that the peer does not serve them again.
            let abandoned = self.abandoned.get(log).into_iter().flatten().copied();
            let Some(author) = *log else {
                let mut known = known_membership(context, remote, access);
                known.extend(abandoned);
                want.membership = Some(known);
                continue;
            };
            // An excluded peer could otherwise watch who writes, by announcing false tips.
            let is_secret = peer_is_out && author != context.peer;
            let mut known =
                if is_secret { Vec::new() } else { known_messages(context, &author, exact)? };
            known.extend(abandoned.map(|log| log.tip));
            let targets = tips.iter().map(|log| log.tip).collect();
            want.messages.push(LogWant { author, targets, known });
        }
        self.access_restored[lane as usize] = false;
        Ok(Some((want, Request::new(context.now, targets, !exact))))
    }

    /// Handles the end of the answer to a request, and returns whether any tip was abandoned.
    pub(super) fn handle_served(
        &mut self,
        context: SessionContext<'_>,
        remote: &Remote,
        request: Request,
        served: Served,
    ) -> Result<bool, IndexError> {
        let lane = request.lane() as usize;
        let mut abandoned_any = false;
        for (&log, targets) in request.targets() {
            let missing = context.missing(log, targets)?;
            if missing.is_empty() || self.access_restored[lane] {
                continue;
            }
            if served != Served::All && request.allows_guessing() {
                // The same request would bring the same useless answer.
                self.needs_exact_answer[lane] |=
                    served == Served::Guessed || !request.made_progress();
                continue;
            }
            let abandoned = self.abandoned.entry(log).or_default();
            let announced = BTreeSet::from_iter(remote.tips(log));
            abandoned.retain(|tip| announced.contains(tip));
            abandoned.extend(missing);
            abandoned_any = true;
        }
        Ok(abandoned_any)
    }

    pub(super) fn has_goals(&self) -> bool {
        !self.goals.is_empty()
    }

    /// Makes the peer's present tips the goals of a new round.
    pub(super) fn set_goals(&mut self, remote: &Remote) {
        self.goals.clear();
        for &log in &self.wanted {
            self.goals.insert(log, remote.tips(log).to_vec());
        }
    }

    pub(super) fn clear_goals(&mut self) {
        self.goals.clear();
    }

    /// Removes goals in order, up to the first that is unmet, so that each is looked up about once.
    pub(super) fn remove_met_goals(
        &mut self,
        context: SessionContext<'_>,
    ) -> Result<(), IndexError> {
        while let Some(goal) = self.goals.first_entry() {
            let log = *goal.key();
            if self.wanted.contains(&log) && !context.missing(log, goal.get())?.is_empty() {
                break;
            }
            goal.remove();
        }
        Ok(())
    }

    /// The tips to request now: membership tips if any is missing, and otherwise message tips. Logs
    /// that turn out to lack nothing are no longer wanted.
    fn choose_targets(
        &mut self,
        context: SessionContext<'_>,
        remote: &Remote,
        requests: &Requests,
        allowance: Allowance,
    ) -> Result<TipsByLog, IndexError> {
        let tip_limit = if self.sent_malformed { 1 } else { limits::WANT_LOGS.min(allowance.logs) };
        // Until the peer's membership tips have come, there is no telling whether any is missing.
        let allows_messages = allowance.logs > 0 && remote.serves_us().is_some();
        let mut targets = BTreeMap::new();
        let mut tip_count = 0;
        let mut finished = Vec::new();
        for &log in &self.wanted {
            if !(if log.is_none() { allowance.membership } else { allows_messages }) {
                break;
            }
            let mut tips = context.missing(log, remote.tips(log))?;
            if let Some(abandoned) = self.abandoned.get(&log) {
                let mut skipped = BTreeSet::<&LogTip>::new();
                skipped.extend(abandoned);
                tips.retain(|tip| !skipped.contains(tip));
            }
            if tips.is_empty() || !context.room().fits(log.is_some()) {
                finished.push(log);
                continue;
            }
            if !requests.is_being_fetched(context.now, context.group_id, log) {
                tip_count += tips.len();
                targets.insert(log, tips);
            }
            if log.is_none() || tip_count >= tip_limit {
                break;
            }
        }
        for log in finished {
            self.wanted.remove(&log);
        }
        Ok(targets)
    }
}

/// Membership entries that this node holds, from which the peer can work out what it lacks. A peer
/// that is out of the group is told only of entries that it has announced, or may be served.
fn known_membership(context: SessionContext<'_>, remote: &Remote, access: &Access) -> Vec<LogTip> {
    let Some(group) = context.group() else { return Vec::new() };
    if !matches!(access, Access::Notice(_)) {
        return group.membership_probes(remote.common());
    }
    let common = remote.common().iter().map(|&at| group.log_tip(at));
    common.chain(group.membership_tips(access)).collect()
}

/// This node's tips in an author's message log. `with_samples` adds some earlier entries, from
/// which the peer can tell where the log has forked.
fn known_messages(
    context: SessionContext<'_>,
    author: &IdentityId,
    with_samples: bool,
) -> Result<Vec<Tip>, IndexError> {
    let Some(group) = context.group() else { return Ok(Vec::new()) };
    let mut known = group.message_tips(author);
    if with_samples && let Some(device) = group.device(author) {
        for span in group.message_samples(device) {
            let entries = context.archive.message_entries(context.group_id, span, 0)?;
            known.extend(entries.into_iter().map(|(tip, _)| tip));
        }
    }
    Ok(known)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Command;
    use crate::testing::{BOB, TestNode};

    /// A node whose peer has announced something that it lacks.
    struct Behind {
        node: TestNode,
        remote: Remote,
        requester: Requester,
    }

    impl Behind {
        fn new(write: fn(&mut TestNode)) -> Self {
            let mut peer = TestNode::with_member(BOB);
            write(&mut peer);
            let mut remote = Remote::default();
            let mut requester = Requester::default();
            requester.handle_new_tips(remote.handle_announce(peer.announcement(), true));
            Self { node: TestNode::with_member(BOB), remote, requester }
        }

        /// Makes a request, and ends its answer without any entry.
        fn request(&mut self, served: Served) -> Option<Want> {
            let context = self.node.session(BOB);
            let next = self.requester.poll(
                context,
                &self.remote,
                &Access::Everything,
                &Requests::default(),
                Allowance { membership: true, logs: 1 },
            );
            let (want, request) = next.unwrap()?;
            self.requester.handle_served(context, &self.remote, request, served).unwrap();
            Some(want)
        }
    }

    #[test]
    fn membership_is_requested_first_and_a_served_tip_only_once() {
        let mut behind = Behind::new(|peer| {
            peer.run(Command::Rotate);
            peer.publish();
        });
        let first = behind.request(Served::All).unwrap();
        assert!(first.membership.is_some() && first.messages.is_empty());
        let second = behind.request(Served::All).unwrap();
        assert!(second.membership.is_none() && second.messages.len() == 1);
        assert!(behind.request(Served::All).is_none());
    }

    #[test]
    fn a_wrong_guess_is_followed_by_an_exact_request() {
        let mut behind = Behind::new(|peer| peer.run(Command::Rotate));
        assert!(behind.request(Served::Guessed).unwrap().guess);
        assert!(!behind.request(Served::All).unwrap().guess);
    }

    #[test]
    fn a_tip_behind_a_malformed_entry_stays_abandoned_on_the_next_link() {
        let mut first_link = Behind::new(|peer| peer.run(Command::Rotate));
        first_link.requester.handle_malformed();
        first_link.request(Served::All).unwrap();
        let mut next_link = Behind::new(|peer| peer.run(Command::Rotate));
        next_link.requester.restore_blocklist(&first_link.requester.into_blocklist().unwrap());
        next_link.requester.handle_access_restored();
        assert!(next_link.request(Served::All).is_none());
    }
}
