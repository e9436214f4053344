//! Makes the cuts of a revocation, or of a `restore-messages`.
//!
//! A cut has the tips of a device's message log that are held here, and then those that peers have
//! announced. For example, if Bob has said that he holds Carol's entry 9, excluding her keeps it, though
//! the excluder holds only up to entry 6.

use std::collections::HashMap;

use super::Announced;
use crate::entry::{Cuts, Tip};
use crate::group::Group;
use crate::id::IdentityId;
use crate::index::DeviceIndex;
use crate::limits;

#[derive(Clone, Copy)]
pub(super) struct Cutter<'a> {
    pub(super) group: &'a Group,
    pub(super) announced: &'a Announced,
}

/// The tips of each log that the peers whose word counts have announced.
pub(super) struct Heard<'a> {
    group: &'a Group,
    tips: HashMap<IdentityId, Vec<Tip>>,
}

impl<'a> Cutter<'a> {
    /// Takes the word of the peers for which `counts` holds.
    pub(super) fn trusting(self, counts: impl Fn(&IdentityId) -> bool) -> Heard<'a> {
        let mut tips: HashMap<IdentityId, Vec<Tip>> = HashMap::new();
        for log in self.announced.iter().filter(|(peer, _)| counts(peer)).flat_map(|(_, logs)| logs)
        {
            tips.entry(log.author).or_default().push(log.tip);
        }
        Heard { group: self.group, tips }
    }
}

impl Heard<'_> {
    pub(super) fn cut(&self, device: &IdentityId) -> Vec<Tip> {
        let mut tips = highest_first(self.group.message_tips(device));
        let mut unheld = highest_first(self.tips.get(device).cloned().unwrap_or_default());
        // A tip may have arrived since it was announced.
        unheld.retain(|tip| tips.binary_search_by(|held| tip.cmp(held)).is_err());
        tips.extend(unheld);
        tips.truncate(limits::CUT_TIPS);
        tips
    }

    /// The cuts of those of some devices that have published anything.
    pub(super) fn cuts(&self, devices: impl IntoIterator<Item = DeviceIndex>) -> Cuts {
        let ids = devices.into_iter().map(|device| self.group.roster.id(device));
        let cuts = ids.map(|id| (id, self.cut(&id))).filter(|(_, tips)| !tips.is_empty());
        cuts.take(limits::CUT_DEVICES).collect()
    }
}

fn highest_first(mut tips: Vec<Tip>) -> Vec<Tip> {
    tips.sort_unstable();
    tips.dedup();
    tips.reverse();
    tips
}
