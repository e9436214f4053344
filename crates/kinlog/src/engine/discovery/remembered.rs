//! The addresses that the application has given, which are dialled whenever the node starts.
//!
//! The last one that was given for a peer comes first, and a few earlier ones are kept behind it. For
//! example, a peer that was given at its home address and then at its office one is found at either.
//! A peer that the application has disconnected from is remembered too, so that it stays undialled.

use std::collections::BTreeSet;

use kinlog_core::IdentityId;

use crate::engine::db::{ADDRESSES, AVOIDED, Db, EARLIER_ADDRESSES};
use crate::types::{Address, Error};

/// How many addresses of a peer are kept besides the last.
const EARLIER: usize = 3;

/// Stages the address at which a peer is dialled first from now on.
pub(crate) fn insert(db: &mut Db, address: &Address) -> Result<(), Error> {
    address.check_not(db.me())?;
    let peer = address.id();
    db.set(AVOIDED, &peer, None)?;
    let mut earlier = hosts(db, peer)?;
    earlier.retain(|host| host != address.host());
    earlier.truncate(EARLIER);
    db.set(EARLIER_ADDRESSES, &peer, Some(&earlier).filter(|earlier| !earlier.is_empty()))?;
    db.set(ADDRESSES, &peer, Some(&address.host().to_owned())).map(drop)
}

/// Stages that all of a peer's addresses are forgotten, and says whether it had any.
pub(crate) fn remove(db: &mut Db, peer: IdentityId) -> Result<bool, Error> {
    db.set(EARLIER_ADDRESSES, &peer, None)?;
    db.set(ADDRESSES, &peer, None)
}

/// Stages that discovery leaves a peer alone, until an address is given for it again.
pub(crate) fn avoid(db: &mut Db, peer: IdentityId) -> Result<(), Error> {
    db.set(AVOIDED, &peer, Some(&())).map(drop)
}

pub(super) fn avoided(db: &Db) -> Result<BTreeSet<IdentityId>, Error> {
    Ok(db.list(AVOIDED)?.into_iter().map(|(peer, ())| peer).collect())
}

/// The last address that was given for each peer.
pub(crate) fn list(db: &Db) -> Result<Vec<Address>, Error> {
    db.list(ADDRESSES)?.into_iter().map(|(id, host)| Address::new(id, host)).collect()
}

/// One peer's hosts, latest first.
pub(super) fn hosts(db: &Db, peer: IdentityId) -> Result<Vec<String>, Error> {
    let earlier = db.get(EARLIER_ADDRESSES, &peer)?.unwrap_or_default();
    Ok(db.get(ADDRESSES, &peer)?.into_iter().chain(earlier).collect())
}
