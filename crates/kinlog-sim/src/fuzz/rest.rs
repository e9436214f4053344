//! The end of a run: some machines are healed, and must agree, do all that they owe, and fall silent.
//!
//! For example, a laptop has heard that its phone was removed, and a tablet has not. If one removed the
//! phone from a group and the other added it back, both would look busy for ever, so the run fails if
//! anything is written while it should be at rest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kinlog::{GroupId, IdentityId, Role, seams};
use kinlog_core::Entry;
use kinlog_core::entry::Kind;

use super::oracle::{Expected, only_rejecters_are_missing};
use super::rare::RareBranch;
use super::run::Run;
use super::story::{MachineNo, Setup, name};
use super::verbs::Verb;
use super::{Broken, Outcome};

/// Healed members must settle in this much virtual time. It takes 12 s to give up on a dead link.
const SETTLE_WITHIN: Duration = Duration::from_secs(40);
/// At low power a dead link may pass for an idle one this much longer.
const LOW_POWER_SILENCE: Duration = Duration::from_secs(30);
/// A restored device may learn of its lost keys one at a time. Its watcher then takes it that a copy is
/// running, and waits this long before its second and its third reset.
const RESET_PAUSES: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(120)];
const POLL_EVERY: Duration = Duration::from_millis(250);
/// The kinds of entry that a node writes unasked, other than those about keys.
const CHORES: [Kind; 4] = [Kind::REMOVE_DEVICE, Kind::ADD_DEVICE, Kind::UPGRADE, Kind::ADMIT];

impl Run {
    /// Ends all faults on the machines that return, kills the others, and waits for every group to
    /// come to rest.
    pub(super) async fn heal(&mut self) -> Outcome {
        let healed = self.end_faults().await?;
        self.read_disks();
        let before =
            BTreeMap::from_iter(self.oracle.everything.iter().map(|(&id, all)| (id, all.len())));
        let limit = SETTLE_WITHIN + LOW_POWER_SILENCE * u32::from(self.setup.low_power);
        let mut deadline = self.world.net.now() + limit;
        let mut pauses = RESET_PAUSES.into_iter();
        // This is how many entries there were before a rest, if the last wait was one.
        let mut rested_with = None;
        loop {
            let unsettled = self.unsettled(&healed).await;
            self.check_cost(&before, healed.len())?;
            if self.world.net.now() >= deadline && self.is_holding_back_a_reset(&healed).await {
                deadline += pauses.next().unwrap_or_default();
            }
            let is_late = self.world.net.now() >= deadline;
            match (unsettled, rested_with.take()) {
                (None, Some((written, _))) if written == self.oracle.written() => break,
                (_, Some((_, true))) => {
                    return Err(Broken::new(
                        "rest",
                        format!("work goes on after {limit:?} of health"),
                    ));
                }
                (Some(why), _) if is_late => {
                    return Err(Broken::new(
                        "settling",
                        format!("after {limit:?} of health, {why}"),
                    ));
                }
                (Some(_), _) => self.world.pass(POLL_EVERY).await,
                (None, _) => {
                    rested_with = Some((self.oracle.written(), is_late));
                    self.world.pass(Duration::from_secs(self.setup.rest_s)).await;
                }
            }
        }
        self.check().await?;
        self.check_wary()?;
        self.check_handovers(&healed).await?;
        for (who, machine) in self.world.machines.iter().enumerate() {
            self.leaks.check(who, || machine.disk.written())?;
        }
        for &who in &healed {
            self.count_repairs(who).await;
        }
        self.oracle.reached.mark(RareBranch::Mishap, self.world.net.total().mishaps > 0);
        self.oracle.reached.mark(RareBranch::Resumed, self.world.net.total().resumed > 0);
        Ok(())
    }

    async fn is_holding_back_a_reset(&self, healed: &[MachineNo]) -> bool {
        for &who in healed.iter().filter(|&&who| self.oracle.actors[who].may_lack_keys) {
            if self.world.node(who).metrics().await.is_ok_and(|it| it.groups_with_key_lost > 0) {
                return true;
            }
        }
        false
    }

    /// Returns the peers that are healed, each of which dials the earlier ones.
    async fn end_faults(&mut self) -> Result<Vec<MachineNo>, Broken> {
        self.world.net.set_all(|faults| *faults = self.setup.healthy_route());
        // An old release does not carry all of format 2, so it is upgraded, which ends its links.
        let has_format_2 =
            (0..self.setup.peers).any(|who| self.oracle.views(who).any(|it| it.1.is_format_2));
        for who in 0..self.setup.machines() {
            let machine = &self.world.machines[who];
            if self.gone.contains(&who) {
                self.count_repairs(who).await;
                self.world.kill(who).await;
            } else if machine.disk.has_failed()
                || (has_format_2 && self.old_releases.contains(&who))
            {
                self.restart(who, Verb::PowerCut).await?;
            } else {
                machine.disk.cancel_faults();
            }
        }
        let back = (0..self.setup.machines()).filter(|who| !self.gone.contains(who));
        let (healed, mut replicas): (Vec<_>, Vec<_>) =
            back.partition(|&who| who < self.setup.peers);
        // A member must come by the very replica that holds a request.
        replicas.retain(|_| !self.invitations.held.is_empty());
        for (at, &who) in healed.iter().enumerate() {
            for &other in healed[..at].iter().chain(&replicas) {
                self.world.connect(who, other).await;
            }
        }
        Ok(healed)
    }

