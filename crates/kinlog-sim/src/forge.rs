//! Entries and bundles that an honest node never writes, signed with a machine's own secret key.
//!
//! A node has no switch that makes it misbehave, so the simulator does the misbehaving for it. For
//! `a rotate garble b`, it makes the call on a copy of `a`, which writes an `epoch-init` and a
//! `re-add`. It flips a bit in the key that the `re-add` seals for `b`, signs that entry again, and
//! has the real `a` import the two. To every peer, `a` has then written a key that `b` cannot open.
//! The secrets of tree nodes are damaged in the same way.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::sync::Arc;

use kinlog::{Error, ExportOptions, Group, GroupId, IdentityId, seams};
use kinlog_core::crypto::{Identity, Purpose};
use kinlog_core::entry::{Body, Kind, SealedKey, Sealing};
use kinlog_core::{Entry, EntryId, UnverifiedEntry};

use crate::call::GroupCall;
use crate::machine::Machine;

/// The length of the magic bytes and the version with which a bundle starts.
const BUNDLE_PREFIX_LEN: usize = 16;

/// Which copies of secrets a machine damages.
#[derive(Clone, Copy)]
pub(crate) enum Damage {
    /// Those that are sealed to any key of this device.
    For(IdentityId),
    /// Those that are sealed to a node which this device is under, and the writer is not. A writer that
    /// was under it would reject its own work for ever.
    Above(IdentityId),
}

/// Gives a machine the entries of `call` up to the last one with a copy to damage, with those copies
/// damaged. Returns the call that the real node must make to write the rest.
///
/// Damaging an entry changes its id, on which all later entries depend. So the copy's entries after
/// a damaged one are thrown away, and a new copy goes on from there.
pub(crate) async fn garble_keys(
    machine: &mut Machine,
    group: &Group,
    call: GroupCall,
    damage: Damage,
) -> Result<GroupCall, Error> {
    let identity = machine.identity();
    let mut has_begun = false;
    loop {
        let rest = if has_begun { &GroupCall::Repair } else { &call };
        let (held, mut entries) = dry_run(machine, group.id(), rest).await?;
        let damaged = |(at, entry)| Some((at, held.with_damage(entry, damage, &identity)?));
        let Some((at, damaged)) = entries.iter().enumerate().find_map(damaged) else { break };
        entries.truncate(at);
        entries.push(damaged);
        // The secret of the copy's reset is only on the copy, so the real node must write its own.
        let reset = entries.iter().position(|entry| entry.header().kind == Kind::DEVICE_KEY);
        entries.truncate(reset.unwrap_or(entries.len()));

        let (exported, _) = group.export(Vec::new(), ExportOptions::new()).await?;
        // A call writes each entry in its own batch, and so a crash can come between any two. One
        // import for each entry does the same.
        for entry in &entries {
            let bundle = Bundle { entries: vec![entry.bytes()], ..Bundle::parse(&exported) };
            if machine.node.import(Cursor::new(bundle.sign(&identity))).await?.taken == 0 {
                // The node has learnt something since it was copied, such as its own exclusion.
                return Ok(if has_begun && !call.publishes() { GroupCall::Repair } else { call });
            }
        }
        if reset.is_some() {
            seams::write_reset(&machine.node, group.id()).await?;
        }
        has_begun = true;
    }
    // `publish` writes its message after any repair. Every other call writes its own entry first.
    if has_begun && call.publishes() {
        group.repair().await?;
    }
    Ok(if has_begun && !call.publishes() { GroupCall::Repair } else { call })
}

/// Removes the message entries from a bundle, and signs it again. It still announces their tips.
pub(crate) fn without_messages(bundle: &[u8], exporter: &Identity) -> Vec<u8> {
    let mut bundle = Bundle::parse(bundle);
    bundle.entries.retain(|bytes| {
        let entry = UnverifiedEntry::decode(bytes.to_vec());
        !entry.expect("a node exports only well-formed entries").assume_verified().is_message()
    });
    bundle.sign(exporter)
}

/// Makes a call on a copy of the machine. Returns all that the copy then holds, and what it has written.
async fn dry_run(
    machine: &mut Machine,
    group: GroupId,
    call: &GroupCall,
) -> Result<(Sources, Vec<Entry>), Error> {
    let (copy, disk) = machine.isolated_copy().await?;
    let before = disk.durable_entries(0).len();
    match call.make(&copy.group(group).await?).await {
        // A refused call writes nothing, and the real node gives its own answer afterwards.
        Ok(_) | Err(Error::Refused(_)) => {}
        Err(error) => return Err(error),
    }
    let all = disk.durable_entries(0);
    let written = all[before..].iter().map(|entry| Entry::clone(entry)).collect();
    Ok((Sources(all.into_iter().map(|entry| (entry.id(), entry)).collect()), written))
}

