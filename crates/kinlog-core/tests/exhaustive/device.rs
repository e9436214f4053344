//! Runs the real core on a view, and makes calls as a node does.

use std::collections::BTreeMap;
use std::rc::Rc;

use kinlog_core::crypto::{Identity, Secrets};
use kinlog_core::entry::{Body, HistoryPolicy, Tip};
use kinlog_core::{
    Announced, Author, BranchNo, Command, DeviceIndex, Entry, Format, Founding, Group, IdentityId,
    IndexError, Keyring, MessageIndex, Plan, Proposal, Refusal, Shape,
};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::bounds::{Bounds, Call, Who};
use crate::eavesdropper;
use crate::view::{View, Written, dependencies};

/// A call that takes more of the planner's steps than this is taken never to end.
const MOST_STEPS: usize = 20;

/// A device before or after it has restored its backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Device {
    pub(crate) who: Who,
    pub(crate) is_restored: bool,
}

/// All devices, with their secrets.
pub(crate) struct Cast<'a> {
    pub(crate) bounds: &'a Bounds,
    pub(crate) ids: Vec<IdentityId>,
    /// Each has the keys that it has made in any state. It only ever looks for those in its view.
    secrets: Vec<[Secrets; 2]>,
}

/// What the core makes of some entries, in one order.
pub(crate) struct Replica {
    pub(crate) view: View,
    pub(crate) group: Group,
    pub(crate) keyrings: Vec<(Device, Keyring)>,
    index: Index,
}

#[derive(Default)]
struct Index(BTreeMap<(DeviceIndex, Tip), BranchNo>);

impl<'a> Cast<'a> {
    pub(crate) fn new(bounds: &'a Bounds) -> Self {
        let identity = |who| Identity::from_seed(&hash(&[bounds.seed as u128, who as u128]));
        let secrets = |who| [(); 2].map(|()| Secrets::new(identity(who)));
        Self {
            bounds,
            ids: (0..bounds.devices).map(|who| identity(who).id()).collect(),
            secrets: (0..bounds.devices).map(secrets).collect(),
        }
    }

    /// A settled group of format 2, whose tree the founder has built.
    pub(crate) fn found(&mut self) -> View {
        let Bounds { history, admins, devices, newcomers, .. } = *self.bounds;
        let founder = Device { who: 0, is_restored: false };
        let founding = Founding::new(history, Format::V2);
        let create = self.compose(founder, 0, |author| author.create("kin", &founding));
        let (seen, excepted, locks) = Default::default();
        let create = Written { entry: create, author: 0, depth: 0, seen, excepted, locks };
        let mut replica = self.replay(&View(vec![Rc::new(create)]), &[founder]);
        let others = self.ids[admins..devices - newcomers].to_vec();
        self.begin(&mut replica, Command::add_admins(self.ids[1..admins].to_vec()));
        self.begin(&mut replica, Command::add(others));
        self.repair(&mut replica).expect("the founder settles its group");
        replica.view
    }

    /// Applies entries in order, and opens them for some devices.
    pub(crate) fn replay(&mut self, order: &View, devices: &[Device]) -> Replica {
        let mut replica = Replica {
            view: View::default(),
            group: Group::new(order.0[0].entry.group()),
            keyrings: devices.iter().map(|&device| (device, Keyring::default())).collect(),
            index: Index::default(),
        };
        order.0.iter().for_each(|written| self.apply(&mut replica, written.clone()));
        replica
    }

    pub(crate) fn apply(&mut self, replica: &mut Replica, written: Rc<Written>) {
        let entry = &written.entry;
        let applied = replica.group.apply(entry, &replica.index).expect("it is well formed");
        if let Some(place) = applied.place {
            replica.index.0.insert((place.author, entry.tip()), place.branch);
        }
        for (device, keyring) in &mut replica.keyrings {
            keyring.handle_entry(&replica.group, entry, self.secrets(*device));
        }
        replica.view.0.push(written);
    }

    /// Has the replica's one device make a call to its end. One that is refused writes nothing.
    pub(crate) fn call(&mut self, replica: &mut Replica, call: Call) -> Result<(), String> {
        let one = |who: Who| vec![self.ids[who]];
        let command = match call {
            Call::Add(who) => Command::add(one(who)),
            Call::Exclude(who) => Command::exclude(one(who)),
            Call::Demote(who) => Command::demote(one(who)),
            Call::Leave => Command::Leave,
            Call::Rotate => Command::Rotate,
            Call::Heal => Command::Heal,
            Call::Publish => return self.publish(replica),
            Call::Repair | Call::Restore => return self.repair(replica),
        };
        // A command with no entry of its own is the same as `repair`.
        if self.begin(replica, command) { self.repair(replica) } else { Ok(()) }
    }