    /// Checks how many entries have been written in each group since the healing. A member may do each
    /// sort of chore once for each peer. For that and after each chore, it may reject a few keys, start a
    /// few epochs, and seal each new key for everyone. After a reset it may hand each older key over once
    /// more, and it may reject each node once.
    fn check_cost(&self, before: &BTreeMap<GroupId, usize>, healed: usize) -> Outcome {
        let Setup { peers, readd_size, fan_out, .. } = self.setup;
        let nodes = if fan_out > 0 { peers.div_ceil(readd_size.div_ceil(2)) } else { 0 };
        let for_keys = 3 * (2 + peers.div_ceil(readd_size) + nodes);
        let restored = self.oracle.actors.iter().filter(|actor| actor.may_lack_keys).count();
        for (&group, all) in &self.oracle.everything {
            let (old, new) = all.split_at(before.get(&group).copied().unwrap_or(0));
            let count = |entries: &[Arc<Entry>], kinds: &[Kind]| {
                entries.iter().filter(|entry| kinds.contains(&entry.header().kind)).count()
            };
            let (chores, resets) = (count(new, &CHORES), count(new, &[Kind::DEVICE_KEY]));
            let again = count(all, &[Kind::DEVICE_KEY]) * count(old, &[Kind::EPOCH_INIT]);
            let rejections = count(new, &[Kind::REJECT_NODE]);
            let bounds = [
                ("chores", chores, healed * peers),
                ("resets", resets, restored * (1 + RESET_PAUSES.len())),
                ("rejected nodes", rejections, healed * peers * count(old, &[Kind::TREE_NODES])),
                (
                    "keys",
                    new.len() - chores - resets - rejections,
                    (healed + chores + resets) * for_keys + healed * again,
                ),
            ];
            if let Some((what, count, most)) = bounds.iter().find(|(_, count, most)| count > most) {
                let group = self.oracle.describe(group);
                let what =
                    format!("in {group}, {what} took {count} entries, past the bound of {most}");
                return Err(Broken::new("rest", what));
            }
        }
        Ok(())
    }

    /// Why the healed machines have not settled, if they have not.
    async fn unsettled(&mut self, healed: &[MachineNo]) -> Option<String> {
        self.read_disks();
        let mut together = false;
        for &who in healed {
            let id = self.world.id(who);
            for (group, view) in
                Vec::from_iter(self.oracle.views(who).filter(|it| it.1.is_member(id)))
            {
                // Only members who count each other as members have to converge.
                let is_mutual = |&other: &MachineNo| {
                    view.is_member(self.world.id(other))
                        && self.oracle.view(other, group).is_member(id)
                };
                let mutual = Vec::from_iter(healed.iter().copied().filter(is_mutual));
                let mut why = self
                    .undelivered(who, group, &mutual, healed)
                    .or_else(|| self.owed(who, group, &mutual));
                if why.is_none() && !view.is_account {
                    let status = self.world.group(who, group).await.status().await;
                    why = (!status.is_ok_and(|it| it.has_key))
                        .then(|| "lacks the preferred key".into());
                }
                if let Some(why) = why {
                    return Some(format!(
                        "in {}, {} {why}",
                        self.oracle.describe(group),
                        name(who)
                    ));
                }
                together |= mutual.len() > 1;
            }
            if !matches!(seams::next_repair(self.world.node(who)).await, Ok(None)) {
                return Some(format!("{} has a repair due", name(who)));
            }
        }
        self.oracle.reached.mark(RareBranch::SettledTogether, together);
        self.waiting_request(healed)
    }

    /// What a member has yet to bring to another healed machine.
    fn undelivered(
        &self,
        who: MachineNo,
        group: GroupId,
        mutual: &[MachineNo],
        healed: &[MachineNo],
    ) -> Option<String> {
        let fingerprint = |at: MachineNo| self.oracle.logs[at].groups[&group].fingerprint;
        if let Some(&other) = mutual.iter().find(|&&other| fingerprint(other) != fingerprint(who)) {
            return Some(format!("holds other entries than {}", name(other)));
        }
        let view = self.oracle.view(who, group);
        let is_behind = |&other: &MachineNo| {
            let (theirs, id) = (self.oracle.view(other, group), self.world.id(other));
            view.is_member(id)
                && !theirs.roles.contains_key(&id)
                && theirs.roles.get(&self.world.id(who)) != Some(&Role::Former)
                && self.must_take(other, who, group, &view)
        };
        healed.iter().copied().find(is_behind).map(|it| format!("has not brought {} in", name(it)))
    }

