//! Large sets of valid entries that a plain member can sign, each aimed at some cost that could
//! grow faster than its bytes. The growth benchmark times them, and the tests count their work.

mod keys;
mod people;

use rand::CryptoRng;
use serde_bytes::Bytes;

use crate::cbor;
use crate::crypto::{EncryptedKey, EpochKey, Identity, Nonce, Secrets};
use crate::entry::{
    Body, Ciphertext, EpochInit, Excluded, Header, Kind, ReAdd, RejectKey, SeatRef, Stamp,
};
use crate::{Entry, EntryId, EpochId, Group, GroupId, IdentityId, Keyring, limits};

pub use keys::KeyFlood;
pub use people::{Order, PeopleFlood};

/// The shape of a flood. Its bytes are in proportion to its size, n.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flood {
    /// n first messages.
    MessageForks,
    /// n branches of the message log, each of which forks off the one before.
    NestedMessageForks,
    /// n concurrent `epoch-init`s.
    Epochs,
    /// n concurrent `epoch-init`s, each on a branch that forks off the one before.
    NestedEpochs,
    /// n forks of the membership log, the `merge`s that join them, and n forks after those.
    WideMerges,
    /// n concurrent epochs whose keys only the victim is given, and so must hand on.
    HandedEpochs,
    /// The same, under a chain of n more epochs that wrap them, and that nobody is given.
    BuriedEpochs,
    /// n concurrent epochs, each with a key for the victim that does not open.
    BadKeys,
    /// n epochs that wrap the group's key, and n rejections of that key.
    Rejections,
    /// `re-add`s that list 8n strangers, and then n epochs that are handed to the last of them.
    Strangers,
    /// The same strangers in the newest epoch, and n epochs that each settle the group and are then
    /// handed to a stranger, which unsettles it again.
    SpoiledEpochs,
    /// n entries in a row, last first, so that all of them wait in the inbox.
    Backwards,
    /// n concurrent leavings. Only another member can bring in more than the first.
    Leaves,
    /// n leavings in a row, of which the same is true.
    LeavesInARow,
}

/// A member who signs floods.
pub struct Flooder<'a> {
    secrets: Secrets,
    rng: &'a mut dyn CryptoRng,
    victim: IdentityId,
    members: Vec<IdentityId>,
    /// The place of a device seat of each.
    places: Vec<SeatRef>,
    group: GroupId,
    seat: SeatRef,
    /// The group's last entry.
    trunk: EntryId,
    epoch: (EpochId, EpochKey),
    entries: Vec<Entry>,
}

impl Flood {
    pub const ALL: [Self; 14] = [
        Self::MessageForks,
        Self::NestedMessageForks,
        Self::Epochs,
        Self::NestedEpochs,
        Self::WideMerges,
        Self::HandedEpochs,
        Self::BuriedEpochs,
        Self::BadKeys,
        Self::Rejections,
        Self::Strangers,
        Self::SpoiledEpochs,
        Self::Backwards,
        Self::Leaves,
        Self::LeavesInARow,
    ];
}

impl<'a> Flooder<'a> {
    /// `group` must be settled, and `keys` must be those of `member`, who has written nothing yet.
    pub fn new(
        (group, keys): (&Group, &Keyring),
        member: Identity,
        victim: IdentityId,
        rng: &'a mut dyn CryptoRng,
    ) -> Self {
        let place = |member: &IdentityId| {
            let device = group.device(member).expect("it is a member");
            let seat = group.roster.seats.live_of_device(device).next().expect("it is a member");
            SeatRef { entry: group.history.node(seat.entry).id, index: seat.index }
        };
        let (seat, members) =
            (place(&member.id()), group.by_seniority(group.roster.members().iter()));
        let epoch = group.preferred().expect("the group is settled");
        let last = group.history.tips().last().expect("the group has entries");
        Self {
            secrets: Secrets::new(member),
            rng,
            victim,
            places: members.iter().map(place).collect(),
            members,
            group: group.id(),
            seat,
            trunk: group.history.node(*last).id,
            epoch: (epoch, keys.key(group, epoch).expect("the group is settled").clone()),
            entries: Vec::new(),
        }
    }

