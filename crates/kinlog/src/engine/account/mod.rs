//! This device's account, and the changes of roster that a node owes without being asked.
//!
//! An account's devices share one private group, whose roster is the list of them. Linking or removing a
//! device is one entry there, after which every other group has work dangling. [`chores`] reads that work
//! off the entries, as the planner does for keys, so any of the person's devices can finish it.

pub(crate) mod chores;
mod view;

pub(crate) use view::{AccountView, card_in, is_hidden, own_card};
