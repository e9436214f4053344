//! This identity's own messages.

use kinlog_core::{EpochId, GroupId, MessageId, limits};
use zeroize::Zeroizing;

use super::{Engine, Table};
use crate::Error;

impl Engine {
    pub(crate) fn publish_once(
        &mut self,
        id: GroupId,
        key: &[u8; 32],
        body: &[u8],
    ) -> Result<MessageId, Error> {
        let key = [*id.as_bytes(), *key].concat();
        if let Some(earlier) = self.local(Table::Published, &key)? {
            return Ok(earlier);
        }
        // The entry's batch is still open, so no crash can part the two.
        let message = self.publish(id, &[body])?[0];
        self.set_local(Table::Published, &key, Some(&message)).map(|_| message)
    }

    pub(crate) fn key_for(
        &self,
        id: GroupId,
        epoch: EpochId,
        label: &[u8],
    ) -> Result<Zeroizing<[u8; 32]>, Error> {
        let held = self.held(id)?;
        let key = held.keys.reading_key(&held.group, self.me(), epoch);
        Ok(key.map_err(|reason| Error::NoKey { epoch, reason })?.for_label(epoch, label))
    }

    pub(crate) fn publish(
        &mut self,
        id: GroupId,
        bodies: &[&[u8]],
    ) -> Result<Vec<MessageId>, Error> {
        self.held(id)?.group.check_writer(self.me())?;
        let mut ids = Vec::with_capacity(bodies.len());
        while ids.len() < bodies.len() {
            let epoch = self.writing_epoch(id)?;
            let batch = next_batch(&bodies[ids.len()..]);
            let entry = self.compose(id, |author, held| {
                author.publish(&held.group, &held.keys, epoch, batch)
            })?;
            self.take_own(&entry)?;
            ids.extend(entry.message_ids());
        }
        Ok(ids)
    }

    /// A safe epoch whose key is held. The planner runs only if there is none, so that writers do
    /// not stampede while another member's repair is on its way.
    pub(crate) fn writing_epoch(&mut self, id: GroupId) -> Result<EpochId, Error> {
        self.held(id)?.group.check_writer(self.me())?;
        let chosen =
            |engine: &Self| engine.held(id).map(|held| held.keys.writing_epoch(&held.group));
        if let Some(epoch) = chosen(self)? {
            return Ok(epoch);
        }
        self.repair(id, |_| true)?;
        Ok(chosen(self)?.expect("a member with no step left holds the preferred epoch"))
    }
}

/// Whether one entry should carry this many messages, with this many bytes in all.
pub(crate) fn fits_an_entry(messages: usize, bytes: usize) -> bool {
    messages <= limits::BATCH_MESSAGES && bytes <= limits::BATCH_BYTES
}

/// As many of the first bodies as one entry should carry, and at least one.
fn next_batch<'a>(bodies: &'a [&'a [u8]]) -> &'a [&'a [u8]] {
    let mut bytes = 0;
    let fits = |(count, body): &(usize, &&[u8])| {
        bytes += body.len();
        fits_an_entry(*count, bytes)
    };
    &bodies[..(1..).zip(bodies).take_while(fits).count().max(1)]
}
