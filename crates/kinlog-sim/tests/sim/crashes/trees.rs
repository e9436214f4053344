//! Every crash point of an exclusion and of a healing, in a group that has a tree.
//!
//! Each entry has one node, so the writer can die between any two. Whatever it leaves, one other member
//! must finish alone, with the nodes that are there. The writer must also be able to come back.

use std::collections::BTreeSet;
use std::io::Cursor;
use std::sync::Arc;

use kinlog::{Error, GroupOptions, HistoryPolicy, Node};
use kinlog_core::Entry;
use kinlog_core::entry::{Body, Kind};
use kinlog_sim::world::{VirtualDisk, World, could_read};

use super::images::Image;
use super::setup::{Phase, SURVIVOR, WRITER, export, id, seed};

const MEMBERS: u8 = 14;
/// They are far apart in the tree, so their exclusion needs several new nodes.
const TARGETS: [u8; 2] = [2, 11];

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Exclude,
    Heal,
}

/// The group before the call. The writer has healed once already, so it has a file `keys` to replace.
struct Before {
    call: Call,
    writer: VirtualDisk,
    heir: VirtualDisk,
    entries: usize,
    /// The secrets that must not open what is written after the call.
    barred: Vec<[u8; 32]>,
}

/// What a crash has left of the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Left {
    entries: usize,
    has_new_keys: bool,
}

#[test]
fn an_exclusion_is_finished_with_the_nodes_that_its_writer_left() {
    let (left, whole) = explore(Call::Exclude);
    assert_eq!(whole[..3], [Kind::EXCLUDE_MEMBER, Kind::EPOCH_INIT, Kind::TREE_NODES]);
    let each_prefix = (0..=whole.len()).map(|entries| Left { entries, has_new_keys: false });
    assert_eq!(left, each_prefix.collect());
}

#[test]
fn a_healing_is_finished_with_the_nodes_that_its_writer_left() {
    let (left, whole) = explore(Call::Heal);
    assert_eq!(whole[..3], [Kind::DEVICE_KEY, Kind::EPOCH_INIT, Kind::TREE_NODES]);
    // Only a crash before the reset can leave the old file.
    let each_prefix = (0..=whole.len()).map(|entries| Left { entries, has_new_keys: true });
    assert_eq!(left, each_prefix.chain([Left { entries: 0, has_new_keys: false }]).collect());
}

/// Returns all that crashes have left, and the kinds of the entries that the whole call writes.
fn explore(call: Call) -> (BTreeSet<Left>, Vec<Kind>) {
    let before = Before::new(call);
    let whole = before.crash_at(usize::MAX).entries().unwrap().split_off(before.entries);
    assert!(count(&whole, Kind::TREE_NODES) > 1, "a crash must be able to leave half a tree");
    let (mut images, mut seen) = (Vec::new(), BTreeSet::new());
    for operation in 0.. {
        let crashed = before.crash_at(operation);
        for (what, image) in Image::all_of(&crashed) {
            let disk = image.disk().with_keys(crashed.keys());
            if images.contains(&(image.clone(), crashed.keys())) {
                continue;
            }
            images.push((image, crashed.keys()));
            let entries = VirtualDisk::holding(disk.written()).entries().unwrap().len();
            let has_new_keys = crashed.keys() != before.writer.keys();
            let left = Left { entries: entries - before.entries, has_new_keys };
            if seen.insert(left) {
                println!("the call dies at operation {operation}, leaving {what}: {left:?}");
                before.finish(disk, left, count(&whole, Kind::TREE_NODES));
            }
        }
        if !crashed.is_dead() {
            break;
        }
    }
    (seen, whole.iter().map(|entry| entry.header().kind).collect())
}

impl Before {
    fn new(call: Call) -> Self {
        let before = World::run(Phase::SetUp as u64, async |world| {
            let writer = start(world, WRITER, VirtualDisk::default()).await?;
            let heir = start(world, SURVIVOR, VirtualDisk::default()).await?;
            let options = GroupOptions::new().history(HistoryPolicy::FromJoin);
            let group = writer.create_group_with("club", options).await?;
            group.heal().await?;
            group.add((1..MEMBERS).map(id)).await?;
            group.publish("before").await?;
            heir.import(Cursor::new(export(&group).await?)).await?;
            let barred = match call {
                Call::Exclude => TARGETS.map(seed).into(),
                Call::Heal => world.machines[0].every_secret(),
            };
            let [writer, heir] = [0, 1].map(|at| world.machines[at].disk.copy());
            let entries = writer.entries().unwrap().len();
            Ok::<_, Error>(Self { call, writer, heir, entries, barred })
        });
        before.expect("the setup has no faults")
    }

