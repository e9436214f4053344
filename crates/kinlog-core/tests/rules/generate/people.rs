//! What happens only in the random histories of format 2: accounts, invitations, readers and upgrades.

use kinlog_core::entry::HistoryPolicy;
use kinlog_core::{Command, Format, Founding, Keep, Newcomer, Role};
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use super::{Action, World};
use crate::cast::{
    CAST, DEVICES, EXPIRY, PUPPETS_KEY, add_devices, card, devices_of, key_of, newcomer, remove,
};
use crate::cheat::Cheat;
use crate::forge::pool;
use crate::peer::{ALICE, Peer, Who, id, ids};

impl World {
    /// A group that is founded in format 2, or upgraded sooner or later, and in which anyone cheats.
    /// One history in three is about keys, and the others only end with a few such steps.
    pub(crate) fn with_cheats(seed: u64) -> Self {
        let mut world = Self::of_people(seed, true);
        if seed.is_multiple_of(3) {
            world.play_with_keys(15..50);
            return world;
        }
        let cheating: [(Action, u32); 6] = [
            (Self::cheat, 14),
            (Self::restore, 1),
            (Self::duel, 1),
            (Self::forge_act, 1),
            (Self::forge_key, 1),
            (Self::forge_message, 1),
        ];
        world.play(&[&Self::HONEST[..], &cheating].concat(), 20..80);
        world.play_with_keys(0..6);
        world
    }

    /// A group of format 2 in which everyone is honest, though they are often apart.
    pub(crate) fn honest(seed: u64) -> Self {
        let mut world = Self::of_people(seed, false);
        world.go_on(10..50);
        world
    }

    /// Takes some more honest steps.
    pub(crate) fn go_on(&mut self, steps: std::ops::Range<usize>) {
        self.play(&Self::HONEST, steps);
    }

    /// Gives everyone every entry.
    pub(crate) fn gather(&mut self) {
        let entries = self.entries();
        self.peers.iter_mut().for_each(|peer| peer.pull(&entries));
    }

    const HONEST: [(Action, u32); 11] = [
        (Self::sync, 8),
        (Self::catch_up, 6),
        (Self::administer, 7),
        (Self::manage_devices, 7),
        (Self::quarrel, 1),
        (Self::invite, 2),
        (Self::join, 4),
        (Self::publish, 3),
        (Self::decree, 2),
        (Self::repair, 1),
        (Self::upgrade, 1),
    ];

