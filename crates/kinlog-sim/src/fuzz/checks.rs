//! Checks the promises after every step.
//!
//! The failures are named after the promises in `docs/guarantees.md`. For example, a node that
//! reports another roster than the rules give for the entries on its disk breaks promise 1.

use std::collections::{BTreeMap, BTreeSet};

use kinlog::{
    Error, Format, Group, GroupId, IdentityId, Member, MessageId, Node, Role, Status, Unreadable,
};
use kinlog_core::model::Ids;
use rand::RngExt;

use super::keys::KeyWatch;
use super::oracle::{EntryLog, only_rejecters_are_missing};
use super::rare::RareBranch;
use super::run::Run;
use super::story::{MachineNo, name};
use super::{Broken, Outcome};

/// What a node reports about one group.
struct Report {
    status: Status,
    roster: Vec<Member>,
    readable: BTreeSet<MessageId>,
    /// The entries of the readable messages that were published as an admin.
    as_admin: Ids,
    unreadable: BTreeMap<MessageId, Unreadable>,
}

/// The id and the devices of a node's account.
type AccountReport = Option<(IdentityId, BTreeSet<IdentityId>)>;

impl Run {
    pub(super) async fn check(&mut self) -> Outcome {
        for who in 0..self.setup.machines() {
            self.check_node(who).await?;
        }
        self.read_disks();
        self.oracle.check(&self.world.net)?;
        self.world.net.take_breach().map_or(Ok(()), |breach| Err(Broken::new("promise 4", breach)))
    }

    pub(super) fn read_disks(&mut self) {
        for who in 0..self.world.machines.len() {
            self.read_keys(who);
            // The oracle follows each log as it grows. These runs leave too little garbage for a compaction.
            if self.world.machines[who].disk.replacements() > 0 {
                self.world.net.report_breach(format!("{} compacted for no reason", name(who)));
            }
            let new =
                self.world.machines[who].disk.durable_entries(self.oracle.logs[who].ids.len());
            self.oracle.extend(who, new);
        }
    }

    /// Checks a stronger form of promise 1: each peer reports exactly what the rules give for the
    /// entries on its disk.
    async fn check_node(&mut self, who: MachineNo) -> Outcome {
        loop {
            self.read_disks();
            let (log, checked) = (&self.oracle.logs[who], &self.checked[who]);
            let held = log.ids.len();
            let changed =
                log.groups.iter().filter(|(id, it)| checked.get(id) != Some(&it.fingerprint));
            let changed = changed.map(|(&id, it)| (id, it.entries[0].founds_account()));
            let (accounts, groups): (Vec<_>, Vec<_>) =
                changed.partition(|(_, is_account)| *is_account);
            if accounts.len() + groups.len() == 0 || self.world.machines[who].disk.is_dead() {
                return Ok(());
            }
            let node = self.world.node(who).clone();
            let ack = self.world.rng.random_ratio(1, 3);
            let asked = async {
                let drained =
                    self.consumers[who].drain(&node, ack, &mut self.oracle.reached).await?;
                let mut reports = Vec::new();
                for &(id, _) in &groups {
                    reports.push((id, Report::of(&node.group(id).await?).await?));
                }
                let account =
                    if accounts.is_empty() { None } else { Some(account_of(&node).await?) };
                Ok((drained, reports, account))
            };
            let asked = asked.await;
            let Some((drained, reports, account)) = self.tolerate(who, asked)? else {
                return Ok(());
            };
            drained?;
            // The node kept working while it was queried. If it stored an entry meanwhile, its
            // answers may describe different moments, so it is queried again.
            self.read_disks();
            if self.oracle.logs[who].ids.len() != held {
                continue;
            }
            let all = self.oracle.logs[who].groups.iter();
            self.checked[who] = all.map(|(&id, log)| (id, log.fingerprint)).collect();
            account.into_iter().try_for_each(|account| self.compare_account(who, account))?;
            reports.iter().try_for_each(|(id, report)| self.compare(who, *id, report))?;
            for (id, _) in reports {
                self.finish_alone(who, id).await?;
            }
            return Ok(());
        }
    }

