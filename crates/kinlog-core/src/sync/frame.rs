//! The frames that two peers send each other. `spec/sync.md` gives the meaning of each.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use super::ranges::{Fingerprint, Fingerprinter, PARTS, Range, Scope};
use super::{Decision, Lane, RecoveryProof};
use crate::addresses::AddressRecord;
use crate::crypto::Signature;
use crate::entry::{Entry, Malformed, Tip, Verifier};
use crate::group::{Access, Group, LogTip};
use crate::id::{GroupId, IdentityId};
use crate::invitation::{TokenRefusal, TokenSecret};
use crate::messages::Horizon;
use crate::receipt::Receipt;
use crate::request::JoinRequest;
use crate::{cbor, limits};

/// The latest version of the sync protocol that this release speaks.
pub const VERSION: u16 = 2;
/// The earliest.
pub const FIRST_VERSION: u16 = 1;

const MAGIC: &[u8; 11] = b"kinlog sync";
/// How many kinds of [`Message`] there are. A frame with a higher code is from a later release.
const KINDS: u64 = 31;
/// The greeting's flag for low power.
const LOW_POWER: u8 = 1;

/// A frame that has been decoded, and whose entries have been verified.
#[derive(Debug)]
pub struct Incoming(pub(super) Frame);

#[derive(Debug)]
pub(super) enum Frame {
    Greeting(Greeting),
    Numbered(u64, Message, Verified),
    /// A numbered frame of a kind that this release does not know.
    Unknown(u64),
}

/// What was packed in a frame.
#[derive(Debug, Default)]
pub(super) struct Verified {
    pub(super) entries: Vec<Result<Entry, Malformed>>,
    pub(super) records: Vec<AddressRecord>,
}

/// The first frame. Its layout is fixed for all versions, and later ones may add bytes to it.
#[derive(Clone, Copy, Debug)]
pub struct Greeting {
    /// The lowest and the highest version that the sender speaks.
    pub versions: (u16, u16),
    /// Drawn when the sender started, so that a restart can be told from a second link.
    pub instance: u64,
    /// Drawn for this link.
    pub nonce: u64,
    /// Whether the sender asks for few heartbeats.
    pub low_power: bool,
}

/// Every later frame is a number, counted from 1, and one of these.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// All frames up to this number have been handled, and their effects are durable. It is also
    /// the heartbeat.
    Ack(u64),
    /// The sender is closing the link.
    Goodbye(CloseReason),
    Announce(Announce),
    /// The sender has announced all that it held when this round began.
    Mark(u64),
    /// The sender has fetched what was announced before that round's mark, or has given up on it.
    Reached(u64),
    /// Asks for a group to be announced afresh.
    Refresh(GroupId),
    Want(Want),
    /// Entries, each preceded by its length.
    Batch(GroupId, ByteBuf),
    /// Ends the answer to a want.
    Served(GroupId, Served),
    /// The group's `create`, and the entry that seats or names the receiver, packed as a batch is.
    Offer(GroupId, ByteBuf),
    /// Why the sender did not accept entries from the receiver.
    TurnedAway(GroupId, String),
    /// Members, each with its distance in links from the sender. 0 means out of reach.
    Presence(GroupId, Vec<(IdentityId, u8)>),
    /// Presents an invitation token of format 1.
    Redeem(GroupId, TokenSecret),
    /// Accepts a token, or says why not.
    Redeemed(GroupId, Option<TokenRefusal>),
    /// The sender has no room for more of the group.
    Full(GroupId),

    // The rest are of version 2.
    Summary(Box<Summary>),
    Expand(Expand),
    /// Ends the answer to an `Expand` of this scope.
    Expanded(Scope),
    Part(Part),
    /// The sender holds this many bytes of an entry, from an earlier link.
    Resume(EntryHash, u32),
    /// Ends the answer to a want for membership entries. `Served` then ends only those for messages.
    MembershipServed(GroupId, Served),
    /// An `Ack`, and the seconds within which the sender will send its next frame.
    Heartbeat(u64, u8),
    /// The address records of some of a group's members, packed as a batch's entries are.
    Addresses(GroupId, ByteBuf),
    /// A request to join, from its bearer or from a replica that has kept it.
    Join(Box<JoinRequest>),
    /// Presents a token for an account's own group, with the sender's consent to belong to the account.
    Link(GroupId, TokenSecret, Signature),
    /// Answers a `Join` from its bearer, or a `Link`.
    Decided(GroupId, Decision),
    /// Asks to be served, on this link, as a recovery key is.
    Recover(RecoveryProof),
    /// Answers `Recover` with the groups in which that key has a live device seat.
    Recoverable(Vec<GroupId>),
    /// What the sender may lack before the tips that it announces from now on, and the time by its clock.
    Horizon(GroupId, Horizon, u64),
    /// Receipts in one group: from their holder to a replica, or from a replica to their author.
    Receipts(GroupId, Vec<Receipt>),
    /// The sender has no room for receipts that it is about to acknowledge.
    ReceiptsDropped(GroupId),
}

