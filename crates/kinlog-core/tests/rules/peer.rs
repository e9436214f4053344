//! One device with its store in memory.

use std::collections::BTreeMap;

use kinlog_core::UnverifiedEntry;
use kinlog_core::crypto::{Identity, Secrets};
use kinlog_core::entry::{Body, HistoryPolicy, Tip};
use kinlog_core::model::{KeyEntry, Model, Recipient};
use kinlog_core::{
    Announced, Applied, ApplyError, Author, BranchNo, Command, DeviceIndex, Entry, Format,
    Founding, Group, GroupId, IdentityId, IndexError, Keyring, MessageIndex, Plan, Proposal,
    Refusal, Role, Shape, Span, plan,
};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

/// The number of a test identity.
pub(crate) type Who = u16;

pub(crate) const ALICE: Who = 0;
pub(crate) const BOB: Who = 1;
pub(crate) const CAROL: Who = 2;
pub(crate) const DAVE: Who = 3;
/// Never given a seat.
pub(crate) const STRANGER: Who = 9999;

pub(crate) struct Peer {
    pub(crate) who: Who,
    pub(crate) secrets: Secrets,
    pub(crate) group: Group,
    pub(crate) keys: Keyring,
    pub(crate) index: MemoryIndex,
    /// What it holds, in the order in which it took it.
    pub(crate) log: Vec<Entry>,
    pub(crate) announced: Announced,
    pub(crate) rng: ChaCha8Rng,
    pub(crate) shape: Shape,
    /// How often its planner has handed a key to a node that someone else made.
    pub(crate) nodes_reused: usize,
}

#[derive(Default)]
pub(crate) struct MemoryIndex(BTreeMap<(DeviceIndex, Tip), BranchNo>);

impl MessageIndex for MemoryIndex {
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError> {
        Ok(self.0.get(&(author, entry)).copied())
    }
}

pub(crate) fn identity(who: Who) -> Identity {
    Identity::from_seed(blake3::hash(&who.to_le_bytes()).as_bytes())
}

pub(crate) fn id(who: Who) -> IdentityId {
    identity(who).id()
}

pub(crate) fn ids(list: impl IntoIterator<Item = Who>) -> Vec<IdentityId> {
    list.into_iter().map(id).collect()
}

/// Alice, Bob and Carol in a settled group, in which Alice and Bob are the admins.
pub(crate) fn trio() -> [Peer; 3] {
    let mut alice = Peer::create_group(HistoryPolicy::Shared, 0);
    alice.run(Command::add_admins(ids([BOB]))).unwrap();
    alice.run(Command::add(ids([CAROL]))).unwrap();
    let bob = alice.copy(BOB);
    let carol = alice.copy(CAROL);
    [alice, bob, carol]
}

impl Peer {
    pub(crate) fn new(who: Who, group: GroupId, seed: u64) -> Self {
        Self {
            who,
            secrets: Secrets::new(identity(who)),
            group: Group::new(group),
            keys: Keyring::default(),
            index: MemoryIndex::default(),
            log: Vec::new(),
            announced: Announced::new(),
            rng: ChaCha8Rng::seed_from_u64(seed),
            shape: Shape::default(),
            nodes_reused: 0,
        }
    }

    /// Alice, holding only the `create` of her new group of format 1.
    pub(crate) fn create_group(policy: HistoryPolicy, seed: u64) -> Self {
        Self::found(&Founding::new(policy, Format::V1), seed)
    }

    /// The same, for any group.
    pub(crate) fn found(founding: &Founding, seed: u64) -> Self {
        let mut alice = Self::new(ALICE, GroupId::from_bytes([0; 32]), seed);
        let create = alice.compose(|author, _, _| author.create("kin", founding)).unwrap();
        alice.group = Group::new(create.group());
        alice.keep(create);
        alice
    }

    pub(crate) fn id(&self) -> IdentityId {
        self.secrets.id()
    }

    /// A device of `who` that holds what this one does.
    pub(crate) fn copy(&mut self, who: Who) -> Self {
        self.backup(who, self.log.len())
    }

