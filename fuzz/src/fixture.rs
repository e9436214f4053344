//! One small group that is the same in every process, and some valid entries that can follow it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kinlog_core::crypto::{Identity, Secrets};
use kinlog_core::entry::{
    Body, DeviceKey, Erased, HistoryPolicy, Invite, Kind, NodeRef, Pool, Tip,
};
use kinlog_core::invitation::TokenSecret;
use kinlog_core::retention::{DAY, Retention};
use kinlog_core::{
    Announced, ApplyError, Author, BranchNo, Card, Command, DeviceIndex, Entry, EntryId, Format,
    Founding, Group, GroupId, IdentityId, IndexError, JoinRequest, Keep, Keyring, MessageIndex,
    Plan, Proposal, Refusal, Role, Shape,
};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

pub(crate) const FOUNDER: usize = 0;
/// An admin, and the identity under test.
pub(crate) const ME: usize = 1;
pub(crate) const MEMBER: usize = 2;
pub(crate) const EXCLUDED: usize = 3;
pub(crate) const REPLICA: usize = 4;
pub(crate) const STRANGER: usize = 5;
/// The recovery key of the plain member's account, and two more of its devices.
pub(crate) const ACCOUNT: usize = 6;
const LAPTOP: usize = 7;
const TABLET: usize = 8;

/// A planner that is not done after this many steps never will be.
const MOST_STEPS: usize = 500;
/// The time by every peer's clock. A node's is decades later, so for it all that can expire has.
const NOW: u64 = 1;

/// Entries, each with whether it is handed over as a stub.
pub(crate) type Trimmed = Vec<(Entry, bool)>;

pub(crate) static IDENTITIES: LazyLock<[Identity; 9]> =
    LazyLock::new(|| std::array::from_fn(|who| Identity::from_seed(&seed(who))));

/// The founder's device: two epochs, an exclusion, and messages from three authors, in format 1. Then come an
/// upgrade, a second device for the plain member, and an invitation. An entry may follow any of that.
pub(crate) static PREPARED: LazyLock<Peer> = LazyLock::new(|| {
    let log = play(
        found(HistoryPolicy::Shared, Format::V1),
        vec![
            (FOUNDER, Some(Command::add_admins(ids([ME])))),
            (FOUNDER, Some(Command::add(ids([MEMBER, EXCLUDED])))),
            (EXCLUDED, None),
            (ME, None),
            (ME, Some(Command::exclude(ids([EXCLUDED])))),
            (MEMBER, None),
            (FOUNDER, Some(Command::Upgrade)),
            (MEMBER, Some(Command::AddDevices(Some(card(MEMBER).into()), vec![card(LAPTOP)]))),
            (
                ME,
                Some(Command::Invite(Invite {
                    key: secret().signing_key().id(),
                    reader: false,
                    uses: 2,
                    expires: u64::MAX,
                })),
            ),
        ],
    );
    Peer::holding(FOUNDER, &log)
});

/// One device, with its store in memory.
pub(crate) struct Peer {
    pub(crate) group: Group,
    pub(crate) keys: Keyring,
    pub(crate) message_index: MemoryMessageIndex,
    pub(crate) log: Vec<Entry>,
    pub(crate) shape: Shape,
    secrets: Secrets,
}

#[derive(Default)]
pub(crate) struct MemoryMessageIndex(BTreeMap<(DeviceIndex, Tip), BranchNo>);

pub(crate) fn seed(who: usize) -> [u8; 32] {
    [who as u8 + 1; 32]
}

pub(crate) fn id(who: usize) -> IdentityId {
    IDENTITIES[who].id()
}

