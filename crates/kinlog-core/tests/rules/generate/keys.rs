//! What happens in random histories about device keys and the key tree, apart from forgeries.

use std::ops::Range;

use kinlog_core::crypto::{EncryptedKey, Identity, KeyPair, Nonce};
use kinlog_core::entry::{Body, DeviceKey, Kind, ReAddByKey, SealedKey, Sealing};
use kinlog_core::{Command, Proposal, Shape};
use rand::RngExt;
use rand::seq::IteratorRandom;

use super::{Action, World};
use crate::cast::DEVICES;
use crate::forge_keys;
use crate::peer::{id, ids};

impl World {
    /// Gives each device a small fan-out, and takes some steps that are mostly about keys.
    pub(super) fn play_with_keys(&mut self, steps: Range<usize>) {
        for peer in &mut self.peers {
            let shape = Shape::default().with_fan_out(2 + usize::from(self.rng.random_bool(0.2)));
            peer.shape = Shape { readd_size: self.rng.random_range(1..9), ..shape };
        }
        let actions: [(Action, u32); 15] = [
            (Self::sync, 3),
            (|world, peer| world.by_member(peer, Self::catch_up_and_repair), 8),
            (|world, peer| world.by_member(peer, Self::rotate), 3),
            (|world, peer| world.by_member(peer, Self::heal), 3),
            (|world, peer| world.by_member(peer, Self::heal_twice), 1),
            (|world, peer| world.by_member(peer, Self::publish_key), 2),
            (|world, peer| world.by_member(peer, Self::restore), 1),
            (|world, peer| world.by_member(peer, Self::forge_about_keys), 10),
            (Self::forge_about_keys, 2),
            (|world, peer| world.by_member(peer, Self::forge_key), 1),
            (Self::change_members, 4),
            (Self::exclude_a_builder, 1),
            (Self::administer, 1),
            (Self::manage_devices, 1),
            (Self::upgrade, 2),
        ];
        self.play(&actions, steps);
    }

    /// Has the first device from `first` on act that takes itself for a member.
    fn by_member(&mut self, first: usize, action: Action) {
        let is_member = |&at: &usize| self.peers[at].group.is_member(&self.peers[at].id());
        if let Some(member) = (first..self.peers.len()).chain(0..first).find(is_member) {
            action(self, member);
        }
    }

    fn catch_up_and_repair(&mut self, peer: usize) {
        self.catch_up(peer);
        self.repair(peer);
    }

    fn change_members(&mut self, peer: usize) {
        let admin = self.admin_or(peer);
        let [one, other] = [(); 2].map(|()| self.rng.random_range(1..DEVICES));
        let command = match self.rng.random() {
            true => Command::add(ids([one, other])),
            false => Command::exclude(vec![id(one)]),
        };
        self.command(admin, command);
    }

    /// An admin excludes the author of a node, and then dishonestly hands the new epoch to that node.
    fn exclude_a_builder(&mut self, peer: usize) {
        let admin = self.admin_or(peer);
        let peer = &mut self.peers[admin];
        let built = peer.log.iter().filter(|it| it.header().kind == Kind::TREE_NODES);
        let others = built.filter(|it| it.header().author != peer.id());
        let Some(nodes) = others.choose(&mut self.rng).cloned() else { return };
        let outcome = peer.run(Command::exclude(vec![nodes.header().author]));
        let Some(epoch) = peer.group.preferred().filter(|_| outcome.is_ok()) else { return };
        let sealing = Sealing { from: None, nonce: Nonce([0; 24]), sources: vec![nodes.id()] };
        let keys = vec![SealedKey(1, 0, EncryptedKey(1, Vec::new()))];
        peer.force_write(&Body::ReAddByKey(ReAddByKey { epoch, sealing, keys }));
    }

    fn rotate(&mut self, peer: usize) {
        self.command(peer, Command::Rotate);
    }

    fn heal(&mut self, peer: usize) {
        self.command(peer, Command::Heal);
    }

    /// A device and a copy of it each write a reset.
    fn heal_twice(&mut self, peer: usize) {
        let original = &mut self.peers[peer];
        let mut copy = original.copy(original.who);
        copy.secrets = original.secrets.clone();
        self.peers.push(copy);
        self.heal(peer);
        self.heal(self.peers.len() - 1);
    }

    /// Publishes a key that is no reset, and now and then loses its secret.
    fn publish_key(&mut self, at: usize) {
        let key = KeyPair::new(Identity::from_seed(&self.rng.random()));
        let body = Body::DeviceKey(DeviceKey { key: key.public(), reset: false });
        if self.rng.random_bool(0.8) {
            self.peers[at].secrets.insert(key);
        }
        self.peers[at].write(Proposal::Plain(body)).ok();
    }

    fn forge_about_keys(&mut self, at: usize) {
        for _ in 0..self.rng.random_range(1..3) {
            let peer = &mut self.peers[at];
            if let Some(entry) = forge_keys::sign(peer, &mut self.rng) {
                peer.keep(entry);
            }
        }
    }
}
