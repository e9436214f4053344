//! Why a peer was not reached, or is no longer.

use std::fmt;
use std::time::Duration;

use kinlog_core::IdentityId;
use kinlog_core::sync::{CloseReason, Ending};

/// A peer could not be reached, or the link to it has ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct LinkError {
    peer: Option<IdentityId>,
    failure: LinkFailure,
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

/// What exactly went wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LinkFailure {
    /// A transport's own account, which may quote the other side.
    #[error("{1}")]
    Transport(LinkErrorKind, String),
    #[error("kinlog was built without its `quic` feature")]
    NoTransport,
    #[error("it has no known address")]
    NoAddress,
    #[cfg(feature = "quic")]
    #[error("{0}")]
    Unresolved(ResolveError),
    #[error("no answer from {host} in {} s", waited.as_secs())]
    NoAnswer { host: String, waited: Duration },
    #[error("the handshake failed: {0}")]
    Handshake(String),
    #[error("the handshake failed: no answer in {} s", .0.as_secs())]
    HandshakeTimeout(Duration),
    #[error("the handshake failed: the other end has this same identity")]
    SameIdentity,
    #[error("{0}")]
    Ended(Ending),
    #[error("it has moved nothing for {} s", .0.as_secs())]
    Stalled(Duration),
    #[error("the link kept closing before the exchange was over")]
    ClosedDuringSync,
    #[error("it did not answer the invitation in {} s", .0.as_secs())]
    TokenUnanswered(Duration),
    #[error("the link kept closing before the invitation was answered")]
    ClosedDuringToken,
    #[error("it runs a release that knows only format 1: have it upgraded, or ask another peer")]
    OldRelease,
    #[error("the dialling was called off")]
    CalledOff,
}

/// Why a `HOST:PORT` gave no address. The fault lies with this machine or the text, and not with the peer.
#[cfg(feature = "quic")]
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ResolveError {
    #[error(
        "the lookup of the name {name} failed ({cause}): check the name, and this machine's DNS \
         servers"
    )]
    Lookup { name: String, cause: String },
    #[error(
        "this machine has no network interface {0} with an address: after the %, name the one \
         that is on the peer's network"
    )]
    UnknownInterface(String),
    #[error("it has no valid port")]
    NoPort,
}

impl LinkError {
    /// The class of the failure.
    pub fn kind(&self) -> LinkErrorKind {
        use CloseReason::{FrameTooLarge, Overloaded, TooManyLinks, TooManyWaiting, Version};
        match self.failure {
            LinkFailure::Transport(kind, _) => kind,
            LinkFailure::NoTransport | LinkFailure::NoAddress | LinkFailure::NoAnswer { .. } => {
                LinkErrorKind::Unreachable
            }
            #[cfg(feature = "quic")]
            LinkFailure::Unresolved(_) => LinkErrorKind::Unreachable,
            LinkFailure::Ended(Ending::Ours(reason) | Ending::Theirs(reason)) => match reason {
                Version(..) => LinkErrorKind::Version,
                TooManyLinks | FrameTooLarge | TooManyWaiting | Overloaded => LinkErrorKind::Limit,
                _ => LinkErrorKind::Lost,
            },
            LinkFailure::OldRelease => LinkErrorKind::Version,
            _ => LinkErrorKind::Lost,
        }
    }

    /// The peer, unless the failure came before its identity was known.
    pub fn peer(&self) -> Option<IdentityId> {
        self.peer
    }

    /// How many attempts in a row had failed when this was reported.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The failure of a [`Transport`](crate::Transport) to reach `peer`.
    ///
    /// `reason` becomes part of a sentence, so write a clause such as "it has another key". It may quote
    /// the other side, since all but printable ASCII is blanked out when the error is displayed.
    pub fn new(peer: Option<IdentityId>, kind: LinkErrorKind, reason: impl ToString) -> Self {
        Self::failed(peer, LinkFailure::Transport(kind, reason.to_string()))
    }

    pub(crate) fn failed(peer: Option<IdentityId>, failure: LinkFailure) -> Self {
        Self { peer, failure, attempts: 1 }
    }

    pub(crate) fn ended(peer: IdentityId, ending: Ending) -> Self {
        Self::failed(Some(peer), LinkFailure::Ended(ending))
    }

    /// Whether the link was closed only because there is another to the same peer.
    pub(crate) fn is_duplicate(&self) -> bool {
        use CloseReason::Duplicate;
        matches!(
            self.failure,
            LinkFailure::Ended(Ending::Ours(Duplicate) | Ending::Theirs(Duplicate))
        )
    }

    pub(crate) fn after(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// Whether the peer answered, and refused the link.
    pub(crate) fn is_refusal(&self) -> bool {
        !matches!(self.kind(), LinkErrorKind::Unreachable | LinkErrorKind::Lost)
    }
}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peer = self.peer.map_or("the peer".to_owned(), |peer| peer.to_string());
        // Some failures quote the other side, which must not be able to control a terminal.
        let reason = self.failure.to_string().replace(|c: char| !c.is_ascii_graphic(), " ");
        if self.attempts > 1 {
            write!(f, "after {} attempts, ", self.attempts)?;
        }
        match self.kind() {
            #[cfg(feature = "quic")]
            _ if matches!(self.failure, LinkFailure::Unresolved(_)) => {
                write!(f, "cannot dial {peer}, because {reason}")
            }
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
