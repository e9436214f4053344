//! The promises, checked after every step, and the settling that must follow the last.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use kinlog::{Error, Group, MessageId, Role, Status, Unreadable};
use rand::RngExt;

use super::oracle::{Ledger, View, only_rejecters_are_missing};
use super::rare::Rare;
use super::run::Run;
use super::story::{Verb, Who, name};
use super::{Broken, Outcome};

/// Healed members must settle in this much virtual time. A dead link takes 12 s to be given up.
const SETTLE_WITHIN: Duration = Duration::from_secs(40);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// What a node says of the group.
struct Report {
    status: Status,
    roles: BTreeMap<kinlog::IdentityId, Role>,
    readable: BTreeSet<MessageId>,
    unreadable: BTreeMap<MessageId, Unreadable>,
}

impl Run {
    pub(super) async fn check(&mut self) -> Outcome {
        for who in 0..self.cast.machines() {
            self.check_node(who).await?;
        }
        self.read_disks();
        self.oracle.check_secrets()?;
        self.oracle.check_serving(&self.world.net)?;
        self.world.net.take_breach().map_or(Ok(()), |breach| Err(Broken::new("promise 4", breach)))
    }

    pub(super) fn read_disks(&mut self) {
        for (who, machine) in self.world.machines.iter().enumerate() {
            let new = machine.disk.durable_entries(self.oracle.ledgers[who].entries.len());
            self.oracle.extend(who, new);
        }
    }

    /// Promise 1, in a stronger form: every peer says what the rules say of the entries on its disk.
    async fn check_node(&mut self, who: Who) -> Outcome {
        loop {
            self.read_disks();
            let print = self.oracle.ledgers[who].print;
            if self.checked[who] == Some(print) || self.world.machines[who].disk.is_dead() {
                return Ok(());
            }
            let (node, ack) = (self.world.node(who).clone(), self.world.rng.random_ratio(1, 3));
            let asked = async {
                let drained = self.consumers[who].drain(&node, ack, &mut self.oracle.tally).await?;
                Ok((drained, Report::of(&node.group(self.group).await?).await?))
            };
            let asked = asked.await;
            let Some((drained, report)) = self.tolerate(who, asked)? else { return Ok(()) };
            drained?;
            // The node went on working while it was asked, so its answers may be of different moments.
            self.read_disks();
            if self.oracle.ledgers[who].print == print {
                self.checked[who] = Some(print);
                self.compare(who, &report)?;
                return self.finish_alone(who).await;
            }
        }
    }

    fn compare(&mut self, who: Who, report: &Report) -> Outcome {
        let (view, screen) =
            (self.oracle.view(who), self.consumers[who].screen(&mut self.oracle.tally)?);
        let shown = report.readable.iter().chain(report.unreadable.keys()).map(|id| id.entry());
        let with =
            |least| report.roles.iter().filter(move |(_, role)| **role >= least).map(|(id, _)| id);
        let on_screen = screen.messages.iter().filter(|(_, shows)| **shows).map(|(id, _)| id);
        let claims = [
            ("promise 1", "another roster than the rules give", report.roles == view.roles),
            (
                "promise 1",
                "another preferred epoch than the rules give",
                report.status.epoch == view.preferred,
            ),
            (
                "promise 1",
                "another idea of being settled than the rules give",
                report.status.settled == view.settled,
            ),
            (
                "promise 1",
                "other messages showing than the rules give",
                shown.collect::<BTreeSet<_>>() == view.shown,
            ),
            (
                "events",
                "another roster than its events give",
                with(Role::Member).eq(&screen.members) && with(Role::Admin).eq(&screen.admins),
            ),
            ("events", "other messages than its events give", on_screen.eq(&report.readable)),
        ];
        if let Some((kind, what, _)) = claims.into_iter().find(|(_, _, holds)| !holds) {
            return Err(Broken::new(kind, format!("{} has {what}", name(who))));
        }
        self.oracle.tally.count(
            Rare::LateKey,
            report.unreadable.values().any(|&why| why == Unreadable::KeyPending),
        );
        if view.is_member(self.world.id(who)) {
            self.last_a_member.insert(who, self.world.machines[who].disk.durable_len());
        }
        Ok(())
    }

