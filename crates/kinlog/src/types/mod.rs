//! Plain values: errors, options, events and views. They know nothing of a running node, so every other
//! module can use them. The public types that do talk to a node are in `api`.

mod address;
mod cursor;
mod error;
mod event;
mod event_options;
mod fault;
mod group_views;
mod identity;
mod key;
mod link_error;
mod metrics;
mod options;
mod peer_views;
mod people;
mod phrase;
mod policy;
mod progress;
mod publish_options;
mod reasons;
mod replica_views;
mod reports;
mod retry;
mod settings;
mod token;

pub use address::Address;
pub(crate) use cursor::EventPosition;
pub use cursor::{Cursor, CursorError};
pub use error::{AccountError, BundleError, Error, StorageError, StorageErrorKind};
pub use event::{Confirmed, Event, EventKind, EventType};
pub use event_options::{Consumer, EventOptions};
pub(crate) use event_options::{EventFilter, EventStart};
pub use fault::Fault;
pub(crate) use group_views::display_time;
pub use group_views::{
    Contact, EntryInfo, Graph, GraphEntry, Member, Message, Page, Status, UnreadableMessage,
};
pub use identity::Identity;
pub use key::Key;
pub(crate) use link_error::LinkFailure;
#[cfg(feature = "quic")]
pub(crate) use link_error::ResolveError;
pub use link_error::{LinkError, LinkErrorKind};
pub use metrics::{Heights, Metrics};
pub(crate) use options::retention_of;
pub use options::{
    ExcludeOptions, ForgetOptions, GroupOptions, InviteOptions, JoinOptions, RemoveOptions,
};
pub use peer_views::{Change, Connection, Invitation, Offer, Peer, Synced};
pub use people::{Card, Device, Newcomer, Person};
pub use phrase::{Phrase, PhraseError};
pub use policy::Policy;
pub(crate) use progress::Reporter;
pub use progress::{Progress, Task};
pub use publish_options::PublishOptions;
#[cfg(feature = "quic")]
pub(crate) use reasons::ListenError;
pub(crate) use reasons::{ArgumentError, IdentityError, IdentityFile};
pub use replica_views::{Replica, Replicas, Stage, Trace};
pub use reports::{
    Added, BackedUp, Compacted, Excluded, Exported, Forgotten, Imported, Salvaged, Verified,
};
pub use retry::Retry;
pub(crate) use settings::{Quotas, Settings};
pub use token::{DeviceLinkToken, Token};
