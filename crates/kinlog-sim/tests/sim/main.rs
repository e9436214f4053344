//! Real nodes on the virtual network. All times here are virtual.

mod scenarios;
