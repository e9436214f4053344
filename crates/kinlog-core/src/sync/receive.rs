//! What each frame from a peer does.

use std::time::Duration;

use super::answer::Answer;
use super::frame::{Announce, CloseReason, Frame, Greeting, Incoming, Message, VERSION, Want};
use super::link::Link;
use super::share::{GroupSession, takes_from};
use super::{Archive, Context, Ending, LinkId, SyncState};
use crate::entry::{Body, Entry, Malformed};
use crate::id::{EntryId, GroupId, IdentityId};
use crate::inbox::Source;
use crate::invitation::{TokenRefusal, TokenSecret};
use crate::limits;
use crate::messages::IndexError;

/// What a peer holds is stored at most this long after it changes.
const REMEMBER_DELAY: Duration = Duration::from_secs(600);
/// The most characters that are kept of a peer's reason for turning entries away.
const COMPLAINT_CHARS: usize = 200;

/// What a frame asks of the node.
#[derive(Debug)]
pub enum Delivery {
    /// Judge these entries, and report with [`SyncState::handle_receipt`].
    Entries {
        /// The group that they were sent for.
        group: GroupId,
        /// Each entry, or what is wrong with it.
        entries: Vec<Result<Entry, Malformed>>,
        /// Who handed them over.
        source: Source,
    },
    /// The peer holds a group that this node does not, and has shown an entry that adds it.
    Offer {
        /// The group.
        group: GroupId,
        /// Its name.
        name: String,
        /// The entry that adds this identity.
        seating: EntryId,
        /// Who signed that. Whether it was an admin is only known after joining.
        by: IdentityId,
        /// Whether the entry names it as a replica, rather than seat it.
        as_replica: bool,
    },
    /// The peer bears a token. Answer with [`SyncState::handle_redeemed`].
    Redeem(GroupId, TokenSecret),
    /// The peer has honoured a token, or says why not.
    Redeemed(GroupId, Option<TokenRefusal>),
}

/// What became of a [`Delivery::Entries`].
#[derive(Debug, Default)]
pub struct Receipt {
    /// How many were taken, those that had been waiting included.
    pub taken: u64,
    /// How many were already held.
    pub known: u64,
    /// What is wrong with each that breaks a rule.
    pub malformed: Vec<Malformed>,
    /// The peers whose waiting entries were forgotten, because there were too many.
    pub overflowed: Vec<IdentityId>,
}

/// Why a frame could not be dealt with.
enum Fault {
    Peer(CloseReason),
    Index(IndexError),
}

impl From<CloseReason> for Fault {
    fn from(farewell: CloseReason) -> Self {
        Self::Peer(farewell)
    }
}

impl From<IndexError> for Fault {
    fn from(error: IndexError) -> Self {
        Self::Index(error)
    }
}

impl SyncState {
    /// Takes a frame. Whatever it delivers must be dealt with before the next.
    pub fn handle_frame(
        &mut self,
        now: Duration,
        archive: &dyn Archive,
        id: LinkId,
        frame: Incoming,
    ) -> Result<Option<Delivery>, IndexError> {
        let Some(link) = self.links.get_mut(&id).filter(|link| link.ending.is_none()) else {
            return Ok(None);
        };
        link.wire.hear(now);
        let context = Context { now, me: self.me, archive };
        let outcome = match frame.0 {
            Frame::Greeting(greeting) => {
                self.greet(now, id, greeting).map(|()| None).map_err(Fault::Peer)
            }
            Frame::Numbered { number, message, entries } => {
                self.dispatch(context, id, number, message, entries)
            }
        };
        match outcome {
            Ok(delivery) => Ok(delivery),
            Err(Fault::Index(error)) => Err(error),
            Err(Fault::Peer(farewell)) => {
                self.handle_close(id, Ending::Ours(farewell));
                Ok(None)
            }
        }
    }

    /// Learns what became of the entries of the last frame.
    pub fn handle_receipt(
        &mut self,
        now: Duration,
        archive: &dyn Archive,
        id: LinkId,
        group: GroupId,
        receipt: &Receipt,
    ) {
        if receipt.taken > 0 {
            self.asks.progress(now, group, id);
        }
        for (&other, link) in &mut self.links {
            let (faulty, overflowed) = (
                other == id && !receipt.malformed.is_empty(),
                receipt.overflowed.contains(&link.peer),
            );
            // Any reaction to a stranger would show that the group is held.
            if !(faulty || overflowed) || !takes_from(archive, self.me, group, link.peer) {
                continue;
            }
            let Some(share) = link.shares.get_mut(&group) else { continue };
            share.poisoned |= faulty;
            if overflowed {
                // What overflowed behind a malformed entry would only do so again.
                let ask = self.asks.finish(group, other);
                if let Some(ask) = ask.filter(|ask| share.poisoned && ask.targets.len() == 1) {
                    share.answered.extend(ask.targets);
                }
                link.end(CloseReason::TooManyWaiting);
            } else {
                link.complain(group, format!("an entry is malformed: {}", receipt.malformed[0]));
            }
        }
    }

