//! The rules about expiring epochs that need no clock.

use crate::entry::{Body, KnownExtension};
use crate::retention::{DAY, Lifetime, Retention};
use crate::{Entry, EntryId, EpochId, Format, IdentityId};

use super::{Key, KeyEntry, Model, Recipient};

impl Model<'_> {
    /// The entry whose retention counts, and what it sets.
    pub fn retention_setting(&self) -> Option<(EntryId, Option<Retention>)> {
        let settings = self.standing().filter_map(|it| Some((it.id(), self.sets_retention(it)?)));
        settings.max_by_key(|&(id, _)| self.recency(id))
    }

    pub fn lifetime(&self, epoch: EpochId) -> Option<Lifetime> {
        let lifetime = KnownExtension::Lifetime.read(self.entry(epoch.entry()).extensions())?;
        let mut past = self.past(epoch.entry()).iter();
        past.any(|&id| self.sets_retention(self.entry(id)).flatten().is_some()).then_some(lifetime)
    }

    /// Whether an epoch has the setting that counts in its past, and a lifetime that matches it.
    pub fn follows_retention(&self, epoch: EpochId) -> bool {
        let setting = self.retention_setting();
        setting.is_none_or(|(id, _)| self.past(epoch.entry()).contains(&id))
            && match (self.lifetime(epoch), setting.and_then(|(_, retention)| retention)) {
                (Some(it), Some(Retention(lasts))) => it.expires == it.closes.saturating_add(lasts),
                (None, None) => true,
                _ => false,
            }
    }

    /// The earliest date at which a key has received an expiring epoch.
    pub fn first_use(&self, key: Key) -> Option<u64> {
        let date = |(&id, entry): (&EntryId, &KeyEntry<'_>)| {
            let (epoch, sealed) = match entry {
                KeyEntry::OwnCopy(sealed) => (EpochId::from_bytes(*id.as_bytes()), sealed),
                KeyEntry::ReAdd(epoch, sealed) => (*epoch, sealed),
                _ => return None,
            };
            let date = self.lifetime(epoch)?.closes.max(self.entry(id).header().time);
            let mut recipients = sealed.recipients();
            recipients.any(|to| self.below(to).contains(&Recipient::Device(key))).then_some(date)
        };
        self.key_entries.iter().filter_map(date).min()
    }

    /// Whether a device has a current key to which an epoch may be sealed.
    pub fn may_receive(&self, device: IdentityId, epoch: EpochId) -> bool {
        let Some(key) = self.current_key(device) else { return false };
        let Some(Lifetime { closes, expires }) = self.lifetime(epoch) else { return true };
        let period = (expires.saturating_sub(closes) / 4).clamp(DAY, 7 * DAY);
        let is_stale = |first: u64| closes.saturating_sub(first) > 30 * DAY + period;
        key.entry.is_some() && !self.first_use(key).is_some_and(is_stale)
    }

    fn sets_retention(&self, entry: &Entry) -> Option<Option<Retention>> {
        let is_setting = matches!(entry.body(), Body::Create(_) | Body::SetSettings(_))
            && self.acts.contains_key(&entry.id())
            && self.format_of(entry) >= Format::V2;
        KnownExtension::Retention.read(entry.extensions()).filter(|_| is_setting)
    }
}
