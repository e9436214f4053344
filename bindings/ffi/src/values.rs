//! What calls return. Each is a copy, true of the moment at which it was made.

use std::time::SystemTime;

use kinlog::{Address, Cursor, EpochId, GroupId, IdentityId, InvitationId, MessageId};

use crate::scalars::{TimeSpan, count, each};

/// What a person may do in a group.
#[derive(Clone, Copy, uniffi::Enum)]
pub(crate) enum Role {
    /// It has left, has been excluded, or is a device that has been removed.
    Former,
    /// It can do all that a member can but publish.
    Reader,
    /// It can read and publish.
    Member,
    /// It can also change who is in the group.
    Admin,
}

impl From<kinlog::Role> for Role {
    fn from(role: kinlog::Role) -> Self {
        match role {
            kinlog::Role::Reader => Self::Reader,
            kinlog::Role::Member => Self::Member,
            kinlog::Role::Admin => Self::Admin,
            kinlog::Role::Former | _ => Self::Former,
        }
    }
}

impl From<Role> for kinlog::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Former => Self::Former,
            Role::Reader => Self::Reader,
            Role::Member => Self::Member,
            Role::Admin => Self::Admin,
        }
    }
}

/// How things stand with a peer.
#[derive(uniffi::Enum)]
pub(crate) enum PeerState {
    /// It is being dialled, or has not yet said what it holds.
    Connecting,
    /// This node lacks membership entries that the peer had when the link opened.
    CatchingUp,
    /// This node holds those.
    Connected,
    /// There is no link.
    Offline,
    /// One side will not send the other its entries.
    Refused,
}

impl From<kinlog::PeerState> for PeerState {
    fn from(state: kinlog::PeerState) -> Self {
        match state {
            kinlog::PeerState::Connecting => Self::Connecting,
            kinlog::PeerState::CatchingUp => Self::CatchingUp,
            kinlog::PeerState::Connected => Self::Connected,
            kinlog::PeerState::Refused => Self::Refused,
            kinlog::PeerState::Offline | _ => Self::Offline,
        }
    }
}

