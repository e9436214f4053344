//! A device with a clock, which repairs, writes and erases as a node does.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::crypto::{Secrets, StoredKeys};
use kinlog_core::entry::{HistoryPolicy, Invite};
use kinlog_core::invitation::TokenSecret;
use kinlog_core::retention::{DAY, Retention};
use kinlog_core::{
    Announced, Author, Command, Entry, EntryId, EpochId, Eraser, Format, Founding, Group, GroupId,
    IdentityId, JoinRequest, Keyring, Plan, Proposal, Shape, Step,
};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::peer::{ALICE, MemoryIndex, Who, identity};

/// A multiple of every period that the tests use.
pub(crate) const START: u64 = 14 * 1500 * DAY;

pub(crate) struct Device {
    pub(crate) secrets: Secrets,
    pub(crate) group: Group,
    pub(crate) keys: Keyring,
    /// Its membership entries, in the order in which it took them.
    pub(crate) log: Vec<Entry>,
    pub(crate) now: u64,
    /// The epochs whose keys each entry has brought.
    arrivals: Vec<Vec<EpochId>>,
    first_seen: BTreeMap<EpochId, u64>,
    rng: ChaCha8Rng,
}

impl Device {
    pub(crate) fn new(who: Who, group: GroupId) -> Self {
        Self {
            secrets: Secrets::new(identity(who)),
            group: Group::new(group),
            keys: Keyring::default(),
            log: Vec::new(),
            now: START,
            arrivals: Vec::new(),
            first_seen: BTreeMap::new(),
            rng: ChaCha8Rng::seed_from_u64(who.into()),
        }
    }

    /// Alice, with a settled group whose messages last so many days, or for good.
    pub(crate) fn founder(history: HistoryPolicy, days: Option<u64>) -> Self {
        let retention = days.map(|days| Retention(days * DAY));
        let founding = Founding { retention, ..Founding::new(history, Format::V2) };
        let mut alice = Self::new(ALICE, GroupId::from_bytes([0; 32]));
        let create = alice.author().create("kin", &founding).unwrap();
        alice.group = Group::new(create.group());
        alice.take(&[create]);
        alice.repair();
        alice
    }

    pub(crate) fn id(&self) -> IdentityId {
        self.secrets.id()
    }

    pub(crate) fn holds(&self, epoch: EpochId) -> bool {
        self.keys.key(&self.group, epoch).is_some()
    }

    pub(crate) fn take(&mut self, entries: &[Entry]) {
        for entry in entries {
            if self.group.position(&entry.id()).is_none() {
                self.group.apply(entry, &MemoryIndex::default()).unwrap();
                self.arrivals.push(self.keys.handle_entry(&self.group, entry, &mut self.secrets));
                self.log.push(entry.clone());
            }
        }
    }

    pub(crate) fn write(&mut self, proposal: Proposal) -> EntryId {
        let first = self.keys.before_sealing(&self.group, self.id(), self.now);
        first.filter(|_| proposal.seals()).map(|first| self.write(first));
        let mut author = Author { secrets: &mut self.secrets, rng: &mut self.rng, time: self.now };
        let entry = author.write(&self.group, &self.keys, proposal).unwrap();
        self.take(std::slice::from_ref(&entry));
        entry.id()
    }

    /// Writes a command's own entry, unless it is refused or has nothing to do.
    pub(crate) fn begin(&mut self, command: Command) -> Option<EntryId> {
        let proposal = command.proposal(&self.group, self.id(), &Announced::new()).ok()??;
        Some(self.write(proposal))
    }

    pub(crate) fn run(&mut self, command: Command) {
        self.begin(command);
        self.repair();
    }

