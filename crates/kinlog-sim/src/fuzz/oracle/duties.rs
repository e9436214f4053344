//! What a device owes its account in each group, and which entries it must not write.
//!
//! For example, a laptop that holds the account's removal of a phone owes a `remove-device` wherever
//! the phone is still one of its person's members. Until it has written that, it may neither publish
//! nor seal a key there.

use kinlog::{GroupId, IdentityId, Role};
use kinlog_core::Entry;
use kinlog_core::entry::Body;

use super::{Expected, Oracle};
use crate::fuzz::rare::RareBranch;
use crate::fuzz::story::{MachineNo, name};
use crate::fuzz::verbs::Verb;
use crate::fuzz::{Broken, Outcome};

impl Oracle {
    /// A member of a machine's own person that its account has disowned.
    pub(crate) fn owed_removal(&self, who: MachineNo, group: GroupId) -> Option<IdentityId> {
        let account = self.live_account(who).filter(|account| !account.out.is_empty())?;
        let (me, view) = (self.actors[who].id, self.view(who, group));
        let disowned = view.seats.iter().find(|seat| {
            seat.ended_by.is_empty()
                && view.people.get(&me) == Some(&seat.person)
                && view.are_siblings(me, seat.device)
                && seat.chain.iter().rev().find_map(|id| account.roles.get(id))
                    == Some(&Role::Former)
        });
        disowned.filter(|_| view.is_format_2).map(|seat| seat.device)
    }

    /// Whether a machine owes a seat to one of its account's devices, or to the recovery key.
    pub(crate) fn owes_seat(&self, who: MachineNo, group: GroupId, device: IdentityId) -> bool {
        self.lacks_seat(who, group, device) && !self.has_own_removal(who, device)
    }

    /// As [`Oracle::owes_seat`], whatever the machine's other groups say.
    pub(crate) fn lacks_seat(&self, who: MachineNo, group: GroupId, device: IdentityId) -> bool {
        let Some(account) = self.live_account(who) else { return false };
        let view = self.view(who, group);
        (account.is_member(device) || account.account_id() == Some(device))
            && view.people.contains_key(&self.actors[who].id)
            && view.is_format_2
            && !view.is_account
            && !view.is_member(device)
            && !view.recovery_keys.contains_key(&device)
            && !view.removals.iter().any(|it| it.device == device)
    }

    /// Judges an entry by what its author held when it wrote it.
    pub(super) fn judge_own(&self, who: MachineNo, entry: &Entry) -> Outcome {
        let group = entry.group();
        let fault = match entry.body() {
            Body::Message(_) | Body::ReAdd(_) | Body::ReAddByKey(_) | Body::TreeNodes(_) => self
                .owed_removal(who, group)
                .map(|_| "a device that its account had removed was in"),
            Body::AddDevice(_) => {
                let is_barred = |&device: &IdentityId| self.must_not_add(who, group, device);
                entry
                    .body()
                    .listed()
                    .iter()
                    .any(is_barred)
                    .then_some("it held that device's removal")
            }
            Body::Admit(request) => {
                let model = self.logs[who].groups[&group].model();
                let is_needless = model.is_member(request.claim.bearer.device());
                let is_refused = !model.refusals(&request.claim, 0).is_empty();
                (is_needless || is_refused).then_some("the rules admit nobody by that request")
            }
            Body::RejectKey(_) | Body::RejectNode(_) => {
                self.actors.iter().all(|it| !it.forges).then_some("nobody has damaged a key")
            }
            Body::DeviceKey(_) => {
                let has_cause = self.actors[who].has_healed || self.actors[who].may_lack_keys;
                (!has_cause).then_some("it had all its secrets")
            }
            Body::Upgrade => self.view(who, group).is_upgraded.then_some("an upgrade stood"),
            _ => None,
        };
        let Some(fault) = fault else { return Ok(()) };
        let (kind, group) = (entry.header().kind.name().unwrap_or_default(), self.describe(group));
        let what = format!("{} wrote its {kind} in {group}, although {fault}", name(who));
        Err(Broken::new("duties", what))
    }

    /// Notes the rare branches that a machine's own entry shows.
    pub(super) fn mark_own(&mut self, who: MachineNo, entry: &Entry) {
        let call = self.step.filter(|step| step.verb != Verb::Wait);
        let is_watchers = call.is_none_or(|step| step.who != who && step.other != who);
        let own_verb = call.filter(|step| step.who == who).map(|step| step.verb);
        let mut reached = self.reached;
        match entry.body() {
            Body::RejectKey(_) => reached.mark(RareBranch::RejectedKey, true),
            Body::AddDevice(added) => {
                reached.mark(RareBranch::AdditionFinished, is_watchers);
                reached.mark(
                    RareBranch::BroughtGroups,
                    own_verb == Some(Verb::Link) && !added.cards.is_empty(),
                );
                let is_chain = added.cards.iter().any(|card| card.through.len() > 1);
                reached.mark(RareBranch::LinkedInChain, is_chain);
            }
            Body::RemoveDevice(removal) => {
                reached.mark(RareBranch::RemovalFinished, is_watchers);
                reached.mark(RareBranch::RemovalBeforeMessage, own_verb == Some(Verb::Publish));
                let is_puppet = |account: &Expected| {
                    removal.devices.iter().any(|(_, device)| !account.roles.contains_key(device))
                };
                let account =
                    self.live_account(who).filter(|_| own_verb != Some(Verb::RemoveDevice));
                reached.mark(RareBranch::PuppetRemoved, account.is_some_and(|it| is_puppet(&it)));
            }
            Body::Admit(request) => {
                let held = &self.logs[who].groups[&entry.group()].entries;
                let invite = held.iter().find(|it| it.id() == request.claim.invite);
                let issuer = invite.map(|invite| invite.header().author);
                reached.mark(RareBranch::AdmittedByOther, issuer != Some(self.actors[who].id));
            }
            Body::Upgrade => reached.mark(RareBranch::UpgradedAgain, is_watchers),
            _ => {}
        }
        self.reached = reached;
    }

    /// Whether a machine holds, in any group, a person's standing removal of its own device.
    fn has_own_removal(&self, who: MachineNo, device: IdentityId) -> bool {
        let lists =
            |view: &Expected| view.removals.iter().any(|it| it.is_own && it.device == device);
        self.views(who).any(|(_, view)| lists(&view))
    }

    /// Whether a machine's person has lost a device here, or has itself removed it anywhere. A link,
    /// which is the entry in the account's own group, heeds only that group.
    fn must_not_add(&self, who: MachineNo, group: GroupId, device: IdentityId) -> bool {
        let (me, is_link) = (self.actors[who].id, self.view(who, group).is_account);
        self.views(who).any(|(id, view)| {
            let mut own =
                view.removals.iter().filter(|it| view.people.get(&me) == Some(&it.person));
            own.any(|it| it.device == device && (id == group || (it.is_own && !is_link)))
        })
    }
}
