//! The reasons behind `Error::InvalidArgument`, `Error::Identity` and `Error::Listen`.
//!
//! Those three variants were released holding a `String`, and programs match on them, so they keep it.
//! Inside the library each reason is a value, which becomes text only when it is turned into an `Error`.
//! No text here names a command or a flag: the command line adds its own advice.

use std::path::PathBuf;

use kinlog_core::IdentityId;

/// What is wrong with an argument.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ArgumentError {
    #[error("a name cannot be empty")]
    EmptyName,
    #[error("an address is ID@HOST:PORT, and this has no `@`")]
    AddressWithoutAt,
    #[error("an address starts with an identity's id, which starts with `kinid1`")]
    AddressWithoutId,
    #[error("the id in the address is mistyped or cut short: copy it again")]
    AddressIdMistyped,
    #[error("the limit on an address's HOST:PORT is {limit} bytes")]
    HostTooLong { limit: usize },
    #[error("a host is a name, an IPv4 address, or an IPv6 address in [brackets]")]
    BadHost,
    #[error("an address ends in HOST:PORT, with a port from 1 to 65535")]
    BadPort,
    #[error(
        "a URL in an address is SCHEME://PLACE, in letters, digits and `-._~:/[]%`, with its scheme in \
         lower case"
    )]
    BadUrl,
    #[error("that is this node's own address: give another's")]
    OwnAddress,
    #[error("confirmation needs at least one other peer")]
    ConfirmAfterZero,
    #[error("the monitor's period must be from 10 ms to a year")]
    MonitorPeriod,
    #[error("the low timeout must not exceed the high one, nor the high one a year")]
    WatcherTimeouts,
    #[error("a pool gives each replica one address")]
    ReplicaListedTwice,
    #[error("the number of copies must be from 1 to the size of the pool")]
    Copies,
    #[error("history is kept for between a minute and ten years")]
    Retention,
    #[error("an invitation needs at least one use, and some time")]
    EmptyInvitation,
    #[error("{0}")]
    Role(&'static str),
    #[error("this node made the invitation: hand it to the newcomer")]
    OwnInvitation,
    #[error("this reader has no consumer to ack for: name one in its options")]
    NoConsumer,
    #[error("the types of event are: {}", known.join(" "))]
    UnknownEventType { known: &'static [&'static str] },
    #[error("the earlier bundle is of another group: name one of this group")]
    InventoryOfOtherGroup,
    #[error("this is neither a bundle nor the file `log` of a node's folder: give one of those")]
    NotReplayable,
}

/// What is wrong with a node's secret key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum IdentityError {
    #[error("{} is missing: check the path, or put back a copy of it", .0.display())]
    Missing(PathBuf),
    #[error(
        "the folder's `identity` file is missing: put back a copy of it, unless the secret key is \
         kept elsewhere"
    )]
    MissingFromFolder,
    #[error("{0} is damaged, or is not a secret key (`kinsecret1...`): put back a copy of it")]
    Damaged(IdentityFile),
    #[error("the folder belongs to {owner}, not to {given}: use that identity, or another folder")]
    WrongOwner { owner: IdentityId, given: IdentityId },
    #[error(
        "the log belongs to {owner}, and the folder's `identity` file to {found}: put back the \
         right one"
    )]
    WrongFile { owner: IdentityId, found: IdentityId },
}

/// The file that a secret key was read from.
#[derive(Debug, thiserror::Error)]
pub(crate) enum IdentityFile {
    #[error("the folder's `identity` file")]
    InFolder,
    #[error("{}", .0.display())]
    Named(PathBuf),
}

/// The node cannot listen at a `HOST:PORT`.
#[cfg(feature = "quic")]
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {host} ({source}): give a HOST:PORT of this machine that is free")]
pub(crate) struct ListenError {
    pub(crate) host: String,
    pub(crate) source: std::io::Error,
}