/// The entries by which a node's own entries name keys.
struct Sources(BTreeMap<EntryId, Arc<Entry>>);

impl Sources {
    /// If `entry` has any copies to damage, returns it with those damaged.
    fn with_damage(&self, entry: &Entry, damage: Damage, author: &Identity) -> Option<Entry> {
        let is_chosen = |sealing: &Sealing, sealed: &SealedKey| {
            let (source, index) = self.named(entry, sealing, sealed);
            let is_node = source.header().kind == Kind::TREE_NODES;
            let reaches = |device| self.reaches(source, index, device);
            match damage {
                Damage::For(victim) => !is_node && reaches(victim),
                Damage::Above(victim) => is_node && reaches(victim) && !reaches(author.id()),
            }
        };
        let mut body = entry.body().clone();
        let copies = match (&mut body, damage) {
            (Body::ReAdd(readd), Damage::For(victim)) => {
                let copies = readd.keys.iter_mut().filter(|(to, _)| *to == victim);
                copies.map(|(_, copy)| copy).collect()
            }
            (Body::ReAddByKey(readd), _) => {
                let copies = readd.keys.iter_mut().filter(|it| is_chosen(&readd.sealing, it));
                copies.map(|it| &mut it.2).collect()
            }
            (Body::TreeNodes(tree), _) => {
                let copies = tree.nodes.iter_mut().flat_map(|(_, copies)| copies);
                copies.filter(|it| is_chosen(&tree.sealing, it)).map(|it| &mut it.2).collect()
            }
            _ => Vec::new(),
        };
        copies.into_iter().for_each(|copy| copy.1[0] ^= 1);
        let sign = || Entry::sign(entry.header().clone(), body.clone(), author);
        let signed = (body != *entry.body()).then(sign)?;
        Some(signed.expect("a flipped bit in a sealed key leaves the entry well formed"))
    }

    /// The entry and the index that name the recipient of a copy in `entry`.
    fn named<'a>(
        &'a self,
        entry: &'a Entry,
        sealing: &Sealing,
        &SealedKey(source, index, _): &SealedKey,
    ) -> (&'a Entry, usize) {
        let source = (source as usize).checked_sub(1).map(|at| &*self.0[&sealing.sources[at]]);
        (source.unwrap_or(entry), index as usize)
    }

    /// Whether the key that has this name is a device's, or is a node that the device is under.
    fn reaches(&self, source: &Entry, index: usize, device: IdentityId) -> bool {
        match source.body() {
            Body::TreeNodes(tree) => tree.nodes[index].1.iter().any(|sealed| {
                let (source, index) = self.named(source, &tree.sealing, sealed);
                self.reaches(source, index, device)
            }),
            Body::Create(_) | Body::DeviceKey(_) => source.header().author == device,
            seats => seats.listed().get(index) == Some(&device),
        }
    }
}

/// The parts of a bundle that a node has exported.
struct Bundle<'a> {
    prefix: &'a [u8],
    /// The first frame, which names the group and the exporter, and announces the exporter's tips.
    opening: &'a [u8],
    entries: Vec<&'a [u8]>,
}

impl<'a> Bundle<'a> {
    fn parse(bytes: &'a [u8]) -> Self {
        let (prefix, mut rest) = bytes.split_at(BUNDLE_PREFIX_LEN);
        let mut frames = std::iter::from_fn(|| {
            let (length, after) = rest.split_first_chunk()?;
            let (frame, after) = after.split_at(u32::from_be_bytes(*length) as usize);
            rest = after;
            (!frame.is_empty()).then_some(frame)
        });
        let opening = frames.next().expect("every bundle has an opening");
        Self { prefix, opening, entries: frames.collect() }
    }

    fn sign(&self, exporter: &Identity) -> Vec<u8> {
        let mut bytes = self.prefix.to_vec();
        let end: &[u8] = &[];
        for frame in [&self.opening].into_iter().chain(&self.entries).chain([&end]) {
            bytes.extend((frame.len() as u32).to_be_bytes());
            bytes.extend_from_slice(frame);
        }
        bytes.extend(exporter.sign(Purpose::Bundle, blake3::hash(&bytes).as_bytes()).0);
        bytes
    }
}
