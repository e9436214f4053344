//! Which of an entry's messages are erased.
//!
//! Each `erase` that shows has a row for each entry that it names, held or not. Whether its author may erase
//! that entry is decided when the row is read, since the entry may arrive later.

use kinlog_core::entry::{Body, Erased, Kind};
use kinlog_core::{Entry, EntryId, IdentityId, LogTip, Published, Span, limits};
use kinlog_store::{Direction, Row};
use serde::{Deserialize, Serialize};

use crate::engine::db::group::GroupRef;
use crate::engine::db::message_rows::MessageRow;
use crate::engine::db::rows::{self, Prefix, RowKey};
use crate::types::Error;

/// Of the `erase`s that name one entry, only so many of its person's count, and so many of admins': those with
/// the lowest ids. That is enough for each of its messages to have one.
const ERASES: usize = limits::BATCH_MESSAGES;

/// What one `erase` says about one entry.
#[derive(Serialize, Deserialize)]
pub(super) struct ErasedRow {
    /// The number of the `erase`'s record.
    pub(super) record: u64,
    /// The person whose messages it may erase, unless it is an admin's.
    pub(super) only_of: Option<IdentityId>,
    /// When the `erase` expires, if it does. It covers no entry that would outlast it.
    pub(super) expires: Option<u64>,
    pub(super) positions: Vec<(u16, u16)>,
    pub(super) since: Option<u64>,
}

/// What all of them say together.
#[derive(Default)]
pub(crate) struct Erasure {
    /// For each message of the entry, whether it is erased. It is empty if none is.
    erased: Vec<bool>,
    since: Option<u64>,
}

impl Erasure {
    pub(crate) fn of(group: GroupRef<'_>, entry: &Entry) -> Result<Self, Error> {
        Self::as_of(group, entry, u64::MAX)
    }

    /// Counts only the `erase`s up to the record with this number.
    pub(super) fn as_of(group: GroupRef<'_>, entry: &Entry, record: u64) -> Result<Self, Error> {
        let (header, mut erasure) = (entry.header(), Self::default());
        let is_named = group.history().summary.may_be_erased(entry.id());
        let Some(stamp) = header.stamp.filter(|_| is_named) else { return Ok(erasure) };
        let person = Published::of(&group, entry).map(|it| it.person());
        let mut stored = Vec::new();
        for only_of in [None].into_iter().chain(person.map(Some)) {
            let of = rows_of(group, (stamp.clock, entry.id()), only_of);
            stored.extend(group.store().scan(
                of.as_bytes(),
                &of.end(),
                Direction::Forward,
                ERASES,
            )?);
        }
        for (_, row) in stored {
            let row: ErasedRow = rows::decode(&row)?;
            if row.record <= record && row.may_erase(group, entry) {
                erasure.erased.resize(stamp.count.into(), false);
                for (first, last) in row.positions {
                    let named = erasure.erased.iter_mut().take(usize::from(last) + 1);
                    named.skip(first.into()).for_each(|erased| *erased = true);
                }
                let since = row.since.filter(|_| row.only_of.is_none());
                erasure.since = erasure.since.into_iter().chain(since).min();
            }
        }
        Ok(erasure)
    }

    pub(crate) fn includes(&self, position: u16) -> bool {
        self.erased.get(usize::from(position)) == Some(&true)
    }

    /// If all of the entry at `seq` is erased, the sequence number after which all up to it are.
    pub(crate) fn whole_since(&self, seq: u64) -> Option<u64> {
        let is_whole = !self.erased.is_empty() && !self.erased.contains(&false);
        is_whole.then(|| self.since.unwrap_or(seq).min(seq - 1))
    }
}

impl ErasedRow {
    pub(super) fn key(&self, group: GroupRef<'_>, target: &Erased, erase: EntryId) -> Vec<u8> {
        rows_of(group, (target.clock, target.entry), self.only_of)
            .with(erase.as_bytes())
            .into_bytes()
    }

    pub(super) fn may_erase(&self, group: GroupRef<'_>, entry: &Entry) -> bool {
        let is_theirs =
            |person| Published::of(&group, entry).is_some_and(|it| it.person() == person);
        let lasts_until = group.expiry_of(entry.header()).map_or(u64::MAX, |expiry| expiry.at);
        entry.header().kind != Kind::ERASE
            && self.only_of.is_none_or(is_theirs)
            && self.expires.is_none_or(|at| lasts_until <= at)
    }
}

/// Whether all of an entry's messages are erased.
pub(in crate::engine::db) fn is_wholly_erased(
    group: GroupRef<'_>,
    entry: &Entry,
) -> Result<bool, Error> {
    Ok(Erasure::of(group, entry)?.whole_since(entry.header().seq).is_some())
}

/// The `erase`s by admins that show, each as its author and a span of one entry.
pub(crate) fn admins_erases(group: GroupRef<'_>) -> Result<Vec<(IdentityId, Span)>, Error> {
    let span = |(_, row): Row| {
        let LogTip { author, tip } = rows::decode(&row)?;
        let place =
            group.find_message(&author, tip, &group.message_index())?.ok_or_else(rows::bad_row)?;
        Ok((author, Span { place, first: tip.seq, last: tip.seq }))
    };
    RowKey::of_group(Prefix::AdminsErases, group.number())
        .rows(group.store())?
        .into_iter()
        .map(span)
        .collect()
}

/// Whether an entry is an admin's `erase` that shows, and would free more room here than it takes.
pub(in crate::engine::db) fn frees_room(group: GroupRef<'_>, erase: &Entry) -> Result<bool, Error> {
    let is_admins = Published::of(&group, erase)
        .is_some_and(|it| it.is_as_admin() && it.is_of_format_2() && it.shows(None));
    let (Body::Erase(list), true) = (erase.body(), is_admins) else { return Ok(false) };
    let (expires, mut freed) = (group.expiry_of(erase.header()).map(|expiry| expiry.at), 0);
    for named in list {
        let Some((entry, _)) = target_of(group, named)?.filter(|(it, _)| !it.is_stub()) else {
            continue;
        };
        let row =
            ErasedRow { record: 0, only_of: None, expires, positions: Vec::new(), since: None };
        let names_all =
            entry.message_ids().zip(named.message_ids()).filter(|(a, b)| a == b).count()
                == entry.message_ids().count();
        if names_all && row.may_erase(group, &entry) && !is_wholly_erased(group, &entry)? {
            freed += entry.header().payload_len;
        }
    }
    Ok(freed > erase.header().payload_len)
}

/// The entry that an `erase` names, if it is held.
pub(super) fn target_of(
    group: GroupRef<'_>,
    named: &Erased,
) -> Result<Option<(Entry, MessageRow)>, Error> {
    let row = group.message_index().find(named.clock, named.entry)?;
    row.map(|row| Ok((rows::decode_entry(group.store().read(row.location)?.data)?, row)))
        .transpose()
}

/// The start of the rows about an entry from one person's `erase`s or, with `None`, from admins'.
fn rows_of(
    group: GroupRef<'_>,
    (clock, entry): (u64, EntryId),
    only_of: Option<IdentityId>,
) -> RowKey {
    let key = RowKey::of_group(Prefix::Erased, group.number())
        .with(&clock.to_be_bytes())
        .with(entry.as_bytes());
    only_of.map_or(key.clone().with(&[0]), |person| key.with(&[1]).with(person.as_bytes()))
}
