//! Acknowledgements: what each peer has said that it durably holds.
//!
//! They are stored, so that they outlive the link. Three things follow from them: each peer's lag, the
//! confirmation of this node's own entries, and the messages that an exclusion lets its target keep.
//! A receipt is an acknowledgement that comes through a replica. It counts only towards a message's holders.

mod confirm;
mod cut;
mod holders;
mod receipts;
mod stored;
#[cfg(test)]
mod tests;

pub(crate) use confirm::{Confirmer, Unconfirmed};
pub(crate) use cut::outside_cut;
pub(crate) use holders::{holders, is_delivery_unknown, old_peers, store_delivery, undelivered};
pub(crate) use receipts::Receipts;
pub(crate) use stored::{announced, group_peers, store_report};
