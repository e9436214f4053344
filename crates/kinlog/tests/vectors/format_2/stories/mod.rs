//! The histories that the bundle vectors of format 2 hold.

mod devices;
mod duels;
mod invitations;
mod random;
mod roles;
mod topics;
mod upgrades;

use kinlog_core::Role;

use super::cast::Who;
use super::story::Story;

/// A story, and the members with which it is meant to end. A random one states none.
pub(super) type Ending = (Story, Vec<(Who, Role)>);

/// The name of a story, and the function that writes it.
type Listed = (&'static str, fn() -> Ending);

pub(super) fn all() -> Vec<(&'static str, Ending)> {
    let lists = [
        devices::ALL,
        duels::ALL,
        roles::ALL,
        invitations::ALL,
        upgrades::ALL,
        random::ALL,
        topics::ALL,
    ];
    lists.concat().into_iter().map(|(name, write)| (name, write())).collect()
}