    /// Makes the call. The writer dies at this disk operation, if it gets that far.
    fn crash_at(&self, operation: usize) -> VirtualDisk {
        let disk = self.writer.copy();
        let outcome = World::run(Phase::Call as u64, async |world| {
            let group = start(world, WRITER, disk.clone()).await?.groups().await?.remove(0);
            disk.die_at_operation(operation);
            match self.call {
                Call::Exclude => group.exclude(TARGETS.map(id)).await,
                Call::Heal => group.heal().await,
            }
        });
        assert!(outcome.is_ok() || disk.is_dead(), "{outcome:?}");
        disk
    }

    /// Has the heir finish alone, and then the writer, which has heard nothing from the heir.
    fn finish(&self, disk: VirtualDisk, left: Left, whole_nodes: usize) {
        let ended = World::run(Phase::Ending as u64, async |world| {
            let writer = start(world, WRITER, disk).await?.groups().await?.remove(0);
            let heir = start(world, SURVIVOR, self.heir.copy()).await?;
            heir.import(Cursor::new(export(&writer).await?)).await?;
            for (at, group) in [(1, heir.group(writer.id()).await?), (0, writer)] {
                group.repair().await?;
                assert!(group.status().await?.settled);
                group.publish("after").await?;
                assert_eq!(world.texts(at, group.id()).await, ["before", "after"]);
                let entries = world.machines[at].disk.entries().unwrap();
                self.check_nodes(&entries[self.entries..], left, whole_nodes);
                self.check_readers(entries, left, world.machines[0].every_secret());
            }
            Ok::<_, Error>(())
        });
        ended.expect("the ending has no faults");
    }

    /// Checks that no work was done twice: there is one reset at most, and every node is used.
    fn check_nodes(&self, new: &[Entry], left: Left, whole_nodes: usize) {
        let is_begun = usize::from(left.entries > 0);
        let resets = is_begun * usize::from(self.call == Call::Heal);
        assert_eq!(count(new, Kind::DEVICE_KEY), resets);
        // The heir must replace an epoch whose key the writer has not handed to it.
        assert!((is_begun..=2 * is_begun).contains(&count(new, Kind::EPOCH_INIT)));
        assert!(count(new, Kind::TREE_NODES) <= whole_nodes + 1);
        let named = BTreeSet::from_iter(new.iter().flat_map(|entry| match entry.body() {
            Body::TreeNodes(nodes) => nodes.sealing.sources.clone(),
            Body::ReAddByKey(readd) => readd.sealing.sources.clone(),
            _ => Vec::new(),
        }));
        let mut nodes = new.iter().filter(|entry| entry.header().kind == Kind::TREE_NODES);
        assert!(nodes.all(|entry| named.contains(&entry.id())), "a node was left unused");
    }

    /// Checks that every member can read the last message, and that the barred secrets cannot.
    fn check_readers(&self, entries: Vec<Entry>, left: Left, writers_secrets: Vec<[u8; 32]>) {
        let entries = Vec::from_iter(entries.into_iter().map(Arc::new));
        let reads = |secrets: &[[u8; 32]], text: &[u8]| {
            could_read(secrets, &entries).iter().any(|body| body == text)
        };
        assert!(reads(&self.barred, b"before") && reads(&writers_secrets, b"after"));
        assert_eq!(reads(&self.barred, b"after"), left.entries == 0);
        let mut others = (1..MEMBERS).filter(|member| !TARGETS.contains(member));
        assert!(others.all(|member| reads(&[seed(member)], b"after")));
    }
}

async fn start(world: &mut World, who: u8, disk: VirtualDisk) -> Result<Node, Error> {
    let settings = Node::builder("").watcher(false).auto_dial(false);
    let at = world.start_on(disk, seed(who), settings).await?;
    world.machines[at].set_readd_size(2);
    world.machines[at].set_fan_out(2);
    Ok(world.node(at).clone())
}

fn count(entries: &[Entry], kind: Kind) -> usize {
    entries.iter().filter(|entry| entry.header().kind == kind).count()
}
