//! The steps of a story that make, link, remove and recover, and what must be on the disks when each
//! returns.

use std::collections::{BTreeMap, BTreeSet};

use kinlog::{
    AccountError, Card, DeviceLinkToken, DeviceRemoval, Error, GroupId, IdentityId, Phrase,
    Refusal, RemoveOptions, Role, TokenRefusal,
};
use kinlog_core::entry::{Body, Kind};
use kinlog_core::invitation;

use super::oracle::{Expected, Lengths};
use super::rare::RareBranch;
use super::retries::{Attempt, Ending};
use super::run::Run;
use super::story::{MachineNo, Step, name};
use super::verbs::Verb;
use super::{Broken, Outcome};

/// What the people of a run know, and what they have asked their devices to do.
#[derive(Default)]
pub(super) struct Accounts {
    /// The id of the account that each machine makes, if it makes one.
    own: BTreeMap<MachineNo, IdentityId>,
    phrases: BTreeMap<IdentityId, Phrase>,
    /// The account that each machine has last reported.
    pub(super) last_known: BTreeMap<MachineNo, IdentityId>,
    /// Each machine's latest token, with those that have presented it and whether it is known to have
    /// linked each.
    links: BTreeMap<MachineNo, (DeviceLinkToken, BTreeMap<MachineNo, bool>)>,
    /// The group of an account that has linked a machine, which is waiting for it.
    pub(super) awaited: BTreeMap<MachineNo, GroupId>,
    /// The groups that machines have been told to take.
    pub(super) asked: BTreeSet<(MachineNo, GroupId)>,
    /// The groups that were founded by a device which a wary machine knew to be removed.
    pub(super) unwanted: BTreeSet<(MachineNo, GroupId)>,
}

impl Accounts {
    pub(super) fn note_asked(&mut self, who: MachineNo, group: GroupId) {
        self.asked.insert((who, group));
    }

    /// An earlier copy of a log may lack the machine's token, and that it was being linked.
    pub(super) fn roll_back(&mut self, who: MachineNo) {
        self.links.remove(&who);
        self.awaited.remove(&who);
        self.unwanted.retain(|&(machine, _)| machine != who);
    }
}

impl Run {
    /// The account that a machine makes, which is the same each time that it tries.
    pub(super) fn own_phrase(&mut self, who: MachineNo) -> (IdentityId, Phrase) {
        let Accounts { own, phrases, .. } = &mut self.accounts;
        let id = *own.entry(who).or_insert_with(|| {
            let (id, phrase) = self.leaks.watch_phrase(who);
            phrases.insert(id, phrase);
            id
        });
        (id, phrases[&id].clone())
    }

    /// A machine's card, if it runs and has one.
    pub(super) async fn card_of(&self, who: MachineNo) -> Option<Card> {
        self.world.node(who).account().await.ok()??.card().await.ok()
    }

    pub(super) fn note_founding(&mut self, founder: MachineNo, group: GroupId) {
        let id = self.world.id(founder);
        for who in (0..self.setup.peers).filter(|&who| self.setup.is_wary(who)) {
            let account = self.oracle.live_account(who);
            if account.is_some_and(|account| account.roles.get(&id) == Some(&Role::Former)) {
                self.accounts.unwanted.insert((who, group));
            }
        }
    }

    pub(super) async fn make_account(&mut self, who: MachineNo) -> Attempt {
        let (id, phrase) = self.own_phrase(who);
        let before = self.oracle.lengths(who);
        self.accounts.awaited.remove(&who);
        if let Err(error) = self.world.node(who).create_account(&phrase).await {
            return self.account_error(&[who], error);
        }
        self.check().await?;
        if !self.has_been_linked(who, id, &before) {
            return Err(unfinished(who, "has made an account whose group is not on its disk"));
        }
        self.check_seated(who, id, &before).map(|()| Ending::Answered)
    }

