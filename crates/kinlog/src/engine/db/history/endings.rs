//! Decides which message entries have ended, and serves a log without them.
//!
//! Of a run of entries that have ended, the last stays as a stub, and vouches for the gap that the others
//! leave. A compaction and an answer to a peer go by the same rule.

use kinlog_core::entry::Kind;
use kinlog_core::messages::Expiry;
use kinlog_core::retention::Retention;
use kinlog_core::sync::{Portion, SKIPPED_AT_ONCE};
use kinlog_core::{Entry, Format, Span, Unreadable};

use super::erased::Erasure;
use crate::engine::db::group::GroupRef;
use crate::engine::db::rows;
use crate::types::Error;

/// What counts as having ended.
#[derive(Clone, Copy)]
pub(crate) struct Endings {
    /// Milliseconds since 1970.
    pub(crate) now: u64,
    /// How much history is kept, unless all is.
    pub(crate) keep: Option<Retention>,
    /// The number of the last record whose `erase` counts.
    pub(crate) erases_up_to: u64,
}

/// Which of an entry's messages no reader is given.
pub(crate) struct Gone {
    has_expired: bool,
    erasure: Erasure,
}

impl Endings {
    /// All that has ended by now.
    pub(crate) fn at(now: u64, keep: Option<Retention>) -> Self {
        Self { now, keep, erases_up_to: u64::MAX }
    }

    /// Whether any entry of a group can have ended. No peer of format 1 could make sense of a gap.
    pub(crate) fn apply_to(self, group: GroupRef<'_>) -> bool {
        group.format() >= Format::V2 && (self.keep.is_some() || group.has_endings())
    }

    /// If a message entry has ended, the sequence number after which those before it are said to have too.
    pub(crate) fn since(self, group: GroupRef<'_>, entry: &Entry) -> Result<Option<u64>, Error> {
        let header = entry.header();
        let is_too_old = |keep: Retention| header.time < self.now.saturating_sub(keep.0);
        let expiry = group.expiry_of(header);
        // What outlasts an expiring entry must stay as a stub, or the later ones would leave a gap unexplained.
        let dropped = (self.keep.is_some_and(is_too_old) && header.kind != Kind::ERASE)
            .then(|| expiry.map_or(0, Expiry::since_seq));
        let expired = expiry.filter(|expiry| expiry.at <= self.now).map(Expiry::since_seq);
        let erased = Erasure::as_of(group, entry, self.erases_up_to)?.whole_since(header.seq);
        Ok([dropped, expired, erased].into_iter().flatten().min())
    }

    /// The first entries of a span, as a peer is served them. There is at least one, and each comes with
    /// its sequence number.
    pub(crate) fn serve(
        self,
        group: GroupRef<'_>,
        span: Span,
        portion: Portion,
    ) -> Result<Vec<(u64, Vec<u8>)>, Error> {
        let (may_have_ended, branch) = (self.apply_to(group), span.place.branch);
        let whole = &group.branches(span.place.author)[branch.index()];
        let needs_its_stub =
            whole.follows_a_gap() && whole.first == span.first && !portion.follows_its_stub;
        let (mut served, mut bytes) = (Vec::new(), 0);
        // The last entry that was read, if it has ended. The next one decides whether it is served.
        let mut ended: Option<Entry> = None;
        let has_fork = |it: &Entry| {
            group.log_of(&it.header().author).branching_from(it.tip(), branch).next().is_some()
        };
        let mut serve = |seq: u64, entry: Vec<u8>| {
            bytes += entry.len();
            served.push((seq, entry));
            bytes < portion.bytes && served.len() < portion.entries
        };
        group.message_index().walk_rows(span, &mut |seq, row| {
            let data = group.store().read(row.location)?.data;
            if !may_have_ended {
                return Ok(serve(seq, data));
            }
            let entry = rows::decode_entry(data)?;
            let since = self.since(group, &entry)?;
            if let Some(before) =
                ended.take().filter(|it| has_fork(it) || !may_remove(group, it, since))
                && !serve(seq - 1, before.stub_bytes())
            {
                return Ok(false);
            }
            if since.is_none() && needs_its_stub && seq == span.first && !entry.is_stub() {
                serve(seq - 1, entry.stub_bytes());
                return Ok(false);
            }
            if since.is_none() {
                return Ok(serve(seq, entry.bytes().to_vec()));
            }
            ended = Some(entry);
            Ok(seq - span.first < SKIPPED_AT_ONCE)
        })?;
        served.extend(ended.map(|last| (last.header().seq, last.stub_bytes())));
        Ok(served)
    }
}

/// Whether an entry that has ended may go with its header, as far as one that follows it is concerned. That
/// one's [`Endings::since`] must cover it. What a cut names always stays, so that the cut stays exact.
pub(in crate::engine::db) fn may_remove(
    group: GroupRef<'_>,
    entry: &Entry,
    next_since: Option<u64>,
) -> bool {
    let header = entry.header();
    next_since.is_some_and(|since| since < header.seq)
        && !group.log_of(&header.author).is_cut_tip(entry.tip())
}

impl Gone {
    pub(crate) fn of(group: GroupRef<'_>, entry: &Entry, now: u64) -> Result<Self, Error> {
        let has_expired = group.expiry_of(entry.header()).is_some_and(|expiry| expiry.at <= now);
        Ok(Self { has_expired, erasure: Erasure::of(group, entry)? })
    }

    /// Why the message at a position is gone, if it is.
    pub(crate) fn reason(&self, position: u16) -> Option<Unreadable> {
        let erased = self.erasure.includes(position).then_some(Unreadable::Erased);
        erased.or(self.has_expired.then_some(Unreadable::Expired))
    }
}
