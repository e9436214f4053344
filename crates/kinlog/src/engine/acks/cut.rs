//! What an exclusion or a removal would withdraw, of the messages that peers have announced.
//!
//! A cut names its target's messages that are held here, and those that a remaining member has announced.
//! It does not take a replica's word, or the target's. For example, if only a replica has said that it holds
//! entry 9 of a log that is held up to entry 6, three entries fall outside the cut.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::entry::{Body, Cuts, KnownExtension};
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
    let Ok(Some(proposal)) = command.proposal(group, me, announced) else { return 0 };
    let (devices, cuts) = match &proposal {
        Proposal::Extended(Body::ExcludeMember(people), extensions) => {
            let people =
                Vec::from_iter(people.iter().filter_map(|it| Some((it.identity, it.cut.clone()?))));
            let devices = people.iter().flat_map(|(person, _)| group.people().devices_of(person));
            let devices = devices.chain(people.iter().map(|&(person, _)| person)).collect();
            let further: Cuts = KnownExtension::Cuts.read(extensions).unwrap_or_default();
            (devices, [people, further].concat())
        }
        Proposal::Plain(Body::RemoveDevice(removal)) if !removal.keeps_messages => (
            BTreeSet::from_iter(removal.devices.iter().map(|&(_, device)| device)),
            removal.cuts.clone(),
        ),
        _ => return 0,
    };
    let cuts = BTreeMap::from_iter(cuts);
    let outside = devices.iter().filter_map(|device| {
        let inside = cuts.get(device).into_iter().flatten().map(|tip| tip.seq).max().unwrap_or(0);
        furthest.get(device)?.checked_sub(inside)
    });
    outside.fold(0, u64::saturating_add)
}