/// Runs of entries that follow the prepared ones.
pub(crate) fn sequels() -> Vec<Vec<Entry>> {
    let pool = Pool { replicas: vec![(id(REPLICA), "replica.invalid:1".into())], copies: 1 };
    let after = |acts| play(PREPARED.log.clone(), acts).split_off(PREPARED.log.len());
    let excludes = |by, who| after(vec![(by, Some(Command::exclude(ids([who]))))]);
    let removes =
        |by, who| after(vec![(by, Some(Command::RemoveDevices(ids([who]), Keep::default())))]);
    vec![
        after(vec![(MEMBER, None), (MEMBER, None), (ME, None)]),
        after(vec![(FOUNDER, Some(Command::add(ids([STRANGER, EXCLUDED])))), (STRANGER, None)]),
        after(vec![(ME, Some(Command::promote(ids([MEMBER]))))]),
        after(vec![(FOUNDER, Some(Command::demote(ids([ME]))))]),
        after(vec![(FOUNDER, Some(Command::SetReplicas(pool)))]),
        after(vec![(MEMBER, Some(Command::Leave))]),
        after(vec![(FOUNDER, Some(Command::Rotate)), (FOUNDER, None)]),
        [excludes(FOUNDER, MEMBER), after(vec![(MEMBER, None)])].concat(),
        [excludes(FOUNDER, ME), excludes(ME, FOUNDER)].concat(),
        after(vec![(
            LAPTOP,
            Some(Command::AddDevices(Some(card(LAPTOP).into()), vec![card(TABLET)])),
        )]),
        [removes(LAPTOP, MEMBER), removes(MEMBER, LAPTOP), removes(ME, LAPTOP)].concat(),
        after(vec![(
            ACCOUNT,
            Some(Command::RemoveWithPhrase { holder: id(TABLET), devices: None }),
        )]),
        after(vec![(MEMBER, Some(Command::Admit(request(None).into()))), (STRANGER, None)]),
        after(vec![(ME, Some(Command::Add(vec![stranger_card().into()], Role::Reader)))]),
        after(vec![(FOUNDER, Some(Command::RevokeInvite(invite())))]),
        after(vec![(ME, Some(Command::Rename("kith".into())))]),
        after(vec![(ME, Some(Command::RestoreMessages(ids([EXCLUDED]))))]),
        after(vec![(LAPTOP, None), (ME, Some(Command::Demote(ids([MEMBER]), Role::Reader)))]),
        after(vec![
            (ME, Some(Command::promote(ids([LAPTOP])))),
            (LAPTOP, None),
            (LAPTOP, Some(Command::Leave)),
        ]),
    ]
}

/// Runs of entries that follow the prepared ones, with trees, device keys and rejected nodes.
pub(crate) fn key_sequels() -> Vec<Vec<Entry>> {
    let run = |who, log: &[Entry], proposal| {
        let mut peer = Peer::holding(who, log).with_trees();
        peer.write(proposal);
        peer.repair();
        peer.log
    };
    let tree = run(FOUNDER, &PREPARED.log, Proposal::EpochInit);
    let nodes = tree.iter().find(|entry| entry.header().kind == Kind::TREE_NODES);
    let node = NodeRef { entry: nodes.expect("four members need a tree").id(), index: 0 };
    let unheld = DeviceKey { key: id(TABLET), reset: false };
    let logs = [
        run(ME, &tree, Proposal::Plain(Body::RejectNode(node))),
        run(MEMBER, &tree, Proposal::Reset),
        run(ME, &PREPARED.log, Proposal::Reset),
        run(LAPTOP, &PREPARED.log, Proposal::Plain(Body::DeviceKey(unheld))),
        tree,
    ];
    logs.map(|mut log| log.split_off(PREPARED.log.len())).into()
}