impl Message {
    /// The version of the protocol that brought this kind of frame.
    pub fn version(&self) -> u16 {
        match self {
            Self::Summary(_)
            | Self::Expand(_)
            | Self::Expanded(_)
            | Self::Part(_)
            | Self::Resume(..)
            | Self::MembershipServed(..)
            | Self::Heartbeat(..)
            | Self::Addresses(..)
            | Self::Join(_)
            | Self::Link(..)
            | Self::Decided(..)
            | Self::Recover(_)
            | Self::Recoverable(_)
            | Self::Horizon(..)
            | Self::Receipts(..)
            | Self::ReceiptsDropped(_) => 2,
            _ => 1,
        }
    }

    /// Whether the frame only acknowledges others, and so is not acknowledged itself.
    pub fn is_ack(&self) -> bool {
        matches!(self, Self::Ack(_) | Self::Heartbeat(..))
    }
}

/// What the sender holds in a range, as a fingerprint for each part of it. An empty part has none.
#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub scope: Scope,
    pub range: Range,
    pub parts: [Option<Fingerprint>; PARTS as usize],
}

/// Asks for more about some parts of a summary. Each part is one bit, and the lowest is the first.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Expand {
    pub scope: Scope,
    pub range: Range,
    /// The parts in which the sender holds something else.
    pub differing: u16,
    /// The parts in which it holds nothing, so that a further summary would be of no use.
    pub empty: u16,
}

/// Some bytes of an entry that is too large for one frame on this link.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    pub group: GroupId,
    pub entry: EntryHash,
    /// The length of the whole entry.
    pub length: u32,
    pub offset: u32,
    pub bytes: ByteBuf,
}

/// The hash of all of an entry's bytes. Unlike the id, it also covers the signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EntryHash(#[serde(with = "serde_bytes")] pub [u8; 32]);

#[derive(Debug, Serialize, Deserialize)]
pub struct Announce {
    pub group: GroupId,
    /// Whether the sender serves the receiver everything. If not, the sender's entries say that the
    /// receiver is no longer in the group.
    pub welcome: bool,
    /// Whether all that was announced before is to be forgotten.
    pub fresh: bool,
    /// The membership tips, if they have changed.
    pub membership: Option<Vec<LogTip>>,
    /// All the tips of each message log that has changed.
    pub messages: Vec<(IdentityId, Vec<Tip>)>,
}

impl Announce {
    /// Says that the sender no longer holds a group. One that it held would have a membership tip.
    pub(super) fn withdrawal(group: GroupId) -> Self {
        Self {
            group,
            welcome: true,
            fresh: true,
            membership: Some(Vec::new()),
            messages: Vec::new(),
        }
    }

