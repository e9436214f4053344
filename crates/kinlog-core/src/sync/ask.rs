//! Asking peers for what is lacking, each log from one peer at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::frame::{LogWant, Message, Served, Want};
use super::link::Link;
use super::share::{GroupSession, takes_from, unheld};
use super::{Context, LinkId, Log};
use crate::entry::Tip;
use crate::group::LogTip;
use crate::id::{GroupId, IdentityId};
use crate::limits;
use crate::messages::IndexError;

/// A peer whose answer has brought nothing new for this long no longer keeps others from being asked.
const STALLED: Duration = Duration::from_secs(2);
/// A peer that takes this long over one answer gets one rival, so that it slows only itself.
const SLOW: Duration = Duration::from_secs(5);
/// How often a link that is waiting its turn looks for those two.
const RECHECK: Duration = Duration::from_millis(500);

/// The wants that have not been answered in full, on all links.
#[derive(Default)]
pub(super) struct Asks {
    open: BTreeMap<(GroupId, LinkId), Ask>,
    /// The groups in which an answer has ended since the last poll.
    freed: BTreeSet<GroupId>,
}

pub(super) struct Ask {
    pub(super) targets: BTreeMap<Log, Vec<LogTip>>,
    guess: bool,
    /// Whether the answer has brought anything new.
    fruitful: bool,
    asked_at: Duration,
    progress_at: Duration,
}

impl Asks {
    pub(super) fn progress(&mut self, now: Duration, group: GroupId, link: LinkId) {
        self.open
            .entry((group, link))
            .and_modify(|ask| (ask.progress_at, ask.fruitful) = (now, true));
    }

    pub(super) fn finish(&mut self, group: GroupId, link: LinkId) -> Option<Ask> {
        self.open.remove(&(group, link)).inspect(|_| {
            self.freed.insert(group);
        })
    }

    pub(super) fn take_freed(&mut self) -> BTreeSet<GroupId> {
        std::mem::take(&mut self.freed)
    }

    /// Whether other peers are already bringing a log.
    fn covers(&self, now: Duration, group: GroupId, log: Log) -> bool {
        let asks = self.open.range((group, 0)..=(group, LinkId::MAX)).map(|(_, ask)| ask);
        let mut live =
            asks.filter(|ask| now < ask.progress_at + STALLED && ask.targets.contains_key(&log));
        live.next().is_some_and(|ask| now < ask.asked_at + SLOW || live.next().is_some())
    }
}

impl Link {
    /// Sends a want for each group that is due, and in which there is something to ask this peer for.
    pub(super) fn ask(
        &mut self,
        context: Context<'_>,
        link: LinkId,
        asks: &mut Asks,
    ) -> Result<(), IndexError> {
        for id in self.to_ask.take_due(context.now) {
            let Some(share) = self.shares.get_mut(&id) else { continue };
            if !takes_from(context.archive, context.me, id, self.peer) {
                share.goals.clear();
            } else if !asks.open.contains_key(&(id, link)) {
                let lacks_room = !context.archive.has_room(id) && !share.wanted.is_empty();
                if lacks_room && !std::mem::replace(&mut share.told_full, true) {
                    self.outbox.push_back(Message::Full(id));
                }
                let (awaited, targets) =
                    (share.awaits_opening(), share.targets(context, id, asks)?);
                if awaited != share.awaits_opening() {
                    self.touched.insert(id);
                }
                if !targets.is_empty() {
                    let guess =
                        !(std::mem::take(&mut share.insists) || share.poisoned || share.is_out());
                    self.outbox.push_back(Message::Want(
                        share.want(context, id, self.peer, &targets, guess)?,
                    ));
                    share.welcomed_anew = false;
                    let (asked_at, progress_at) = (context.now, context.now);
                    let ask = Ask { targets, guess, fruitful: false, asked_at, progress_at };
                    asks.open.insert((id, link), ask);
                } else if !share.wanted.is_empty() {
                    self.to_ask.add(id, context.now + RECHECK);
                }
                share.strike_goals(context, id)?;
            }
            if share.goals.is_empty() {
                self.unreached.remove(&id);
            }
        }
        Ok(())
    }
}

