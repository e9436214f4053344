//! The steps and checks that are about the file `keys`.
//!
//! For example, a laptop heals, reads some messages, and then loses that file. It must write a reset by
//! itself, and must read those messages again once any member that has their keys is back.

use std::collections::{BTreeMap, BTreeSet};

use kinlog::{EntryId, Error, GroupId, MessageId};
use kinlog_core::crypto::Identity;
use kinlog_core::entry::Body;

use super::rare::RareBranch;
use super::run::Run;
use super::story::{MachineNo, Step, name};
use super::verbs::Verb;
use super::{Broken, Outcome};
use crate::eavesdropper::secrets_in;

/// What a run remembers about device keys.
#[derive(Default)]
pub(super) struct KeyWatch {
    /// The `device-key` entries whose first write has been checked.
    published: BTreeSet<EntryId>,
    /// The message entries that each machine has held and has been able to read.
    pub(super) read: BTreeSet<(MachineNo, EntryId)>,
    /// Those of them that it has later been unable to read.
    pub(super) lost: BTreeSet<(MachineNo, EntryId)>,
}

impl Run {
    /// The file `keys` with which a step restarts its machine.
    pub(super) fn keys_after(&self, Step { who, verb, number, .. }: Step) -> Vec<u8> {
        let mut keys = self.world.machines[who].disk.keys();
        match (verb, self.backups.get(&who)) {
            (Verb::Restore | Verb::RestoreKeys, Some(backup)) => keys = backup.keys(),
            (Verb::LoseKeys, _) => keys.clear(),
            (Verb::DamageKeys, _) if !keys.is_empty() => {
                let at = number as usize % keys.len();
                keys[at] ^= 1;
            }
            _ => {}
        }
        keys
    }

    pub(super) async fn heal_everywhere(&mut self, who: MachineNo) -> Result<(), Error> {
        self.oracle.actors[who].has_healed = true;
        for healing in self.world.node(who).heal().await? {
            if let Err(broken) = self.tolerate(who, healing.outcome) {
                self.world.net.report_breach(broken.to_string());
            }
        }
        Ok(())
    }

    /// Tells the oracle of the secrets that a machine has stored since the last call, and checks that
    /// each was durable before the entry that publishes its key was written.
    pub(super) fn read_keys(&mut self, who: MachineNo) {
        let machine = &self.world.machines[who];
        let own = machine.disk.take_published();
        for (entry, file) in own.iter().filter(|(it, _)| it.header().author == machine.node.id()) {
            let Body::DeviceKey(published) = entry.body() else { continue };
            if !self.key_watch.published.insert(entry.id()) {
                continue;
            }
            let is_published = |secret: &_| Identity::from_seed(secret).id() == published.key;
            let Some(secret) = secrets_in(machine.seed(), file).into_iter().find(is_published)
            else {
                let what = format!("{} published a key before its secret was durable", name(who));
                self.world.net.report_breach(what);
                continue;
            };
            self.leaks.watch_device_key(&secret);
            self.oracle.actors[who].add_secret(entry.id(), secret);
        }
    }

    /// Checks that each healed member reads every message that another reads, if it is entitled to the
    /// key and has not rejected that member's copy.
    pub(super) async fn check_handovers(&mut self, healed: &[MachineNo]) -> Outcome {
        for group in Vec::from_iter(self.oracle.everything.keys().copied()) {
            let mut readable = BTreeMap::new();
            for &who in healed {
                let view = self.oracle.view(who, group);
                if view.is_member(self.world.id(who)) && !view.is_account {
                    let messages = self.world.messages(who, group).await;
                    readable.insert(who, BTreeSet::from_iter(messages.iter().map(|it| it.id)));
                }
            }
            for (&who, own) in &readable {
                for (&holder, theirs) in &readable {
                    theirs
                        .difference(own)
                        .try_for_each(|&id| self.excuse(who, holder, group, id))?;
                }
                let was_lost = |id: &MessageId| self.key_watch.lost.contains(&(who, id.entry()));
                self.oracle.reached.mark(RareBranch::ReadAgain, own.iter().any(was_lost));
            }
        }
        Ok(())
    }

    /// Fails unless there is a reason why `who` does not read a message that `holder` reads.
    fn excuse(&self, who: MachineNo, holder: MachineNo, group: GroupId, id: MessageId) -> Outcome {
        let [own, theirs] = [who, holder].map(|at| &self.oracle.logs[at].groups[&group]);
        if own.fingerprint != theirs.fingerprint {
            return Ok(());
        }
        let (model, me) = (own.model(), self.world.id(who));
        let epoch = model.entry(id.entry()).header().stamp.expect("it is a message").epoch;
        if !model.entitled(me, epoch) || model.rejected(me, self.world.id(holder), epoch) {
            return Ok(());
        }
        let (who, holder, group) = (name(who), name(holder), self.oracle.describe(group));
        let what = format!("in {group}, {who} cannot read a message whose key {holder} has");
        Err(Broken::new("handover", what))
    }
}
