//! What this node announces on a local network, and which members it knows by their announcements.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use kinlog_core::beacon::{Beacon, BeaconKey, MAX_GROUPS};
use kinlog_core::{DeviceIndex, GroupId, IdentityId};
use rand::CryptoRng;

use crate::engine::db::{Db, GroupRef};
use crate::types::Error;

/// The beacon keys of the groups in which this node is a member.
#[derive(Default)]
pub(crate) struct Nearby {
    keys: BTreeMap<GroupId, BeaconKey>,
    /// Counts the changes to the set of groups.
    version: u64,
    /// With more groups than a beacon has room for, the position of the next to be announced.
    next: usize,
}

/// What to announce until the next renewal.
pub(crate) struct Announcement {
    /// What [`Nearby::update`] returns for as long as the groups stay the same.
    pub(crate) version: u64,
    /// The groups in which this node is a member, whether or not there was room for them.
    pub(crate) groups: usize,
    /// One for each address.
    pub(crate) beacons: Vec<Beacon>,
}

impl Nearby {
    /// Follows the groups that this node has joined or left, and returns a number that changes with them.
    pub(crate) fn update(&mut self, db: &Db) -> Result<u64, Error> {
        let is_joined = |group: &GroupRef| group.is_member(&db.me());
        let before = self.keys.len();
        self.keys.retain(|&id, _| db.find(id).as_ref().is_some_and(is_joined));
        self.version += u64::from(self.keys.len() != before);
        for group in db.groups().filter(is_joined) {
            if !self.keys.contains_key(&group.id())
                && let Some(key) = read_key(db, group)?
            {
                self.keys.insert(group.id(), key);
                self.version += 1;
            }
        }
        Ok(self.version)
    }

    /// Makes fresh beacons. Groups for which there is no room come first the next time.
    pub(crate) fn announce(
        &mut self,
        db: &Db,
        addresses: &[SocketAddr],
        rng: &mut dyn CryptoRng,
    ) -> Result<Announcement, Error> {
        let version = self.update(db)?;
        let groups = self.keys.len();
        let keys = self.keys.values().cycle().skip(self.next).take(groups.min(MAX_GROUPS));
        let keys = Vec::from_iter(keys);
        self.next = (self.next + keys.len()) % groups.max(1);
        let beacons = addresses.iter().map(|&at| Beacon::new(&keys, db.me(), at, rng)).collect();
        Ok(Announcement { version, groups, beacons })
    }

    /// The other member, of any of this node's groups, who a beacon says is at an address.
    pub(crate) fn recognise(&self, db: &Db, beacon: &Beacon, at: SocketAddr) -> Option<IdentityId> {
        self.keys.iter().find_map(|(&id, key)| {
            let group = db.find(id)?.rules();
            let sender = beacon.sender(key, at, group.identities_from(DeviceIndex::new(0)))?;
            let are_members = group.is_member(&sender) && group.is_member(&db.me());
            (are_members && sender != db.me()).then_some(sender)
        })
    }
}

fn read_key(db: &Db, group: GroupRef) -> Result<Option<BeaconKey>, Error> {
    let create = group.position(&group.id().entry()).and_then(|at| group.membership_location(at));
    let Some(create) = create else {
        return Ok(None);
    };
    Ok(BeaconKey::of(&db.entry_at(create)?))
}

#[cfg(test)]
mod tests {
    use kinlog_core::Command;

    use super::*;
    use crate::engine::Engine;
    use crate::engine::testing::{TestNode, founder, founding, id};
    use crate::types::Settings;

    fn at() -> SocketAddr {
        "192.0.2.1:7400".parse().unwrap()
    }

    fn announce(node: &mut TestNode) -> Announcement {
        let Engine { nearby, db, rng, .. } = &mut node.engine;
        nearby.announce(db, &[at()], &mut **rng).unwrap()
    }

    fn recognise(node: &mut TestNode, heard: &Announcement) -> Option<IdentityId> {
        let Engine { nearby, db, .. } = &mut node.engine;
        nearby.update(db).unwrap();
        nearby.recognise(db, &heard.beacons[0], at())
    }

    fn holder(number: u8, of: &TestNode, group: GroupId) -> TestNode {
        let mut node = TestNode::open(number, &Settings::default());
        node.copy_from(of, group);
        node
    }

    #[test]
    fn members_recognise_each_other_until_one_is_excluded() {
        let (mut ann, group) = founder(&Settings::default(), &[2]);
        let mut bob = holder(2, &ann, group);
        let (from_ann, from_bob) = (announce(&mut ann), announce(&mut bob));
        assert_eq!(recognise(&mut ann, &from_bob), Some(id(2)));
        assert_eq!(recognise(&mut bob, &from_ann), Some(id(1)));
        assert_eq!(recognise(&mut ann, &from_ann), None);

        ann.command(group, Command::exclude(vec![id(2)]));
        assert_eq!(recognise(&mut ann, &from_bob), None);
        assert_eq!(announce(&mut ann).version, from_ann.version);
        bob.copy_from(&ann, group);
        assert_eq!(recognise(&mut bob, &from_ann), None);
        let after = announce(&mut bob);
        assert_eq!(after.groups, 0);
        assert_ne!(after.version, from_bob.version);
    }

    #[test]
    fn groups_take_turns_when_there_are_too_many() {
        let (mut ann, first) = founder(&Settings::default(), &[]);
        let version = announce(&mut ann).version;
        let mut groups = vec![first];
        for _ in 0..MAX_GROUPS {
            groups.push(ann.engine.writer().create("more", &founding()).unwrap());
        }
        ann.commit();
        let turns = [announce(&mut ann), announce(&mut ann)];
        assert_ne!(turns[0].version, version);
        let has = |turn: &Announcement, group| {
            turn.beacons[0].sender(&ann.engine.nearby.keys[group], at(), [id(1)]).is_some()
        };
        assert_eq!(groups.iter().filter(|group| has(&turns[0], group)).count(), MAX_GROUPS);
        assert!(groups.iter().all(|group| has(&turns[0], group) || has(&turns[1], group)));
    }
}
