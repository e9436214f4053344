//! Decides which frames fill a link's window, and in what order.
//!
//! Control frames go first. Then comes all that is about membership, in every group, and only when
//! none of that is left, all the rest. Within each of those two tiers, the sources take turns
//! of about equal bytes. For example, a new exclusion goes ahead of the next part of a large message,
//! and the announcement of a new message does not wait for the end of another group's backlog.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::addresses::AddressSender;
use super::burst::Burst;
use super::due::DueGroups;
use super::entries::{EntrySender, Pushed};
use super::expander::Expander;
use super::receipts::ReceiptSender;
use super::sessions::Sessions;
use super::wire::Wire;
use crate::id::GroupId;
use crate::limits;
use crate::messages::IndexError;
use crate::sync::Lane;
use crate::sync::frame::{Expand, Message, Want};
use crate::sync::ranges::{FEW, Range, Scope};
use crate::sync::session::GroupSession;

/// About how many bytes one log takes in an announcement, and one member in a `Presence` frame.
const LOG_BYTES: usize = 80;
const MEMBER_BYTES: usize = 36;

/// What is waiting to be sent on one link. The arrays have one item for each [`Lane`].
#[derive(Default)]
pub(super) struct Scheduler {
    pub(super) entries: EntrySender,
    pub(super) addresses: AddressSender,
    pub(super) receipts: ReceiptSender,
    /// Small frames that are ready, and do not wait for room in the window.
    control: VecDeque<Message>,
    message_wants: VecDeque<Want>,
    to_announce: [DueGroups; 2],
    presence: DueGroups,
    expanders: [Expander; 2],
    /// The groups whose introduction is wanted, and has not been acknowledged yet.
    introducing: BTreeSet<GroupId>,
    turns: [Turn; 2],
    has_opened: bool,
}

/// The source whose turn it is in a tier, and how much it has sent in that turn.
#[derive(Default)]
struct Turn {
    source: usize,
    bytes: usize,
}

/// Something that may have a frame to send.
#[derive(Clone, Copy)]
enum Source {
    Pushes,
    Announcements,
    Expansions,
    Wants,
    Answers,
    Presence,
    Addresses,
}

impl Scheduler {
    /// Whether the peer has left more waiting than an honest one would.
    pub(super) fn is_overloaded(&self) -> bool {
        let expansions: usize = self.expanders.iter().map(Expander::len).sum();
        self.control.len() + expansions > 4 * limits::LINK_GROUPS
    }

    /// When the next delayed frame is due. One that has no room waits for an acknowledgement instead.
    pub(super) fn deadline(&self, wire: &Wire) -> Option<Duration> {
        let [membership, messages] = &self.to_announce;
        let lanes = [Lane::Membership, Lane::Messages, Lane::Messages];
        let delayed = [membership, messages, &self.presence].into_iter().zip(lanes);
        delayed.filter_map(|(groups, lane)| groups.deadline().filter(|_| wire.has_room(lane))).min()
    }

    pub(super) fn is_introducing(&self, group: GroupId) -> bool {
        self.introducing.contains(&group)
    }

    pub(super) fn queue_control(&mut self, message: Message) {
        self.control.push_back(message);
    }

    pub(super) fn queue_want(&mut self, want: Want) {
        match want.lane() {
            Lane::Membership => self.queue_control(Message::Want(want)),
            Lane::Messages => self.message_wants.push_back(want),
        }
    }

    /// Has a group's new tips sent at the time `due`, or earlier. `lane` says how urgent they are.
    pub(super) fn queue_announcement(&mut self, group: GroupId, lane: Lane, due: Duration) {
        self.to_announce[lane as usize].add(group, due);
    }

    pub(super) fn queue_presence(&mut self, group: GroupId, due: Duration) {
        self.presence.add(group, due);
    }

    pub(super) fn queue_expansion(&mut self, request: Expand) {
        let lane =
            if request.scope == Scope::Memberships { Lane::Membership } else { Lane::Messages };
        self.expanders[lane as usize].queue(request);
    }

    pub(super) fn queue_introduction(&mut self, group: GroupId) {
        self.entries.queue_push(group);
        self.introducing.insert(group);
    }

    pub(super) fn cancel_introduction(&mut self, group: GroupId) {
        self.introducing.remove(&group);
    }

    /// Ends the introductions that the peer has acknowledged, and marks their sessions dirty.
    pub(super) fn finish_introductions(&mut self, sessions: &mut Sessions, acked: u64) {
        self.introducing.retain(|&group| {
            let is_over = sessions
                .get(group)
                .is_some_and(|session| session.is_introduction_acknowledged(acked));
            if is_over {
                sessions.mark_dirty(group);
            }
            !is_over
        });
    }

