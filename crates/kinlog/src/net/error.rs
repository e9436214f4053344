//! Why a peer was not reached, or is no longer.

use std::fmt;

use kinlog_core::IdentityId;
use kinlog_core::sync::{CloseReason, Ending};

/// A peer could not be reached, or the link to it has ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct LinkError {
    peer: Option<IdentityId>,
    kind: LinkErrorKind,
    reason: String,
    attempts: u32,
}

/// What can be done about a [`LinkError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum LinkErrorKind {
    /// Nothing answered. The peer may be off, or the address wrong.
    Unreachable,
    /// Whoever answered did not prove to be the identity that was expected.
    WrongIdentity,
    /// The two speak different versions of the protocol, and one must be upgraded.
    Version,
    /// One side is at a limit, or the other went past one.
    Limit,
    /// The link broke, fell silent or was closed. Trying again may work.
    Lost,
}

impl LinkError {
    /// The class of the failure.
    pub fn kind(&self) -> LinkErrorKind {
        self.kind
    }

    /// The peer, unless the failure came before its identity was known.
    pub fn peer(&self) -> Option<IdentityId> {
        self.peer
    }

    /// How many attempts in a row had failed when this was reported.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    #[doc(hidden)]
    pub fn new(peer: Option<IdentityId>, kind: LinkErrorKind, reason: impl ToString) -> Self {
        // Some reasons quote the other side.
        let reason = reason.to_string().replace(|c: char| !c.is_ascii_graphic(), " ");
        Self { peer, kind, reason, attempts: 1 }
    }

    pub(crate) fn ended(peer: IdentityId, ending: Ending) -> Self {
        use CloseReason::{FrameTooLarge, Overloaded, TooManyLinks, TooManyWaiting, Version};
        let kind = match ending {
            Ending::Ours(farewell) | Ending::Theirs(farewell) => match farewell {
                Version(..) => LinkErrorKind::Version,
                TooManyLinks | FrameTooLarge | TooManyWaiting | Overloaded => LinkErrorKind::Limit,
                _ => LinkErrorKind::Lost,
            },
            _ => LinkErrorKind::Lost,
        };
        Self::new(Some(peer), kind, ending)
    }

    pub(crate) fn after(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// Whether the peer is there, and says no.
    pub(crate) fn is_refusal(&self) -> bool {
        !matches!(self.kind, LinkErrorKind::Unreachable | LinkErrorKind::Lost)
    }
}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peer = self.peer.map_or("the peer".to_owned(), |peer| peer.to_string());
        let Self { reason, attempts, .. } = self;
        if *attempts > 1 {
            write!(f, "after {attempts} attempts, ")?;
        }
        match self.kind {
            LinkErrorKind::Unreachable => write!(
                f,
                "cannot reach {peer} ({reason}): check its address, and that it is running"
            ),
            LinkErrorKind::WrongIdentity => write!(
                f,
                "whoever answered did not prove to be {peer} ({reason}): check the address"
            ),
            _ => write!(f, "no link to {peer}, because {reason}"),
        }
    }
}