    pub(super) async fn link(&mut self, step: Step) -> Attempt {
        let Step { who, other: issuer, .. } = step;
        if step.verb == Verb::Link && who != issuer {
            if let Err(error) = self.issue_link(issuer).await {
                return self.account_error(&[issuer], error);
            }
            self.interrupted.insert(who, Step { verb: Verb::ReuseLink, ..step });
        }
        let latest = self.accounts.links.get(&issuer).filter(|_| who != issuer);
        let Some((token, _)) = latest.cloned() else { return Ok(Ending::Answered) };
        let before = [who, issuer].map(|end| self.oracle.lengths(end));
        self.accounts.awaited.remove(&who);
        let joined = self.world.node(who).join_account(&token).await;
        self.check().await?;
        let others = self.count_link(who, issuer, &before[1])?;
        match joined {
            Ok(_) => self.check_linked([who, issuer], token.account(), &before)?,
            Err(Error::Token(TokenRefusal::Spent)) if others > 0 => {
                self.oracle.reached.mark(RareBranch::LinkSpent, true);
            }
            Err(error) => return self.account_error(&[who, issuer], error),
        }
        Ok(Ending::Answered)
    }

    pub(super) async fn unlink(&mut self, Step { who, verb, other, .. }: Step) -> Attempt {
        let (target, before) = (self.world.id(other), self.oracle.lengths(who));
        let account = match self.world.node(who).account().await {
            Ok(Some(account)) => account,
            Ok(None) => return Ok(Ending::Answered),
            Err(error) => return self.account_error(&[who], error),
        };
        let key = (verb == Verb::UnlinkWithPhrase).then_some(account.id());
        let options = key.iter().fold(RemoveOptions::new(), |options, id| {
            options.phrase(self.accounts.phrases[id].clone())
        });
        let own = self.oracle.logs[who].account;
        let is_known =
            own.is_some_and(|own| self.oracle.view(who, own).roles.contains_key(&target));
        let removals = match account.remove_devices([target], options).await {
            Ok(removals) => removals,
            Err(Error::Refused(Refusal::NotOwnDevice(_))) if !is_known => {
                return Ok(Ending::Answered);
            }
            Err(Error::Refused(Refusal::RemovesSelf)) if who == other => {
                return Ok(Ending::Answered);
            }
            Err(error) => return self.account_error(&[who], error),
        };
        if let Some(error) = first_fault(&removals) {
            return self.account_error(&[who], error);
        }
        self.read_disks();
        for &group in before.keys() {
            let is_done = |view: &Expected| {
                (view.is_account && Some(group) != own)
                    || is_removed(view, self.world.id(who), target, key)
            };
            if !self.oracle.ever((who, group), &before, is_done) {
                let (other, group) = (name(other), self.oracle.describe(group));
                return Err(unfinished(who, &format!("has not removed {other} from {group}")));
            }
        }
        let is_unbound =
            |it: &DeviceRemoval| self.has_unbound(who, it.group.id(), account.id(), &before);
        if removals.iter().any(|removal| removal.binding && is_unbound(removal)) {
            return Err(unfinished(
                who,
                "has removed a device without the phrase that it was given",
            ));
        }
        let reached = &mut self.oracle.reached;
        reached.mark(RareBranch::BindingRemoval, removals.iter().any(|it| it.binding));
        reached.mark(RareBranch::CannotRemove, removals.iter().any(|it| !it.remaining.is_empty()));
        Ok(Ending::Answered)
    }

    pub(super) async fn recover(&mut self, Step { who, other, .. }: Step) -> Attempt {
        let Some(&key) = self.accounts.last_known.get(&other) else { return Ok(Ending::Answered) };
        let runs = |&it: &MachineNo| !self.world.machines[it].disk.has_failed();
        let asked = (0..self.setup.machines()).filter(|&it| it != who && it != other);
        let asked = Vec::from_iter(asked.filter(runs));
        let ends = [&[who], &asked[..]].concat();
        let before = Vec::from_iter(ends.iter().map(|&end| self.oracle.lengths(end)));
        self.accounts.awaited.remove(&who);
        self.oracle.actors[who].has_recovered = true;
        let (node, phrase) = (self.world.node(who), &self.accounts.phrases[&key]);
        let outcome = node.recover(phrase, asked.iter().map(|&it| self.world.address(it))).await;
        self.read_disks();
        // These are the groups in which some peer had a seat for the key throughout the call.
        let mut wanted = BTreeSet::new();
        for (&end, before) in ends.iter().zip(&before) {
            let lacks_key =
                |view: &Expected| !view.recovery_keys.contains_key(&key) || view.is_account;
            let groups =
                before.keys().filter(|&&it| !self.oracle.ever((end, it), before, lacks_key));
            wanted.extend(groups.filter(|&&it| self.serves_everyone(end, it)));
        }
        // What one peer holds may end the seat that another still sees.
        let has_ended =
            |view: &Expected| !view.roles.is_empty() && !view.recovery_keys.contains_key(&key);
        wanted.retain(|&group| !has_ended(&self.oracle.view(who, group)));
        let mut recovered = match outcome {
            Ok(recovered) => recovered,
            Err(Error::Account(AccountError::NothingToRecover(_))) if wanted.is_empty() => {
                return Ok(Ending::Answered);
            }
            Err(error) => return self.account_error(&ends, error),
        };
        for removal in recovered.groups.iter().filter(|removal| removal.outcome.is_ok()) {
            self.check_recovered(who, key, removal, &before[0])?;
        }
        wanted.retain(|&id| recovered.groups.iter().all(|removal| removal.group.id() != id));
        let missed = (!wanted.is_empty()).then_some(AccountError::NothingToRecover(key).into());
        let unreached = recovered.failures.pop().map(Error::Link);
        match first_fault(&recovered.groups).or(unreached).or(missed) {
            Some(error) => self.account_error(&ends, error),
            None => Ok(Ending::Answered),
        }
    }

