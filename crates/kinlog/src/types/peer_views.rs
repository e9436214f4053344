//! What a node can tell of its peers and invitations.

use std::time::SystemTime;

use kinlog_core::invitation::TokenRefusal;
use kinlog_core::sync::{PeerState, RefusalReason};
use kinlog_core::{GroupId, IdentityId, InvitationId, Role};

use super::address::Address;
use super::link_error::LinkError;

/// A peer that is linked or being dialled, whatever groups it shares.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Connection {
    /// Who it is.
    pub peer: IdentityId,
    /// Catching up while any shared group is, and refused only if every one is.
    pub state: PeerState,
    /// Where this node dials it, unless only the peer dials.
    pub address: Option<Address>,
    /// All its addresses that are known: those that were given, that it has shared, and that it has
    /// announced on the local network.
    pub addresses: Vec<Address>,
    /// When it was last heard.
    pub last_seen: Option<SystemTime>,
    /// Why there is no link, if this node dials it and there is none.
    pub failure: Option<LinkError>,
}

/// A peer of one group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// Who it is.
    pub id: IdentityId,
    /// How things stand with it in this group.
    pub state: PeerState,
    /// How many of this node's entries it has not acknowledged. It is unknown for a peer that refuses.
    pub lag: Option<u64>,
    /// When it was last heard.
    pub last_seen: Option<SystemTime>,
    /// Why the two do not exchange freely, or did not when they last met.
    pub refusal: Option<RefusalReason>,
    /// The same as `refusal`, under its earlier name.
    pub rebuff: Option<RefusalReason>,
}

/// What one exchange brought.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Synced {
    /// Who it was with.
    pub peer: IdentityId,
    /// How many entries were taken from it, in all groups. It may be too low if this node has failed.
    pub taken: u64,
}

/// An invitation to a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Invitation {
    /// The id by which it is revoked.
    pub id: InvitationId,
    /// When it runs out.
    pub expires: SystemTime,
    /// How many more identities it may admit.
    pub uses_left: u32,
    /// Why it admits nobody any more.
    pub ended: Option<TokenRefusal>,
    /// The device that made it.
    pub issuer: IdentityId,
    /// The role that it gives.
    pub role: Role,
    /// How many people it has admitted beyond its uses, through members who had not heard of each other's.
    pub overused_by: u32,
}

/// A group to which a peer has added this identity.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offer {
    /// The group.
    pub group: GroupId,
    /// The name that its founder gave it. It may hold any text.
    pub name: String,
    /// Who signed the entry that adds this identity.
    pub by: IdentityId,
    /// The peer that brought the news.
    pub from: IdentityId,
}

/// A change in connections, presence, offers or keys. None of these is stored, and none changes a roster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// The state of a [`Connection`] has changed.
    #[non_exhaustive]
    Connection {
        /// The peer.
        peer: IdentityId,
        /// Its new state.
        state: PeerState,
    },
    /// The state of a [`Peer`] in one group has changed.
    #[non_exhaustive]
    Group {
        /// The group.
        group: GroupId,
        /// The peer.
        peer: IdentityId,
        /// Its new state.
        state: PeerState,
    },
    /// A member has come online or gone offline, however many peers away it is.
    #[non_exhaustive]
    Presence {
        /// The group.
        group: GroupId,
        /// The member.
        who: IdentityId,
        /// Whether it is now online.
        online: bool,
    },
    /// There is a new [`Offer`].
    #[non_exhaustive]
    Offered {
        /// Its group.
        group: GroupId,
    },
    /// A peer has brought a key that this identity lacked, as when it joins. What
    /// [`Group::read_key`](crate::Group::read_key) refused is worth trying again.
    #[non_exhaustive]
    KeyArrived {
        /// Its group.
        group: GroupId,
    },
    /// The listener fell over 1,024 changes behind and missed some. It should query afresh.
    Missed,
    /// Another running copy of this identity, such as a restored backup or a stolen one, keeps replacing this
    /// device's key. The watcher waits ever longer before it replaces the key in turn, and nothing new can be
    /// read meanwhile. Stop the other copy or, if that cannot be done, remove the device.
    #[non_exhaustive]
    KeyContested {
        /// The group.
        group: GroupId,
    },
}