    /// Of two links to one peer, both ends keep the same one.
    fn greet(&mut self, now: Duration, id: LinkId, greeting: Greeting) -> Result<(), CloseReason> {
        let (lowest, highest) = greeting.versions;
        if !(lowest..=highest).contains(&VERSION) {
            return Err(CloseReason::Version(VERSION, highest));
        }
        let link = self.links.get_mut(&id).expect("the frame came on it");
        if link.theirs.is_some() {
            return Ok(());
        }
        link.theirs = Some(greeting);
        let (peer, rank) = (link.peer, link.ours.nonce ^ greeting.nonce);
        let mut patience = link.wire.patience;
        for (_, old) in self
            .links
            .iter_mut()
            .filter(|(other, old)| **other != id && old.peer == peer && old.ending.is_none())
        {
            let Some(theirs) = old.theirs else { continue };
            let alive = theirs.instance == greeting.instance && !old.wire.is_quiet(now);
            if alive && old.ours.nonce ^ theirs.nonce < rank {
                return Err(CloseReason::Duplicate);
            }
            if theirs.instance == greeting.instance {
                patience = patience.max(old.wire.patience_if_alive(now));
            }
            old.end(CloseReason::Duplicate);
        }
        self.links.entry(id).and_modify(|link| link.wire.patience = patience);
        Ok(())
    }

    fn dispatch(
        &mut self,
        context: Context<'_>,
        id: LinkId,
        number: u64,
        message: Message,
        entries: Vec<Result<Entry, Malformed>>,
    ) -> Result<Option<Delivery>, Fault> {
        let link = self.links.get_mut(&id).expect("the frame came on it");
        if let Message::Goodbye(farewell) = message {
            link.ending = Some(Ending::Theirs(farewell));
            return Ok(None);
        }
        link.theirs.ok_or(CloseReason::FrameLost)?;
        if !link.wire.receive(number, &message)? {
            return Ok(None);
        }
        let (peer, archive) = (link.peer, context.archive);
        match message {
            Message::Goodbye(_) => {}
            Message::Ack(number) => link.wire.handle_ack(number)?,
            Message::Announce(announce) => {
                self.stale_routes.extend(announce.fresh.then_some(announce.group));
                link.handle_announce(context, announce)?;
            }
            Message::Mark(round) => link.handle_mark(round)?,
            Message::Reached(round) => link.rounds.they_reached = round,
            Message::Refresh(group) => {
                let share = link.share(group)?;
                share.fresh |= archive.group(group).is_some_and(|group| group.knows(&peer));
            }
            Message::Want(want) => link.handle_want(context, &want)?,
            Message::Batch(group, _) => {
                let source = Source { peer, introducer: archive.joins_through(group, peer) };
                let expected = source.introducer || archive.group(group).is_some();
                return Ok(expected.then_some(Delivery::Entries { group, entries, source }));
            }
            Message::Served(group, served) => {
                let ask = self.asks.finish(group, id).ok_or(CloseReason::Protocol)?;
                let share = link.share(group)?;
                if share.handle_served(context, group, ask, served)?
                    && !share.poisoned
                    && archive.has_room(group)
                {
                    link.complain(
                        group,
                        "no member vouches for its entries, or their past is missing".into(),
                    );
                }
            }
            Message::Offer(group, _) => return Ok(offer(context, group, &entries)),
            Message::TurnedAway(group, why) => {
                link.share(group)?.complaint = Some(why.chars().take(COMPLAINT_CHARS).collect());
                link.to_remember.add(group, context.now);
            }
            Message::Full(group) => link.share(group)?.full = true,
            Message::Presence(group, members) => {
                let count = members.len();
                link.share(group)?.hear_presence(members);
                link.count_items(count)?;
                self.stale_routes.insert(group);
            }
            Message::Redeem(group, secret) => return Ok(Some(Delivery::Redeem(group, secret))),
            Message::Redeemed(group, refusal) => {
                return Ok(Some(Delivery::Redeemed(group, refusal)));
            }
        }
        Ok(None)
    }
}

