//! Whose groups this node takes without asking, as a member or as a replica.
//!
//! A peer offers a group once on each link. So an offer that is refused is kept for as long
//! as its link lasts, and is judged again whenever the answer may have changed. For example, when an
//! operator erases a group, the next one in line gets the room without having to connect again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kinlog_core::sync::{LinkId, Room};
use kinlog_core::{GroupId, IdentityId, limits};

use super::offers::{self, IncomingOffer};
use super::served::Siblings;
use crate::engine::db::{ChangeSet, Db, EVICTED, loss, room};
use crate::engine::peers::LogBudget;
use crate::types::{Error, Offer, Policy};

pub(crate) struct OfferPolicy {
    policy: Policy,
    /// Whether `siblings` has yet to be told of every group, under this policy.
    is_new: bool,
    siblings: Siblings,
    /// The offers that have been refused, by link.
    refused: BTreeMap<LinkId, BTreeMap<GroupId, IncomingOffer>>,
    /// Whether the offers that were refused, or wait for an answer, should be judged again.
    is_stale: bool,
    log_budget: LogBudget,
}

/// Why this node will not take a group.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum OfferRefusal {
    #[error("neither the peer nor whoever named the pool is among those that this node serves")]
    NotServed,
    #[error("it was erased by force")]
    Evicted,
    #[error("there is no room for it")]
    NoRoom,
}

impl OfferPolicy {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            policy,
            is_new: true,
            siblings: Siblings::default(),
            refused: BTreeMap::new(),
            is_stale: false,
            log_budget: LogBudget::default(),
        }
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn change(&mut self, change: impl FnOnce(&mut Policy)) {
        change(&mut self.policy);
        (self.is_new, self.is_stale) = (true, true);
    }

    /// There is more room than there was.
    pub(crate) fn handle_room(&mut self) {
        self.is_stale |= !self.refused.is_empty();
    }

    /// A peer has become known, and may already have offered a group that a removed device has seated this one in.
    pub(crate) fn handle_known_peer(&mut self, db: &Db) {
        self.is_stale |= db.account().is_some();
    }

    /// Whom this node serves, or which devices its account has, may have changed.
    pub(crate) fn handle_changes(&mut self, db: &Db, changes: &ChangeSet) {
        let named = &self.policy.replica_for;
        if std::mem::take(&mut self.is_new) {
            self.siblings.note(db, named, db.groups().map(|group| group.id()));
        }
        self.is_stale |= self.siblings.note(db, named, changes.membership())
            || changes.membership().any(|id| self.policy.replica_for_members_of.contains(&id))
            || changes.groups().any(|(_, group)| group.concerns_account);
    }

    /// Drops the offers of links that have ended, and says whether [`OfferPolicy::judge_again`] is due.
    pub(crate) fn poll_stale(&mut self, has_link: impl Fn(LinkId) -> bool) -> bool {
        self.refused.retain(|&link, _| has_link(link));
        std::mem::take(&mut self.is_stale)
    }

    /// Whether the node takes a peer's groups without asking, so that it is no stranger.
    pub(crate) fn expects(&self, db: &Db, peer: IdentityId) -> bool {
        self.policy.accept_from.contains(&peer) || self.serves(db, peer)
    }

    /// Stages an offer, as accepted or as pending, or says why it is refused.
    pub(crate) fn handle_offer(
        &mut self,
        now: Duration,
        db: &mut Db,
        link: LinkId,
        offer: IncomingOffer,
    ) -> Result<Option<OfferRefusal>, Error> {
        let Some(why) = self.judge(db, &offer)? else { return Ok(None) };
        if self.log_budget.allows(now) {
            tracing::warn!(group = %offer.group, peer = %offer.peer, %why, "refused a group");
        }
        let refused = self.refused.entry(link).or_default();
        if refused.len() < limits::STRANGER_GROUPS {
            refused.insert(offer.group, offer);
        }
        Ok(Some(why))
    }

    /// Stages the acceptance of those earlier offers that would now be accepted.
    pub(crate) fn judge_again(&mut self, db: &mut Db) -> Result<(), Error> {
        for (link, offers) in std::mem::take(&mut self.refused) {
            for (group, offer) in offers {
                if self.judge(db, &offer)?.is_some() {
                    self.refused.entry(link).or_default().insert(group, offer);
                }
            }
        }
        let is_trusted = |who| self.policy.accept_from.contains(&who);
        let mut wanted = BTreeSet::new();
        for Offer { group, by, .. } in offers::pending(db) {
            for &(peer, ref dialled_at) in &db.offers()[&group].peers {
                if is_trusted(peer)
                    || is_trusted(by)
                    || offers::is_from_own_account(db, by, (peer, dialled_at.is_some()))?
                {
                    wanted.insert(group);
                }
            }
        }
        offers::accept(db, &wanted).map(drop)
    }

    fn judge(&self, db: &mut Db, offer: &IncomingOffer) -> Result<Option<OfferRefusal>, Error> {
        let (group, vouchers) = (offer.group, [offer.peer, offer.by]);
        if room::on_disk(db) == Room::Nothing {
            return Ok(Some(OfferRefusal::NoRoom));
        }
        // A group that the log has lost was wanted, and the node is not well until it is back.
        let was_lost = loss::is_incomplete(db, group);
        if !offer.as_replica && offer.is_account {
            // A device joins an account only with a token, so nobody is asked about such a group.
            let is_own = db.account().is_some_and(|account| account.group == Some(group));
            return if is_own || was_lost {
                offers::store(db, offer.clone(), true).map(|()| None)
            } else {
                Ok(None)
            };
        }
        if !offer.as_replica {
            let is_trusted = vouchers.iter().any(|who| self.policy.accept_from.contains(who))
                || offers::is_from_own_account(
                    db,
                    offer.by,
                    (offer.peer, offer.address.is_some()),
                )?;
            return offers::store(db, offer.clone(), is_trusted || was_lost).map(|()| None);
        }
        let is_wanted = was_lost || self.policy.replica_for_members_of.contains(&group);
        if !is_wanted && !vouchers.iter().any(|&who| self.serves(db, who)) {
            return Ok(Some(OfferRefusal::NotServed));
        }
        if !was_lost && db.get(EVICTED, group.as_bytes())?.is_some() {
            return Ok(Some(OfferRefusal::Evicted));
        }
        if !room::admit_group(db, group)? {
            return Ok(Some(OfferRefusal::NoRoom));
        }
        offers::store(db, offer.clone(), true).map(|()| None)
    }

    fn serves(&self, db: &Db, who: IdentityId) -> bool {
        let mut groups = self.policy.replica_for_members_of.iter().filter_map(|&id| db.find(id));
        self.policy.replica_for.contains(&who)
            || groups.any(|group| group.is_member(&who))
            || self.siblings.includes(db, &self.policy.replica_for, who)
    }
}