    pub(crate) fn repair(&mut self, replica: &mut Replica) -> Result<(), String> {
        let who = replica.keyrings[0].0.who;
        let (me, shape) = (self.ids[who], Shape::default().with_fan_out(self.bounds.fan_out));
        let mut plan = Plan::default();
        for _ in 0..MOST_STEPS {
            let Some(step) = plan.next_step(&replica.group, &replica.keyrings[0].1, me) else {
                return Ok(());
            };
            for proposal in step.proposals(&replica.group, me, shape) {
                self.write(replica, |author, group, keys| author.write(group, keys, proposal));
            }
        }
        Err(format!("promise 3: the planner of device {who} does not run out of steps"))
    }

    /// Whether a group holds an exclusion of a device that stands or, with `false`, one that is void.
    pub(crate) fn has_exclusion(&self, replica: &Replica, who: Who, stands: bool) -> bool {
        replica.view.entries().any(|entry| {
            matches!(entry.body(), Body::ExcludeMember(list) if list[0].identity == self.ids[who])
                && replica.group.stands(&entry.id()) == Some(stands)
        })
    }

    /// Writes a command's own entry, and says whether it has one.
    fn begin(&mut self, replica: &mut Replica, command: Command) -> bool {
        let (device, keyring) = &replica.keyrings[0];
        let me = self.ids[device.who];
        let Ok(Some(proposal)) = command.proposal(&replica.group, me, &Announced::new()) else {
            return false;
        };
        if matches!(proposal, Proposal::EpochInit) && keyring.needs_reset(&replica.group, me) {
            self.write(replica, |author, group, keys| author.write(group, keys, Proposal::Reset));
        }
        self.write(replica, |author, group, keys| author.write(group, keys, proposal));
        true
    }

    fn publish(&mut self, replica: &mut Replica) -> Result<(), String> {
        let choose = |replica: &Replica| replica.keyrings[0].1.writing_epoch(&replica.group);
        if choose(replica).is_none() {
            self.repair(replica)?;
        }
        let epoch = choose(replica).ok_or("promise 3: a repair leaves no epoch to write in")?;
        self.write(replica, |author, group, keys| author.publish(group, keys, epoch, &[b"hello"]));
        Ok(())
    }

    fn write(
        &mut self,
        replica: &mut Replica,
        compose: impl FnOnce(&mut Author, &Group, &Keyring) -> Result<Entry, Refusal>,
    ) {
        let Replica { view, group, keyrings, .. } = &*replica;
        let (device, keyring) = &keyrings[0];
        let past = view.fingerprint(view.whole());
        let entry = self.compose(*device, past, |author| compose(author, group, keyring));
        let is_shared = self.bounds.history == HistoryPolicy::Shared;
        let is_excepted = |&who: &Who| {
            group.is_member(&self.ids[who])
                && (self.has_exclusion(replica, who, false)
                    || (is_shared && self.has_exclusion(replica, who, true)))
        };
        let excepted = (0..self.ids.len()).filter(is_excepted).collect();
        let parents = view.0.iter().filter(|it| dependencies(&entry).any(|id| id == it.entry.id()));
        let secrets = &mut self.secrets[device.who][usize::from(device.is_restored)];
        let written = Written {
            author: device.who,
            depth: 1 + parents.map(|parent| parent.depth).max().unwrap_or(0),
            seen: view.entries().map(Entry::id).collect(),
            excepted,
            locks: eavesdropper::locks(&entry, view, &self.ids, secrets),
            entry,
        };
        self.apply(replica, Rc::new(written));
    }

    /// The randomness depends only on the author and what it holds, so paths that meet give one state.
    fn compose(
        &mut self,
        device: Device,
        past: u128,
        compose: impl FnOnce(&mut Author) -> Result<Entry, Refusal>,
    ) -> Entry {
        let seed = [self.bounds.seed as u128, device.who as u128, device.is_restored.into(), past];
        let rng = &mut ChaCha8Rng::from_seed(hash(&seed));
        compose(&mut Author { secrets: self.secrets(device), rng, time: 0 }).expect("it may write")
    }

    fn secrets(&mut self, device: Device) -> &mut Secrets {
        &mut self.secrets[device.who][usize::from(device.is_restored)]
    }
}

impl Replica {
    pub(crate) fn shows(&self, message: &Entry) -> bool {
        let place = self.group.find_message(&message.header().author, message.tip(), &self.index);
        self.group.shows(message, place.unwrap().map(|place| place.branch))
    }
}

impl MessageIndex for Index {
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError> {
        Ok(self.0.get(&(author, entry)).copied())
    }
}

fn hash(numbers: &[u128]) -> [u8; 32] {
    blake3::hash(&Vec::from_iter(numbers.iter().flat_map(|it| it.to_le_bytes()))).into()
}