/// Runs of entries that follow the prepared ones, with stubs, gaps, erasures and a retention.
pub(crate) fn history_sequels() -> Vec<Trimmed> {
    // The founder makes a call, writes four messages and erases two. The first of the four is left out.
    let run = |call: Command, role: Role, stubs: &[usize]| {
        let mut peer = Peer::holding(FOUNDER, &PREPARED.log);
        let proposal = call.proposal(&peer.group, id(FOUNDER), &Announced::new());
        peer.write(proposal.expect("it is allowed").expect("it changes something"));
        peer.repair();
        let first = peer.log.len();
        (0..4).for_each(|_| peer.publish());
        peer.erase(role, first + 1..first + 3);
        let marked = peer.log.into_iter().enumerate().skip(PREPARED.log.len());
        let given = marked.filter(|&(at, _)| at != first);
        Vec::from_iter(given.map(|(at, entry)| (entry, stubs.iter().any(|it| first + it == at))))
    };
    let mut filled = run(Command::Rotate, Role::Admin, &[1, 3]);
    filled.push((filled[filled.len() - 2].0.clone(), false));
    vec![
        run(Command::SetRetention(Some(Retention(DAY))), Role::Member, &[1]),
        run(Command::Rotate, Role::Member, &[1, 2, 4]),
        filled,
    ]
}

/// The secret of the prepared invitation.
pub(crate) fn secret() -> TokenSecret {
    TokenSecret::random(&mut ChaCha8Rng::seed_from_u64(0))
}

/// The prepared `invite`.
pub(crate) fn invite() -> EntryId {
    PREPARED.group.invites().all(0)[0].entry
}

/// The stranger's request to join by the prepared invitation.
pub(crate) fn request(card: Option<Card>) -> JoinRequest {
    let (named, rng) = ((PREPARED.group.id(), invite()), &mut ChaCha8Rng::seed_from_u64(1));
    JoinRequest::sign(named, &secret(), &IDENTITIES[STRANGER], card, rng)
}

/// A card of the stranger's, of an account that is not in the group.
pub(crate) fn stranger_card() -> Card {
    Card::first(&IDENTITIES[REPLICA], &IDENTITIES[STRANGER])
}

/// A card of the plain member's account. Each further device is linked by the one before it.
pub(crate) fn card(who: usize) -> Card {
    let by = match who {
        MEMBER => return Card::first(&IDENTITIES[ACCOUNT], &IDENTITIES[MEMBER]),
        LAPTOP => MEMBER,
        _ => LAPTOP,
    };
    let consent = Card::consent(&IDENTITIES[who], id(ACCOUNT));
    card(by).link(&IDENTITIES[by], id(who), consent).expect("the consent is good")
}

/// The whole of another group, to which the identity under test is added.
pub(crate) fn other_group() -> Vec<Entry> {
    play(
        found(HistoryPolicy::FromJoin, Format::V2),
        vec![(FOUNDER, Some(Command::add(ids([ME])))), (ME, None)],
    )
}

impl Peer {
    pub(crate) fn holding(who: usize, log: &[Entry]) -> Self {
        let mut peer = Self::new(who, log[0].group());
        log.iter().for_each(|entry| peer.take(entry).expect("the fixture is valid"));
        peer
    }

    /// Makes it build trees even in a group as small as the prepared one.
    pub(crate) fn with_trees(self) -> Self {
        Self { shape: self.shape.with_fan_out(2), ..self }
    }

    pub(crate) fn take(&mut self, entry: &Entry) -> Result<(), ApplyError> {
        if let Some(place) = self.group.apply(entry, &self.message_index)?.place {
            self.message_index.0.insert((place.author, entry.tip()), place.branch);
        }
        self.keys.handle_entry(&self.group, entry, &mut self.secrets);
        self.log.push(entry.clone());
        Ok(())
    }

    /// Writes all that the planner says is owed.
    pub(crate) fn repair(&mut self) {
        for _ in 0..MOST_STEPS {
            let step = Plan::at(NOW).next_step(&self.group, &self.keys, self.secrets.id());
            let Some(step) = step else { return };
            step.proposals(&self.group, self.secrets.id(), self.shape)
                .into_iter()
                .for_each(|proposal| self.write(proposal));
        }
        panic!("the planner never runs out of steps");
    }

