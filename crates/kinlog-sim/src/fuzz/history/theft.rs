//! Promise 7: all that is in a device's folder, and a recording of every entry, open no old message.
//!
//! A message of an epoch with the retention D and the period p must be out of a thief's reach once all of
//! these are true, both by the true time and by the device's clock:
//!
//! - Its header's time is more than D + 4p ago.
//! - For the last 2p the device has been running, with no restore, no change to its clock, and no report that
//!   its clock is off.
//! - For the last 2p it has held every entry that seals that epoch's key, or has known that it is out. A device
//!   that meets nobody cannot know that its key is in use, and keeps it in order to catch up.

use std::collections::BTreeSet;

use kinlog::seams::ENTRY_RECORD;
use kinlog_core::Entry;
use kinlog_core::entry::Kind;

use super::MINUTE;
use super::device::Device;
use super::messages::broken;
use super::rare::RareBranch;
use super::recording::{Recording, epoch_of, period_of, retention_of};
use super::run::Run;
use crate::eavesdropper::{Eavesdropper, Seed, secrets_anywhere_in};
use crate::fuzz::leaks::find_any;
use crate::fuzz::story::{MachineNo, name};
use crate::fuzz::{Broken, Outcome};

/// The time that a watcher may take to act.
const GRACE: u64 = 15 * MINUTE;

/// Copies a machine's folder, and checks what that opens.
pub(super) fn rob(run: &mut Run, who: MachineNo) -> Outcome {
    let mut thief = Eavesdropper::default();
    let secrets = loot(run, who)?;
    thief.learn_epoch_keys(&secrets);
    thief.learn(&secrets, &run.recording.entries);
    let device = &run.devices[who];
    let (now, reached) = (run.now().min(device.clock(run.now())), &mut run.reached);
    let has_tree = run.recording.has(Kind::TREE_NODES);
    for message in &run.recording.messages {
        let is_opened = thief.decrypted.contains_key(&message.id());
        // The thief is only as good as its reading of the folder, so it must open whatever the node does.
        if !is_opened && !device.is_off && message.message_ids().any(|id| device.shows(id)) {
            return Err(broken(run, "thief", who, "shows, though its thief cannot open,", message));
        }
        let Some(lifetime) = run.recording.lifetime(message) else { continue };
        let (retention, period) = (retention_of(lifetime), period_of(retention_of(lifetime)));
        let limit = message.header().time + retention + 4 * period + GRACE;
        let is_young = now < run.recording.expiry(message);
        reached.mark(RareBranch::YoungOpened, is_opened && is_young);
        if now <= limit {
            continue;
        }
        let steady = informed_since(&run.recording, device, message).max(device.steady_since);
        if device.is_off || now <= steady.saturating_add(2 * period + GRACE) {
            reached.mark(RareBranch::OldOpenedWhenAway, is_opened && !device.is_present());
        } else if is_opened {
            return Err(broken(run, "promise 7", who, "is robbed, and the thief opens", message));
        } else if device.arrived.contains_key(&message.id()) && who < run.setup.peers {
            reached.mark(RareBranch::OldKept, true);
            reached.mark(RareBranch::JustOldKept, now < limit + period);
            reached.mark(RareBranch::OldKeptWithTree, has_tree);
            reached.mark(RareBranch::OldKeptWhenOut, device.out_since.is_some());
        }
    }
    Ok(())
}

/// Every secret in a folder: the identity's, and whatever that decrypts in the key files, in the log's own
/// records and in the index. It fails if the log or the index has one in the clear.
fn loot(run: &Run, who: MachineNo) -> Result<Vec<Seed>, Broken> {
    let machine = &run.world.machines[who];
    let (disk, index) = (&machine.disk, machine.index_bytes());
    let in_the_clear = [disk.written(), disk.draft_bytes().unwrap_or_default(), index].concat();
    if find_any(&in_the_clear, machine.every_secret().iter().map(|it| &it[..])).is_some() {
        return Err(Broken::new("leak", format!("{} has a secret in its log or index", name(who))));
    }
    let records = disk.records().map_err(|error| Broken::new("error", error.to_string()))?;
    let local = records.into_iter().filter(|it| it.kind != ENTRY_RECORD).map(|it| it.data);
    let files = disk.all_key_files().into_iter().chain(local);
    let found = files.flat_map(|file| secrets_anywhere_in(machine.seed(), &file));
    Ok(Vec::from_iter(BTreeSet::from_iter(found.chain([*machine.seed()]))))
}

/// Since when a device has known all that it needs to about a message's epoch, or `u64::MAX`.
fn informed_since(recording: &Recording, device: &Device, message: &Entry) -> u64 {
    let ways = recording.ways_to(epoch_of(message)).into_iter();
    let held = ways.map(|id| device.arrived.get(&id).copied().unwrap_or(u64::MAX)).max();
    held.into_iter().chain(device.out_since).min().unwrap_or(u64::MAX)
}
