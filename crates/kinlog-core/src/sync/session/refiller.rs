//! Tells the peer what this node lacks before its own tips, and asks it for that.
//!
//! A peer may serve a stub in place of an entry, and leave a gap before it. Unless an expiry or an `erase`
//! accounts for that, the node asks every other peer too, once on each link. So a replica that withholds a
//! message only delays it. The same brings history back when a node is told to keep more of it.

use std::collections::BTreeSet;

use crate::group::LogTip;
use crate::messages::{Horizon, IndexError};
use crate::sync::context::SessionContext;
use crate::sync::frame::{LogWant, Message, Want};
use crate::sync::requests::{Request, Requests};
use crate::sync::{Lack, Room, TipsByLog};

#[derive(Default)]
pub(super) struct Refiller {
    /// What the peer was last told that this node may lack.
    told: Option<Horizon>,
    /// The entries that the peer has been asked about.
    asked: BTreeSet<LogTip>,
    /// Whether the node may lack something that the peer has not been asked about.
    has_more: bool,
    /// Whether a request has been made since the last poll, and so may not have been answered.
    is_waiting: bool,
}

impl Refiller {
    pub(super) fn wants_anything(&self) -> bool {
        self.has_more || self.is_waiting
    }

    /// Looks at what the node lacks now, and returns the frame that tells the peer, if that is news. The peer is
    /// asked for it only if each side serves the other.
    pub(super) fn review(
        &mut self,
        context: SessionContext<'_>,
        is_mutual: bool,
    ) -> Result<Option<Message>, IndexError> {
        let Some((horizon, time)) = context.archive.horizon(context.group_id)? else {
            self.give_up();
            return Ok(None);
        };
        let told = self.told.replace(horizon.clone());
        if told.as_ref().is_some_and(|told| told.keep != horizon.keep) {
            self.ask_again();
        }
        match is_mutual {
            true => self.compare_with(&context.archive.lacks(context.group_id)?),
            false => self.give_up(),
        }
        Ok((told != self.told).then_some(Message::Horizon(context.group_id, horizon, time)))
    }

    fn compare_with(&mut self, lacks: &[Lack]) {
        if !self.asked.is_empty() {
            let entries = lacks.iter().map(|lack| lack.entry);
            self.asked = entries.filter(|entry| self.asked.contains(entry)).collect();
        }
        self.has_more = self.asked.len() < lacks.len();
    }

    /// The peer may have what it lacked, or this node may want more than it did.
    pub(super) fn ask_again(&mut self) {
        self.asked.clear();
    }

    pub(super) fn give_up(&mut self) {
        (self.has_more, self.is_waiting) = (false, false);
    }

    /// Makes a request about at most so many entries. No other request for messages may be open.
    pub(super) fn poll(
        &mut self,
        context: SessionContext<'_>,
        requests: &Requests,
        most: usize,
    ) -> Result<Option<(Want, Request)>, IndexError> {
        self.is_waiting = false;
        self.has_more &= context.room() == Room::Everything;
        let Some(group) = context.group().filter(|_| self.has_more) else { return Ok(None) };
        let lacks = context.archive.lacks(context.group_id)?;
        let (mut messages, mut targets) = (Vec::new(), TipsByLog::new());
        for &Lack { entry, prev } in lacks.iter() {
            let LogTip { author, tip } = entry;
            if messages.len() < most
                && !requests.is_being_fetched(context.now, context.group_id, Some(author))
                && self.asked.insert(entry)
            {
                let mut known = prev.map_or_else(|| group.message_tips(&author), |prev| vec![prev]);
                known.retain(|held| held.seq < tip.seq);
                messages.push(LogWant { author, targets: vec![tip], known });
                targets.entry(Some(author)).or_default().push(entry);
            }
        }
        self.compare_with(&lacks);
        self.is_waiting = !messages.is_empty();
        let want = Want { group: context.group_id, guess: false, membership: None, messages };
        Ok(self.is_waiting.then(|| (want, Request::new(context.now, targets, false))))
    }
}