    /// Whether a machine has lately removed a device in its own name, which the `key` has not removed too.
    fn has_unbound(
        &self,
        who: MachineNo,
        group: GroupId,
        key: IdentityId,
        since: &Lengths,
    ) -> bool {
        let (view, own) = (self.oracle.view(who, group), (Kind::REMOVE_DEVICE, self.world.id(who)));
        let new = self.oracle.stored_since((who, group), since).iter();
        let removals = new.filter(|entry| (entry.header().kind, entry.header().author) == own);
        let mut seats = removals.flat_map(|it| it.body().listed()).flat_map(|id| view.seats_of(id));
        seats.any(|seat| seat.person == key && !seat.ended_by.contains(&key))
    }

    /// Whether a machine is a replica, or a member of a group by its own entries.
    fn serves_everyone(&self, who: MachineNo, group: GroupId) -> bool {
        who >= self.setup.peers || self.oracle.view(who, group).is_member(self.world.id(who))
    }

    async fn issue_link(&mut self, issuer: MachineNo) -> Result<(), Error> {
        self.accounts.links.remove(&issuer);
        let Some(account) = self.world.node(issuer).account().await? else { return Ok(()) };
        let token = account.invite().await?;
        let inside = invitation::DeviceLinkToken::from_text(&token.expose());
        self.leaks.watch_token(token.expose(), &inside.expect("a token reads back").token.secret);
        self.accounts.links.insert(issuer, (token, BTreeMap::new()));
        Ok(())
    }

    /// Notes whether the issuer has linked a machine during a call, and checks that its token has
    /// linked no other. Returns how many others have presented it.
    fn count_link(
        &mut self,
        who: MachineNo,
        issuer: MachineNo,
        since: &Lengths,
    ) -> Result<usize, Broken> {
        let (_, bearers) = self.accounts.links.get_mut(&issuer).expect("it has just been used");
        bearers.entry(who).or_default();
        let others = bearers.len() - 1;
        let Some(group) = self.oracle.logs[issuer].account else { return Ok(others) };
        let is_linked = self.oracle.stored_since((issuer, group), since).iter().any(|entry| {
            entry.header().author == self.world.id(issuer)
                && matches!(entry.body(), Body::AddDevice(_))
                && entry.card_of(self.world.id(who)).is_some()
        });
        if is_linked && bearers.iter().any(|(&bearer, &was_linked)| was_linked && bearer != who) {
            let what = format!("{}'s token has linked a second device", name(issuer));
            return Err(Broken::new("duties", what));
        }
        if is_linked {
            bearers.insert(who, true);
            self.accounts.awaited.insert(who, group);
        }
        Ok(others)
    }

    /// Checks that each end has seated the other in its groups, and that the new device has the issuer's.
    fn check_linked(
        &self,
        [who, issuer]: [MachineNo; 2],
        account: IdentityId,
        before: &[Lengths; 2],
    ) -> Outcome {
        if !self.has_been_linked(who, account, &before[0]) {
            return Err(unfinished(who, "has joined an account whose group is not on its disk"));
        }
        self.check_seated(issuer, self.world.id(who), &before[1])?;
        self.check_seated(who, self.world.id(issuer), &before[0])
    }