    /// An announcement to a peer that is served everything, which adds to the earlier ones.
    pub(super) fn update(
        group: &Group,
        with_membership: bool,
        authors: impl IntoIterator<Item = IdentityId>,
    ) -> Self {
        let tips = |author| (author, group.message_tips(&author));
        Self {
            group: group.id(),
            welcome: true,
            fresh: false,
            membership: with_membership.then(|| group.membership_tips(&Access::Everything)),
            messages: authors.into_iter().map(tips).collect(),
        }
    }

    pub(super) fn is_withdrawal(&self) -> bool {
        self.welcome && self.fresh && self.membership.as_ref().is_some_and(Vec::is_empty)
    }
}

/// A request for membership entries, or else for messages.
#[derive(Debug, Serialize, Deserialize)]
pub struct Want {
    pub group: GroupId,
    /// Whether the server may assume that no log has forked, and may end a long answer early.
    pub guess: bool,
    /// Membership entries that the asker holds.
    pub membership: Option<Vec<LogTip>>,
    pub messages: Vec<LogWant>,
}

impl Want {
    pub(super) fn lane(&self) -> Lane {
        if self.membership.is_some() { Lane::Membership } else { Lane::Messages }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogWant {
    pub author: IdentityId,
    /// Tips that the server has announced.
    pub targets: Vec<Tip>,
    /// Entries that the asker holds.
    pub known: Vec<Tip>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Served {
    /// The answer is complete.
    All,
    /// The answer grew too long, and the rest must be asked for again.
    Part,
    /// The answer is complete, unless a log has forked.
    Guessed,
}

/// Why one side closes a link. In each variant, "it" is the side that closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum CloseReason {
    /// It is stopping, or has finished the sync that it connected for.
    #[error("it has finished")]
    Finished,
    /// The two have another link, which stays.
    #[error("the two peers already have another connection")]
    Duplicate,
    /// They speak no version in common. The numbers are its own version and the other's.
    #[error(
        "it speaks version {0} of the sync protocol and the other side version {1}: upgrade the older one"
    )]
    Version(u16, u16),
    /// It is at its limit of connections.
    #[error("it is at its limit of 1,024 connections, or of 128 from strangers")]
    TooManyLinks,
    /// A frame was longer than the limit.
    #[error("a packet of sync data was over the limit of 9 MiB")]
    FrameTooLarge,
    /// Too many entries from the other side were waiting for their past.
    #[error(
        "over 32,768 entries, or 32 MiB, could not be used because they depend on missing entries or come from non-members"
    )]
    TooManyWaiting,
    /// The other side announced or asked for more than the limits allow, or read too little.
    #[error(
        "the other side exceeded a limit: it named over 16,384 groups or 500,000 logs (1,024 or \
         20,000 for a stranger), requested over 1,024 logs at once, or stopped reading"
    )]
    Overloaded,
    /// A frame could not be decoded, or was not allowed at that point.
    #[error("the other side sent invalid sync data, or over 2,048 entries at once")]
    Protocol,
    /// A frame went missing.
    #[error("some sync data was lost on the way")]
    FrameLost,
    /// Nothing was heard for too long.
    #[error("nothing arrived for 12 s or more")]
    Silent,
    /// The other side did not say in time which groups it holds.
    #[error("the other side stopped for 5 s or more before it had said what it holds")]
    NoOpening,
    /// Its disk failed, or its index had to be rebuilt.
    #[error("it had a storage error, and had to reload its state")]
    Storage,
}

impl Incoming {
    /// Decodes a frame and checks its entries. This needs no state, so it can run on any thread.
    pub fn decode(bytes: &[u8], verifier: &Verifier) -> Result<Self, CloseReason> {
        if let Some(rest) = bytes.strip_prefix(MAGIC) {
            return Greeting::decode(rest)
                .map(|greeting| Self(Frame::Greeting(greeting)))
                .ok_or(CloseReason::Protocol);
        }
        let Ok((number, mut message)) = cbor::decode(bytes, limits::FRAME_BYTES) else {
            return match cbor::leading_numbers(bytes) {
                Some((number, KINDS..)) => Ok(Self(Frame::Unknown(number))),
                _ => Err(CloseReason::Protocol),
            };
        };
        let verified = Verified::take(&mut message, verifier).ok_or(CloseReason::Protocol)?;
        Ok(Self(Frame::Numbered(number, message, verified)))
    }