impl Link {
    fn handle_announce(
        &mut self,
        context: Context<'_>,
        announce: Announce,
    ) -> Result<(), CloseReason> {
        let group = announce.group;
        let tips = announce.messages.iter().map(|(_, tips)| 1 + tips.len()).sum::<usize>();
        let items = tips + announce.membership.as_ref().map_or(0, Vec::len);
        let taking = takes_from(context.archive, context.me, group, self.peer);
        self.share(group)?.hear(announce, taking);
        self.count_items(items)?;
        self.opening_at = context.now;
        self.to_remember.add(group, context.now + REMEMBER_DELAY);
        Ok(())
    }

    fn handle_want(&mut self, context: Context<'_>, want: &Want) -> Result<(), Fault> {
        if want.messages.len() > limits::WANT_LOGS {
            return Err(CloseReason::Overloaded.into());
        }
        let peer = self.peer;
        let share = self.share(want.group)?;
        share.has_asked = true;
        if share.answer.replace(Answer::to(want, context.archive, peer)?).is_some() {
            return Err(CloseReason::Protocol.into());
        }
        self.to_answer.push_back(want.group);
        Ok(())
    }

    /// The share of a group that the peer has named. It will be looked at in the next poll.
    fn share(&mut self, group: GroupId) -> Result<&mut GroupSession, CloseReason> {
        let limit = if self.stranger { limits::STRANGER_GROUPS } else { limits::LINK_GROUPS };
        if self.shares.len() >= limit && !self.shares.contains_key(&group) {
            return Err(CloseReason::Overloaded);
        }
        self.touched.insert(group);
        Ok(self.shares.entry(group).or_default())
    }

    /// Most items replace earlier ones, so they are counted properly only when the sum gets large.
    fn count_items(&mut self, items: usize) -> Result<(), CloseReason> {
        let limit = if self.stranger { limits::STRANGER_TIPS } else { limits::LINK_TIPS };
        self.items += items;
        if self.items > 2 * limit {
            let count = |share: &GroupSession| {
                share.online.len()
                    + share.opening.len()
                    + share.tips.values().map(|tips| tips.len().max(1)).sum::<usize>()
            };
            self.items = self.shares.values().map(count).sum();
            if self.items > limit {
                return Err(CloseReason::Overloaded);
            }
        }
        Ok(())
    }

    fn handle_mark(&mut self, round: u64) -> Result<(), CloseReason> {
        // A side begins rounds one at a time, though it may skip those that it learns of together.
        if round <= self.rounds.they_marked || round > self.rounds.current + 1 {
            return Err(CloseReason::Protocol);
        }
        let opening = !self.is_open();
        self.rounds.they_marked = round;
        self.rounds.current = self.rounds.current.max(round);
        for (&group, share) in
            self.shares.iter_mut().filter(|(_, share)| opening || !share.wanted.is_empty())
        {
            share.goals =
                share.wanted.iter().map(|&log| (log, share.tips_of(log).to_vec())).collect();
            self.touched.insert(group);
            self.unreached.insert(group);
        }
        Ok(())
    }

    fn complain(&mut self, group: GroupId, why: String) {
        if let Some(share) =
            self.shares.get_mut(&group).filter(|share| share.complained.as_ref() != Some(&why))
        {
            share.complained = Some(why.clone());
            self.outbox.push_back(Message::TurnedAway(group, why));
        }
    }
}

/// An offer counts only if its entries found this very group and add this very identity.
fn offer(
    context: Context<'_>,
    group: GroupId,
    entries: &[Result<Entry, Malformed>],
) -> Option<Delivery> {
    let [Ok(create), Ok(seating)] = entries else { return None };
    let Body::Create(founding) = create.body() else { return None };
    let adds_me = match seating.body() {
        Body::Create(_) => seating.header().author == context.me,
        Body::AddMember(seats) => seats.iter().any(|seat| seat.identity == context.me),
        Body::SetReplicas(pool) => pool.replicas.iter().any(|(id, _)| *id == context.me),
        _ => false,
    };
    let joined = context.archive.group(group).is_some_and(|group| group.knows(&context.me));
    (adds_me && !joined && create.group() == group && seating.group() == group).then(|| {
        Delivery::Offer {
            group,
            name: founding.name.clone(),
            seating: seating.id(),
            by: seating.header().author,
            as_replica: matches!(seating.body(), Body::SetReplicas(_)),
        }
    })
}