    /// Sends what is waiting, as far as the window allows.
    pub(super) fn send(&mut self, burst: &mut Burst<'_>) -> Result<(), IndexError> {
        use Source::{Addresses, Announcements, Answers, Expansions, Presence, Pushes, Wants};
        while burst.wire.has_room_for_control()
            && let Some(message) = self.control.pop_front()
        {
            // A horizon is queued before the peer's version is known.
            if message.version() <= burst.terms.version {
                burst.wire.send(&message);
            }
        }
        if !std::mem::replace(&mut self.has_opened, true) {
            summarise_groups(burst);
        }
        self.addresses.choose(burst);
        self.send_tier(burst, Lane::Membership, &[Pushes, Announcements, Expansions, Answers])?;
        // The link may close when a round ends, so none does while receipts only wait for the window.
        let has_sent_receipts = self.receipts.send(burst);
        if !has_sent_receipts {
            burst.rounds.keep_open();
        }
        self.send_marks(burst, has_sent_receipts);
        let rest = [Announcements, Wants, Presence, Addresses, Expansions, Answers];
        self.send_tier(burst, Lane::Messages, &rest)
    }

    /// Gives the sources turns until the window is full, or none has anything left.
    fn send_tier(
        &mut self,
        burst: &mut Burst<'_>,
        lane: Lane,
        sources: &[Source],
    ) -> Result<(), IndexError> {
        let mut idle = 0;
        while burst.wire.has_room(lane) {
            let (source, before) = (self.turns[lane as usize].source, burst.wire.unacked_bytes());
            idle = if self.send_one(burst, lane, sources[source])? { 0 } else { idle + 1 };
            let turn = &mut self.turns[lane as usize];
            if idle == sources.len() {
                *turn = Turn::default();
                break;
            }
            turn.bytes += burst.wire.unacked_bytes() - before;
            if idle > 0 || turn.bytes >= burst.frame_bytes() {
                *turn = Turn { source: (source + 1) % sources.len(), bytes: 0 };
            }
        }
        Ok(())
    }

    /// Lets one source take a step, and says whether it had anything to do.
    fn send_one(
        &mut self,
        burst: &mut Burst<'_>,
        lane: Lane,
        source: Source,
    ) -> Result<bool, IndexError> {
        let now = burst.context.now;
        Ok(match source {
            Source::Pushes => match self.entries.push_next(burst, &mut self.introducing)? {
                Pushed::Nothing => false,
                Pushed::Some => true,
                Pushed::All(group) => {
                    self.announce(burst, group);
                    true
                }
            },
            Source::Announcements => {
                let Some(group) = self.to_announce[lane as usize].pop_due(now) else {
                    return Ok(false);
                };
                // The peer would ask for what it is being pushed. The end of the push announces it.
                if !self.entries.is_pushing(group) {
                    self.announce(burst, group);
                }
                true
            }
            Source::Expansions => self.expanders[lane as usize].send_next(burst),
            Source::Wants => {
                let want = self.message_wants.pop_front();
                want.map(|want| burst.wire.send(&Message::Want(want))).is_some()
            }
            Source::Answers => self.entries.answer_next(burst, lane)?,
            Source::Presence => {
                let group = self.presence.pop_due(now);
                group.map(|group| self.send_presence(burst, group)).is_some()
            }
            Source::Addresses => self.addresses.send_next(burst),
        })
    }

    /// Sends the frames that end a round, each after all delayed announcements.
    ///
    /// A `Mark` goes past the window: if an acknowledgement overtook it, the peer would take the round
    /// before it for complete. `Reached` waits for room, and tells the peer what this node took in the
    /// round, because the link may close as soon as that ends.
    fn send_marks(&mut self, burst: &mut Burst<'_>, may_end_round: bool) {
        let owes_mark = burst.rounds.owes_mark();
        let owes_reached =
            may_end_round && burst.rounds.owes_reached() && self.entries.pushing().next().is_none();
        if !owes_mark && !owes_reached {
            return;
        }
        for group in self.entries.pushing() {
            self.to_announce[Lane::Membership as usize].add(group, burst.context.now);
        }
        self.announce_while(burst, Lane::Membership, Wire::has_room_for_control);
        self.announce_while(burst, Lane::Messages, |wire| wire.has_room(Lane::Membership));
        if owes_mark && burst.terms.is_version_2() {
            self.summarise_delayed(burst);
        } else if owes_mark {
            self.announce_while(burst, Lane::Messages, Wire::has_room_for_control);
        }
        if !burst.wire.has_room_for_control()
            || self.to_announce.iter().any(|groups| groups.deadline().is_some())
        {
            return;
        }
        if owes_mark {
            burst.wire.send(&Message::Mark(burst.rounds.current()));
            burst.rounds.handle_mark_sent();
        }
        if owes_reached {
            let frame = burst.wire.send(&Message::Reached(burst.rounds.current()));
            burst.rounds.handle_reached_sent(frame);
        }
    }

    /// Sends a lane's announcements, due or not, for as long as there is room.
    fn announce_while(&mut self, burst: &mut Burst<'_>, lane: Lane, has_room: fn(&Wire) -> bool) {
        while has_room(burst.wire)
            && let Some(group) = self.to_announce[lane as usize].pop_due(Duration::MAX)
        {
            self.announce(burst, group);
        }
    }