    /// The sender's greeting, if the frame is that.
    pub fn greeting(&self) -> Option<Greeting> {
        match &self.0 {
            Frame::Greeting(greeting) => Some(*greeting),
            _ => None,
        }
    }

    /// Whether the frame brings entries, a part of one, or news of what the sender holds.
    pub fn is_progress(&self) -> bool {
        use Message::{Batch, Expanded, Part, Summary};
        matches!(self.0, Frame::Numbered(_, Batch(..) | Part(_) | Summary(_) | Expanded(_), _))
    }
}

impl Verified {
    /// Takes what is packed out of a message, and checks what needs no state.
    fn take(message: &mut Message, verifier: &Verifier) -> Option<Self> {
        let mut verified = Self::default();
        match message {
            Message::Batch(_, packed) | Message::Offer(_, packed) => {
                verified.entries = verifier.verify(unpack(&std::mem::take(packed))?);
            }
            Message::Addresses(_, packed) => {
                let records = unpack(&std::mem::take(packed))?;
                if records.len() > limits::GROUP_RECORDS {
                    return None;
                }
                for record in records {
                    verified.records.push(AddressRecord::verify(&record)?);
                }
            }
            Message::Receipts(group, receipts) => {
                let is_good = |receipt: &Receipt| receipt.group == *group && receipt.is_signed();
                if receipts.len() > limits::FRAME_RECEIPTS || !receipts.iter().all(is_good) {
                    return None;
                }
            }
            Message::Join(request) if !request.is_signed() => return None,
            Message::Recoverable(groups) if groups.len() > limits::LINK_GROUPS => return None,
            Message::Horizon(_, horizon, _) if horizon.lacking.len() > limits::WANT_LOGS => {
                return None;
            }
            _ => {}
        }
        Some(verified)
    }
}

impl Greeting {
    /// Whether the sender speaks only version 1. Such a release knows only format 1.
    pub fn is_old(&self) -> bool {
        self.versions.1 == FIRST_VERSION
    }

    pub fn encode(&self) -> Vec<u8> {
        let (lowest, highest) = self.versions;
        let versions = [lowest.to_be_bytes(), highest.to_be_bytes()].concat();
        let random = [self.instance.to_be_bytes(), self.nonce.to_be_bytes()].concat();
        [&MAGIC[..], &versions, &random, &[if self.low_power { LOW_POWER } else { 0 }]].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (lowest, rest) = bytes.split_first_chunk()?;
        let (highest, rest) = rest.split_first_chunk()?;
        let (instance, rest) = rest.split_first_chunk()?;
        let (nonce, rest) = rest.split_first_chunk()?;
        Some(Self {
            versions: (u16::from_be_bytes(*lowest), u16::from_be_bytes(*highest)),
            instance: u64::from_be_bytes(*instance),
            nonce: u64::from_be_bytes(*nonce),
            low_power: rest.first().is_some_and(|flags| flags & LOW_POWER != 0),
        })
    }
}

/// The entries of a batch that is being made.
#[derive(Default)]
pub struct Packer {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Packer {
    pub fn push(&mut self, entry: &[u8]) {
        self.bytes.extend_from_slice(&(entry.len() as u32).to_be_bytes());
        self.bytes.extend_from_slice(entry);
        self.count += 1;
    }

    pub(super) fn is_full(&self, budget: usize) -> bool {
        self.bytes.len() >= budget || self.count >= limits::BATCH_ENTRIES
    }
}

/// The entries of a batch, unverified.
pub fn unpack(mut packed: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut entries = Vec::new();
    while !packed.is_empty() && entries.len() < limits::BATCH_ENTRIES {
        let (length, rest) = packed.split_first_chunk()?;
        let (entry, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        entries.push(entry.to_vec());
        packed = rest;
    }
    packed.is_empty().then_some(entries)
}
