//! The steps of a story that are calls on one group or on a node's links. When a call returns, its
//! effect must be on the disk.

use std::io::Cursor;

use kinlog::{
    Error, ExcludeOptions, ExportOptions, Format, Group, GroupOptions, HistoryPolicy, IdentityId,
    Newcomer, Role, seams,
};
use kinlog_core::entry::Kind;

use super::Outcome;
use super::oracle::{Expected, Lengths, first_name};
use super::rare::RareBranch;
use super::run::Run;
use super::story::{MAX_GROUPS, MachineNo, Step, name};
use super::verbs::Verb;
use crate::call::GroupCall;
use crate::forge;

impl Run {
    pub(super) async fn call(&mut self, step: Step) -> Result<(), Error> {
        let Step { who, verb, other, .. } = step;
        let node = self.world.node(who).clone();
        match verb {
            Verb::Dial | Verb::HangUp if who == other => return Ok(()),
            Verb::Dial => return node.connect(self.world.address(other)).await.map(drop),
            Verb::HangUp => return node.disconnect(self.world.id(other)).await.map(drop),
            Verb::Roam => return node.network_changed().await,
            Verb::HealAll => return self.heal_everywhere(who).await,
            Verb::NameAccountReplicas => {
                let Some(account) = node.account().await? else { return Ok(()) };
                let (pool, copies) = self.pool();
                return account.set_replicas(pool, copies).await;
            }
            Verb::Found | Verb::FoundFromJoin | Verb::FoundOld | Verb::FoundOldFromJoin => {
                return self.found(step).await;
            }
            _ => {}
        }
        let Some(id) = self.oracle.numbered(step.group) else { return Ok(()) };
        let group = node.group(id).await?;
        match verb {
            Verb::SendBundle => self.send_bundle(&group, who, other).await,
            Verb::Invite | Verb::InviteReaders => self.invite(&group, step).await,
            Verb::HealDeferred => {
                self.oracle.actors[who].has_healed = true;
                seams::write_reset(&node, id).await
            }
            Verb::Revoke => self.revoke(who, id).await,
            Verb::NameReplicas => {
                let (pool, copies) = self.pool();
                group.set_replicas(pool, copies).await
            }
            _ => self.write(&group, step).await,
        }
    }

    /// A node's watcher seals keys correctly. So before time passes, each machine that damages keys
    /// makes any repair that it owes its victim, ahead of its watcher.
    pub(super) async fn garble_owed_keys(&mut self) -> Outcome {
        let groups = Vec::from_iter((1..=MAX_GROUPS).filter_map(|it| self.oracle.numbered(it)));
        for who in Vec::from_iter(self.garblers.keys().copied()) {
            for &id in &groups {
                let outcome = match self.world.node(who).group(id).await {
                    Ok(group) => self.garble(who, &group, GroupCall::Repair).await,
                    Err(error) => Err(error),
                };
                self.tolerate(who, outcome)?;
            }
        }
        Ok(())
    }

    async fn found(&mut self, Step { who, verb, group, .. }: Step) -> Result<(), Error> {
        if self.oracle.numbered(group).is_some() {
            return Ok(());
        }
        let is_old = matches!(verb, Verb::FoundOld | Verb::FoundOldFromJoin);
        let is_shared = matches!(verb, Verb::Found | Verb::FoundOld);
        let options = GroupOptions::new()
            .format(if is_old { Format::V1 } else { Format::V2 })
            .history(if is_shared { HistoryPolicy::Shared } else { HistoryPolicy::FromJoin });
        let founded = self.world.node(who).create_group_with(&first_name(group), options).await?;
        self.note_founding(who, founded.id());
        Ok(())
    }

    async fn write(&mut self, group: &Group, step: Step) -> Result<(), Error> {
        let who = step.who;
        let call = self.group_call(step).await;
        self.oracle.actors[who].has_healed |= step.verb == Verb::Heal;
        let disk = self.world.machines[who].disk.clone();
        let written_before = disk.entries_written();
        self.read_disks();
        let before = self.oracle.lengths(who);

        let outcome = match self.garble(who, group, call).await {
            Ok(rest) => rest.make(group).await,
            Err(error) => Err(error),
        };
        let died_midway = disk.is_dead() && disk.entries_written() > written_before;
        self.oracle.reached.mark(RareBranch::DiedInCall, died_midway);

        if outcome?.is_some_and(|message| disk.is_durable(message.entry()) != Some(true)) {
            let what = format!("{} returned a message's id before it was durable", name(who));
            self.world.net.report_breach(what);
        }
        self.read_disks();
        let unsynced = disk.has_unsynced_entries() && !disk.has_failed();
        if unsynced || !self.took_effect(step, group, &before) {
            let what =
                format!("{} returned from a call before its entries were durable", name(who));
            self.world.net.report_breach(what);
        }
        Ok(())
    }