    /// Sends one summary in place of the message announcements that did not fit.
    fn summarise_delayed(&mut self, burst: &mut Burst<'_>) {
        let delayed = &mut self.to_announce[Lane::Messages as usize];
        if delayed.deadline().is_none() || !burst.wire.has_room_for_control() {
            return;
        }
        burst.send_summary(Scope::Messages, Range::ALL);
        for group in delayed.take_due(Duration::MAX) {
            burst.sessions.get_mut(group).into_iter().for_each(GroupSession::handle_summarised);
        }
    }

    /// Sends one frame of a group's new tips, and queues the rest.
    fn announce(&mut self, burst: &mut Burst<'_>, id: GroupId) {
        let most_logs = FEW.max(burst.frame_bytes() / LOG_BYTES);
        let (Some(group), Some(session)) =
            (burst.context.archive.group(id), burst.sessions.get_mut(id))
        else {
            return;
        };
        let Some(news) = session.poll_announcement(group, most_logs, burst.terms.is_version_2())
        else {
            return;
        };
        if session.has_news() {
            self.queue_announcement(id, Lane::Messages, burst.context.now);
        }
        burst.wire.send(&Message::Announce(news.frame));
        if news.needs_summary {
            burst.send_summary(Scope::Logs(id), Range::ALL);
        }
    }

    /// Sends one frame of the changes in who is online in a group, and queues the rest.
    fn send_presence(&mut self, burst: &mut Burst<'_>, id: GroupId) {
        let most = burst.frame_bytes().div_ceil(MEMBER_BYTES);
        let Some(session) = burst.sessions.get_mut(id).filter(|session| session.is_mutual()) else {
            return;
        };
        let online = burst.routing.advertised_to(id, burst.link, burst.peer);
        let changes = session.poll_presence(&online, most);
        if changes.len() == most {
            self.queue_presence(id, burst.context.now);
        }
        if !changes.is_empty() {
            burst.wire.send(&Message::Presence(id, changes));
        }
    }
}

/// If the peer is served many groups, two summaries stand for all their fresh announcements.
fn summarise_groups(burst: &mut Burst<'_>) {
    let served = burst.sessions.iter().filter(|session| session.serves_everything());
    if !burst.terms.is_version_2() || served.count() <= FEW {
        return;
    }
    burst.send_summary(Scope::Memberships, Range::ALL);
    burst.send_summary(Scope::Messages, Range::ALL);
    let served = burst.sessions.iter_mut().filter(|session| session.serves_everything());
    served.for_each(GroupSession::handle_summarised);
}

#[cfg(test)]
mod tests {
    use super::super::rounds::Rounds;
    use super::super::terms::Terms;
    use super::super::wire::Share;
    use super::*;
    use crate::addresses::AddressBook;
    use crate::cbor;
    use crate::group::Access;
    use crate::sync::frame::{Greeting, LogWant};
    use crate::sync::routing::Routing;
    use crate::testing::{BOB, TestNode, id};

    /// The kinds of the frames in the first burst of a link that has some of everything to send.
    fn first_burst(share: usize) -> Vec<String> {
        let mut node = TestNode::with_member(BOB);
        let message = node.publish();
        let group = node.group.id();
        let mut sessions = Sessions::new(BTreeSet::new(), true);
        let session = sessions.named_by_peer(group).unwrap();
        session.review(node.session(BOB), Access::Everything);
        let mut scheduler = Scheduler::default();
        let log = LogWant { author: message.author, targets: vec![message.tip], known: Vec::new() };
        for (membership, messages) in [(None, vec![log]), (Some(Vec::new()), Vec::new())] {
            let want = Want { group, guess: true, membership, messages };
            session.handle_want(node.session(BOB), &want).unwrap();
            scheduler.entries.queue_answer(group, want.lane());
        }
        scheduler.queue_announcement(group, Lane::Membership, Duration::MAX);
        scheduler.queue_introduction(group);
        scheduler.queue_control(Message::Refresh(group));

        let mut wire = Wire::new(Duration::ZERO, Vec::new());
        wire.begin_burst(Duration::ZERO, Share { bytes: share, busy_links: 1 });
        let greeting = Greeting { versions: (1, 2), instance: 0, nonce: 0, low_power: false };
        let mut burst = Burst {
            context: node.context(),
            link: 1,
            peer: id(BOB),
            terms: Terms::agree(greeting, greeting).unwrap(),
            routing: &Routing::default(),
            book: &AddressBook::default(),
            wire: &mut wire,
            sessions: &mut sessions,
            rounds: &mut Rounds::new(),
        };
        scheduler.send(&mut burst).unwrap();

        let kind = |frame: &Vec<u8>| {
            let (_, message): (u64, Message) = cbor::decode(frame, frame.len()).unwrap();
            format!("{message:?}").split('(').next().unwrap().to_owned()
        };
        wire.take_frames()[1..].iter().map(kind).collect()
    }

    #[test]
    fn frames_go_out_by_priority_until_the_window_is_full() {
        let membership = ["Offer", "Batch", "Announce", "Batch", "MembershipServed"];
        let all = [&["Refresh"][..], &membership, &["Mark", "Batch", "Served"]].concat();
        assert_eq!(first_burst(limits::WINDOW_BYTES), all);
        assert_eq!(first_burst(1), all[..1]);
    }
}