    /// Takes the planner's steps, and returns them. Any group of more than two has a tree.
    pub(crate) fn repair(&mut self) -> Vec<Step> {
        let (mut plan, mut steps, me) = (Plan::at(self.now), Vec::new(), self.id());
        while let Some(step) = plan.next_step(&self.group, &self.keys, me) {
            assert_eq!(Some(&step), self.next_step().as_ref(), "a plan has gone stale");
            assert!(steps.len() < 200, "the planner never runs out of steps");
            steps.push(step.clone());
            for proposal in step.proposals(&self.group, me, Shape::default().with_fan_out(2)) {
                self.write(proposal);
            }
        }
        assert_eq!(self.next_step(), None);
        steps
    }

    pub(crate) fn next_step(&self) -> Option<Step> {
        Plan::at(self.now).next_step(&self.group, &self.keys, self.id())
    }

    /// The epoch in which it would publish, which it starts if need be.
    pub(crate) fn writing_epoch(&mut self) -> EpochId {
        self.repair();
        if self.keys.writing_epoch_at(&self.group, self.now).is_none() {
            self.run(Command::Rotate);
        }
        self.keys.writing_epoch_at(&self.group, self.now).unwrap()
    }

    /// Opens an invitation, and returns a request of the `bearer` that carries a key.
    pub(crate) fn invite(&mut self, bearer: &mut Self) -> Option<Command> {
        let (secret, group) = (TokenSecret::random(&mut self.rng), self.group.id());
        let terms =
            Invite { key: secret.signing_key().id(), reader: false, uses: 1, expires: u64::MAX };
        let invitation = (group, self.begin(Command::Invite(terms))?);
        let Self { secrets, rng, .. } = bearer;
        let key = Some(secrets.generate(Some(group), rng));
        let request =
            JoinRequest::sign_with_key(invitation, &secret, secrets.identity(), None, key, rng);
        Some(Command::Admit(Box::new(request)))
    }

    /// Erases what is due.
    pub(crate) fn sweep(&mut self) {
        let seen = |epoch| (epoch, self.first_seen.get(&epoch).copied().unwrap_or(self.now));
        self.first_seen = self.group.early_epochs(self.now).into_iter().map(seen).collect();
        let eraser =
            Eraser { now: self.now, destroy_before: self.now, first_seen: &self.first_seen };
        let stored = eraser.sweep(&self.group, &self.keys, self.id(), &self.stored()).stored;
        self.keys.handle_erasure(&self.group, &stored);
        self.secrets.set_stored(self.group.id(), stored);
    }

    /// Opens the keys again from its log, and checks that each arrives where it first did.
    pub(crate) fn restart(&mut self) {
        let (log, arrivals) = (std::mem::take(&mut self.log), std::mem::take(&mut self.arrivals));
        (self.group, self.keys) = (Group::new(self.group.id()), Keyring::default());
        self.take(&log);
        assert_eq!(self.arrivals, arrivals, "a key has arrived at another entry");
        assert_eq!(self.keys.lost_keys(), []);
    }

    /// The public halves of the device keys whose secrets it has.
    pub(crate) fn device_keys(&self) -> BTreeSet<IdentityId> {
        self.secrets.device_keys().map(|key| key.public()).collect()
    }

    pub(crate) fn stored(&self) -> StoredKeys {
        self.secrets.stored(self.group.id()).cloned().unwrap_or_default()
    }

    fn author(&mut self) -> Author<'_> {
        Author { secrets: &mut self.secrets, rng: &mut self.rng, time: self.now }
    }
}

/// Has devices exchange entries, repair and erase at their own times, until none writes. Returns their steps.
pub(crate) fn settle(devices: &mut [Device]) -> Vec<Step> {
    let mut all = Vec::new();
    for _ in 0..12 {
        let before = all.len();
        for at in 0..devices.len() {
            for from in 0..devices.len() {
                let log = devices[from].log.clone();
                devices[at].take(&log);
            }
            all.extend(devices[at].repair());
            devices[at].sweep();
        }
        if all.len() == before {
            return all;
        }
    }
    panic!("the devices never come to rest");
}
