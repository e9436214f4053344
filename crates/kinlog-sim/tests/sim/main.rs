//! Real nodes on the virtual network. All times here are virtual.

mod applications;
mod cancelling;
mod convergence;
mod copies;
mod crashes;
mod dialling;
mod flow;
mod invitations;
mod limits;
mod outsiders;
mod presence;
mod refusals;
mod scenarios;
mod script;
mod settling;
mod states;
mod support;
mod traffic;
