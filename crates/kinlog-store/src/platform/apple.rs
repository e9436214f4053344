//! The boot id of macOS and iOS, which have no `/proc`.

use sysctl::{Ctl, CtlType, CtlValue, Sysctl};

/// The start of 2025, in seconds since 1970.
const PLAUSIBLE_SINCE: i64 = 1_735_689_600;

/// A text that changes whenever the machine restarts. A sandbox may hide either source.
pub(crate) fn boot_id() -> Option<String> {
    session_uuid().or_else(boot_time)
}

fn session_uuid() -> Option<String> {
    let uuid = read("kern.bootsessionuuid", CtlType::String)?.into_string().ok()?;
    Some(uuid).filter(|uuid| !uuid.is_empty())
}

/// The time of the boot, to the microsecond. It also changes when the clock is set, which only costs a
/// rebuild. A clock that has lost its power starts from the same early time at each boot, so that is refused.
fn boot_time() -> Option<String> {
    let timeval = read("kern.boottime", CtlType::Struct)?.into_struct().ok()?;
    let (seconds, rest) = timeval.split_first_chunk()?;
    let (seconds, micros) =
        (i64::from_ne_bytes(*seconds), i32::from_ne_bytes(*rest.first_chunk()?));
    (seconds >= PLAUSIBLE_SINCE).then(|| format!("{seconds}.{micros:06}"))
}

/// The type is stated, so that this is a plain `sysctlbyname`, with no look-up for a sandbox to refuse.
fn read(name: &str, kind: CtlType) -> Option<CtlValue> {
    Ctl::Name(name.to_owned(), kind, String::new()).value().ok()
}
