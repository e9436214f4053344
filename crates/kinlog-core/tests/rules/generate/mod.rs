//! Random histories: devices with partial views, restored backups, and writers that cheat.

mod keys;
mod people;

use std::collections::BTreeSet;
use std::ops::Range;

use kinlog_core::crypto::{EncryptedKey, EpochKey, Nonce};
use kinlog_core::entry::{
    Body, EpochInit, Excluded, Extensions, Header, HistoryPolicy, ReAdd, RejectKey, Tip,
};
use kinlog_core::limits::CLOCK_GAP;
use kinlog_core::{Access, Command, Entry, EntryId, EpochId, IdentityId, Keep, Role};
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::cheat::Cheat;
use crate::forge::{LATER_KIND, exclusion, extension, pool, seat, undecryptable_message};
use crate::peer::{Peer, Who, id, ids};

/// How many identities a history of format 1 can name.
const IDENTITIES: Who = 7;

pub(crate) struct World {
    /// One device for each identity, then the restored backups.
    pub(crate) peers: Vec<Peer>,
    /// How many identities have a device.
    pub(crate) identities: Who,
    /// It has every key, and every token that has been issued.
    pub(crate) cheat: Cheat,
    /// What the cheat has signed that was malformed, given its past.
    pub(crate) refused: Vec<Entry>,
    rng: ChaCha8Rng,
}

/// Something that happens at one device.
type Action = fn(&mut World, usize);

impl World {
    /// A group that stays in format 1.
    pub(crate) fn of_format_1(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let policy = *[HistoryPolicy::Shared, HistoryPolicy::FromJoin].choose(&mut rng).unwrap();
        let mut alice = Peer::create_group(policy, rng.random());
        let admins = rng.random_range(1..5);
        alice.begin(Command::add_admins(ids(1..admins))).unwrap();
        alice.run(Command::add(ids(admins..5))).unwrap();
        let peers = (0..IDENTITIES).map(|who| alice.copy(who)).collect();
        let cheat = Cheat::new([], 0);
        let mut world = Self { peers, identities: IDENTITIES, cheat, refused: Vec::new(), rng };
        let actions: [(Action, u32); 11] = [
            (Self::sync, 10),
            (Self::run_command, 6),
            (Self::repair, 4),
            (Self::publish, 5),
            (Self::restore, 2),
            (Self::duel, 1),
            (Self::seat_puppet, 1),
            (Self::seal_bad_key_twice, 1),
            (Self::forge_act, 4),
            (Self::forge_key, 4),
            (Self::forge_message, 2),
        ];
        world.play(&actions, 10..70);
        world
    }

    /// Every entry that anyone holds, each after its past.
    pub(crate) fn entries(&self) -> Vec<Entry> {
        let mut seen = BTreeSet::new();
        let all = self.peers.iter().flat_map(|peer| &peer.log);
        all.filter(|entry| seen.insert(entry.id())).cloned().collect()
    }

    /// Each history has its own mix of actions, so that some are all duels and others all keys.
    fn play(&mut self, actions: &[(Action, u32)], steps: Range<usize>) {
        let vary = |&(action, weight)| (action, weight * self.rng.random_range(0..4_u32) + 1);
        let mix: Vec<(Action, u32)> = actions.iter().map(vary).collect();
        for _ in 0..self.rng.random_range(steps) {
            let (action, _) = *mix.choose_weighted(&mut self.rng, |(_, weight)| *weight).unwrap();
            let peer = self.any_peer();
            action(self, peer);
        }
    }

    /// Receives all or part of what another device holds, and the tips of its message logs.
    fn sync(&mut self, to: usize) {
        let from = self.any_peer();
        let Ok([to, from]) = self.peers.get_disjoint_mut([to, from]) else { return };
        match self.rng.random_range(0..4) {
            0 => to.pull(&from.log[..self.rng.random_range(0..from.log.len())]),
            1 => to.pull(from.log.iter().filter(|entry| !entry.is_message())),
            _ => to.pull(&from.log),
        }
        let tips = from.group.tips(&Access::Everything).messages;
        to.announced.insert(from.id(), to.group.unheld(&tips, &to.index).unwrap());
    }

    fn run_command(&mut self, peer: usize) {
        let targets = self.some_ids();
        let command = match self.rng.random_range(0..13) {
            0 | 1 => Command::add(targets),
            2 => Command::add_admins(targets),
            3 => Command::promote(targets),
            4 => Command::demote(targets),
            5..=7 => Command::exclude(targets),
            8 => Command::Exclude(targets, Keep { messages: true, invitations: false }),
            9 => Command::Leave,
            10 => Command::SetReplicas(pool(targets)),
            _ => Command::Rotate,
        };
        if self.peers[peer].begin(command).is_ok() {
            self.repair(peer);
        }
    }

