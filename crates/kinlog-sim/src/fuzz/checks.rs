//! Checks the promises after every step, and checks that the healed members settle after the last.
//!
//! The failures are named after the promises in `docs/guarantees.md`. For example, a node that
//! reports another roster than the rules give for the entries on its disk breaks promise 1.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use kinlog::{Error, Group, MessageId, Role, Status, Unreadable};
use rand::RngExt;

use super::oracle::{EntryLog, Expected, only_rejecters_are_missing};
use super::rare::RareBranch;
use super::run::Run;
use super::story::{MachineNo, Verb, name};
use super::{Broken, Outcome};

/// Healed members must settle in this much virtual time. It takes 12 s to give up on a dead link.
const SETTLE_WITHIN: Duration = Duration::from_secs(40);
/// At low power a dead link may pass for an idle one this much longer.
const LOW_POWER_SILENCE: Duration = Duration::from_secs(30);
const POLL_EVERY: Duration = Duration::from_millis(250);

/// What a node reports about the group.
struct Report {
    status: Status,
    roles: BTreeMap<kinlog::IdentityId, Role>,
    readable: BTreeSet<MessageId>,
    unreadable: BTreeMap<MessageId, Unreadable>,
}

impl Run {
    pub(super) async fn check(&mut self) -> Outcome {
        for who in 0..self.setup.machines() {
            self.check_node(who).await?;
        }
        self.read_disks();
        self.oracle.check_secrets()?;
        self.oracle.check_serving(&self.world.net)?;
        self.world.net.take_breach().map_or(Ok(()), |breach| Err(Broken::new("promise 4", breach)))
    }

    pub(super) fn read_disks(&mut self) {
        for (who, machine) in self.world.machines.iter().enumerate() {
            let new = machine.disk.durable_entries(self.oracle.logs[who].entries.len());
            self.oracle.extend(who, new);
        }
    }

    /// Checks a stronger form of promise 1: each peer reports exactly what the rules give for the
    /// entries on its disk.
    async fn check_node(&mut self, who: MachineNo) -> Outcome {
        loop {
            self.read_disks();
            let fingerprint = self.oracle.logs[who].fingerprint;
            if self.checked[who] == Some(fingerprint) || self.world.machines[who].disk.is_dead() {
                return Ok(());
            }
            let node = self.world.node(who).clone();
            let ack = self.world.rng.random_ratio(1, 3);
            let asked = async {
                let drained =
                    self.consumers[who].drain(&node, ack, &mut self.oracle.reached).await?;
                Ok((drained, Report::of(&node.group(self.group).await?).await?))
            };
            let asked = asked.await;
            let Some((drained, report)) = self.tolerate(who, asked)? else { return Ok(()) };
            drained?;
            // The node kept working while it was queried. If it stored an entry meanwhile, its
            // answers may describe different moments, so it is queried again.
            self.read_disks();
            if self.oracle.logs[who].fingerprint == fingerprint {
                self.checked[who] = Some(fingerprint);
                self.compare(who, &report)?;
                return self.finish_alone(who).await;
            }
        }
    }

    fn compare(&mut self, who: MachineNo, report: &Report) -> Outcome {
        let view = self.oracle.view(who);
        let app_state = self.consumers[who].app_state(&mut self.oracle.reached)?;
        let shown = report.readable.iter().chain(report.unreadable.keys()).map(|id| id.entry());
        let with =
            |least| report.roles.iter().filter(move |(_, role)| **role >= least).map(|(id, _)| id);
        let visible = app_state.messages.iter().filter(|(_, shows)| **shows).map(|(id, _)| id);
        let claims = [
            ("promise 1", "another roster than the rules give", report.roles == view.roles),
            (
                "promise 1",
                "another preferred epoch than the rules give",
                report.status.epoch == view.preferred,
            ),
            (
                "promise 1",
                "another value of `settled` than the rules give",
                report.status.settled == view.settled,
            ),
            (
                "promise 1",
                "other visible messages than the rules give",
                shown.collect::<BTreeSet<_>>() == view.shown,
            ),
            (
                "events",
                "another roster than its events give",
                with(Role::Member).eq(&app_state.members)
                    && with(Role::Admin).eq(&app_state.admins),
            ),
            ("events", "other messages than its events give", visible.eq(&report.readable)),
        ];
        if let Some((kind, what, _)) = claims.into_iter().find(|(_, _, holds)| !holds) {
            return Err(Broken::new(kind, format!("{} has {what}", name(who))));
        }
        self.oracle.reached.mark(
            RareBranch::LateKey,
            report.unreadable.values().any(|&why| why == Unreadable::KeyPending),
        );
        if view.is_member(self.world.id(who)) {
            self.len_when_member.insert(who, self.world.machines[who].disk.durable_len());
        }
        Ok(())
    }

