//! What an exclusion would withdraw, of the messages that peers have announced.
//!
//! A cut names its target's messages that are held here, and those that a remaining member has announced.
//! It does not take a replica's word, or the target's. For example, if only a replica has said that it holds
//! entry 9 of a log that is held up to entry 6, three entries fall outside the cut.

use std::collections::BTreeMap;

use kinlog_core::entry::Body;
use kinlog_core::{Announced, Command, Group, IdentityId, Proposal};

/// How many of the `announced` message entries a command of `me` would leave outside its cuts.
pub(crate) fn outside_cut(
    group: &Group,
    me: IdentityId,
    command: &Command,
    announced: &Announced,
) -> u64 {
    let mut furthest: BTreeMap<IdentityId, u64> = BTreeMap::new();
    for log in announced.values().flatten() {
        let seq = furthest.entry(log.author).or_default();
        *seq = log.tip.seq.max(*seq);
    }
    if furthest.is_empty() {
        return 0;
    }
    let Ok(Some(Proposal::Plain(Body::ExcludeMember(targets)))) =
        command.proposal(group, me, announced)
    else {
        return 0;
    };
    let outside = targets.iter().filter_map(|target| {
        let inside = target.cut.as_ref()?.iter().map(|tip| tip.seq).max().unwrap_or(0);
        furthest.get(&target.identity)?.checked_sub(inside)
    });
    outside.fold(0, u64::saturating_add)
}
