//! Promise 6: a message whose writer held a device's reset cannot be read with that device's earlier
//! secrets.
//!
//! For example, if `b` heals and `a` hears of that and publishes, a thief is given `b`'s identity, each key
//! that `b` had before, and every entry that anyone ever wrote in that group. It must still fail to decrypt
//! the message. This promise has no exceptions.

use std::collections::BTreeMap;

use kinlog::{EntryId, GroupId};
use kinlog_core::Entry;
use kinlog_core::entry::{Body, Kind};

use super::Oracle;
use crate::eavesdropper::Eavesdropper;
use crate::fuzz::rare::RareBranch;
use crate::fuzz::story::{MachineNo, name};
use crate::fuzz::verbs::Verb;
use crate::fuzz::{Broken, Outcome};

/// A thief for each reset that the writer of some message has held, by its group and its author.
pub(super) type Thieves = BTreeMap<(GroupId, MachineNo, EntryId), Thief>;

/// Someone who copied a device just before one of its resets.
#[derive(Default)]
pub(super) struct Thief {
    eavesdropper: Eavesdropper,
    /// How many of the group's entries it has been given.
    heard: usize,
    /// The messages that it must never read, each with its writer.
    barred: Vec<(EntryId, MachineNo)>,
}

impl Oracle {
    pub(super) fn note_healed(&mut self, writer: MachineNo, message: &Entry) {
        for (&reset, &device) in &self.view(writer, message.group()).resets {
            let device = self.machine_of(device).expect("only a machine writes a reset");
            let thief = self.thieves.entry((message.group(), device, reset)).or_default();
            thief.barred.push((message.id(), writer));
            self.reached.mark(RareBranch::Healed, true);
        }
    }

    pub(super) fn check_thieves(&mut self) -> Outcome {
        for ((group, device, reset), thief) in &mut self.thieves {
            let (actor, all) = (&self.actors[*device], &self.everything[group]);
            // A reset whose secret was never seen has been reported as a breach of promise 4.
            let Some(&earlier) = actor.resets.get(reset) else { continue };
            thief.eavesdropper.learn(&actor.secrets[..earlier], &all[thief.heard..]);
            thief.heard = all.len();
            let is_read = |(id, _): &&(_, _)| thief.eavesdropper.decrypted.contains_key(id);
            if let Some(&(_, writer)) = thief.barred.iter().find(is_read) {
                let (device, writer) = (name(*device), name(writer));
                let what = format!(
                    "the earlier secrets of {device} open a message that {writer} wrote while holding its reset"
                );
                return Err(Broken::new("promise 6", what));
            }
        }
        Ok(())
    }

    /// Notes the rare branches of trees and resets that a machine's own entry shows.
    pub(super) fn mark_key_entry(&mut self, who: MachineNo, entry: &Entry) {
        let (me, group) = (self.actors[who].id, entry.group());
        let held = &self.logs[who].groups[&group].entries;
        let mut reached = self.reached;
        match entry.body() {
            Body::TreeNodes(_) => reached.mark(RareBranch::TreeBuilt, true),
            Body::RejectNode(_) => reached.mark(RareBranch::RejectedNode, true),
            Body::DeviceKey(_) => {
                reached.mark(RareBranch::Reset, true);
                let asks = [Verb::Heal, Verb::HealDeferred, Verb::HealAll];
                let is_asked = self.step.is_some_and(|step| asks.contains(&step.verb));
                reached.mark(RareBranch::UnaskedReset, !is_asked && self.actors[who].may_lack_keys);
            }
            Body::ReAddByKey(readd) => {
                let sources = held.iter().filter(|it| readd.sealing.sources.contains(&it.id()));
                for nodes in sources.filter(|it| it.header().kind == Kind::TREE_NODES) {
                    reached.mark(RareBranch::NodesOfAnother, nodes.header().author != me);
                    let has_exclusion = !self.view(who, group).out.is_empty();
                    reached.mark(RareBranch::TreeAfterExclusion, has_exclusion);
                }
            }
            Body::EpochInit(_) => {
                let last = held.iter().rfind(|it| !it.is_message()).map(|it| it.header());
                let is_anothers =
                    last.is_some_and(|it| it.kind == Kind::DEVICE_KEY && it.author != me);
                reached.mark(RareBranch::HealingFinished, is_anothers);
            }
            _ => {}
        }
        self.reached = reached;
    }
}
