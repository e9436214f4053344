//! Pieces of help text that several commands share.

pub(super) const GROUP: &str = "A group's name or id, or an unambiguous prefix of either";
pub(super) const WHO: &str = "An id, a card, or a contact's name";
pub(super) const NO_SYNC: &str =
    "Do not first sync, for up to 3 s, with the members and replicas that this node can reach";
pub(super) const QR: &str = "Also draw the token as a QR code";
pub(super) const WAIT_CONFIRMED: &str =
    "Wait up to D for other peers to hold it, and exit 1 if they do not";

/// The example that ends a command's help.
pub(super) fn example(arguments: &str) -> String {
    format!("Example:\n  kinlog {arguments}")
}