    /// Takes some of the planner's steps, and stops as if it had crashed.
    fn repair(&mut self, peer: usize) {
        for _ in 0..self.rng.random_range(0..4) {
            self.peers[peer].step();
        }
    }

    fn publish(&mut self, peer: usize) {
        for _ in 0..self.rng.random_range(1..3) {
            self.peers[peer].publish(b"hello");
        }
    }

    fn restore(&mut self, peer: usize) {
        let peer = &mut self.peers[peer];
        let backup = peer.backup(peer.who, self.rng.random_range(1..=peer.log.len()));
        self.peers.push(backup);
        self.publish(self.peers.len() - 1);
    }

    /// Two to four admins each revoke the next.
    fn duel(&mut self, peer: usize) {
        let log = self.peers[peer].log.clone();
        let group = &self.peers[peer].group;
        let mut ring: Vec<_> =
            (0..self.identities).filter(|&who| group.role(&id(who)) == Some(Role::Admin)).collect();
        ring.shuffle(&mut self.rng);
        ring.truncate(self.rng.random_range(2..=4));
        for (i, &who) in ring.iter().enumerate() {
            let revocation = self.revocation(id(ring[(i + 1) % ring.len()]));
            self.peers[usize::from(who)].pull(&log);
            self.sign_act(who.into(), &revocation);
        }
    }

    /// Seats another admin, which at once revokes someone.
    fn seat_puppet(&mut self, admin: usize) {
        let puppet = self.rng.random_range(0..self.identities);
        self.sign_act(admin, &Body::AddMember(vec![seat(id(puppet), true)]));
        let log = self.peers[admin].log.clone();
        self.peers[usize::from(puppet)].pull(&log);
        let target = self.some_ids()[0];
        let revocation = self.revocation(target);
        self.sign_act(puppet.into(), &revocation);
    }

    /// Hands out a key that does not open, hears what its recipient does, and hands it out again.
    fn seal_bad_key_twice(&mut self, sealer: usize) {
        let other = self.any_peer();
        let Some(&epoch) = self.peers[sealer].epochs().last() else { return };
        let keys = vec![(self.peers[other].id(), EncryptedKey(1, Vec::new()))];
        let readd = Body::ReAdd(ReAdd { epoch, nonce: Nonce([0; 24]), keys });
        let Ok([sealer, other]) = self.peers.get_disjoint_mut([sealer, other]) else { return };
        if !sealer.seats().is_empty() {
            sealer.force_write(&readd);
            other.pull(&sealer.log);
            other.step();
            sealer.pull(&other.log);
            sealer.force_write(&readd);
        }
    }

    fn forge_act(&mut self, peer: usize) {
        let mut targets = self.some_ids();
        let me = self.peers[peer].id();
        let body = match self.rng.random_range(0..9) {
            0 | 1 => {
                Body::AddMember(targets.iter().map(|&id| seat(id, self.rng.random())).collect())
            }
            2 => Body::Demote(targets),
            3 | 4 => {
                targets.dedup();
                let one = |identity| Excluded { identity, cut: self.cut(identity) };
                Body::ExcludeMember(targets.into_iter().map(one).collect())
            }
            5 => self.revocation(me),
            6 => Body::SetReplicas(pool(targets)),
            7 => Body::Unknown(LATER_KIND),
            _ => Body::Merge,
        };
        self.sign_act(peer, &body);
    }

    /// Hands valid or garbled keys to anyone, wraps any epoch, or rejects any key.
    fn forge_key(&mut self, at: usize) {
        let targets = self.some_ids();
        let kind = self.rng.random_range(0..5);
        let peer = &mut self.peers[at];
        let rng = &mut self.rng;
        let epochs = peer.epochs();
        let group = peer.group.id();
        let me = peer.id();
        if epochs.is_empty() || peer.seats().is_empty() {
            return;
        }
        let epoch = *epochs[epochs.len().saturating_sub(2)..].choose(rng).unwrap();
        let nonce = Nonce::random(rng);
        let fresh = EpochKey::random(rng);
        let wrong = EpochKey::random(rng);
        let header = peer.header(LATER_KIND);
        let mut key = |epoch: EpochId| {
            peer.keys
                .key(&peer.group, epoch)
                .filter(|_| rng.random_bool(0.6))
                .unwrap_or(&wrong)
                .clone()
        };
        let body = match kind {
            0 => Body::RejectKey(RejectKey { epoch, sealer: targets[0] }),
            1 | 2 => {
                let mut seal = |to| {
                    let wrapping = peer
                        .secrets
                        .identity_key()
                        .wrapping(group, epoch.as_bytes(), me, to)
                        .unwrap();
                    (to, wrapping.encrypt(&nonce, &key(epoch)))
                };
                Body::ReAdd(ReAdd {
                    epoch,
                    nonce,
                    keys: targets.iter().map(|&to| seal(to)).collect(),
                })
            }
            _ => {
                let wrap =
                    |older| (older, fresh.wrapping_for(group, older).encrypt(&nonce, &key(older)));
                let wrapped_keys = [epochs[0], epoch].map(wrap).to_vec();
                let commitment = fresh.commit(group, me, header.prev);
                let wrapping =
                    peer.secrets.identity_key().wrapping(group, &commitment.0, me, me).unwrap();
                let own =
                    wrapping.encrypt(&nonce, if rng.random_bool(0.8) { &fresh } else { &wrong });
                Body::EpochInit(EpochInit { commitment, nonce, own, wrapped_keys })
            }
        };
        peer.keep(peer.forge(Header { kind: body.kind(), ..header }, &body).unwrap());
        self.repair(at);
    }

