//! Room on the disk: what the node does when it runs out, and how it finds out that there is more.
//!
//! Messages are committed only while the store's reserve is set aside, and everything else may use it up.
//! For example, once a commit of messages has failed the node fetches only membership entries, so an
//! exclusion still gets in. Every few seconds it tries whether the failed commit would now fit.

use std::time::Duration;

use kinlog_core::GroupId;
use kinlog_core::sync::Room;
use kinlog_store::{Error as StoreError, Store};

use super::ration::Rations;
use crate::types::{Error, Fault};

/// The room that a node needs besides its reserve, in order to count as having any.
const LEAST_SPARE_BYTES: u64 = 64 << 10;
/// A file system hands out room in blocks of about this size.
const BLOCK_BYTES: u64 = 4 << 10;
/// The most of peers' entries that may use the reserve before they are rationed. A commit with more fails,
/// and they are fetched again.
const UNRATIONED_BYTES: u64 = 16 << 10;
/// The time between two tries. It doubles, up to the longest, whenever a try has promised room that a
/// commit then did not find.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
/// Once the reserve is used up, membership entries are asked for again after this many tries, since a
/// little room would do for them.
const TRIES_WITHOUT_MEMBERSHIP: u32 = 30;

#[derive(Default)]
pub(super) struct DiskSpace {
    shortage: Option<Shortage>,
    /// How often room has been found since messages were last committed.
    false_hopes: u32,
    /// The size of the peers' entries that have been staged while the disk seemed to have room.
    unrationed: u64,
}

struct Shortage {
    error: StoreError,
    /// The size of the commit that did not fit.
    needed: u64,
    /// For how many more tries even membership entries are not asked for.
    tries_without_membership: u32,
    /// It is set by the first poll.
    next_try: Option<Duration>,
    rations: Rations,
}

impl DiskSpace {
    /// Sets the reserve aside, and finds out whether the disk is full already.
    pub(super) fn open(store: &mut Store) -> Self {
        let mut space = Self::default();
        if let Err(error @ StoreError::Full { .. }) = store.keep_reserve(LEAST_SPARE_BYTES) {
            space.run_short(error, 0, false);
        }
        space
    }

    pub(super) fn room(&self) -> Room {
        match &self.shortage {
            None => Room::Everything,
            Some(shortage) if shortage.tries_without_membership == 0 => Room::Membership,
            Some(_) => Room::Nothing,
        }
    }

    pub(super) fn room_for(&self, id: GroupId) -> Room {
        match &self.shortage {
            Some(shortage) if shortage.rations.is_exhausted(id) => Room::Nothing,
            _ => self.room(),
        }
    }

    /// Counts a peer's entry of one of so many `groups`, and says whether it may be staged.
    pub(super) fn admits(&mut self, id: GroupId, bytes: u64, groups: usize) -> bool {
        match &mut self.shortage {
            Some(shortage) => shortage.rations.admits(id, bytes, groups),
            None => {
                self.unrationed += bytes;
                true
            }
        }
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        self.shortage.as_ref().map(|shortage| Fault::DiskFull {
            reserve_used_up: self.room() == Room::Nothing || shortage.rations.any_exhausted(),
        })
    }

    /// Why the disk counts as full, if it does.
    pub(super) fn error(&self) -> Option<Error> {
        self.shortage.as_ref().map(|shortage| shortage.error.clone().into())
    }

    /// On a full disk, refuses messages of this size before they are staged, which spares a reload. It
    /// refuses any while the group has used up its ration, since what is left out may be an exclusion.
    pub(super) fn check(&self, store: &mut Store, id: GroupId, bytes: u64) -> Result<(), Error> {
        match &self.shortage {
            Some(shortage) if shortage.rations.is_exhausted(id) => Err(shortage.error.clone()),
            Some(_) => store.keep_reserve(bytes),
            None => Ok(()),
        }
        .map_err(Error::from)
    }

    /// Commits what is staged, and uses the reserve for that unless it `has_messages`, or much that has
    /// not been rationed.
    pub(super) fn commit(&mut self, store: &mut Store, has_messages: bool) -> Result<(), Error> {
        let needed = store.staged_bytes() as u64;
        let is_bulk = std::mem::take(&mut self.unrationed) > UNRATIONED_BYTES || has_messages;
        let kept = if is_bulk { store.keep_reserve(0) } else { Ok(()) };
        let mut outcome = kept.and_then(|()| store.commit());
        if let Err(error @ StoreError::Full { .. }) = outcome.clone() {
            // Whatever has filled the disk may take all that is released, so that is as little as will do.
            let mut step = needed + BLOCK_BYTES;
            while !is_bulk
                && matches!(outcome, Err(StoreError::Full { .. }))
                && store.release_reserve(step)
            {
                outcome = store.commit();
                step *= 2;
            }
            self.run_short(error, needed, !is_bulk && outcome.is_err());
        } else if is_bulk {
            self.false_hopes = 0;
        }
        Ok(outcome?)
    }

    /// Tries for room, if that is due or `at_once`. Says whether there is more than there was.
    pub(super) fn poll(&mut self, store: &mut Store, now: Duration, at_once: bool) -> bool {
        let before = self.room();
        let Some(shortage) = &mut self.shortage else { return false };
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.false_hopes.min(8)));
        if now < *shortage.next_try.get_or_insert(now + pause) && !at_once {
            return false;
        }
        shortage.next_try = Some(now + pause);
        shortage.tries_without_membership = shortage.tries_without_membership.saturating_sub(1);
        if store.keep_reserve(shortage.needed.max(LEAST_SPARE_BYTES)).is_ok() {
            tracing::info!("the disk has room again");
            self.shortage = None;
            self.false_hopes += 1;
        } else if shortage.rations.are_worth_renewing() && store.keep_reserve(0).is_ok() {
            shortage.rations = Rations::default();
            return true;
        }
        self.room() > before
    }

    /// When the next try is due.
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.shortage.as_ref().map(|shortage| shortage.next_try.unwrap_or_default())
    }

    fn run_short(&mut self, error: StoreError, needed: u64, reserve_used_up: bool) {
        let before = self.room();
        let shortage = self.shortage.get_or_insert_with(|| Shortage {
            error: error.clone(),
            needed,
            tries_without_membership: 0,
            next_try: None,
            rations: Rations::default(),
        });
        if reserve_used_up {
            shortage.tries_without_membership = TRIES_WITHOUT_MEMBERSHIP;
            shortage.rations = Rations::default();
        }
        if let Some(fault) = self.fault().filter(|_| self.room() < before) {
            tracing::warn!(%error, "{fault} until there is room");
        }
    }
}