    /// A device of `who` that holds the first entries of this one, and no device key's secret.
    pub(crate) fn backup(&mut self, who: Who, len: usize) -> Self {
        let mut peer = Self::new(who, self.group.id(), self.rng.random());
        peer.shape = self.shape;
        peer.pull(&self.log[..len]);
        peer
    }

    /// Forgets the group's state, and resumes it from what a node saves.
    pub(crate) fn restart(&mut self) {
        let devices = self
            .group
            .identities_from(DeviceIndex::new(0))
            .map(|id| self.group.device(&id).unwrap());
        let logs = devices.map(|device| (device, self.group.branches(device).to_vec()));
        self.group = Group::resume(self.group.id(), logs, self.group.clocks().clone());
        self.keys = Keyring::default();
        for entry in self.log.iter().filter(|entry| !entry.is_message()) {
            let entry = UnverifiedEntry::decode(entry.bytes().to_vec())
                .map(UnverifiedEntry::assume_verified)
                .unwrap();
            self.group.apply(&entry, &self.index).unwrap();
            self.keys.handle_entry(&self.group, &entry, &mut self.secrets);
        }
    }

    pub(crate) fn holds(&self, entry: &Entry) -> bool {
        self.group.holds(entry, &self.index).unwrap()
    }

    pub(crate) fn shows(&self, entry: &Entry) -> bool {
        let place = self.group.find_message(&entry.header().author, entry.tip(), &self.index);
        self.group.shows(entry, place.unwrap().map(|place| place.branch))
    }

    pub(crate) fn take(&mut self, entry: &Entry) -> Result<Applied, ApplyError> {
        let before = (self.log.len() < 100).then(|| self.snapshot());
        let applied = self.group.apply(entry, &self.index)?;
        if let Some(place) = applied.place {
            self.index.0.insert((place.author, entry.tip()), place.branch);
        }
        self.keys.handle_entry(&self.group, entry, &mut self.secrets);
        before.into_iter().for_each(|before| self.check_effects(before, &applied));
        self.log.push(entry.clone());
        Ok(applied)
    }

    /// The roster, and whether each entry in the log is a message that shows.
    fn snapshot(&self) -> (BTreeMap<IdentityId, Role>, Vec<bool>) {
        let shown = self.log.iter().map(|entry| entry.is_message() && self.shows(entry));
        (self.group.roster().into_iter().collect(), shown.collect())
    }

    /// Events are made from what `apply` reports, so it must report every change.
    fn check_effects(
        &self,
        (roles, shown): (BTreeMap<IdentityId, Role>, Vec<bool>),
        applied: &Applied,
    ) {
        let (roles_now, shown_now) = self.snapshot();
        let changed =
            roles_now.into_iter().map(|(who, role)| (who, roles.get(&who).copied(), role));
        let mut reported: Vec<_> =
            applied.roles.iter().map(|role| (role.who, role.before, role.after)).collect();
        reported.sort();
        assert_eq!(
            reported,
            Vec::from_iter(changed.filter(|&(_, before, after)| before != Some(after)))
        );
        for (at, entry) in self.log.iter().enumerate().filter(|&(at, _)| shown[at] != shown_now[at])
        {
            let place = self
                .group
                .find_message(&entry.header().author, entry.tip(), &self.index)
                .unwrap()
                .unwrap();
            assert!(applied.rejudged.contains(&place.author), "a message flipped unreported");
            let possibly_withdrawn =
                self.group.possibly_withdrawn(place.author, &self.index).unwrap();
            let covers = |span: &Span| {
                span.place == place && (span.first..=span.last).contains(&entry.header().seq)
            };
            assert!(
                shown_now[at] || possibly_withdrawn.iter().any(covers),
                "a withdrawn message is in none of the spans"
            );
        }
    }

    /// Applies an entry that must be well formed, and returns it.
    pub(crate) fn keep(&mut self, entry: Entry) -> Entry {
        self.take(&entry).unwrap();
        entry
    }