    /// A message under any seat, in any epoch, after any earlier one, with any clock.
    fn forge_message(&mut self, peer: usize) {
        let peer = &mut self.peers[peer];
        let rng = &mut self.rng;
        let (Some(&(seat, _)), Some(&epoch)) =
            (peer.seats().choose(rng), peer.epochs().choose(rng))
        else {
            return;
        };
        let body =
            if rng.random_bool(0.8) { undecryptable_message() } else { Body::Unknown(LATER_KIND) };
        let mut header =
            Header { seat: Some(seat), critical: rng.random(), ..peer.message_header(body.kind()) };
        let stamp = header.stamp.as_mut().unwrap();
        (stamp.epoch, stamp.clock) =
            (epoch, rng.random_range(0..4) * CLOCK_GAP + rng.random_range(0..9));
        if let Some(prev) = message_tips(&peer.log, peer.id()).choose(rng) {
            (header.seq, header.prev) = (prev.seq + 1, Some(prev.id));
        }
        peer.keep(peer.forge(header, &body).unwrap());
    }

    /// Signs a body under any seat that ever allowed it, now and then backdated or marked critical.
    fn sign_act(&mut self, peer: usize, body: &Body) {
        let peer = &mut self.peers[peer];
        let rng = &mut self.rng;
        let mut seats = peer.seats();
        seats.retain(|&(_, admin)| admin || !body.needs_admin(peer.id()));
        let Some(&(seat, _)) = seats.choose(rng) else { return };
        let mut header = Header { seat: Some(seat), ..peer.header(body.kind()) };
        if rng.random_bool(0.2) {
            let any = peer.log.choose(rng).filter(|entry| !entry.is_message()).map(Entry::id);
            header.deps =
                BTreeSet::from_iter(any.into_iter().chain([seat.entry])).into_iter().collect();
            if rng.random() {
                (header.seq, header.prev) = (1, None);
            }
        }
        header.critical = rng.random_bool(0.2);
        let extensions = match rng.random_range(0..60) {
            0 => extension(true),
            1..5 => extension(false),
            _ => Extensions::new(),
        };
        peer.keep(peer.forge_raw(header, &body.encode(&extensions)).unwrap());
    }

    fn revocation(&mut self, target: IdentityId) -> Body {
        if self.rng.random_bool(0.3) {
            Body::Demote(vec![target])
        } else {
            exclusion(target, self.cut(target))
        }
    }

    /// Names any of an identity's messages, on any device, and some that do not exist.
    fn cut(&mut self, target: IdentityId) -> Option<Vec<Tip>> {
        let written = message_tips(self.peers.iter().flat_map(|peer| &peer.log), target);
        let rng = &mut self.rng;
        let len = rng.random_bool(0.8).then(|| rng.random_range(0..3))?;
        let tip = |_| match (written.choose(rng), rng.random_range(0..6)) {
            (Some(&tip), 0) => Tip { seq: tip.seq + 1, ..tip },
            (Some(&tip), 2..) => tip,
            _ => Tip { seq: rng.random_range(0..5), id: EntryId::from_bytes(rng.random()) },
        };
        Some((0..len).map(tip).collect())
    }

    fn any_peer(&mut self) -> usize {
        self.rng.random_range(0..self.peers.len())
    }

    /// One identity or two, which may be the same.
    fn some_ids(&mut self) -> Vec<IdentityId> {
        let len = 1 + usize::from(self.rng.random_bool(0.3));
        ids((0..len).map(|_| self.rng.random_range(0..self.identities)))
    }
}

fn message_tips<'a>(entries: impl IntoIterator<Item = &'a Entry>, author: IdentityId) -> Vec<Tip> {
    let own = entries.into_iter().filter(|e| e.is_message() && e.header().author == author);
    own.map(Entry::tip).collect()
}