/// Declares a record, and how each of its fields follows from kinlog's type of the same name.
macro_rules! record {
    ($(#[$meta:meta])* $name:ident from $source:ident {
        $($(#[$doc:meta])* $field:ident: $type:ty = $value:expr,)*
    }) => {
        #[derive(uniffi::Record)]
        $(#[$meta])*
        pub(crate) struct $name {
            $($(#[$doc])* $field: $type,)*
        }

        impl From<kinlog::$name> for $name {
            fn from($source: kinlog::$name) -> Self {
                Self { $($field: $value,)* }
            }
        }
    };
}

record! {
    /// The state of a group, as this node sees it.
    Status from status {
        /// Its present name.
        name: String = status.name,
        /// What this device is, if it has ever had a seat.
        role: Option<Role> = status.role.map(Role::from),
        /// The person that this device belongs to, or last did.
        person: Option<IdentityId> = status.person,
        /// Whether there is a key that has been handed to every member, and to nobody else.
        settled: bool = status.settled,
        /// The epoch of the present key.
        epoch: Option<EpochId> = status.epoch,
        /// Whether this device holds that key.
        has_key: bool = status.has_key,
        /// How many devices are in the group.
        members: i64 = count(status.members),
        /// How many people those are.
        people: i64 = count(status.people),
        /// How long new messages last, unless they last for good.
        retention: Option<TimeSpan> = status.retention.map(TimeSpan),
        /// How much history this node keeps, unless it keeps all.
        keep: Option<TimeSpan> = status.keep.map(TimeSpan),
        /// Whether the group uses something that this release does not know, and so cannot write in.
        upgrade_needed: bool = status.upgrade_needed,
    }
}

record! {
    /// A device that is in a group.
    Member from member {
        /// Who it is.
        id: IdentityId = member.id,
        /// Whose device it is.
        person: IdentityId = member.person,
        /// What it may do.
        role: Role = member.role.into(),
        /// Whether peers report it as connected. Show that to people, but base no decision on it.
        online: bool = member.online,
    }
}

record! {
    /// Someone who is in a group.
    Person from person {
        /// Its account's id or, without an account, that of the device with which it joined.
        id: IdentityId = person.id,
        /// The role of all its devices.
        role: Role = person.role.into(),
        /// Its devices, longest-standing first.
        devices: Vec<IdentityId> = person.devices,
        /// Whether its phrase can bring it back into this group.
        has_recovery_key: bool = person.has_recovery_key,
    }
}

record! {
    /// One device of this node's account.
    Device from device {
        /// Its identity.
        id: IdentityId = device.id,
        /// Whether it is this node.
        is_this: bool = device.is_this,
        /// Whether it is this node, or is connected to it.
        online: bool = device.online,
    }
}

record! {
    /// A decrypted message.
    // Kotlin would otherwise compare the bodies by reference.
    #[derive(PartialEq, Eq, Hash)]
    #[uniffi::export(Eq, Hash)]
    Message from message {
        /// Its id, the same on every peer.
        id: MessageId = message.id,
        /// The device that signed it.
        author: IdentityId = message.author,
        /// Whose device that is.
        person: IdentityId = message.person,
        /// What was published.
        body: Vec<u8> = message.body,
        /// The topic that it was published under, if any.
        topic: Option<String> = message.topic,
        /// Whether it was published as an admin. All peers agree on that.
        as_admin: bool = message.as_admin,
        /// Its Lamport clock, by which messages are ordered.
        clock: u64 = message.clock,
        /// When its author says that it was written. Nothing checks that.
        time: SystemTime = message.time,
        /// When it expires, if it does. Delete any copy of it then.
        expires: Option<SystemTime> = message.expires,
    }
}

record! {
    /// A message that is held, but cannot be read.
    UnreadableMessage from message {
        /// Its id.
        id: MessageId = message.id,
        /// The device that signed it.
        author: IdentityId = message.author,
        /// Whether only its key has yet to come.
        key_pending: bool = message.reason == kinlog::Unreadable::KeyPending,
    }
}

record! {
    /// Some consecutive messages of a group.
    Page from page {
        /// Those that could be read, in the order asked for.
        messages: Vec<Message> = each(page.messages),
        /// Those that could not.
        unreadable: Vec<UnreadableMessage> = each(page.unreadable),
        /// The events after this bring all that the walk lacks. It is the same for each of its pages.
        cursor: Cursor = page.cursor,
    }
}

impl Page {
    pub(crate) fn empty(cursor: Cursor) -> Self {
        Self { messages: Vec::new(), unreadable: Vec::new(), cursor }
    }
}

record! {
    /// An invitation to a group.
    Invitation from invitation {
        /// The id by which it is revoked.
        id: InvitationId = invitation.id,
        /// The device that made it.
        issuer: IdentityId = invitation.issuer,
        /// The role that it gives.
        role: Role = invitation.role.into(),
        /// When it runs out.
        expires: SystemTime = invitation.expires,
        /// How many more people it may admit.
        uses_left: i64 = count(invitation.uses_left),
        /// Whether it admits nobody any more.
        ended: bool = invitation.ended.is_some(),
    }
}

record! {
    /// A group to which a peer has added this device.
    Offer from offer {
        /// The group.
        group: GroupId = offer.group,
        /// Its name, which may hold any text.
        name: String = offer.name,
        /// Who added this device.
        by: IdentityId = offer.by,
    }
}

record! {
    /// A peer that is linked or being dialled.
    Connection from connection {
        /// Who it is.
        peer: IdentityId = connection.peer,
        /// How things stand with it.
        state: PeerState = connection.state.into(),
        /// Where this node dials it, unless only the peer dials.
        address: Option<Address> = connection.address,
        /// When it was last heard.
        last_seen: Option<SystemTime> = connection.last_seen,
        /// Why there is no link, in words for people.
        failure: Option<String> = connection.failure.map(|it| it.to_string()),
    }
}

record! {
    /// One replica of a pool.
    Replica from replica {
        /// Who and where it is.
        address: Address = replica.address,
        /// Whether this node has chosen it.
        in_use: bool = replica.in_use,
        /// It is healthy until this node has found otherwise.
        healthy: bool = replica.healthy,
        /// What is wrong with it, in words for people.
        failure: Option<String> = replica.fault.map(|it| it.to_string()),
        /// How many of the entries held here it lacked when it last said.
        lag: Option<i64> = replica.lag.map(count),
    }
}

record! {
    /// What an addition did.
    Added from added {
        /// The devices that were not members, and now are.
        devices: Vec<IdentityId> = added.devices,
        /// Those among them that their person had removed. Such a card may be a thief's, so check.
        disowned: Vec<IdentityId> = added.disowned,
    }
}

record! {
    /// What an exclusion did.
    Excluded from excluded {
        /// The devices that were members and are now out.
        members: Vec<IdentityId> = excluded.members,
        /// How many of their message entries had been announced and had not arrived, and are withdrawn.
        withdrawn: i64 = count(excluded.withdrawn),
        /// The peers with which the sync before it could not finish.
        unreached: Vec<IdentityId> = excluded.unreached,
    }
}

record! {
    /// What removing devices, or recovering, did in one group.
    DeviceRemoval from removal {
        /// The group.
        group: GroupId = removal.group.id(),
        /// Why it failed there, in words for people. The call can be made again.
        failure: Option<String> = removal.outcome.as_ref().err().map(|it| it.to_string()),
        /// The devices that were members and are now out.
        removed: Vec<IdentityId> = removal.outcome.unwrap_or_default(),
        /// Whether the phrase signed it, so that those devices cannot undo it.
        binding: bool = removal.binding,
        /// The removed devices that are members still, and that an admin must exclude.
        remaining: Vec<IdentityId> = removal.remaining,
    }
}

record! {
    /// What a recovery did.
    Recovered from recovered {
        /// Each group in which the account was found.
        groups: Vec<DeviceRemoval> = each(recovered.groups),
        /// Why some peers could not be asked, in words for people. They may hold further groups.
        failures: Vec<String> = recovered.failures.iter().map(|it| it.to_string()).collect(),
    }
}

record! {
    /// Something that keeps a node from doing its job, until it is mended.
    Fault from fault {
        /// Which sort it is.
        kind: FaultKind = (&fault).into(),
        /// The group that it concerns, unless it concerns the whole node.
        group: Option<GroupId> = fault.group(),
        /// What is wrong, in words for people.
        message: String = fault.to_string(),
    }
}

/// The sorts of fault. Later releases may add some.
#[derive(uniffi::Enum)]
pub(crate) enum FaultKind {
    /// The log has lost entries, so the node writes nothing in the group until a peer has refilled it.
    EntriesLost,
    /// The disk is full, so the node fetches no messages.
    DiskFull,
    /// A quota has kept entries out.
    OverQuota,
    /// The log could not be read or written.
    Storage,
    /// This device has lost its key in the group, until the watcher or a repair has published another.
    KeyLost,
    /// This device's clock is far from most peers'.
    ClockOff,
}

impl From<&kinlog::Fault> for FaultKind {
    fn from(fault: &kinlog::Fault) -> Self {
        match fault {
            kinlog::Fault::EntriesLost { .. } => Self::EntriesLost,
            kinlog::Fault::DiskFull { .. } => Self::DiskFull,
            kinlog::Fault::OverQuota { .. } => Self::OverQuota,
            kinlog::Fault::KeyLost { .. } => Self::KeyLost,
            kinlog::Fault::ClockOff { .. } => Self::ClockOff,
            kinlog::Fault::Storage(_) | _ => Self::Storage,
        }
    }
}
