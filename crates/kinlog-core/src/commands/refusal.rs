//! Why a command is refused.

use crate::id::IdentityId;

/// Why a command was refused. Nothing was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The caller is not a member.
    #[error("this identity is not a member of the group: ask an admin to add it")]
    NotMember,
    /// The caller is not an admin. `Group::admins` says whom to ask.
    #[error("only an admin can do that: ask one to do it, or to promote this identity")]
    NotAdmin,
    /// The caller named itself, or another of its person's devices, in an exclusion.
    #[error(
        "an identity cannot exclude itself or its own person: leave the group, or remove the device"
    )]
    ExcludesSelf,
    /// The command names an identity that has never been in the group.
    #[error("{0} has never been in the group: check the id against the list of members")]
    NeverSeated(IdentityId),
    /// The command changes the role of an identity that is not a member.
    #[error("{0} is not a member of the group: add it first")]
    TargetNotMember(IdentityId),
    /// The command would leave members with no admin.
    #[error("the group would be left with no admin: promote another member first")]
    LastAdmin,
    /// The command names something that is not a usable public key.
    #[error("{0} is not a valid key: ask its owner for the id again")]
    InvalidIdentity(IdentityId),
    /// The group uses something critical that this release does not know.
    #[error("upgrade needed: the group uses a feature that this release of kinlog does not know")]
    UpgradeNeeded,
    /// The command is past a limit.
    #[error("the limit on {what} is {limit}, and this has {size}: use fewer")]
    #[non_exhaustive]
    TooLarge {
        /// What is limited, such as "bytes in a message".
        what: &'static str,
        /// How many the command has.
        size: usize,
        /// How many it may have.
        limit: usize,
    },
    /// The caller is a reader.
    #[error("a reader cannot publish: ask an admin to promote it")]
    Reader,
    /// The group is in format 1, and the command needs format 2.
    #[error(
        "that needs format 2, and the group is in format 1: have an admin upgrade the group, once all its members and replicas run this release"
    )]
    NeedsFormat2,
    /// The command names an account where it needs one of its devices.
    #[error("{0} is an account, and not a device: ask its owner for a card")]
    NotADevice(IdentityId),
    /// The command would bring back a device that has been removed.
    #[error("the device {0} has been removed, and cannot come back: give it a new identity")]
    RemovedDevice(IdentityId),
    /// The command names a device that does not belong to the caller's account.
    #[error("{0} is not a device of this account: check the id against the list of devices")]
    NotOwnDevice(IdentityId),
    /// The command would leave a person with neither a device nor a recovery key.
    #[error("{0} is all that is left of its person in the group: exclude the person, or leave")]
    LastDevice(IdentityId),
    /// A device named itself in a removal that the phrase signs.
    #[error("a device cannot remove itself with the phrase: do that on one that stays")]
    RemovesSelf,
    /// The phrase has no power in the group, because the person joined before it had an account.
    #[error(
        "this person joined the group without its account, so the phrase cannot sign a removal here"
    )]
    JoinedWithoutAccount,
    /// A message's topic is empty, or has a control character.
    #[error("a topic cannot be empty, or have a line break or another control character")]
    InvalidTopic,
}

impl Refusal {
    /// Refuses a `size` that is past its `limit`.
    #[doc(hidden)]
    pub fn unless_within(what: &'static str, size: usize, limit: usize) -> Result<(), Self> {
        if size > limit { Err(Self::TooLarge { what, size, limit }) } else { Ok(()) }
    }
}