    /// Promise 3. A copy of the node, with nobody to talk to, must finish what dangles.
    async fn finish_alone(&mut self, who: Who) -> Outcome {
        let (view, me) = (self.oracle.view(who), self.world.id(who));
        if !view.dangles()
            || !view.is_member(me)
            || !self.finished_alone.insert(self.oracle.ledgers[who].print)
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
        let after = Ledger::of(disk.durable_entries(0));
        if !status.has_key || !only_rejecters_are_missing(&after, &[me]) {
            return Err(failed(&"did not finish a dangling exclusion"));
        }
        self.oracle.tally.count(Rare::Dangling, view.preferred.is_none());
        Ok(())
    }

    /// Ends all faults for some machines, leaves the rest down for good, and waits for the group.
    pub(super) async fn heal(&mut self) -> Outcome {
        self.world.net.set_all(|faults| *faults = self.cast.sound_route());
        let healed: Vec<Who> =
            (0..self.cast.peers).filter(|who| !self.perished.contains(who)).collect();
        for who in 0..self.cast.machines() {
            let machine = &self.world.machines[who];
            if self.perished.contains(&who) {
                self.count_repairs(who).await;
                self.world.kill(who).await;
            } else if machine.disk.has_failed() {
                self.restart(who, Verb::PowerCut).await?;
            } else {
                machine.disk.mend();
            }
        }
        for (at, &who) in healed.iter().enumerate() {
            for &other in &healed[..at] {
                self.world.connect(who, other).await;
            }
        }
        self.read_disks();
        let (before, mut waited) = (self.oracle.written(), Duration::ZERO);
        while let Some(why) = self.unsettled(&healed).await {
            if waited >= SETTLE_WITHIN {
                return Err(Broken::new(
                    "settling",
                    format!("after {SETTLE_WITHIN:?} of health, {why}"),
                ));
            }
            self.world.pass(LOOK_EVERY).await;
            waited += LOOK_EVERY;
        }
        self.check().await?;
        // Each may reject a few keys, start a few epochs, and hand each to everyone.
        let most = 3 * healed.len() * (2 + self.cast.peers.div_ceil(self.cast.readd_size));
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
        self.oracle.tally.count(Rare::Mishap, self.world.net.total().mishaps > 0);
        Ok(())
    }

    /// Why the healed members have not settled, if they have not.
    async fn unsettled(&mut self, healed: &[Who]) -> Option<String> {
        self.read_disks();
        let views: Vec<_> =
            healed.iter().map(|&who| (who, self.world.id(who), self.oracle.view(who))).collect();
        let mut together = false;
        for (who, id, view) in views.iter().filter(|(_, id, view)| view.is_member(*id)) {
            // Those who have excluded each other go their own ways.
            let mutual = views
                .iter()
                .filter(|(_, other, theirs)| view.is_member(*other) && theirs.is_member(*id));
            let (ledger, holders) =
                (&self.oracle.ledgers[*who], Vec::from_iter(mutual.clone().map(|(_, id, _)| *id)));
            if let Some((other, ..)) =
                mutual.clone().find(|(other, ..)| self.oracle.ledgers[*other].print != ledger.print)
            {
                return Some(format!("{} and {} hold different entries", name(*who), name(*other)));
            }
            let behind = |(_, other, theirs): &&(Who, _, Rc<View>)| {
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
            if !view.settled && !only_rejecters_are_missing(ledger, &holders) {
                return Some(format!("{} is not settled", name(*who)));
            }
            if !self
                .world
                .group(*who, self.group)
                .await
                .status()
                .await
                .is_ok_and(|status| status.has_key)
            {
                return Some(format!("{} lacks the preferred key", name(*who)));
            }
            together |= holders.len() > 1;
        }
        self.oracle.tally.count(Rare::SettledTogether, together);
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