    fn of_people(seed: u64, is_anything: bool) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let history = *[HistoryPolicy::Shared, HistoryPolicy::FromJoin].choose(&mut rng).unwrap();
        let format = if rng.random_bool(0.3) { Format::V1 } else { Format::V2 };
        let card = rng.random_bool(0.8).then(|| card(ALICE));
        let is_account = is_anything && rng.random_bool(0.03);
        let mut alice = Peer::found(
            &Founding { card, is_account, ..Founding::new(history, format) },
            rng.random(),
        );
        if !is_anything || rng.random_bool(0.3) {
            alice.begin(Command::Upgrade).unwrap();
        }
        let mut cheat = Cheat::new(0..=PUPPETS_KEY, rng.random());
        for who in 1..5 {
            let has_card = alice.group.format() == Format::V2 && rng.random_bool(0.8);
            let newcomer = if has_card { newcomer(who) } else { Newcomer::Id(id(who)) };
            let token = rng.random_bool(0.3).then(|| alice.invite(rng.random_range(1..4), false));
            if let Some(token) = token.flatten().filter(|_| !is_account) {
                let request = token.request(who, newcomer.card().cloned(), &mut rng);
                alice.begin(Command::Admit(request)).unwrap();
                cheat.tokens.push(token);
            }
            match rng.random_range(0..8) {
                0 => continue,
                1..5 if alice.role(who).is_some() => alice.begin(Command::promote(ids([who]))),
                1..5 => alice.begin(Command::Add(vec![newcomer], Role::Admin)),
                _ => alice.begin(Command::Add(vec![newcomer], Role::Member)),
            }
            .ok();
        }
        alice.repair();
        let peers = (0..CAST).map(|who| alice.copy(who)).collect();
        Self { peers, identities: CAST, cheat, refused: Vec::new(), rng }
    }

    /// Signs up to four entries on what one device holds, which that device takes.
    fn cheat(&mut self, peer: usize) {
        for _ in 0..self.rng.random_range(1..5) {
            let Some(entry) = self.cheat.sign(&self.peers[peer].log) else { return };
            if self.peers[peer].take(&entry).is_err() {
                self.refused.push(entry);
            }
        }
    }

    pub(super) fn catch_up(&mut self, peer: usize) {
        let entries = self.entries();
        self.peers[peer].pull(&entries);
    }

    pub(super) fn upgrade(&mut self, peer: usize) {
        let admin = self.admin_or(peer);
        self.command(admin, Command::Upgrade);
    }

    pub(super) fn administer(&mut self, peer: usize) {
        let admin = self.admin_or(peer);
        let seated = self.peers[admin].group.roster().into_iter().map(|(id, _)| id);
        let len = self.rng.random_range(1..=2);
        let targets = if self.rng.random_bool(0.9) {
            seated.sample(&mut self.rng, len)
        } else {
            self.some_ids()
        };
        let role = *[Role::Reader, Role::Member, Role::Admin].choose(&mut self.rng).unwrap();
        let keep =
            Keep { messages: self.rng.random_bool(0.25), invitations: self.rng.random_bool(0.3) };
        let device = self.rng.random_range(0..DEVICES);
        let command = match self.rng.random_range(0..20) {
            0..3 => Command::Add(vec![newcomer(device)], role),
            3 => Command::Add(vec![Newcomer::Id(id(self.rng.random_range(0..CAST)))], role),
            4 => Command::OfferAgain(vec![newcomer(device)]),
            5..7 => Command::Promote(targets, role.max(Role::Member)),
            7..10 => Command::Demote(targets, role.min(Role::Member)),
            10..13 => Command::Exclude(targets, keep),
            13 => Command::RemoveDevices(targets, keep),
            14 | 15 => Command::RestoreMessages(targets),
            16 => Command::Rename(device.to_string()),
            17 => Command::SetReplicas(pool(self.some_ids())),
            _ => {
                let Some(token) = self.cheat.tokens.choose(&mut self.rng) else { return };
                if self.peers[admin].group.invites().get(&token.invite, 0).is_none() {
                    return;
                }
                Command::RevokeInvite(token.invite)
            }
        };
        self.command(admin, command);
    }

    /// A device, or a recovery key, adds or removes others of its account.
    pub(super) fn manage_devices(&mut self, peer: usize) {
        let who = self.peers[peer].who;
        let siblings = devices_of(key_of(who).unwrap_or(who));
        let len = self.rng.random_range(1..=2);
        let some: Vec<Who> = siblings.sample(&mut self.rng, len).copied().collect();
        let keep = Keep { messages: self.rng.random_bool(0.25), invitations: false };
        let command = match (self.rng.random_range(0..10), &some[..]) {
            (0, _) => Command::Leave,
            (_, []) => return,
            (1..5, _) => add_devices(who, &some),
            (5.., &[holder, ref others @ ..]) if who >= DEVICES => {
                let devices = (!others.is_empty()).then(|| ids(others.iter().copied()));
                Command::RemoveWithPhrase { holder: id(holder), devices }
            }
            _ => Command::RemoveDevices(ids(some), keep),
        };
        self.command(peer, command);
    }

    /// Two or three devices of one account are seated, and then each removes the next.
    fn quarrel(&mut self, peer: usize) {
        let who = self.peers[peer].who;
        let ring = devices_of(key_of(who).unwrap_or(who));
        self.command(peer, add_devices(who, &ring));
        let log = self.peers[peer].log.clone();
        for (&device, &next) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            if let Some(at) = self.peers.iter().position(|it| it.who == device) {
                self.peers[at].pull(&log);
                self.command(at, remove(&[next]));
            }
        }
    }

    fn invite(&mut self, peer: usize) {
        let admin = self.admin_or(peer);
        let (uses, reader) = (self.rng.random_range(1..4), self.rng.random_bool(0.3));
        self.cheat.tokens.extend(self.peers[admin].invite(uses, reader));
    }

    /// One request reaches one or two members, who each admit its bearer if they may.
    fn join(&mut self, peer: usize) {
        let Some(token) = self.cheat.tokens.choose(&mut self.rng) else { return };
        let bearer = self.rng.random_range(0..DEVICES);
        let card = newcomer(bearer).card().cloned().filter(|_| self.rng.random_bool(0.8));
        let request = token.request(bearer, card, &mut self.rng);
        for member in [peer, self.any_peer()] {
            if self.peers[member].group.invites().judge(&request.claim, EXPIRY - 1) == Ok(true) {
                self.command(member, Command::Admit(request.clone()));
            }
        }
    }

    fn decree(&mut self, peer: usize) {
        let admin = self.admin_or(peer);
        self.peers[admin].publish_as(Role::Admin, b"hear ye");
    }

    /// Runs a command, whose entry must take effect where it is written.
    pub(super) fn command(&mut self, at: usize, command: Command) {
        let peer = &mut self.peers[at];
        if let Ok(Some(entry)) = peer.begin(command) {
            let is_idle = peer.group.is_without_effect(&entry.id());
            assert!(!is_idle || peer.group.is_account(), "{:?} has no effect", entry.body());
            self.repair(at);
        }
    }

    /// A device that takes itself for an admin, if there is one.
    pub(super) fn admin_or(&mut self, other: usize) -> usize {
        let is_admin = |&at: &usize| self.peers[at].role(self.peers[at].who) == Some(Role::Admin);
        (0..self.peers.len()).filter(is_admin).choose(&mut self.rng).unwrap_or(other)
    }
}