    /// The entries of a flood, in the order in which they are to be sent.
    pub fn sign(mut self, flood: Flood, n: usize) -> Vec<Entry> {
        let trunk = [self.trunk];
        match flood {
            Flood::MessageForks => (0..n).for_each(|_| _ = self.message(None)),
            Flood::NestedMessageForks => {
                // The first entry after `prev` continues its branch, so the second starts a new one.
                (0..n).fold(None, |prev, _| {
                    self.message(prev.as_ref());
                    Some(self.message(prev.as_ref()))
                });
            }
            Flood::Epochs => (0..n).for_each(|_| _ = self.epoch_init(&trunk, &[])),
            Flood::NestedEpochs => self.in_a_row(n, |this, last| {
                this.epoch_init(&[last], &[]);
                this.membership(&[last], Body::Merge)
            }),
            Flood::WideMerges => {
                let forks = Vec::from_iter((0..n).map(|_| self.membership(&trunk, Body::Merge)));
                let joined = self.join(&forks);
                (0..n).for_each(|_| _ = self.membership(&[joined], Body::Merge));
            }
            Flood::HandedEpochs => _ = self.handed_epochs(n),
            Flood::BuriedEpochs => self.buried_epochs(n),
            Flood::BadKeys => (0..n).for_each(|_| {
                let (epoch, _) = self.epoch_init(&trunk, &[]);
                self.list(epoch, &[self.victim]);
            }),
            Flood::Rejections => self.rejections(n),
            Flood::Strangers => self.strangers(n, &[]),
            Flood::SpoiledEpochs => self.strangers(n, &self.members.clone()),
            Flood::Backwards => {
                self.in_a_row(n, |this, last| this.membership(&[last], Body::Merge));
                self.entries.reverse();
            }
            Flood::Leaves => (0..n).for_each(|_| _ = self.leave(trunk[0])),
            Flood::LeavesInARow => self.in_a_row(n, Self::leave),
        }
        self.entries
    }

    fn in_a_row(&mut self, n: usize, next: impl Fn(&mut Self, EntryId) -> EntryId) {
        (0..n).fold(self.trunk, |last, _| next(self, last));
    }

    fn handed_epochs(&mut self, n: usize) -> Vec<(EpochId, EpochKey)> {
        let hand = |_| {
            let (epoch, key) = self.epoch_init(&[self.trunk], &[]);
            let (me, nonce) = (self.secrets.id(), Nonce::random(self.rng));
            let wrapping =
                self.secrets.identity_key().wrapping(self.group, epoch.as_bytes(), me, self.victim);
            let keys = vec![(self.victim, wrapping.expect("it is valid").encrypt(&nonce, &key))];
            self.membership(&[epoch.entry()], Body::ReAdd(ReAdd { epoch, nonce, keys }));
            (epoch, key)
        };
        (0..n).map(hand).collect()
    }

    fn buried_epochs(&mut self, n: usize) {
        let mut wrapped = self.handed_epochs(n);
        let mut last = self.join(&Vec::from_iter(wrapped.iter().map(|(epoch, _)| epoch.entry())));
        for _ in 0..n {
            wrapped = vec![self.epoch_init(&[last], &wrapped)];
            last = wrapped[0].0.entry();
        }
    }

    fn rejections(&mut self, n: usize) {
        let wrapped = [self.epoch.clone()];
        let strangers = Vec::from_iter((0..n).map(|_| self.stranger()));
        // With these two it has rejected every copy, so it is missing from the epoch.
        for sealer in [self.secrets.id(), self.victim].into_iter().chain(strangers) {
            self.epoch_init(&[self.trunk], &wrapped);
            let reject = RejectKey { epoch: self.epoch.0, sealer };
            self.membership(&[self.trunk], Body::RejectKey(reject));
        }
    }

    /// Each epoch is handed to `members` before it is handed to a stranger.
    fn strangers(&mut self, n: usize, members: &[IdentityId]) {
        let strangers = Vec::from_iter((0..8 * n).map(|_| self.stranger()));
        let deeper = self.membership(&[self.trunk], Body::Merge);
        let (first, _) = self.epoch_init(&[deeper], &[]);
        strangers.chunks(limits::READD_MEMBERS).for_each(|some| self.list(first, some));
        for _ in 0..n {
            let (epoch, _) = self.epoch_init(&[self.trunk], &[]);
            members.chunks(limits::READD_MEMBERS).for_each(|some| self.list(epoch, some));
            self.list(epoch, &strangers[strangers.len() - 1..]);
        }
    }

