//! Computes pairwise secrets while the node is idle, so that no exclusion has to wait for them.
//!
//! In format 1 an exclusion seals a key for every member, and each seal needs an X25519 agreement that is
//! made only once. For example, a second after 10,000 members are added the node starts on those agreements,
//! a few at a time, with a pause in between in which it serves calls. Format 2 needs only a few dozen.

use std::collections::BTreeMap;
use std::time::Duration;

use kinlog_core::crypto::AGREED_TOGETHER;
use kinlog_core::{DeviceIndex, Format, Group, GroupId};

use super::device::Keys;

/// The wait before the first slice of work. A node that is closed sooner would never use the secrets.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// The pause between two slices, which leaves most of a core to others.
const PAUSE: Duration = Duration::from_millis(3);
/// The most devices that one slice looks at.
const SLICE_DEVICES: usize = 8192;

/// The work that is left.
#[derive(Default)]
pub(crate) struct Precomputer {
    /// For each group with work left, the next device to look at.
    next: BTreeMap<GroupId, DeviceIndex>,
    due: Option<Duration>,
}

impl Precomputer {
    /// Schedules the members of a group, from the device `first` on.
    pub(crate) fn schedule(&mut self, now: Duration, group: GroupId, first: DeviceIndex) {
        self.next.entry(group).and_modify(|next| *next = first.min(*next)).or_insert(first);
        self.due.get_or_insert(now + FIRST_WAIT);
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.due
    }

    /// Does one short slice of the work, if one is due. `find` looks a group up.
    pub(crate) fn run_slice<'a>(
        &mut self,
        now: Duration,
        keys: &mut Keys,
        find: impl Fn(GroupId) -> Option<&'a Group>,
    ) {
        if self.due.is_none_or(|due| due > now) {
            return;
        }
        let mut missing = Vec::new();
        let mut looked_at = 0;
        'slice: while let Some(mut next) = self.next.first_entry() {
            let seals_for_all =
                |group: &&Group| group.format() == Format::V1 && group.is_member(&keys.me());
            if let Some(group) = find(*next.key()).filter(seals_for_all) {
                for device in group.identities_from(*next.get()) {
                    if missing.len() == AGREED_TOGETHER || looked_at == SLICE_DEVICES {
                        break 'slice;
                    }
                    next.insert(DeviceIndex::new(next.get().index() + 1));
                    looked_at += 1;
                    if group.is_member(&device) && !keys.is_precomputed(&device) {
                        missing.push(device);
                    }
                }
            }
            next.remove();
        }
        keys.precompute(&missing);
        self.due = (!self.next.is_empty()).then_some(now + PAUSE);
    }
}