    fn has_been_linked(&self, who: MachineNo, account: IdentityId, since: &Lengths) -> bool {
        let is_linked = |view: &Expected| {
            view.account_id() == Some(account) && view.is_member(self.world.id(who))
        };
        self.oracle.logs[who].groups.keys().any(|&it| self.oracle.ever((who, it), since, is_linked))
    }

    /// Checks that a call has left no group as it was, if the machine owes a device a seat there.
    fn check_seated(&self, who: MachineNo, device: IdentityId, before: &Lengths) -> Outcome {
        let is_left = |&group: &GroupId| {
            self.oracle.stored_since((who, group), before).is_empty()
                && self.oracle.owes_seat(who, group, device)
        };
        match before.keys().copied().find(is_left) {
            Some(group) => Err(unfinished(
                who,
                &format!("still owes a seat in {}", self.oracle.describe(group)),
            )),
            None => Ok(()),
        }
    }

    /// Checks that a machine has been a member, and that the key's person has had no other.
    fn check_recovered(
        &mut self,
        who: MachineNo,
        key: IdentityId,
        removal: &DeviceRemoval,
        before: &Lengths,
    ) -> Outcome {
        let (me, group) = (self.world.id(who), removal.group.id());
        let is_replaced = |view: &Expected| {
            let Some(person) = view.recovery_keys.get(&key) else { return false };
            view.is_member(me)
                && view.people.iter().all(|(&device, of)| device == me || of != person)
        };
        if !self.oracle.ever((who, group), before, is_replaced) {
            let group = self.oracle.describe(group);
            return Err(unfinished(who, &format!("has not replaced the other devices in {group}")));
        }
        self.oracle.reached.mark(RareBranch::Recovered, removal.binding);
        self.oracle.reached.mark(RareBranch::RecoveredBareId, !removal.binding);
        Ok(())
    }

    /// As [`Run::ending`], for a call on an account.
    fn account_error(&mut self, ends: &[MachineNo], error: Error) -> Attempt {
        self.read_disks();
        let is_out = |&who: &MachineNo| {
            let id = self.world.id(who);
            let mut views = ends.iter().flat_map(|&end| self.oracle.views(end));
            views.any(|(_, view)| view.is_account && view.roles.get(&id) == Some(&Role::Former))
        };
        let has_cause = match error {
            Error::Account(AccountError::HasAnother(id)) => {
                self.oracle.views(ends[0]).any(|(_, view)| view.account_id() == Some(id))
            }
            Error::Token(TokenRefusal::Expired) => self.has_skew,
            Error::Refused(Refusal::RemovedDevice(_) | Refusal::NotMember)
            | Error::Token(TokenRefusal::DeviceRemoved | TokenRefusal::IssuerNotAdmin) => {
                ends.iter().any(is_out)
            }
            _ => false,
        };
        self.ending(ends, error, has_cause)
    }
}

/// Whether a removal that `caller` has made, perhaps with a recovery `key`, has nothing left to do in a group.
fn is_removed(
    view: &Expected,
    caller: IdentityId,
    target: IdentityId,
    key: Option<IdentityId>,
) -> bool {
    let binds = |key: &IdentityId| {
        view.recovery_keys.get(key) == Some(key)
            && view.seats_of(target).all(|it| it.person == *key)
    };
    let is_unbound = |key| view.seats_of(target).any(|seat| !seat.ended_by.contains(&key));
    // A person must be left with a device or a recovery key.
    let is_last = caller == target
        && view.recovery_keys.values().all(|of| view.people.get(&caller) != Some(of));
    let is_still_in = view.is_format_2 && view.are_siblings(caller, target) && !is_last;
    !is_still_in && !key.filter(binds).is_some_and(is_unbound)
}

/// The first group's failure that is not a refusal by the rules.
fn first_fault(removals: &[DeviceRemoval]) -> Option<Error> {
    let mut errors = removals.iter().filter_map(|removal| removal.outcome.clone().err());
    errors.find(|error| !matches!(error, Error::Refused(_)))
}

fn unfinished(who: MachineNo, what: &str) -> Broken {
    Broken::new("unfinished", format!("{}'s call has returned, but it {what}", name(who)))
}
