//! The boot id of Windows, which publishes no random one of its own.
//!
//! The first process to ask puts a random id in a volatile registry key of its user. Such a key is only ever in
//! memory (`REG_OPTION_VOLATILE`), so it goes whenever the cache of unwritten files does. It also goes when
//! the user logs off, and two processes may race to set it. Either only costs a rebuild.

use windows_registry::{CURRENT_USER, Key};
use windows_sys::Win32::Foundation::ERROR_CHILD_MUST_BE_VOLATILE;

const KEY: &str = r"Software\kinlog-boot";
const VALUE: &str = "id";
const PROBE: &str = "probe";

/// A text that changes whenever the machine restarts, unless the registry cannot keep one.
pub(crate) fn boot_id() -> Option<String> {
    id_in(KEY)
}

fn id_in(path: &str) -> Option<String> {
    let key = CURRENT_USER.options().read().write().create().volatile().open(path).ok();
    let key = key.filter(is_volatile)?;
    key.get_string(VALUE).ok().or_else(|| {
        let id = format!("{:032x}", rand::random::<u128>());
        key.set_string(VALUE, &id).ok().map(|()| id)
    })
}

/// A key that already existed may be a lasting one, as after an import of the registry. Only a volatile key
/// refuses a lasting subkey.
fn is_volatile(key: &Key) -> bool {
    key.create(PROBE)
        .is_err_and(|error| super::is_any(&error.into(), &[ERROR_CHILD_MUST_BE_VOLATILE]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_would_outlive_a_restart_gives_no_id() {
        let path = format!(r"Software\kinlog-test-{}", rand::random::<u64>());
        CURRENT_USER.create(&path).unwrap().set_string(VALUE, "an earlier boot").unwrap();
        let id = id_in(&path);
        CURRENT_USER.remove_tree(&path).unwrap();
        assert_eq!(id, None);
    }
}