    async fn group_call(&mut self, Step { verb, other, number, .. }: Step) -> GroupCall {
        let target = self.world.id(other);
        let exclude = |options| GroupCall::Exclude(vec![target], options);
        let mut text = || {
            self.texts += 1;
            format!("{}{}", self.texts, ".".repeat(1000 * number.min(1000) as usize))
        };
        match verb {
            Verb::Add => GroupCall::Add(vec![target.into()], Role::Member),
            Verb::AddAdmin => GroupCall::Add(vec![target.into()], Role::Admin),
            Verb::AddReader => GroupCall::Add(vec![target.into()], Role::Reader),
            Verb::AddCard => {
                let card = self.card_of(other).await;
                GroupCall::Add(vec![card.map_or(target.into(), Newcomer::Card)], Role::Member)
            }
            Verb::Promote => GroupCall::Promote(vec![target], Role::Admin),
            Verb::PromoteToMember => GroupCall::Promote(vec![target], Role::Member),
            Verb::Demote => GroupCall::Demote(vec![target], Role::Member),
            Verb::DemoteToReader => GroupCall::Demote(vec![target], Role::Reader),
            Verb::Exclude => exclude(ExcludeOptions::new()),
            Verb::ExcludeKeeping => exclude(ExcludeOptions::new().keep_messages(true)),
            Verb::ExcludeKeepingInvitations => {
                exclude(ExcludeOptions::new().keep_invitations(true))
            }
            Verb::ExcludeDeferred => exclude(ExcludeOptions::new().defer(true)),
            Verb::RemoveDevice => GroupCall::RemoveDevices(vec![target]),
            Verb::RestoreMessages => GroupCall::RestoreMessages(vec![target]),
            Verb::Rename => GroupCall::Rename(text()),
            Verb::Upgrade => GroupCall::Upgrade,
            Verb::Leave => GroupCall::Leave,
            Verb::Rotate => GroupCall::Rotate,
            Verb::Heal => GroupCall::Heal,
            Verb::Repair => GroupCall::Repair,
            Verb::Publish | Verb::PublishLarge => GroupCall::Publish(text()),
            Verb::PublishAsAdmin => GroupCall::PublishAsAdmin(text()),
            _ => unreachable!("{verb:?} writes no entry of its own"),
        }
    }

    /// Whether the durable entries have shown a call's effect at some moment since it began.
    fn took_effect(&self, step: Step, group: &Group, before: &Lengths) -> bool {
        let (caller, target) = (self.world.id(step.who), self.world.id(step.other));
        let log = (step.who, group.id());
        let ever = |holds: &dyn Fn(&Expected) -> bool| self.oracle.ever(log, before, holds);
        // A call takes a device to mean its person, even a device that has been removed.
        let person = |device: IdentityId, holds: fn(Option<Role>) -> bool| {
            let role = |view: &Expected, person| view.person_roles.get(&person).copied();
            ever(&|view| view.seats_of(device).any(|seat| holds(role(view, seat.person))))
        };
        let wrote = |kind| {
            let mut headers = self.oracle.stored_since(log, before).iter().map(|it| it.header());
            headers.any(|header| header.kind == kind && header.author == caller)
        };
        match step.verb {
            Verb::Add | Verb::AddAdmin | Verb::AddReader => ever(&|view| view.is_member(target)),
            Verb::Promote => person(target, |role| role == Some(Role::Admin)),
            Verb::PromoteToMember => person(target, |role| role >= Some(Role::Member)),
            Verb::Demote => person(target, |role| role.is_some_and(|it| it <= Role::Member)),
            Verb::DemoteToReader => person(target, |role| role == Some(Role::Reader)),
            Verb::Exclude
            | Verb::ExcludeKeeping
            | Verb::ExcludeKeepingInvitations
            | Verb::ExcludeDeferred => person(target, |role| role.is_none()),
            Verb::Leave => person(caller, |role| role.is_none()),
            Verb::RemoveDevice => ever(&|view| !view.are_siblings(caller, target)),
            Verb::Rename => ever(&|view| view.name == self.texts.to_string()),
            Verb::Upgrade => ever(&|view| view.is_upgraded),
            Verb::Rotate => wrote(Kind::EPOCH_INIT),
            Verb::Heal => wrote(Kind::DEVICE_KEY),
            _ => true,
        }
    }

    /// If the machine damages keys, forges that part of a call. Returns the rest of the call.
    async fn garble(
        &mut self,
        who: MachineNo,
        group: &Group,
        call: GroupCall,
    ) -> Result<GroupCall, Error> {
        let Some(&damage) = self.garblers.get(&who) else { return Ok(call) };
        forge::garble_keys(&mut self.world.machines[who], group, call, damage).await
    }

    async fn send_bundle(
        &mut self,
        group: &Group,
        from: MachineNo,
        to: MachineNo,
    ) -> Result<(), Error> {
        let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await?;
        self.accounts.note_asked(to, group.id());
        let imported = self.world.node(to).import(Cursor::new(bundle)).await;
        match self.tolerate(to, imported) {
            Ok(imported) => {
                let taken = imported.is_some_and(|imported| imported.taken > 0);
                self.oracle
                    .reached
                    .mark(RareBranch::Backdated, taken && self.rewound.contains(&from));
            }
            Err(broken) => self.world.net.report_breach(broken.to_string()),
        }
        Ok(())
    }
}
