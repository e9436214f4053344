//! How a node's faults are described, and what to do about each.

use kinlog::Fault;

use crate::text::short;

/// The fault's name in JSON.
pub(super) fn name(fault: &Fault) -> &'static str {
    match fault {
        Fault::EntriesLost { .. } => "entries-lost",
        Fault::DiskFull { .. } => "disk-full",
        Fault::OverQuota { .. } => "over-quota",
        Fault::Storage(_) => "storage",
        Fault::KeyLost { .. } => "key-lost",
        Fault::ClockOff { .. } => "clock-off",
        _ => "other",
    }
}

pub(super) fn advice(fault: &Fault) -> &'static str {
    match fault {
        Fault::EntriesLost { .. } => {
            "One may be an exclusion, so this node writes nothing in the group. `kinlog sync` with a \
             member or a replica brings them back. If nobody has them, run `kinlog verify --accept-loss`."
        }
        Fault::DiskFull { .. } => "Free some space, and the node resumes by itself.",
        Fault::OverQuota { .. } => {
            "Entries of the group are being left out. Restart `kinlog watch` with a larger --group-quota \
             or, on a replica, a larger --quota. A replica can also evict a group with \
             `kinlog forget --force`."
        }
        Fault::KeyLost { .. } => {
            "The file `keys` is lost, damaged or older than the log. `kinlog repair` or `kinlog watch` \
             publishes a new key, and members then hand the group's keys over again. If you have not \
             restored a backup or lost that file, someone else is writing as this device: remove it."
        }
        Fault::ClockOff { .. } => {
            "Until the clocks agree, this node erases no key and removes no message, and what it writes \
             may expire at the wrong time. Set this machine's date or, if that is right, theirs."
        }
        Fault::Storage(error) if error.damaged_at().is_some() => "Run `kinlog verify --salvage`.",
        _ => "Check the disk, and then run `kinlog verify`.",
    }
}

/// A whole warning, for a fault that is not shown beside its group.
pub(super) fn warning(fault: &Fault) -> String {
    let group = fault.group().map(|id| format!("{}: ", short(id))).unwrap_or_default();
    format!("{group}{fault}. {}", advice(fault))
}
