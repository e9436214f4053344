//! A seeded writer with its entries in memory, from which the vectors are made.

use std::collections::BTreeMap;

use kinlog_core::crypto::{Identity, Purpose, Secrets};
use kinlog_core::entry::{Body, Erased, Header, HistoryPolicy, Tip, Verifier, sign_envelope};
use kinlog_core::{
    Access, Announced, ApplyError, Author, BranchNo, Command, DeviceIndex, Entry, EpochId, Format,
    Founding, Group, GroupId, IdentityId, IndexError, Keyring, LogTip, Malformed, MessageIndex,
    Plan, Proposal, Role, Shape, Tips, cbor,
};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

/// Names an identity, whose seed is this byte repeated 32 times.
pub(crate) type Who = u8;

pub(crate) const ALICE: Who = 1;
pub(crate) const BOB: Who = 2;
pub(crate) const CAROL: Who = 3;
pub(crate) const DAVE: Who = 4;
pub(crate) const ERIN: Who = 5;
pub(crate) const STRANGER: Who = 9;

/// The magic bytes and the version with which a bundle starts.
pub(crate) const BUNDLE_PREFIX: &[u8] = b"kinlog bundle\n\x00\x01";

pub(crate) struct Device {
    pub(crate) group: Group,
    pub(crate) log: Vec<Entry>,
    pub(crate) announced: Announced,
    /// The recipient whose key is damaged in each `re-add` that this device writes.
    pub(crate) garbles: Option<IdentityId>,
    pub(crate) shape: Shape,
    /// Its clock shows this, and a millisecond more for each entry that it holds.
    pub(crate) now: u64,
    pub(crate) secrets: Secrets,
    pub(crate) keys: Keyring,
    message_index: MemoryMessageIndex,
    rng: ChaCha8Rng,
}

#[derive(Default)]
struct MemoryMessageIndex(BTreeMap<(DeviceIndex, Tip), BranchNo>);

impl MessageIndex for MemoryMessageIndex {
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError> {
        Ok(self.0.get(&(author, entry)).copied())
    }
}

pub(crate) fn identity(who: Who) -> Identity {
    Identity::from_seed(&[who; 32])
}

pub(crate) fn id(who: Who) -> IdentityId {
    identity(who).id()
}

pub(crate) fn ids(list: &[Who]) -> Vec<IdentityId> {
    list.iter().copied().map(id).collect()
}

pub(crate) fn verify(bytes: Vec<u8>) -> Result<Entry, Malformed> {
    Verifier::default().verify(vec![bytes]).remove(0)
}

/// Any payload under any header, signed by `who`.
pub(crate) fn forge(who: Who, header: Header, payload: &[u8]) -> Vec<u8> {
    sign_envelope(header, payload, &identity(who)).2
}

/// A bundle of these frames, laid out as the specification says and not by the exporter's code.
pub(crate) fn bundle_of(signer: &Identity, frames: &[&[u8]]) -> Vec<u8> {
    let mut bytes = BUNDLE_PREFIX.to_vec();
    for frame in frames.iter().chain([&&[][..]]) {
        bytes.extend((frame.len() as u32).to_be_bytes());
        bytes.extend(*frame);
    }
    bytes.extend(signer.sign(Purpose::Bundle, blake3::hash(&bytes).as_bytes()).0);
    bytes
}

