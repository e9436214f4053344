//! What the parts that send need of their link, for one burst of frames.

use super::catalog::Catalog;
use super::rounds::Rounds;
use super::sessions::Sessions;
use super::terms::Terms;
use super::wire::Wire;
use crate::addresses::AddressBook;
use crate::id::IdentityId;
use crate::sync::LinkId;
use crate::sync::context::Context;
use crate::sync::frame::Message;
use crate::sync::ranges::{Range, Scope};
use crate::sync::routing::Routing;
use crate::sync::session::Budget;

/// An entry of this many bytes is never sent in parts.
const TINY_ENTRY_BYTES: usize = 4 << 10;
/// One of this many goes whole if no more may be split, and so never waits for a larger one.
const SMALL_ENTRY_BYTES: usize = 16 << 10;

pub(super) struct Burst<'a> {
    pub(super) context: Context<'a>,
    pub(super) link: LinkId,
    pub(super) peer: IdentityId,
    pub(super) terms: Terms,
    pub(super) routing: &'a Routing,
    pub(super) book: &'a AddressBook,
    pub(super) wire: &'a mut Wire,
    pub(super) sessions: &'a mut Sessions,
    pub(super) rounds: &'a mut Rounds,
}

impl<'a> Burst<'a> {
    pub(super) fn catalog(&self) -> Catalog<'a, '_> {
        let Self { context, peer, .. } = *self;
        Catalog { context, peer, sessions: self.sessions, nonces: self.terms.nonces }
    }

    /// The bytes after which a frame ends, so that several are in flight at a time.
    pub(super) fn frame_bytes(&self) -> usize {
        (self.wire.window() / 4).max(1)
    }

    pub(super) fn budget(&self, may_split: bool) -> Budget {
        let whole = match self.terms.is_version_2() {
            true if may_split => TINY_ENTRY_BYTES.max(2 * self.frame_bytes()),
            true => SMALL_ENTRY_BYTES.max(2 * self.frame_bytes()),
            false => usize::MAX,
        };
        Budget { batch: self.frame_bytes(), whole, may_split }
    }

    pub(super) fn send_summary(&mut self, scope: Scope, range: Range) {
        let summary = self.catalog().summary(scope, range);
        self.wire.send(&Message::Summary(summary));
    }
}