    /// Whether a machine must take, without being asked, a group in which an `offerer` sees it seated.
    fn must_take(
        &self,
        who: MachineNo,
        offerer: MachineNo,
        group: GroupId,
        view: &Expected,
    ) -> bool {
        if view.is_account {
            return self.accounts.awaited.get(&who) == Some(&group);
        }
        let has_asked = |(bearer, claim): &(MachineNo, kinlog_core::Claim)| {
            *bearer == who && claim.group == group
        };
        if !self.setup.is_wary(who) || self.invitations.held.iter().any(has_asked) {
            return true;
        }
        let Some(account) = self.oracle.live_account(who) else { return false };
        // A removed device's seat counts if it is offered by a peer that is not removed, and that this one dials.
        let is_trusted = |by: IdentityId| match account.roles.get(&by) {
            None => account.account_id() == Some(by),
            Some(Role::Former) => {
                offerer < who && account.roles.get(&self.world.id(offerer)) != Some(&Role::Former)
            }
            Some(_) => true,
        };
        view.seats_of(self.world.id(who)).all(|seat| is_trusted(seat.by))
    }

    /// What a member has yet to write.
    fn owed(&mut self, who: MachineNo, group: GroupId, mutual: &[MachineNo]) -> Option<String> {
        let view = self.oracle.view(who, group);
        let called = |id| {
            self.oracle.machine_of(id).map_or("the recovery key".into(), |it| name(it).to_string())
        };
        if let Some(device) = self.oracle.owed_removal(who, group) {
            return Some(format!("has not removed {}", called(device)));
        }
        let account = self.oracle.live_account(who).unwrap_or_default();
        let mut unseated =
            Vec::from_iter(account.people.keys().copied().chain(account.account_id()));
        unseated.retain(|&device| self.oracle.lacks_seat(who, group, device));
        if let Some(&device) = unseated.iter().find(|&&it| self.oracle.owes_seat(who, group, it)) {
            return Some(format!("has not added {}", called(device)));
        }
        self.oracle.reached.mark(RareBranch::AdditionWithheld, !unseated.is_empty());
        if view.is_format_2 && !view.is_upgraded && view.roles[&self.world.id(who)] == Role::Admin {
            return Some("holds only void upgrades".into());
        }
        let holders = Vec::from_iter(mutual.iter().map(|&it| self.world.id(it)));
        let log = &self.oracle.logs[who].groups[&group];
        (!view.settled && !only_rejecters_are_missing(log, &holders))
            .then(|| "is not settled".into())
    }

    /// Checks that each machine which accepts groups from nobody holds only those that it has asked for,
    /// or in which its account has seated it. A device that it knew to be removed cannot give it a new one.
    fn check_wary(&mut self) -> Outcome {
        let mut reached = self.oracle.reached;
        let wary = (0..self.setup.peers).filter(|&who| self.setup.is_wary(who));
        for who in wary.filter(|&who| !self.oracle.actors[who].has_recovered) {
            let (me, accounts) = (self.world.id(who), Vec::from_iter(self.oracle.views(who)));
            let accounts =
                Vec::from_iter(accounts.iter().map(|it| &it.1).filter(|it| it.is_account));
            let is_ours = |id| {
                accounts.iter().any(|it| it.roles.contains_key(&id) || it.account_id() == Some(id))
            };
            for (&group, all) in &self.oracle.everything {
                let is_exempt = all[0].founds_account() || all[0].header().author == me;
                if is_exempt || self.accounts.asked.contains(&(who, group)) {
                    continue;
                }
                let is_seated = all
                    .iter()
                    .any(|it| it.body().listed().contains(&me) && is_ours(it.header().author));
                let is_founder_or_self =
                    |at| at == who || self.world.id(at) == all[0].header().author;
                let is_thiefs = self.accounts.unwanted.contains(&(who, group))
                    && self.oracle.copies(group).all(|(at, _)| is_founder_or_self(at));
                let is_held = self.oracle.logs[who].groups.contains_key(&group);
                if is_held && (is_thiefs || !is_seated) {
                    let what =
                        format!("{} has taken {} unasked", name(who), self.oracle.describe(group));
                    return Err(Broken::new("offers", what));
                }
                reached.mark(RareBranch::TakenUnasked, is_held);
                reached.mark(
                    RareBranch::ThiefsGroupLeft,
                    is_thiefs && is_seated && !self.gone.contains(&who),
                );
            }
        }
        self.oracle.reached = reached;
        Ok(())
    }
}