    /// Checks promise 3: a copy of the node, with no peer to talk to, must finish any dangling
    /// exclusion.
    async fn finish_alone(&mut self, who: MachineNo) -> Outcome {
        let view = self.oracle.view(who);
        let me = self.world.id(who);
        if !view.has_dangling_exclusion()
            || !view.is_member(me)
            || !self.finished_alone.insert(self.oracle.logs[who].fingerprint)
        {
            return Ok(());
        }
        let failed = |why: &dyn ToString| {
            Broken::new("promise 3", format!("{}, alone, {}", name(who), why.to_string()))
        };
        let (copy, disk) =
            self.world.machines[who].isolated_copy().await.map_err(|error| failed(&error))?;
        let repaired = async {
            let group = copy.group(self.group).await?;
            group.repair().await?;
            group.status().await
        };
        let status = repaired.await.map_err(|error| failed(&error))?;
        let after = EntryLog::of(disk.durable_entries(0));
        if !status.has_key || !only_rejecters_are_missing(&after, &[me]) {
            return Err(failed(&"did not finish a dangling exclusion"));
        }
        self.oracle.reached.mark(RareBranch::Dangling, view.preferred.is_none());
        Ok(())
    }

    /// Ends all faults on the machines that return, kills the others, and waits for the group to
    /// settle.
    pub(super) async fn heal(&mut self) -> Outcome {
        self.world.net.set_all(|faults| *faults = self.setup.healthy_route());
        let healed: Vec<MachineNo> =
            (0..self.setup.peers).filter(|who| !self.gone.contains(who)).collect();
        for who in 0..self.setup.machines() {
            let machine = &self.world.machines[who];
            if self.gone.contains(&who) {
                self.count_repairs(who).await;
                self.world.kill(who).await;
            } else if machine.disk.has_failed() {
                self.restart(who, Verb::PowerCut).await?;
            } else {
                machine.disk.cancel_faults();
            }
        }
        for (at, &who) in healed.iter().enumerate() {
            for &other in &healed[..at] {
                self.world.connect(who, other).await;
            }
        }
        self.read_disks();
        let before = self.oracle.written();
        let mut waited = Duration::ZERO;
        let limit = SETTLE_WITHIN + LOW_POWER_SILENCE * u32::from(self.setup.low_power);
        while let Some(why) = self.unsettled(&healed).await {
            if waited >= limit {
                return Err(Broken::new("settling", format!("after {limit:?} of health, {why}")));
            }
            self.world.pass(POLL_EVERY).await;
            waited += POLL_EVERY;
        }
        self.check().await?;
        // Each healed member may reject a few keys, start a few epochs, and seal each new key for
        // everyone.
        let most = 3 * healed.len() * (2 + self.setup.peers.div_ceil(self.setup.readd_size));
        if self.oracle.written() - before > most {
            return Err(Broken::new(
                "settling",
                format!(
                    "settling took {} entries, past the bound of {most}",
                    self.oracle.written() - before
                ),
            ));
        }
        for &who in &healed {
            self.count_repairs(who).await;
        }
        self.oracle.reached.mark(RareBranch::Mishap, self.world.net.total().mishaps > 0);
        self.oracle.reached.mark(RareBranch::Resumed, self.world.net.total().resumed > 0);
        Ok(())
    }

    /// Why the healed members have not settled, if they have not.
    async fn unsettled(&mut self, healed: &[MachineNo]) -> Option<String> {
        self.read_disks();
        let views: Vec<_> =
            healed.iter().map(|&who| (who, self.world.id(who), self.oracle.view(who))).collect();
        let mut together = false;
        for (who, id, view) in views.iter().filter(|(_, id, view)| view.is_member(*id)) {
            // Only members who count each other as members have to converge.
            let mutual = views
                .iter()
                .filter(|(_, other, theirs)| view.is_member(*other) && theirs.is_member(*id));
            let log = &self.oracle.logs[*who];
            let holders = Vec::from_iter(mutual.clone().map(|(_, id, _)| *id));
            if let Some((other, ..)) = mutual
                .clone()
                .find(|(other, ..)| self.oracle.logs[*other].fingerprint != log.fingerprint)
            {
                return Some(format!("{} and {} hold different entries", name(*who), name(*other)));
            }
            let behind = |(_, other, theirs): &&(MachineNo, _, Rc<Expected>)| {
                view.is_member(*other)
                    && !theirs.roles.contains_key(other)
                    && theirs.roles.get(id) != Some(&Role::Former)
            };
            if let Some((other, ..)) = views.iter().find(behind) {
                return Some(format!(
                    "{} has not brought {} into the group",
                    name(*who),
                    name(*other)
                ));
            }
            if !view.settled && !only_rejecters_are_missing(log, &holders) {
                return Some(format!("{} is not settled", name(*who)));
            }
            let status = self.world.group(*who, self.group).await.status().await;
            if !status.is_ok_and(|status| status.has_key) {
                return Some(format!("{} lacks the preferred key", name(*who)));
            }
            together |= holders.len() > 1;
        }
        self.oracle.reached.mark(RareBranch::SettledTogether, together);
        None
    }
}

impl Report {
    async fn of(group: &Group) -> Result<Self, Error> {
        let roles =
            group.roster().await?.into_iter().map(|member| (member.id, member.role)).collect();
        let mut report = Self {
            status: group.status().await?,
            roles,
            readable: BTreeSet::new(),
            unreadable: BTreeMap::new(),
        };
        let mut pages = group.messages();
        while let Some(page) = pages.next_page().await? {
            report.readable.extend(page.messages.iter().map(|message| message.id));
            report
                .unreadable
                .extend(page.unreadable.iter().map(|message| (message.id, message.reason)));
        }
        Ok(report)
    }
}
