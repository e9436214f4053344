//! Real nodes on the virtual network. All times here are virtual.

mod applications;
mod cancelling;
mod convergence;
mod copies;
mod crashes;
mod dialling;
mod discovery;
mod flow;
mod idle;
mod invitations;
mod limits;
mod opening;
mod outsiders;
mod presence;
mod refusals;
mod scenarios;
mod script;
mod settling;
mod slow_links;
mod states;
mod support;
mod traffic;
mod versions;
