//! Receipts, in which a member says how far it holds another's messages.
//!
//! A receipt is signed, so a replica can carry it to an author who is away, and cannot make one up. It is no
//! entry: it is in no group's log, and a later one from the same holder replaces it. For example, when Bob has
//! fetched Ann's messages 1 to 8, one receipt that names the eighth speaks for them all.

use serde::{Deserialize, Serialize};

use crate::crypto::{Identity, PublicKey, Purpose, Signature};
use crate::entry::Tip;
use crate::id::{GroupId, IdentityId};
use crate::messages::Horizon;
use crate::{cbor, limits};

/// A holder's word that it has some of an author's message log on its disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The group.
    pub group: GroupId,
    /// The device whose messages it is about.
    pub author: IdentityId,
    /// The device that holds them, and has signed this.
    pub holder: IdentityId,
    /// What it holds.
    pub held: HeldLog,
    /// Its signature of the other fields.
    pub signature: Signature,
}

/// How much of one message log is held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldLog {
    /// These entries, and all before them.
    pub tips: Vec<Tip>,
    /// The exceptions. It speaks of no other log.
    pub horizon: Horizon,
}

impl Receipt {
    /// Signs a receipt as its holder.
    pub fn sign(identity: &Identity, group: GroupId, author: IdentityId, held: HeldLog) -> Self {
        let holder = identity.id();
        let signature = identity.sign(Purpose::Receipt, &signed_hash(group, author, holder, &held));
        Self { group, author, holder, held, signature }
    }

    /// Whether it is within the limits, and its holder has signed it.
    pub fn is_signed(&self) -> bool {
        let Self { group, author, holder, held, signature } = self;
        let hash = || signed_hash(*group, *author, *holder, held);
        (1..=limits::CUT_TIPS).contains(&held.tips.len())
            && held.horizon.lacking.len() <= 1
            && PublicKey::check(holder)
                .is_some_and(|key| key.signed(Purpose::Receipt, &hash(), signature))
    }
}

impl HeldLog {
    /// What a node holds of an author's log, given its tips there and its horizon in the whole group. Of a log
    /// with many forks, only the longest branches are named.
    pub fn new(
        author: IdentityId,
        mut tips: Vec<Tip>,
        Horizon { keep, lacking }: &Horizon,
    ) -> Self {
        tips.sort_unstable();
        tips.drain(..tips.len().saturating_sub(limits::CUT_TIPS));
        let lacking = lacking.iter().copied().filter(|&(log, _)| log == author).collect();
        Self { tips, horizon: Horizon { keep: *keep, lacking } }
    }

    /// The highest sequence number among the tips.
    pub fn height(&self) -> u64 {
        self.tips.iter().map(|tip| tip.seq).max().unwrap_or(0)
    }
}

fn signed_hash(group: GroupId, author: IdentityId, holder: IdentityId, held: &HeldLog) -> [u8; 32] {
    blake3::hash(&cbor::encode(&(group, author, holder, held))).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::EntryId;
    use crate::testing::{ALICE, BOB, GROUP, id};

    fn held(tips: u64) -> HeldLog {
        let tips = (1..=tips).rev().map(|seq| Tip { seq, id: EntryId::from_bytes([7; 32]) });
        let horizon = Horizon { keep: None, lacking: vec![(id(ALICE), 3), (id(BOB), 4)] };
        HeldLog::new(id(ALICE), tips.collect(), &horizon)
    }

    #[test]
    fn no_byte_of_a_receipt_can_be_changed() {
        let receipt = Receipt::sign(&Identity::from_seed(&[9; 32]), GROUP, id(ALICE), held(1));
        assert!(receipt.is_signed());
        let bytes = cbor::encode(&receipt);
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            let changed = cbor::decode::<Receipt>(&changed, bytes.len());
            assert!(!changed.is_ok_and(|it| it.is_signed()), "byte {at}");
        }
    }

    #[test]
    fn it_names_the_longest_branches_of_one_log() {
        let held = held(40);
        assert_eq!((held.tips.len(), held.height()), (limits::CUT_TIPS, 40));
        assert_eq!(held.horizon.lacking, [(id(ALICE), 3)]);
    }
}