    /// Applies those of the entries that are new, whoever wrote them.
    pub(crate) fn pull<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) {
        for entry in entries {
            if !self.holds(entry) {
                self.take(entry).unwrap();
            }
        }
    }

    /// Calls `f` with the peer's `Author`. What it composes is not applied.
    pub(crate) fn compose<T>(&mut self, f: impl FnOnce(&mut Author, &Group, &Keyring) -> T) -> T {
        let time = self.rng.random_range(0..1 << 40);
        let mut author = Author { secrets: &mut self.secrets, rng: &mut self.rng, time };
        f(&mut author, &self.group, &self.keys)
    }

    pub(crate) fn write(&mut self, proposal: Proposal) -> Result<Entry, Refusal> {
        while let Some(merge) = self.compose(|author, group, _| author.merge(group))? {
            self.keep(merge);
        }
        let entry = self.compose(|author, group, keys| author.write(group, keys, proposal))?;
        Ok(self.keep(entry))
    }

    /// Writes a command's own entry, and takes none of the planner's steps.
    pub(crate) fn begin(&mut self, command: Command) -> Result<Option<Entry>, Refusal> {
        let proposal = command.proposal(&self.group, self.id(), &self.announced)?;
        let is_rotation = matches!(proposal, Some(Proposal::EpochInit));
        if is_rotation && self.keys.needs_reset(&self.group, self.id()) {
            self.write(Proposal::Reset)?;
        }
        proposal.map(|proposal| self.write(proposal)).transpose()
    }

    /// Takes the planner's next step, if it has one.
    pub(crate) fn step(&mut self) -> bool {
        let Some(step) = plan(&self.group, &self.keys, self.id()) else { return false };
        for proposal in step.proposals(&self.group, self.id(), self.shape) {
            let entry = self.write(proposal).unwrap();
            self.check_sealing(&entry);
        }
        true
    }

    /// An honest `re-add` is sealed from its author's current key. Every key that knows one of its
    /// recipients is the current key of an entitled member, and none of its nodes is rejected.
    fn check_sealing(&mut self, entry: &Entry) {
        let is_readd = matches!(entry.body(), Body::ReAdd(_) | Body::ReAddByKey(_));
        let is_a_key =
            |entry: &Entry| matches!(entry.body(), Body::DeviceKey(_) | Body::TreeNodes(_));
        if !is_readd || !self.log.iter().any(is_a_key) {
            return;
        }
        let model = Model::of(&self.log);
        let Some(KeyEntry::ReAdd(epoch, sealed)) = model.key_entry(entry.id()) else {
            panic!("an honest re-add is inert");
        };
        assert_eq!(Some(sealed.from), model.current_key(self.id()));
        for recipient in sealed.recipients() {
            assert!(model.is_usable(recipient, *epoch), "it has sealed to {recipient:?}");
            if let Recipient::Node(node) = recipient {
                self.nodes_reused += usize::from(model.node(node).from.device != self.id());
            }
        }
    }

    pub(crate) fn repair(&mut self) {
        let mut repair = Plan::default();
        for _ in 0..200 {
            let step = repair.next_step(&self.group, &self.keys, self.id());
            assert_eq!(step, plan(&self.group, &self.keys, self.id()), "a plan has gone stale");
            if !self.step() {
                return;
            }
        }
        panic!("the planner never runs out of steps");
    }

    pub(crate) fn run(&mut self, command: Command) -> Result<Option<Entry>, Refusal> {
        let own = self.begin(command)?;
        self.repair();
        Ok(own)
    }

    /// Writes a message, unless there is no epoch to write in or the peer may not write.
    pub(crate) fn publish(&mut self, text: &[u8]) -> Option<Entry> {
        self.publish_as(Role::Member, text)
    }

    /// The same, as a member or as an admin.
    pub(crate) fn publish_as(&mut self, role: Role, text: &[u8]) -> Option<Entry> {
        let epoch = self.keys.writing_epoch(&self.group)?;
        let entry = self.compose(|author, group, keys| {
            author.publish_with(group, keys, epoch, &[text], &role.into())
        });
        Some(self.keep(entry.ok()?))
    }
}
