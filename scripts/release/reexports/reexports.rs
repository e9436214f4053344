//! Uses every item that `kinlog` re-exports from `kinlog-core`.
//!
//! `cargo-semver-checks` does not look into other crates, so it cannot see these items change. This
//! program names their variants, fields, methods and traits. Add to it whatever they gain, and never
//! take away a line that has been released.

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;

use kinlog::{
    Ailment, Builder, Cause, EntryId, EpochId, Format, Group, GroupId, HistoryPolicy, IdentityId,
    InvitationId, MessageId, Node, Owed, ParseIdError, PeerState, Rebuff, Refusal, RefusalReason,
    ReplicaFault, Role, TokenRefusal, Unreadable,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Compiles only if the type has these traits, and those that all the re-exported types have.
macro_rules! implements {
    ($type:ty: $($traits:tt)*) => {{
        fn check<T>()
        where
            T: Clone + Debug + Eq + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + $($traits)*,
        {
        }
        check::<$type>();
    }};
}

/// Checks an id's traits, its length in bytes, and the prefix of its text.
macro_rules! check_id {
    ($type:ty, $length:literal, $prefix:literal) => {{
        implements!($type: Copy + Ord + Hash + Display + FromStr<Err = ParseIdError>);
        implements!($type: Serialize + DeserializeOwned);
        const ID: $type = <$type>::from_bytes([7; $length]);
        const BYTES: &[u8; $length] = ID.as_bytes();
        assert_eq!(BYTES, &[7; $length]);
        assert!(ID.to_string().starts_with($prefix));
        assert_eq!(ID.to_string().parse(), Ok(ID));
    }};
}

fn main() {
    ids();
    membership();
    peers();
    errors();
    format_2();
    println!("The types that kinlog re-exports are as they were released.");
}

/// Never run. Nor can `cargo-semver-checks` see that these calls' futures are `Sync`.
#[expect(dead_code)]
fn futures(node: &Node, group: &Group, builder: Builder) {
    fn sync(_: impl Send + Sync) {}
    sync((node.stopped(), group.publish("hello"), group.publish_batch(["hello"])));
    sync((builder.clone().salvage(), builder.backup("copy")));
}

fn ids() {
    check_id!(IdentityId, 32, "kinid1");
    check_id!(EntryId, 32, "kinentry1");
    check_id!(GroupId, 32, "kingroup1");
    check_id!(EpochId, 32, "kinepoch1");
    check_id!(MessageId, 42, "kinmsg1");
    check_id!(InvitationId, 16, "kinticket1");

    const _: EntryId = GroupId::from_bytes([7; 32]).entry();
    const _: EntryId = EpochId::from_bytes([7; 32]).entry();
    let _: fn(MessageId) -> EntryId = MessageId::entry;
    let _: fn(MessageId) -> u16 = MessageId::position;
}

fn membership() {
    implements!(Role: Copy + Ord + Hash);
    assert!(Role::Former < Role::Member && Role::Member < Role::Admin);

    implements!(HistoryPolicy: Copy + Default + Serialize + DeserializeOwned);
    let _ = HistoryPolicy::FromJoin;
    assert_eq!(HistoryPolicy::default(), HistoryPolicy::Shared);

    implements!(Cause: Copy + Serialize + DeserializeOwned);
    let _ = [Cause::Founded, Cause::NewEpoch];
    let _: [fn(IdentityId) -> Cause; _] =
        [Cause::Excluded, Cause::Added, Cause::KeyHeldByOutsider, Cause::KeyRejected];

    implements!(Owed: 'static);
    let _ = |owed: Owed| {
        let _: Cause = owed.cause;
        let _: IdentityId = owed.by;
        let _: Option<EpochId> = owed.epoch;
        let _: Vec<IdentityId> = owed.missing;
        let _: Vec<IdentityId> = owed.holders;
    };

    implements!(Unreadable: Copy + Ord);
    let _ = [
        Unreadable::KeyPending,
        Unreadable::NotEntitled,
        Unreadable::Garbled,
        Unreadable::UnknownKind,
    ];
}

fn peers() {
    implements!(PeerState: Copy + Ord + Hash);
    let _ = [
        PeerState::Connecting,
        PeerState::CatchingUp,
        PeerState::Connected,
        PeerState::Offline,
        PeerState::Refused,
    ];

    implements!(Rebuff: Error + Serialize + DeserializeOwned);
    let _ = [Rebuff::WeAreOut, Rebuff::PeerIsOut, Rebuff::NotShared, Rebuff::OverQuota];
    let _: fn(String) -> Rebuff = Rebuff::TurnedAway;

    implements!(Ailment: Copy + Ord + Error);
    let _ = [Ailment::Unreachable, Ailment::OverQuota, Ailment::Refusing, Ailment::Behind];
}

fn errors() {
    implements!(ParseIdError: Error);
    let _ = ParseIdError::Mistyped;
    let _: fn(ParseIdError) -> Option<[&'static str; 2]> = |error| match error {
        ParseIdError::WrongKind { expected, prefix, .. } => Some([expected, prefix]),
        _ => None,
    };

    implements!(Refusal: Error);
    let _ = [
        Refusal::NotMember,
        Refusal::NotAdmin,
        Refusal::ExcludesSelf,
        Refusal::LastAdmin,
        Refusal::UpgradeNeeded,
    ];
    let _: [fn(IdentityId) -> Refusal; _] =
        [Refusal::NeverSeated, Refusal::TargetNotMember, Refusal::InvalidIdentity];
    let _: fn(Refusal) -> Option<(&'static str, usize, usize)> = |refusal| match refusal {
        Refusal::TooLarge { what, size, limit, .. } => Some((what, size, limit)),
        _ => None,
    };

    implements!(TokenRefusal: Copy + Error + Serialize + DeserializeOwned);
    let _ = [
        TokenRefusal::Unknown,
        TokenRefusal::Spent,
        TokenRefusal::Expired,
        TokenRefusal::Revoked,
        TokenRefusal::BearerExcluded,
        TokenRefusal::EndedByExclusion,
        TokenRefusal::IssuerNotAdmin,
    ];
}

/// What the second release added.
fn format_2() {
    implements!(Format: Copy + Ord + Hash);
    let _: fn(Format) -> u16 = Format::number;
    assert_eq!([Format::V1, Format::V2].map(Format::number), [1, 2]);

    implements!(Role: Serialize + DeserializeOwned);
    assert!(Role::Former < Role::Reader && Role::Reader < Role::Member);

    let _: fn(Rebuff) -> RefusalReason = |same| same;
    let _: fn(Ailment) -> ReplicaFault = |same| same;
    let _: fn(IdentityId) -> Cause = Cause::KeyReset;
    let _ = Cause::RetentionChanged;
    let _ = [Unreadable::Expired, Unreadable::Erased, Unreadable::Missing];
    let _ = [TokenRefusal::AccountInGroup, TokenRefusal::DeviceRemoved, TokenRefusal::Unavailable];
    let _ = [
        Refusal::InvalidTopic,
        Refusal::Reader,
        Refusal::NeedsFormat2,
        Refusal::RemovesSelf,
        Refusal::JoinedWithoutAccount,
    ];
    let _: [fn(IdentityId) -> Refusal; _] =
        [Refusal::NotADevice, Refusal::RemovedDevice, Refusal::NotOwnDevice, Refusal::LastDevice];
}