    /// Writes a message, if there is an epoch to write in and this peer may.
    pub(crate) fn publish(&mut self) {
        let Some(epoch) = self.keys.writing_epoch_at(&self.group, NOW) else { return };
        let bodies: [&[u8]; 2] = [b"hello", b""];
        // An admin's messages are published as an admin's in turn.
        let is_admins_turn =
            self.log.len() % 2 == 0 && self.group.check_publisher(self.secrets.id(), true).is_ok();
        let role = if is_admins_turn { Role::Admin } else { Role::Member };
        let entry = self.compose(|author, group, keys| {
            author.publish_with(group, keys, epoch, &bodies, &role.into())
        });
        entry.iter().for_each(|entry| self.take(entry).expect("an own message is valid"));
    }

    /// Erases both messages of the entries at some places of its log.
    fn erase(&mut self, role: Role, places: std::ops::Range<usize>) {
        let stamp = |entry: &Entry| entry.header().stamp.expect("it is a message");
        let (entries, since) = (&self.log[places], (role == Role::Admin).then_some(0));
        let target = |it: &Entry| Erased {
            clock: stamp(it).clock,
            entry: it.id(),
            positions: vec![(0, 1)],
            since,
        };
        let (epoch, targets) = (stamp(&entries[0]).epoch, entries.iter().map(target).collect());
        let expires = self.group.expiry_of(entries[0].header()).map(|expiry| expiry.at);
        let erase =
            self.compose(|author, group, _| author.erase(role, group, epoch, targets, expires));
        self.take(&erase.expect("it may erase")).expect("an own erase is valid");
    }

    fn new(who: usize, group: GroupId) -> Self {
        let secrets = Secrets::new(Identity::from_seed(&seed(who)));
        Self {
            group: Group::new(group),
            keys: Keyring::default(),
            message_index: MemoryMessageIndex::default(),
            log: Vec::new(),
            shape: Shape::default(),
            secrets,
        }
    }

    fn write(&mut self, proposal: Proposal) {
        while let Ok(Some(merge)) = self.compose(|author, group, _| author.merge(group)) {
            self.take(&merge).expect("an own merge is valid");
        }
        let entry = self.compose(|author, group, keys| author.write(group, keys, proposal));
        self.take(&entry.expect("what is planned may be written")).expect("an own entry is valid");
    }

    fn compose<T>(
        &mut self,
        write: impl FnOnce(&mut Author, &Group, &Keyring) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let rng = &mut ChaCha8Rng::from_seed(*self.secrets.id().as_bytes());
        rng.set_stream(self.log.len() as u64);
        let mut author = Author { secrets: &mut self.secrets, rng, time: NOW };
        write(&mut author, &self.group, &self.keys)
    }
}

impl MessageIndex for MemoryMessageIndex {
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError> {
        Ok(self.0.get(&(author, entry)).copied())
    }
}

fn ids<const N: usize>(list: [usize; N]) -> Vec<IdentityId> {
    list.map(id).into()
}

fn found(policy: HistoryPolicy, format: Format) -> Vec<Entry> {
    let mut founder = Peer::new(FOUNDER, GroupId::from_bytes([0; 32]));
    vec![
        founder
            .compose(|author, _, _| author.create("kin", &Founding::new(policy, format)))
            .expect("the name fits"),
    ]
}

/// Makes each identity in turn run its command, or publish a message if it has none.
fn play(mut log: Vec<Entry>, acts: Vec<(usize, Option<Command>)>) -> Vec<Entry> {
    for (who, call) in acts {
        let mut peer = Peer::holding(who, &log);
        match call.map(|call| call.proposal(&peer.group, id(who), &Announced::new())) {
            Some(proposal) => {
                proposal.expect("it is allowed").into_iter().for_each(|i| peer.write(i))
            }
            None => peer.publish(),
        }
        peer.repair();
        log = peer.log;
    }
    log
}
