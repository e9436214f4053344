//! Judges a state by promises 1, 2, 3 and 6 of `spec/threats.md`.
//!
//! Agreement and completion depend only on what a device holds, so each view is checked once. Secrecy
//! also depends on what is written elsewhere and later. So each view gives its *duties*: the epoch in
//! which each member would write there, and who must not read that. Every state that includes the view
//! is checked against them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kinlog_core::entry::Body;
use kinlog_core::model::Model;
use kinlog_core::{Entry, EntryId, EpochId, IdentityId, Role};

use crate::bounds::Who;
use crate::device::{Cast, Device, Replica};
use crate::eavesdropper::{open_all, public_keys};
use crate::view::{Fingerprint, Part, View};

/// If all members repair at once this many times, and one still has a step, they do not converge.
const MOST_ROUNDS: usize = 4;

/// What a search has come across. It shows that the checks had something to check.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) views: usize,
    pub(crate) orders: usize,
    /// The repairs that handed a key to a node.
    pub(crate) sealed_to_nodes: usize,
    pub(crate) owed_resets: usize,
    pub(crate) withdrawn: usize,
    pub(crate) kept_from_the_excluded: usize,
    pub(crate) kept_from_thieves: usize,
    /// How often an excluded device could read, under one of the promise's exceptions.
    pub(crate) excepted: usize,
}

#[derive(Default)]
pub(crate) struct Judge {
    /// By the view, and the devices that have restored a backup.
    duties: HashMap<(Fingerprint, Vec<bool>), Vec<Duty>>,
    pub(crate) tally: Tally,
}

/// Someone with the secrets of one device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Spy {
    who: Who,
    /// A thief has only the keys that this reset drops. An excluded device has all.
    reset: Option<EntryId>,
}

/// A spy, and an epoch that it must not get.
type Duty = (Spy, EpochId);

/// That on which all who hold the same entries agree.
#[derive(Debug, PartialEq)]
struct Outcome {
    roles: Vec<Option<Role>>,
    candidates: Vec<EpochId>,
    /// Whether each epoch is safe, and who is missing from it.
    epochs: Vec<(bool, Vec<IdentityId>)>,
    shown: Vec<bool>,
}

impl Judge {
    /// Checks every view that a device can have of `world`, which is all that has been written.
    pub(crate) fn check(
        &mut self,
        cast: &mut Cast,
        world: &View,
        floor: Part,
        devices: &[Device],
    ) -> Result<(), String> {
        let first_lives =
            Vec::from_iter(devices.iter().map(|&it| Device { is_restored: false, ..it }));
        // Each part comes after all that it includes.
        let mut owed: Vec<(Part, Duty)> = Vec::new();
        let within = |owed: &[(Part, Duty)], part: Part| {
            Vec::from_iter(owed.iter().filter(|(of, _)| of & !part == 0).map(|(_, duty)| *duty))
        };
        for part in world.parts_above(floor) {
            for devices in [&first_lives[..], devices] {
                let restored = devices.iter().map(|device| device.is_restored).collect();
                let key = (world.fingerprint(part), restored);
                if !self.duties.contains_key(&key) {
                    let found =
                        self.check_view(cast, world.only(part), devices, within(&owed, part));
                    self.duties.insert(key.clone(), found?);
                }
                owed.extend(self.duties[&key].iter().map(|&duty| (part, duty)));
            }
        }
        self.secrecy(cast, world, within(&owed, world.whole()))
    }

    /// Returns the view's own duties. `owed` are those of the views that it includes.
    fn check_view(
        &mut self,
        cast: &mut Cast,
        view: View,
        devices: &[Device],
        mut owed: Vec<Duty>,
    ) -> Result<Vec<Duty>, String> {
        self.tally.views += 1;
        let group = cast.replay(&view, &[]).group;
        let mut members = devices.to_vec();
        members.retain(|device| group.is_member(&cast.ids[device.who]));
        let replicas = Vec::from_iter(members.iter().map(|&it| cast.replay(&view, &[it])));
        let own = BTreeSet::from_iter(replicas.iter().flat_map(|it| duties(cast, it)));
        owed.extend(&own);
        self.secrecy(cast, &view, owed.clone())?;
        if cast.bounds.promises.contains(&1) {
            self.agreement(cast, &view)?;
        }
        if cast.bounds.promises.contains(&3) && !replicas.is_empty() {
            self.completion(cast, view, replicas, owed)?;
        }
        Ok(Vec::from_iter(own))
    }

    /// Promise 1: in each order of arrival, the core says what the reference model does.
    fn agreement(&mut self, cast: &mut Cast, view: &View) -> Result<(), String> {
        let model = Model::of(view.entries());
        let epochs = model.epochs();
        let messages = || view.entries().filter(|entry| entry.is_message());
        let expected = Outcome {
            roles: cast.ids.iter().map(|&id| model.role(id)).collect(),
            candidates: model.candidates(),
            epochs: epochs.iter().map(|&it| (model.safe(it), model.missing(it))).collect(),
            shown: messages().map(|message| model.shows(message)).collect(),
        };
        self.tally.withdrawn += usize::from(expected.shown.contains(&false));
        for order in view.orders(cast.bounds.all_orders) {
            self.tally.orders += 1;
            let replica = cast.replay(&order, &[]);
            let group = &replica.group;
            let found = Outcome {
                roles: cast.ids.iter().map(|id| group.role(id)).collect(),
                candidates: group.candidates(),
                epochs: epochs.iter().map(|&it| (group.is_safe(it), group.missing(it))).collect(),
                shown: messages().map(|message| replica.shows(message)).collect(),
            };
            if found != expected {
                return Err(format!("promise 1: a peer has {found:?}, and not {expected:?}"));
            }
        }
        Ok(())
    }