    fn compare(&mut self, who: MachineNo, group: GroupId, report: &Report) -> Outcome {
        let (view, status) = (self.oracle.view(who, group), &report.status);
        let app_state = self.consumers[who].app_state(group, &mut self.oracle.reached)?;
        let readable = Ids::from_iter(report.readable.iter().map(|id| id.entry()));
        let unreadable = Ids::from_iter(report.unreadable.keys().map(|id| id.entry()));
        let roles = BTreeMap::from_iter(report.roster.iter().map(|it| (it.id, it.role)));
        let members = || report.roster.iter().filter(|member| member.role != Role::Former);
        let visible = app_state.messages.iter().filter(|(_, shows)| **shows).map(|(id, _)| id);
        let by_the_rules = [
            ("roster", roles == view.roles),
            (
                "list of people",
                BTreeMap::from_iter(members().map(|it| (it.id, it.person))) == view.people,
            ),
            ("name", status.name == view.name),
            ("format", (status.format == Format::V2) == view.is_format_2),
            ("preferred epoch", status.epoch == view.preferred),
            ("value of `settled`", status.settled == view.settled),
            ("set of visible messages", &readable | &unreadable == view.shown),
            ("set of admins' messages", report.as_admin == &view.shown_as_admin & &readable),
        ];
        let create = &self.oracle.everything[&group][0];
        let was_old = create.founded_format() == Some(Format::V1);
        let by_its_events = [
            (
                "roster",
                BTreeMap::from_iter(members().map(|it| (it.id, it.role))) == app_state.roles,
            ),
            ("set of messages", visible.eq(&report.readable)),
            ("name", status.name == app_state.name.unwrap_or_else(|| self.oracle.describe(group))),
            ("format", app_state.is_upgraded == (was_old && view.is_format_2)),
        ];
        for (kind, source, claims) in [
            ("promise 1", "the rules", &by_the_rules[..]),
            ("events", "its events", &by_its_events),
        ] {
            if let Some((what, _)) = claims.iter().find(|(_, holds)| !holds) {
                let (who, group) = (name(who), self.oracle.describe(group));
                return Err(Broken::new(
                    kind,
                    format!("in {group}, {who} has another {what} than {source} give"),
                ));
            }
        }
        self.oracle.reached.mark(
            RareBranch::LateKey,
            report.unreadable.values().any(|&why| why == Unreadable::KeyPending),
        );
        let KeyWatch { read, lost, .. } = &mut self.key_watch;
        read.extend(readable.iter().map(|&id| (who, id)));
        lost.extend(unreadable.iter().map(|&id| (who, id)).filter(|it| read.contains(it)));
        if view.is_member(self.world.id(who)) {
            self.len_when_member.insert((who, group), self.world.machines[who].disk.durable_len());
        }
        Ok(())
    }

    /// Checks a node's list of devices, and that it keeps the account that it has.
    fn compare_account(&mut self, who: MachineNo, report: AccountReport) -> Outcome {
        let differs = |kind, what| Broken::new(kind, format!("{} has {what}", name(who)));
        let accounts = Vec::from_iter(self.oracle.views(who).filter(|(_, view)| view.is_account));
        for (group, view) in &accounts {
            let app_state = self.consumers[who].app_state(*group, &mut self.oracle.reached)?;
            if !app_state.devices.iter().eq(view.people.keys()) {
                return Err(differs("events", "other devices than its events give"));
            }
        }
        let (me, known) = (self.world.id(who), self.oracle.logs[who].account);
        let Some((id, devices)) = report else {
            return known.map_or(Ok(()), |_| Err(differs("promise 4", "lost its account")));
        };
        let own = Vec::from_iter(accounts.iter().filter(|(group, view)| {
            known.is_none_or(|known| known == *group)
                && view.account_id() == Some(id)
                && view.roles.contains_key(&me)
                && view.people.keys().eq(&devices)
        }));
        match own[..] {
            [] => {
                return Err(differs(
                    "promise 1",
                    "another account, or other devices, than the rules give",
                ));
            }
            [(group, _)] => self.oracle.logs[who].account = Some(*group),
            _ => {}
        }
        self.accounts.last_known.insert(who, id);
        Ok(())
    }

    /// Checks promise 3: a copy of the node, with no peer to talk to, must finish any dangling
    /// exclusion or healing.
    async fn finish_alone(&mut self, who: MachineNo, id: GroupId) -> Outcome {
        let view = self.oracle.view(who, id);
        let me = self.world.id(who);
        if !view.has_dangling_work()
            || !view.is_member(me)
            || !self.finished_alone.insert(self.oracle.logs[who].groups[&id].fingerprint)
        {
            return Ok(());
        }
        let failed = |why: &dyn ToString| {
            Broken::new("promise 3", format!("{}, alone, {}", name(who), why.to_string()))
        };
        // The node may have stored more since it was checked, and that is checked next time.
        if !self.world.machines[who]
            .disk
            .durable_entries(self.oracle.logs[who].ids.len())
            .is_empty()
        {
            return Ok(());
        }
        let (copy, disk) =
            self.world.machines[who].isolated_copy().await.map_err(|error| failed(&error))?;
        let repaired = async {
            let group = copy.group(id).await?;
            group.repair().await?;
            group.status().await
        };
        let status = repaired.await.map_err(|error| failed(&error))?;
        let after = EntryLog::of(disk.durable_entries(0).into_iter().filter(|it| it.group() == id));
        if !status.has_key || !only_rejecters_are_missing(&after, &[me]) {
            return Err(failed(&"did not finish a dangling exclusion or healing"));
        }
        self.oracle
            .reached
            .mark(RareBranch::Dangling, view.preferred.is_none() && view.resets.is_empty());
        Ok(())
    }
}

impl Report {
    async fn of(group: &Group) -> Result<Self, Error> {
        let mut report = Self {
            roster: group.roster().await?,
            status: group.status().await?,
            readable: BTreeSet::new(),
            as_admin: Ids::new(),
            unreadable: BTreeMap::new(),
        };
        let mut pages = group.messages();
        while let Some(page) = pages.next_page().await? {
            report.readable.extend(page.messages.iter().map(|message| message.id));
            let as_admin = page.messages.iter().filter(|message| message.as_admin);
            report.as_admin.extend(as_admin.map(|message| message.id.entry()));
            report
                .unreadable
                .extend(page.unreadable.iter().map(|message| (message.id, message.reason)));
        }
        Ok(report)
    }
}

async fn account_of(node: &Node) -> Result<AccountReport, Error> {
    let Some(account) = node.account().await? else { return Ok(None) };
    Ok(Some((account.id(), account.devices().await?.iter().map(|device| device.id).collect())))
}
