//! Pieces of help text that several commands share.

pub(super) const GROUP: &str = "A group's name or id, or an unambiguous prefix of either";
pub(super) const WHO: &str = "An id, or a contact's name";

/// The example that ends a command's help.
pub(super) fn example(arguments: &str) -> String {
    format!("Example:\n  kinlog {arguments}")
}