    fn stranger(&mut self) -> IdentityId {
        self.identity().id()
    }

    fn identity(&mut self) -> Identity {
        let mut seed = [0; 32];
        self.rng.fill_bytes(&mut seed);
        Identity::from_seed(&seed)
    }

    /// Writes `merge`s until one has all of these entries in its past.
    fn join(&mut self, entries: &[EntryId]) -> EntryId {
        entries
            .chunks(limits::DEPENDENCIES - 1)
            .fold(self.trunk, |last, some| self.membership(&[some, &[last]].concat(), Body::Merge))
    }

    fn leave(&mut self, after: EntryId) -> EntryId {
        let me = Excluded { identity: self.secrets.id(), cut: Some(Vec::new()) };
        self.membership(&[after], Body::ExcludeMember(vec![me]))
    }

    /// Writes a `re-add` whose keys do not open.
    fn list(&mut self, epoch: EpochId, listed: &[IdentityId]) {
        let keys = listed.iter().map(|&id| (id, EncryptedKey(1, Vec::new()))).collect();
        let readd = ReAdd { epoch, nonce: Nonce([0; 24]), keys };
        self.membership(&[epoch.entry()], Body::ReAdd(readd));
    }

    fn epoch_init(
        &mut self,
        deps: &[EntryId],
        older: &[(EpochId, EpochKey)],
    ) -> (EpochId, EpochKey) {
        let (key, nonce) = (EpochKey::random(self.rng), Nonce::random(self.rng));
        let me = self.secrets.id();
        let commitment = key.commit(self.group, me, None);
        let wrapping = self.secrets.identity_key().wrapping(self.group, &commitment.0, me, me);
        let own = wrapping.expect("it is valid").encrypt(&nonce, &key);
        let wrap = |(epoch, older): &(EpochId, EpochKey)| {
            (*epoch, key.wrapping_for(self.group, *epoch).encrypt(&nonce, older))
        };
        let init =
            EpochInit { commitment, nonce, own, wrapped_keys: older.iter().map(wrap).collect() };
        (EpochId::from_bytes(*self.membership(deps, Body::EpochInit(init)).as_bytes()), key)
    }

    /// Every membership entry claims to be the first in its log, so each one forks that log.
    fn membership(&mut self, deps: &[EntryId], body: Body) -> EntryId {
        let mut header = Header { deps: deps.to_vec(), ..self.header(body.kind()) };
        header.deps.sort_unstable();
        self.keep(header, body).id()
    }

    fn message(&mut self, prev: Option<&Entry>) -> Entry {
        let (epoch, key) = &self.epoch;
        let seq = prev.map_or(1, |prev| prev.header().seq + 1);
        let text = cbor::encode(&[Bytes::new(b"flood")]);
        let nonce = Nonce::random(self.rng);
        let header = Header {
            seq,
            prev: prev.map(Entry::id),
            stamp: Some(Stamp { epoch: *epoch, clock: seq, count: 1 }),
            payload_len: Ciphertext::payload_len(
                &key.encrypt(*epoch, &nonce, &[], text.clone()),
                &Default::default(),
            ),
            ..self.header(Kind::MESSAGE)
        };
        let encrypted = key.encrypt(*epoch, &nonce, &header.associated_data(), text).into();
        self.keep(header, Body::Message(Ciphertext { nonce, encrypted }))
    }

    /// Each header has a time of its own, which keeps entries distinct that are otherwise the same.
    fn header(&self, kind: Kind) -> Header {
        let header = Header::new(kind, self.secrets.id(), self.entries.len() as u64);
        Header { group: Some(self.group), seat: Some(self.seat), ..header }
    }

    fn keep(&mut self, header: Header, body: Body) -> Entry {
        let entry = Entry::sign(header, body, self.secrets.identity()).expect("it is well formed");
        self.entries.push(entry.clone());
        entry
    }
}