impl GroupSession {
    /// Takes the end of an answer. Says whether something that was served in full is not held.
    pub(super) fn handle_served(
        &mut self,
        context: Context<'_>,
        id: GroupId,
        ask: Ask,
        served: Served,
    ) -> Result<bool, IndexError> {
        let mut left = false;
        for (log, targets) in ask.targets {
            let targets = unheld(context.archive, id, log, &targets)?;
            if targets.is_empty() || self.welcomed_anew {
                continue;
            }
            if served != Served::All && ask.guess {
                // Asking the same again would bring the same part that was of no use.
                self.insists |= served == Served::Guessed || !ask.fruitful;
                continue;
            }
            let current = self.tips.get(&log).map_or(&[][..], Vec::as_slice);
            let answered = self.answered.entry(log).or_default();
            answered.retain(|tip| current.contains(tip));
            answered.extend(targets);
            left = true;
        }
        Ok(left)
    }

    /// The tips to ask for now: the membership's, or if none of those is lacking, messages'.
    fn targets(
        &mut self,
        context: Context<'_>,
        id: GroupId,
        asks: &Asks,
    ) -> Result<BTreeMap<Log, Vec<LogTip>>, IndexError> {
        let (mut targets, mut done, mut count) = (BTreeMap::new(), Vec::new(), 0);
        let most = if self.poisoned { 1 } else { limits::WANT_LOGS };
        for &log in &self.wanted {
            let mut tips = unheld(context.archive, id, log, self.tips_of(log))?;
            let answered: BTreeSet<&LogTip> =
                self.answered.get(&log).into_iter().flatten().collect();
            tips.retain(|tip| !answered.contains(tip));
            if tips.is_empty()
                || (log.is_some()
                    && !(context.archive.wants_messages() && context.archive.has_room(id)))
            {
                done.push(log);
                continue;
            }
            if !asks.covers(context.now, id, log) {
                count += tips.len();
                targets.insert(log, tips);
            }
            if log.is_none() || count >= most {
                break;
            }
        }
        for log in done {
            self.wanted.remove(&log);
        }
        Ok(targets)
    }

    fn want(
        &self,
        context: Context<'_>,
        id: GroupId,
        peer: IdentityId,
        targets: &BTreeMap<Log, Vec<LogTip>>,
        guess: bool,
    ) -> Result<Want, IndexError> {
        let mut want = Want { group: id, guess, membership: None, messages: Vec::new() };
        for (log, tips) in targets {
            // What has been served once counts as held, so that it is not served again.
            let answered = self.answered.get(log).into_iter().flatten().copied();
            match *log {
                None => {
                    let probes = context.archive.group(id).map(|group| match self.is_out() {
                        true => self
                            .common
                            .iter()
                            .map(|&at| group.log_tip(at))
                            .chain(group.membership_tips(&self.serving))
                            .collect(),
                        false => group.membership_probes(&self.common),
                    });
                    want.membership = Some(probes.into_iter().flatten().chain(answered).collect());
                }
                Some(author) => {
                    // Someone who is out could otherwise follow who writes, by announcing false tips.
                    let secret = self.is_out() && author != peer;
                    let mut known = if secret {
                        Vec::new()
                    } else {
                        known_messages(context, id, &author, !guess)?
                    };
                    known.extend(answered.map(|log| log.tip));
                    want.messages.push(LogWant {
                        author,
                        targets: tips.iter().map(|log| log.tip).collect(),
                        known,
                    });
                }
            }
        }
        Ok(want)
    }

    /// Goals are struck off in order, so that each is looked up about once.
    fn strike_goals(&mut self, context: Context<'_>, id: GroupId) -> Result<(), IndexError> {
        while let Some(goal) = self.goals.first_entry() {
            let log = *goal.key();
            if self.wanted.contains(&log)
                && !unheld(context.archive, id, log, goal.get())?.is_empty()
            {
                break;
            }
            goal.remove();
        }
        Ok(())
    }
}

/// The tips of a log and, to find a fork by, some entries behind them.
fn known_messages(
    context: Context<'_>,
    id: GroupId,
    author: &IdentityId,
    sample: bool,
) -> Result<Vec<Tip>, IndexError> {
    let Some(group) = context.archive.group(id) else { return Ok(Vec::new()) };
    let mut known = group.message_tips(author);
    for span in group
        .device(author)
        .filter(|_| sample)
        .into_iter()
        .flat_map(|device| group.message_samples(device))
    {
        known.extend(context.archive.message_entries(id, span, 0)?.into_iter().map(|(tip, _)| tip));
    }
    Ok(known)
}