impl Device {
    pub(crate) fn new(who: Who, group: GroupId, seed: u64) -> Self {
        Self {
            group: Group::new(group),
            log: Vec::new(),
            announced: Announced::default(),
            garbles: None,
            shape: Shape::default(),
            now: 1_700_000_000_000,
            secrets: Secrets::new(identity(who)),
            keys: Keyring::default(),
            message_index: MemoryMessageIndex::default(),
            rng: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    /// Alice in a settled group of format 1, with these admins and members.
    pub(crate) fn found(policy: HistoryPolicy, seed: u64, admins: &[Who], members: &[Who]) -> Self {
        let mut alice = Self::new(ALICE, GroupId::from_bytes([0; 32]), seed);
        let create = alice.draft_create(&Founding::new(policy, Format::V1));
        alice.group = Group::new(create.group());
        alice.keep(create);
        alice.begin(Command::add_admins(ids(admins)));
        alice.call(Command::add(ids(members)));
        alice
    }

    pub(crate) fn draft_create(&mut self, founding: &Founding) -> Entry {
        self.compose(|author, _, _| author.create("book club", founding)).unwrap()
    }

    /// A device of `who` that holds what this one does.
    pub(crate) fn copy(&mut self, who: Who) -> Self {
        let mut device = Self::new(who, self.group.id(), self.rng.random());
        device.pull(&self.log);
        device
    }

    pub(crate) fn take(&mut self, entry: &Entry) -> Result<(), Malformed> {
        let applied =
            self.group.apply(entry, &self.message_index).map_err(|error| match error {
                ApplyError::Malformed(why) => why,
                ApplyError::Index(_) => unreachable!("memory does not fail"),
            })?;
        if let Some(place) = applied.place {
            self.message_index.0.insert((place.author, entry.tip()), place.branch);
        }
        self.keys.handle_entry(&self.group, entry, &mut self.secrets);
        self.log.push(entry.clone());
        Ok(())
    }

    pub(crate) fn keep(&mut self, entry: Entry) -> Entry {
        self.take(&entry).unwrap();
        entry
    }

    pub(crate) fn pull(&mut self, entries: &[Entry]) {
        for entry in entries {
            if !self.group.holds(entry, &self.message_index).unwrap() {
                self.take(entry).unwrap();
            }
        }
    }

    /// Whether a message entry that is held shows.
    pub(crate) fn shows(&self, entry: &Entry) -> bool {
        let found =
            self.group.find_message(&entry.header().author, entry.tip(), &self.message_index);
        self.group.shows(entry, found.unwrap().map(|place| place.branch))
    }

    /// Composes the entry for a proposal, without adding it to the log.
    pub(crate) fn draft(&mut self, proposal: Proposal) -> Entry {
        let entry =
            self.compose(|author, group, keys| author.write(group, keys, proposal)).unwrap();
        let Body::ReAdd(mut readd) = entry.body().clone() else { return entry };
        for (recipient, sealed) in &mut readd.keys {
            sealed.1[0] ^= u8::from(self.garbles == Some(*recipient));
        }
        Entry::sign(entry.header().clone(), Body::ReAdd(readd), self.secrets.identity()).unwrap()
    }

    /// Composes the next message entry, without adding it to the log. Returns `None` if no safe key
    /// is held.
    pub(crate) fn draft_messages(&mut self, texts: &[&str]) -> Option<Entry> {
        self.draft_messages_as(Role::Member, texts)
    }

    pub(crate) fn draft_messages_as(&mut self, role: Role, texts: &[&str]) -> Option<Entry> {
        self.draft_in(self.writing_epoch()?, role, texts)
    }

    /// The same in any epoch whose key is held. Returns `None` if the device may not publish.
    pub(crate) fn draft_in(&mut self, epoch: EpochId, role: Role, texts: &[&str]) -> Option<Entry> {
        let bodies: Vec<_> = texts.iter().map(|text| text.as_bytes()).collect();
        self.compose(|author, group, keys| {
            author.publish_with(group, keys, epoch, &bodies, &role.into())
        })
        .ok()
    }

    pub(crate) fn draft_labelled(&mut self, texts: &[&str], labels: &kinlog_core::Labels) -> Entry {
        let epoch = self.writing_epoch().unwrap();
        let bodies: Vec<_> = texts.iter().map(|text| text.as_bytes()).collect();
        self.compose(|author, group, keys| author.publish_with(group, keys, epoch, &bodies, labels))
            .unwrap()
    }

    /// Composes an `erase` of any targets, without adding it to the log.
    pub(crate) fn draft_erase(
        &mut self,
        role: Role,
        targets: Vec<Erased>,
        expires: Option<u64>,
    ) -> Entry {
        let epoch = self.writing_epoch().unwrap();
        let erase =
            self.compose(|author, group, _| author.erase(role, group, epoch, targets, expires));
        verify(erase.unwrap().bytes().to_vec()).unwrap()
    }

    pub(crate) fn writing_epoch(&self) -> Option<EpochId> {
        self.keys.writing_epoch_at(&self.group, self.time())
    }

    pub(crate) fn publish(&mut self, texts: &[&str]) -> Option<Entry> {
        self.draft_messages(texts).map(|entry| self.keep(entry))
    }

    /// Writes a call's own entry, unless it is refused or has none, and leaves out the repair that
    /// should follow.
    pub(crate) fn begin(&mut self, call: Command) {
        if let Ok(Some(proposal)) = call.proposal(&self.group, self.secrets.id(), &self.announced) {
            let entry = self.draft(proposal);
            self.keep(entry);
        }
    }

    /// Takes the planner's next step, if it has one.
    pub(crate) fn step(&mut self) -> bool {
        let step = Plan::at(self.time()).next_step(&self.group, &self.keys, self.secrets.id());
        let Some(step) = step else { return false };
        for proposal in step.proposals(&self.group, self.secrets.id(), self.shape) {
            let entry = self.draft(proposal);
            self.keep(entry);
        }
        true
    }

    pub(crate) fn call(&mut self, call: Command) {
        self.begin(call);
        while self.step() {}
    }

    pub(crate) fn opening(&self) -> Vec<u8> {
        #[derive(Serialize)]
        struct Opening {
            group: GroupId,
            exporter: IdentityId,
            tips: Tips,
        }
        let mut tips = self.group.tips(&Access::Everything);
        if self.group.format() >= Format::V2 {
            let mark = LogTip { author: self.log[0].header().author, tip: self.log[0].tip() };
            tips.membership.insert(0, mark);
        }
        cbor::encode(&Opening { group: self.group.id(), exporter: self.secrets.id(), tips })
    }

    /// A bundle of every entry that is held, membership first, followed by the `extra` frames.
    pub(crate) fn bundle(&self, extra: &[&[u8]]) -> Vec<u8> {
        let mut log = self.log.clone();
        log.sort_by_key(Entry::is_message);
        self.bundle_in_order(&log, extra)
    }

    pub(crate) fn bundle_in_order(&self, log: &[Entry], extra: &[&[u8]]) -> Vec<u8> {
        let opening = self.opening();
        let frames = [&opening[..]].into_iter().chain(log.iter().map(Entry::bytes));
        bundle_of(self.secrets.identity(), &Vec::from_iter(frames.chain(extra.iter().copied())))
    }

    fn time(&self) -> u64 {
        self.now + self.log.len() as u64
    }

    fn compose<T>(&mut self, write: impl FnOnce(&mut Author, &Group, &Keyring) -> T) -> T {
        let time = self.time();
        let mut author = Author { secrets: &mut self.secrets, rng: &mut self.rng, time };
        write(&mut author, &self.group, &self.keys)
    }
}
