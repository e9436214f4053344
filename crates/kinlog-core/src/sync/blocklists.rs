//! The tips behind which peers have sent malformed entries. They outlive the link, so that a peer
//! that reconnects is not asked for the same entries again.

use std::collections::BTreeMap;

use super::TipsByLog;
use crate::id::{GroupId, IdentityId};
use crate::limits;

#[derive(Default)]
pub(crate) struct Blocklists(BTreeMap<(IdentityId, GroupId), TipsByLog>);

impl Blocklists {
    pub(crate) fn get(&self, peer: IdentityId, group: GroupId) -> Option<&TipsByLog> {
        self.0.get(&(peer, group))
    }

    /// Keeps a list, and forgets another if there are already as many as there can be links.
    pub(crate) fn insert(&mut self, peer: IdentityId, group: GroupId, tips: TipsByLog) {
        if self.0.len() >= limits::LINKS {
            self.0.pop_first();
        }
        self.0.insert((peer, group), tips);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::GROUP;

    #[test]
    fn the_newest_list_is_kept_and_their_number_is_bounded() {
        let mut blocklists = Blocklists::default();
        for n in 0..2 * limits::LINKS {
            let peer = IdentityId::from_bytes(blake3::hash(&n.to_be_bytes()).into());
            blocklists.insert(peer, GROUP, TipsByLog::new());
            assert!(blocklists.get(peer, GROUP).is_some());
        }
        assert_eq!(blocklists.0.len(), limits::LINKS);
    }
}
