//! What a frame asks of the node, and what the node reports back.

use super::context::SessionContext;
use super::frame::Message;
use super::{Answer, Decision, Petition};
use crate::addresses::AddressRecord;
use crate::entry::{Body, Entry, Malformed};
use crate::id::{EntryId, GroupId, IdentityId};
use crate::inbox::Source;
use crate::receipt::Receipt;

/// What a frame asks of the node.
#[derive(Debug)]
pub enum Delivery {
    /// Pass these entries to the group's inbox, and report with
    /// [`SyncState::handle_batch_outcome`](super::SyncState::handle_batch_outcome).
    Entries {
        /// The group that they were sent for.
        group: GroupId,
        /// Each entry, or what is wrong with it.
        entries: Vec<Result<Entry, Malformed>>,
        /// Who sent them.
        source: Source,
    },
    /// An entry that came in parts. Verify it, and treat it as [`Delivery::Entries`].
    Unverified {
        /// The group that it was sent for.
        group: GroupId,
        /// Its bytes.
        entry: Vec<u8>,
        /// Who sent it.
        source: Source,
    },
    /// The peer has sent these records of a group's members, and is in that group too. Give those that
    /// are wanted to [`SyncState::handle_record`](super::SyncState::handle_record).
    Addresses(GroupId, Vec<AddressRecord>),
    /// The peer has sent these receipts, whose signatures are good. If there is no room for them, say so with
    /// [`SyncState::handle_receipts_dropped`](super::SyncState::handle_receipts_dropped).
    Receipts(GroupId, Vec<Receipt>),
    /// The peer holds a group that this node has not joined, and has shown an entry that adds this
    /// node's identity to it.
    Offer {
        /// The group.
        group: GroupId,
        /// Its name.
        name: String,
        /// The entry that adds this identity.
        added_in: EntryId,
        /// Who signed that entry. Whether the signer was an admin is only known after joining.
        by: IdentityId,
        /// Whether the entry names this identity as a replica, and not as a member.
        as_replica: bool,
        /// Whether the group is an account's list of devices.
        is_account: bool,
    },
    /// The peer asks to be let in. Answer with
    /// [`SyncState::handle_decision`](super::SyncState::handle_decision). The state machine answers
    /// [`Petition::Recover`] itself.
    Petition(Petition),
    /// The peer has answered this node's petition.
    Answer(Answer),
    /// The peer, which is a member or a replica, says what time it is, in milliseconds since 1970.
    Time(u64),
}

/// What became of a [`Delivery::Entries`].
#[derive(Debug, Default)]
pub struct BatchOutcome {
    /// How many entries were applied, including earlier ones that had been waiting for these.
    pub taken: u64,
    /// How many were already held.
    pub known: u64,
    /// What is wrong with each one that breaks a rule.
    pub malformed: Vec<Malformed>,
    /// The peers whose waiting entries were dropped, because there were too many.
    pub overflowed: Vec<IdentityId>,
}

impl Delivery {
    pub(super) fn of_petition_or_answer(message: Message) -> Option<Self> {
        Some(match message {
            Message::Redeem(group, secret) => Self::Petition(Petition::Redeem(group, secret)),
            Message::Join(request) => Self::Petition(Petition::Join(request)),
            Message::Link(group, secret, consent) => {
                Self::Petition(Petition::Link(group, secret, consent))
            }
            Message::Redeemed(group, refusal) => Self::Answer(Answer::Decided(
                group,
                refusal.map_or(Decision::Admitted, Decision::Refused),
            )),
            Message::Decided(group, decision) => Self::Answer(Answer::Decided(group, decision)),
            Message::Recoverable(groups) => Self::Answer(Answer::Recoverable(groups)),
            _ => return None,
        })
    }

    /// Checks an offer. It counts only if its two entries create the group that it names and add
    /// this node's identity to it, and if this node has not joined that group already.
    pub(super) fn offer(
        context: SessionContext<'_>,
        entries: &[Result<Entry, Malformed>],
    ) -> Option<Self> {
        let [Ok(first), Ok(added_in)] = entries else { return None };
        let Body::Create(create) = first.body() else { return None };
        let adds_me = match added_in.body() {
            Body::Create(_) => added_in.header().author == context.me,
            body @ (Body::AddMember(_)
            | Body::AddDevice(_)
            | Body::Admit(_)
            | Body::SetReplicas(_)) => body.listed().contains(&context.me) && added_in.is_sound(),
            _ => false,
        };
        let has_joined = context.group().is_some_and(|group| group.knows(&context.me));
        let group = context.group_id;
        (adds_me && !has_joined && first.group() == group && added_in.group() == group).then(|| {
            Self::Offer {
                group,
                name: create.name.clone(),
                added_in: added_in.id(),
                by: added_in.header().author,
                as_replica: matches!(added_in.body(), Body::SetReplicas(_)),
                is_account: first.founds_account(),
            }
        })
    }
}
