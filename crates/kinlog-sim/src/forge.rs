//! Entries and bundles that an honest node never writes, signed with a machine's own secret key.
//!
//! A node has no switch that makes it misbehave, so the simulator does the misbehaving for it. For
//! `a rotate garble b`, it makes the call on a copy of `a`, which writes an `epoch-init` and a
//! `re-add`. It flips a bit in the key that the `re-add` seals for `b`, signs that entry again, and
//! has the real `a` import the two. To every peer, `a` has then written a key that `b` cannot open.

use std::io::Cursor;

use kinlog::{Error, ExportOptions, Group, GroupId, IdentityId};
use kinlog_core::crypto::{Identity, Purpose};
use kinlog_core::entry::Body;
use kinlog_core::{Entry, UnverifiedEntry};

use crate::call::GroupCall;
use crate::machine::Machine;

/// The length of the magic bytes and the version with which a bundle starts.
const BUNDLE_PREFIX_LEN: usize = 16;

/// Gives a machine the entries of `call` up to the last `re-add` for `victim`, with the victim's keys
/// damaged. Returns the call that the real node must make to write the rest.
///
/// Damaging an entry changes its id, on which all later entries depend. So the copy's entries after
/// a damaged one are thrown away, and a new copy goes on from there.
pub(crate) async fn garble_keys(
    machine: &mut Machine,
    group: &Group,
    mut call: GroupCall,
    victim: IdentityId,
) -> Result<GroupCall, Error> {
    let identity = machine.identity();
    loop {
        let mut entries = dry_run(machine, group.id(), &call).await?;
        let damaged = |(at, entry)| Some((at, with_damaged_key(entry, victim, &identity)?));
        let Some((at, readd)) = entries.iter().enumerate().find_map(damaged) else {
            return Ok(call);
        };
        entries.truncate(at);
        entries.push(readd);

        let (exported, _) = group.export(Vec::new(), ExportOptions::new()).await?;
        // A call writes each entry in its own batch, and so a crash can come between any two. One
        // import for each entry does the same.
        for entry in &entries {
            let bundle = Bundle { entries: vec![entry.bytes()], ..Bundle::parse(&exported) };
            if machine.node.import(Cursor::new(bundle.sign(&identity))).await?.taken == 0 {
                // The node has learnt something since it was copied, such as its own exclusion.
                return Ok(call);
            }
        }
        // `publish` writes its message after any repair. Every other call writes its own entry first.
        if !matches!(call, GroupCall::Publish(_) | GroupCall::PublishAsAdmin(_)) {
            call = GroupCall::Repair;
        }
    }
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

/// Returns the entries that a call writes on a copy of the machine.
async fn dry_run(
    machine: &mut Machine,
    group: GroupId,
    call: &GroupCall,
) -> Result<Vec<Entry>, Error> {
    let (copy, disk) = machine.isolated_copy().await?;
    let before = disk.durable_entries(0).len();
    match call.make(&copy.group(group).await?).await {
        // A refused call writes nothing, and the real node gives its own answer afterwards.
        Ok(_) | Err(Error::Refused(_)) => {}
        Err(error) => return Err(error),
    }
    Ok(disk.durable_entries(before).iter().map(|entry| Entry::clone(entry)).collect())
}

/// If `entry` is a `re-add` with a key for `victim`, returns it with that key damaged.
fn with_damaged_key(entry: &Entry, victim: IdentityId, author: &Identity) -> Option<Entry> {
    let Body::ReAdd(mut readd) = entry.body().clone() else { return None };
    let (_, sealed) = readd.keys.iter_mut().find(|(recipient, _)| *recipient == victim)?;
    sealed.1[0] ^= 1;
    let signed = Entry::sign(entry.header().clone(), Body::ReAdd(readd), author);
    Some(signed.expect("one flipped bit in a sealed key leaves the entry well formed"))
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