    /// Promise 3: each member alone settles the group. If they all do so at once, and then exchange what
    /// they wrote, they soon come to rest in one epoch, and have leaked nothing on the way.
    fn completion(
        &mut self,
        cast: &mut Cast,
        mut world: View,
        mut replicas: Vec<Replica>,
        mut owed: Vec<Duty>,
    ) -> Result<(), String> {
        for _ in 0..MOST_ROUNDS {
            let held = world.0.len();
            let mut shares = Vec::new();
            for replica in &mut replicas {
                cast.repair(replica)?;
                let Replica { group, keyrings, view, .. } = &*replica;
                let (Device { who, .. }, keyring) = &keyrings[0];
                if !group.is_settled() || keyring.writing_epoch(group) != group.preferred() {
                    return Err(format!("promise 3: device {who} alone does not settle the group"));
                }
                view.entries().skip(held).for_each(|entry| self.note(entry, view));
                owed.extend(duties(cast, replica));
                shares.push(world.0.len()..world.0.len() + view.0.len() - held);
                world.0.extend_from_slice(&view.0[held..]);
            }
            if world.0.len() == held {
                let digest = replicas[0].group.digest();
                if replicas.iter().any(|replica| replica.group.digest() != digest) {
                    return Err("promise 1: the members come to rest, and disagree".into());
                }
                return self
                    .secrecy(cast, &world, owed)
                    .map_err(|it| it + ", once all have repaired");
            }
            for (replica, own) in replicas.iter_mut().zip(shares) {
                for at in (held..world.0.len()).filter(|at| !own.contains(at)) {
                    cast.apply(replica, world.0[at].clone());
                }
            }
        }
        Err("promise 3: members who repair at once do not come to rest".into())
    }

    /// Promises 2 and 6.
    fn secrecy(&mut self, cast: &Cast, world: &View, mut duties: Vec<Duty>) -> Result<(), String> {
        duties.sort_unstable();
        duties.dedup();
        let mut opened = BTreeMap::new();
        for (spy @ Spy { who, reset }, epoch) in duties {
            let known = opened.entry(spy).or_insert_with(|| spy.opens(cast, world));
            let mut later = world.0.iter().filter(|it| it.seen.contains(&epoch.entry()));
            match (known.contains(epoch.as_bytes()), reset) {
                (false, None) => self.tally.kept_from_the_excluded += 1,
                (false, Some(_)) => self.tally.kept_from_thieves += 1,
                (true, None) if later.any(|it| it.excepted.contains(&who)) => {
                    self.tally.excepted += 1;
                }
                (true, None) => {
                    return Err(format!("promise 2: device {who} reads on after its exclusion"));
                }
                (true, Some(_)) => {
                    return Err(format!(
                        "promise 6: a thief reads on after device {who} has reset"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Counts what a repair has written.
    fn note(&mut self, entry: &Entry, view: &View) {
        match entry.body() {
            Body::DeviceKey(_) => self.tally.owed_resets += 1,
            Body::ReAddByKey(readd) => {
                let trees = view.entries().filter(|it| matches!(it.body(), Body::TreeNodes(_)));
                let lists_a_node =
                    trees.map(Entry::id).any(|id| readd.sealing.sources.contains(&id));
                self.tally.sealed_to_nodes += usize::from(lists_a_node);
            }
            _ => {}
        }
    }
}

impl Spy {
    fn opens(self, cast: &Cast, world: &View) -> Vec<[u8; 32]> {
        let own = world.0.iter().filter(|it| it.author == self.who && is_reset(&it.entry));
        let had = own.filter(|it| {
            self.reset.is_none_or(|reset| it.entry.id() != reset && !it.seen.contains(&reset))
        });
        let keys = had.flat_map(|it| public_keys(&it.entry)).chain([cast.ids[self.who]]);
        open_all(world, keys.map(|key| *key.as_bytes()).collect())
    }
}

/// Who must not read what the replica's device would now publish.
fn duties(cast: &Cast, replica: &Replica) -> Vec<Duty> {
    let Replica { view, group, keyrings, .. } = replica;
    let Some(epoch) = keyrings[0].1.writing_epoch(group) else { return Vec::new() };
    let is_out =
        |&who: &Who| !group.is_member(&cast.ids[who]) && cast.has_exclusion(replica, who, true);
    let excluded = (0..cast.ids.len()).filter(is_out).map(|who| Spy { who, reset: None });
    let resets = view.0.iter().filter(|it| is_reset(&it.entry));
    let thieves = resets.map(|it| Spy { who: it.author, reset: Some(it.entry.id()) });
    let is_asked = |spy: &Spy| cast.bounds.promises.contains(&spy.reset.map_or(2, |_| 6));
    excluded.chain(thieves).filter(is_asked).map(|spy| (spy, epoch)).collect()
}

fn is_reset(entry: &Entry) -> bool {
    matches!(entry.body(), Body::DeviceKey(published) if published.reset)
}
