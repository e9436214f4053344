//! A node in memory, for unit tests. It is deterministic: two that do the same hold the same
//! entries.

use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::crypto::{Identity, Secrets};
use crate::entry::{HistoryPolicy, Tip};
use crate::sync::frame::Announce;
use crate::sync::{Archive, Context, SessionContext};
use crate::{
    Access, Announced, Author, BranchNo, Command, DeviceIndex, Entry, Format, Founding, Group,
    GroupId, IdentityId, IndexError, Keyring, LogTip, MessageIndex, Position, Proposal, Shape,
    Span, plan,
};

pub(crate) const ALICE: u8 = 0;
pub(crate) const BOB: u8 = 1;
pub(crate) const CAROL: u8 = 2;
/// A group's id, for tests that need no entries.
pub(crate) const GROUP: GroupId = GroupId::from_bytes([1; 32]);

pub(crate) fn id(who: u8) -> IdentityId {
    secrets(who).id()
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn secrets(who: u8) -> Secrets {
    Secrets::new(Identity::from_seed(&[who; 32]))
}

/// Alice's node, with one group that she has created. Only she writes messages.
pub(crate) struct TestNode {
    pub(crate) group: Group,
    pub(crate) keys: Keyring,
    secrets: Secrets,
    rng: ChaCha8Rng,
    membership: Vec<Entry>,
    messages: Vec<Entry>,
}

impl TestNode {
    pub(crate) fn new(policy: HistoryPolicy) -> Self {
        let mut secrets = secrets(ALICE);
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let create = author(&mut secrets, &mut rng)
            .create("kin", &Founding::new(policy, Format::V1))
            .unwrap();
        let mut node = Self {
            group: Group::new(create.group()),
            keys: Keyring::default(),
            secrets,
            rng,
            membership: Vec::new(),
            messages: Vec::new(),
        };
        node.apply(create);
        node
    }

    /// A settled group of Alice and one more member.
    pub(crate) fn with_member(who: u8) -> Self {
        let mut node = Self::new(HistoryPolicy::Shared);
        node.run(Command::add(vec![id(who)]));
        node
    }

    /// Runs a command, and then the planner until it has nothing left to do.
    pub(crate) fn run(&mut self, command: Command) {
        self.run_checking(command, |_| {});
    }

    /// Like [`TestNode::run`], and calls `check` after each entry.
    pub(crate) fn run_checking(&mut self, command: Command, check: fn(&Self)) {
        let me = self.secrets.id();
        let mut next = command.proposal(&self.group, me, &Announced::new()).unwrap();
        while let Some(proposal) = next {
            self.write_as(ALICE, proposal);
            check(self);
            next = plan(&self.group, &self.keys, me)
                .and_then(|step| step.proposals(&self.group, me, Shape::default()).pop());
        }
    }

    /// Applies one membership entry that `who` signs.
    pub(crate) fn write_as(&mut self, who: u8, proposal: Proposal) {
        let entry =
            author(&mut secrets(who), &mut self.rng).write(&self.group, &self.keys, proposal);
        self.apply(entry.unwrap());
    }

    /// Writes a message, and returns the new tip of Alice's log.
    pub(crate) fn publish(&mut self) -> LogTip {
        let epoch = self.keys.writing_epoch(&self.group).unwrap();
        let mut author = author(&mut self.secrets, &mut self.rng);
        let entry = author.publish(&self.group, &self.keys, epoch, &[b"hello"]).unwrap();
        let tip = LogTip { author: id(ALICE), tip: entry.tip() };
        self.apply(entry);
        tip
    }

    /// A fresh announcement of all that the node holds.
    pub(crate) fn announcement(&self) -> Announce {
        let tips = self.group.tips(&Access::Everything);
        let messages = tips.by_author().into_iter().collect();
        Announce {
            group: self.group.id(),
            welcome: true,
            fresh: true,
            membership: Some(tips.membership),
            messages,
        }
    }

    pub(crate) fn context(&self) -> Context<'_> {
        Context { now: Duration::ZERO, me: self.secrets.id(), archive: self, recovery_key: None }
    }

    pub(crate) fn session(&self, peer: u8) -> SessionContext<'_> {
        self.context().session(self.group.id(), id(peer))
    }

    fn apply(&mut self, entry: Entry) {
        self.group.apply(&entry, &Unforked(&self.messages)).unwrap();
        self.keys.handle_entry(&self.group, &entry, &mut self.secrets);
        if entry.is_message() { self.messages.push(entry) } else { self.membership.push(entry) }
    }
}

fn author<'a>(secrets: &'a mut Secrets, rng: &'a mut ChaCha8Rng) -> Author<'a> {
    Author { secrets, rng, time: 0 }
}

/// The index of a group that has no messages.
pub(crate) const NO_MESSAGES: &dyn MessageIndex = &Unforked(&[]);

/// The index of a message log that has one branch.
struct Unforked<'a>(&'a [Entry]);

impl MessageIndex for Unforked<'_> {
    fn branch_of(&self, _: DeviceIndex, tip: Tip) -> Result<Option<BranchNo>, IndexError> {
        Ok(self.0.iter().any(|entry| entry.tip() == tip).then(BranchNo::default))
    }
}

impl Archive for TestNode {
    fn group_ids(&self) -> Vec<GroupId> {
        vec![self.group.id()]
    }

    fn group(&self, id: GroupId) -> Option<&Group> {
        (id == self.group.id()).then_some(&self.group)
    }

    fn message_index(&self, _: GroupId) -> Box<dyn MessageIndex + '_> {
        Box::new(Unforked(&self.messages))
    }

    fn membership_entry(&self, _: GroupId, at: Position) -> Result<Vec<u8>, IndexError> {
        Ok(self.membership[at.index()].bytes().to_vec())
    }

    fn message_entries(
        &self,
        _: GroupId,
        span: Span,
        _: usize,
    ) -> Result<Vec<(Tip, Vec<u8>)>, IndexError> {
        let entry = &self.messages[span.first as usize - 1];
        Ok(vec![(entry.tip(), entry.bytes().to_vec())])
    }

    fn joins_through(&self, _: GroupId, _: IdentityId) -> bool {
        false
    }
}
