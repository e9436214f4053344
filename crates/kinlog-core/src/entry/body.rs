//! What each kind of entry says.

use std::collections::HashSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    AddDevice, Cuts, DeviceKey, Erased, Extensions, Header, Invite, Kind, KnownExtension,
    Malformed, NodeRef, ReAddByKey, RemoveDevice, Settings, TreeNodes, Validation, require,
};
use crate::card::{Card, Newcomer};
use crate::crypto::{Commitment, EncryptedKey, Nonce};
use crate::id::{EntryId, EpochId, IdentityId};
use crate::request::JoinRequest;
use crate::roster::Role;
use crate::{cbor, limits};

/// The cipher suite that this release knows: Ed25519, X25519, BLAKE3 and XChaCha20-Poly1305.
pub const SUITE: u16 = 1;

/// An entry's decoded payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// One message or a batch, encrypted.
    Message(Ciphertext),
    /// Founds a group, and seats its author as an admin.
    Create(Create),
    /// Gives people seats, which makes them readers, members or admins.
    AddMember(Vec<NewSeat>),
    /// Lowers people's roles.
    Demote(Vec<IdentityId>),
    /// Ends people's seats.
    ExcludeMember(Vec<Excluded>),
    /// Starts an epoch.
    EpochInit(EpochInit),
    /// Hands an epoch's key to members.
    ReAdd(ReAdd),
    /// Says that a key which was handed over does not open.
    RejectKey(RejectKey),
    /// Names the pool of replicas.
    SetReplicas(Pool),
    /// Has no content. It joins tips when there are more than the next entry can name.
    Merge,
    /// Changes the group to format 2.
    Upgrade,
    /// Gives devices seats under its author's person.
    AddDevice(AddDevice),
    /// Ends device seats.
    RemoveDevice(RemoveDevice),
    /// Opens an invitation.
    Invite(Invite),
    /// Seats the bearer of an invitation.
    Admit(Box<JoinRequest>),
    /// Closes the invitation that this entry opened.
    RevokeInvite(EntryId),
    /// Has the messages inside its cuts show, though a revocation has withdrawn them.
    RestoreMessages(Cuts),
    /// Changes the group's settings.
    SetSettings(Settings),
    /// Publishes a key of its author, to take the place of the identity in sealing.
    DeviceKey(DeviceKey),
    /// Makes nodes of the key tree.
    TreeNodes(TreeNodes),
    /// Hands an epoch's key to device keys and nodes.
    ReAddByKey(ReAddByKey),
    /// Says that a node's secret does not open.
    RejectNode(NodeRef),
    /// Erases messages. It is in the message log.
    Erase(Vec<Erased>),
    /// The entry is a stub of this kind.
    Absent(Kind),
    /// A kind from a later release, or one of format 2 whose payload does not decode.
    Unknown(Kind),
}

/// The payload of a message entry. The plain text is a CBOR array of byte strings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ciphertext {
    /// The nonce.
    pub nonce: Nonce,
    /// The encrypted batch. In an entry that was decoded, it shares the entry's bytes.
    pub encrypted: Bytes,
}

/// How a [`Ciphertext`] is encoded.
#[derive(Serialize, Deserialize)]
struct CiphertextRef<'a> {
    nonce: Nonce,
    #[serde(borrow, with = "serde_bytes")]
    encrypted: &'a [u8],
}

/// The payload of `create`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Create {
    /// The group's name, which anyone who holds the entry can read.
    pub name: String,
    /// Makes the group's id unique and impossible to guess.
    pub salt: Nonce,
    /// The cipher suite.
    pub suite: u16,
    /// What newcomers may read.
    pub history: HistoryPolicy,
}

/// What a newcomer to a group may read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum HistoryPolicy {
    /// Everything that was ever written.
    #[default]
    Shared,
    /// Only what is written after it joins. Each addition then costs a new epoch.
    FromJoin,
}

/// One seat in an `add-member`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewSeat {
    /// Whose it is.
    pub identity: IdentityId,
    /// Whether it is an admin's.
    pub admin: bool,
    /// Its extensions.
    pub extensions: Extensions,
}

/// One identity in an `exclude-member`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excluded {
    /// Whose seats end.
    pub identity: IdentityId,
    /// The tips of its message log up to which its messages still show. With `None`, they all do.
    pub cut: Option<Vec<Tip>>,
}

/// The end of a log, or of one branch of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tip {
    /// The entry's sequence number.
    pub seq: u64,
    /// Its id.
    pub id: EntryId,
}

/// The payload of `epoch-init`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochInit {
    /// A hash that only the new key matches.
    pub commitment: Commitment,
    /// The nonce of every key that is sealed or wrapped here.
    pub nonce: Nonce,
    /// The new key, sealed to the author.
    pub own: EncryptedKey,
    /// The keys of earlier epochs, each wrapped under the new key.
    pub wrapped_keys: Vec<(EpochId, EncryptedKey)>,
}

/// The payload of `re-add`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReAdd {
    /// Whose key is handed over.
    pub epoch: EpochId,
    /// The nonce of every key that is sealed here.
    pub nonce: Nonce,
    /// The key, sealed to each member.
    pub keys: Vec<(IdentityId, EncryptedKey)>,
}

/// The payload of `reject-key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RejectKey {
    /// The epoch whose key did not open.
    pub epoch: EpochId,
    /// Who sealed it.
    pub sealer: IdentityId,
}

/// The payload of `set-replicas`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    /// Each replica's identity, and its `HOST:PORT`.
    pub replicas: Vec<(IdentityId, String)>,
    /// How many of them a member uses at a time.
    pub copies: u16,
}

impl NewSeat {
    /// A seat for a device and its person.
    pub fn new(newcomer: &Newcomer, role: Role) -> Self {
        let mut extensions = Extensions::new();
        KnownExtension::Reader.flag(&mut extensions, role == Role::Reader);
        newcomer.card().iter().for_each(|card| KnownExtension::Card.write(&mut extensions, card));
        Self { identity: newcomer.device(), admin: role == Role::Admin, extensions }
    }

    /// A seat for a person, with no device seat.
    pub fn alone(person: IdentityId, role: Role) -> Self {
        let mut seat = Self::new(&Newcomer::Id(person), role);
        KnownExtension::SeatOnly.flag(&mut seat.extensions, true);
        seat
    }

    /// The card that it has in format 2.
    pub fn card(&self) -> Option<Card> {
        KnownExtension::Card.read(&self.extensions)
    }
}

impl Ciphertext {
    /// The length of a payload with this encrypted batch and these extensions.
    pub fn payload_len(encrypted: &[u8], extensions: &Extensions) -> u64 {
        let text = CiphertextRef { nonce: Nonce([0; 24]), encrypted };
        cbor::encoded_len(&(text, extensions)) as u64
    }
}

impl Body {
    /// The kind that carries this body.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Message(_) => Kind::MESSAGE,
            Self::Create(_) => Kind::CREATE,
            Self::AddMember(_) => Kind::ADD_MEMBER,
            Self::Demote(_) => Kind::DEMOTE,
            Self::ExcludeMember(_) => Kind::EXCLUDE_MEMBER,
            Self::EpochInit(_) => Kind::EPOCH_INIT,
            Self::ReAdd(_) => Kind::RE_ADD,
            Self::RejectKey(_) => Kind::REJECT_KEY,
            Self::SetReplicas(_) => Kind::SET_REPLICAS,
            Self::Merge => Kind::MERGE,
            Self::Upgrade => Kind::UPGRADE,
            Self::AddDevice(_) => Kind::ADD_DEVICE,
            Self::RemoveDevice(_) => Kind::REMOVE_DEVICE,
            Self::Invite(_) => Kind::INVITE,
            Self::Admit(_) => Kind::ADMIT,
            Self::RevokeInvite(_) => Kind::REVOKE_INVITE,
            Self::RestoreMessages(_) => Kind::RESTORE_MESSAGES,
            Self::SetSettings(_) => Kind::SET_SETTINGS,
            Self::DeviceKey(_) => Kind::DEVICE_KEY,
            Self::TreeNodes(_) => Kind::TREE_NODES,
            Self::ReAddByKey(_) => Kind::RE_ADD_BY_KEY,
            Self::RejectNode(_) => Kind::REJECT_NODE,
            Self::Erase(_) => Kind::ERASE,
            Self::Absent(kind) | Self::Unknown(kind) => *kind,
        }
    }

    /// Whether a `person` needs an admin's seat to write this. Leaving needs none, and nor does
    /// removing one's own devices.
    pub fn needs_admin(&self, person: IdentityId) -> bool {
        match self {
            Self::AddMember(_)
            | Self::Demote(_)
            | Self::SetReplicas(_)
            | Self::Upgrade
            | Self::Invite(_)
            | Self::RevokeInvite(_)
            | Self::RestoreMessages(_)
            | Self::SetSettings(_) => true,
            Self::ExcludeMember(list) => list.iter().any(|excluded| excluded.identity != person),
            Self::RemoveDevice(removal) => removal.devices.iter().any(|&(of, _)| of != person),
            _ => false,
        }
    }

    /// The identities that the body lists.
    pub fn listed(&self) -> Vec<IdentityId> {
        match self {
            Self::AddMember(seats) => seats.iter().map(|seat| seat.identity).collect(),
            Self::Demote(identities) => identities.clone(),
            Self::ExcludeMember(list) => list.iter().map(|excluded| excluded.identity).collect(),
            Self::ReAdd(readd) => readd.keys.iter().map(|(identity, _)| *identity).collect(),
            Self::RejectKey(reject) => vec![reject.sealer],
            Self::SetReplicas(pool) => pool.replicas.iter().map(|(id, _)| *id).collect(),
            Self::AddDevice(added) => added.cards.iter().map(Card::device).collect(),
            Self::RemoveDevice(removal) => removal.devices.iter().map(|&(_, id)| id).collect(),
            Self::Admit(request) => vec![request.claim.bearer.device()],
            Self::RestoreMessages(cuts) => cuts.iter().map(|&(id, _)| id).collect(),
            _ => Vec::new(),
        }
    }

    /// The epochs that the body names, and without which in its past the entry is malformed.
    pub fn epochs(&self) -> Vec<EpochId> {
        match self {
            Self::EpochInit(init) => init.wrapped_keys.iter().map(|(epoch, _)| *epoch).collect(),
            Self::ReAdd(ReAdd { epoch, .. }) | Self::RejectKey(RejectKey { epoch, .. }) => {
                vec![*epoch]
            }
            _ => Vec::new(),
        }
    }

    /// The payload: an array of the body and its extensions.
    pub fn encode(&self, extensions: &Extensions) -> Vec<u8> {
        match self {
            Self::Message(Ciphertext { nonce, encrypted }) => {
                cbor::encode(&(CiphertextRef { nonce: *nonce, encrypted }, extensions))
            }
            Self::Create(body) => cbor::encode(&(body, extensions)),
            Self::AddMember(body) => cbor::encode(&(body, extensions)),
            Self::Demote(body) => cbor::encode(&(body, extensions)),
            Self::ExcludeMember(body) => cbor::encode(&(body, extensions)),
            Self::EpochInit(body) => cbor::encode(&(body, extensions)),
            Self::ReAdd(body) => cbor::encode(&(body, extensions)),
            Self::RejectKey(body) => cbor::encode(&(body, extensions)),
            Self::SetReplicas(body) => cbor::encode(&(body, extensions)),
            Self::AddDevice(body) => cbor::encode(&(body, extensions)),
            Self::RemoveDevice(body) => cbor::encode(&(body, extensions)),
            Self::Invite(body) => cbor::encode(&(body, extensions)),
            Self::Admit(body) => cbor::encode(&(body, extensions)),
            Self::RevokeInvite(body) => cbor::encode(&(body, extensions)),
            Self::RestoreMessages(body) => cbor::encode(&(body, extensions)),
            Self::SetSettings(body) => cbor::encode(&(body, extensions)),
            Self::DeviceKey(body) => cbor::encode(&(body, extensions)),
            Self::TreeNodes(body) => cbor::encode(&(body, extensions)),
            Self::ReAddByKey(body) => cbor::encode(&(body, extensions)),
            Self::RejectNode(body) => cbor::encode(&(body, extensions)),
            Self::Erase(body) => cbor::encode(&(body, extensions)),
            Self::Absent(_) => Vec::new(),
            Self::Merge | Self::Upgrade | Self::Unknown(_) => cbor::encode(&((), extensions)),
        }
    }

    pub(super) fn decode(header: &Header, bytes: &Bytes, validation: Validation) -> Decoded {
        let kind = header.kind;
        match kind {
            Kind::MESSAGE => decode_as(bytes, validation, |CiphertextRef { nonce, encrypted }| {
                Self::Message(Ciphertext { nonce, encrypted: bytes.slice_ref(encrypted) })
            }),
            Kind::CREATE => decode_as(bytes, validation, Self::Create),
            Kind::ADD_MEMBER => decode_as(bytes, validation, Self::AddMember),
            Kind::DEMOTE => decode_as(bytes, validation, Self::Demote),
            Kind::EXCLUDE_MEMBER => decode_as(bytes, validation, Self::ExcludeMember),
            Kind::EPOCH_INIT => decode_as(bytes, validation, Self::EpochInit),
            Kind::RE_ADD => decode_as(bytes, validation, Self::ReAdd),
            Kind::REJECT_KEY => decode_as(bytes, validation, Self::RejectKey),
            Kind::SET_REPLICAS => decode_as(bytes, validation, Self::SetReplicas),
            Kind::MERGE => decode_as(bytes, validation, |()| Self::Merge),
            _ => Ok(Self::decode_format_2(kind, bytes)
                .filter(|_| header.stamp.is_some() == (kind == Kind::ERASE))
                .unwrap_or((Self::Unknown(kind), Extensions::new()))),
        }
    }

    /// These payloads are held whether or not they are canonical, so even a stored one is checked.
    fn decode_format_2(kind: Kind, bytes: &[u8]) -> Option<(Self, Extensions)> {
        let full = Validation::Full;
        let decoded = match kind {
            Kind::UPGRADE => decode_as(bytes, full, |()| Self::Upgrade),
            Kind::ADD_DEVICE => decode_as(bytes, full, Self::AddDevice),
            Kind::REMOVE_DEVICE => decode_as(bytes, full, Self::RemoveDevice),
            Kind::INVITE => decode_as(bytes, full, Self::Invite),
            Kind::ADMIT => decode_as(bytes, full, Self::Admit),
            Kind::REVOKE_INVITE => decode_as(bytes, full, Self::RevokeInvite),
            Kind::RESTORE_MESSAGES => decode_as(bytes, full, Self::RestoreMessages),
            Kind::SET_SETTINGS => decode_as(bytes, full, Self::SetSettings),
            Kind::DEVICE_KEY => decode_as(bytes, full, Self::DeviceKey),
            Kind::TREE_NODES => decode_as(bytes, full, Self::TreeNodes),
            Kind::RE_ADD_BY_KEY => decode_as(bytes, full, Self::ReAddByKey),
            Kind::REJECT_NODE => decode_as(bytes, full, Self::RejectNode),
            Kind::ERASE => decode_as(bytes, full, Self::Erase),
            _ => return None,
        };
        decoded
            .ok()
            .filter(|(body, _)| !matches!(body, Self::Erase(list) if !Erased::are_in_order(list)))
    }

    /// The checks that need no other entry.
    pub(super) fn check(&self) -> Result<(), Malformed> {
        let list =
            |len| ((1..=limits::LISTED).contains(&len), "it must list 1 to 100,000 identities");
        match self {
            Self::Create(create) => {
                require([(create.name.len() <= limits::NAME_BYTES, "its name is over 256 bytes")])
            }
            Self::AddMember(seats) => require([list(seats.len())]),
            Self::Demote(identities) => require([list(identities.len())]),
            Self::ExcludeMember(excluded) => {
                let distinct: HashSet<_> = excluded.iter().map(|one| one.identity).collect();
                let mut cuts = excluded.iter().filter_map(|one| one.cut.as_ref());
                require([
                    list(excluded.len()),
                    (distinct.len() == excluded.len(), "it lists an identity twice"),
                    (
                        cuts.all(|cut| cut.len() <= limits::CUT_TIPS),
                        "a cut has over 16 tips (a cut lists the last messages to keep)",
                    ),
                ])
            }
            Self::ReAdd(readd) => {
                let fits = (1..=limits::READD_MEMBERS).contains(&readd.keys.len());
                require([(fits, "it must hand a key to between 1 and 256 members")])
            }
            Self::SetReplicas(pool) => require([
                (pool.replicas.len() <= limits::REPLICAS, "its pool has over 64 replicas"),
                (
                    pool.replicas.iter().all(|(_, host)| host.len() <= limits::HOST_BYTES),
                    "an address is over 300 bytes",
                ),
            ]),
            _ => Ok(()),
        }
    }
}

type Decoded = Result<(Body, Extensions), Malformed>;

fn decode_as<'a, T>(
    bytes: &'a [u8],
    validation: Validation,
    wrap: impl FnOnce(T) -> Body,
) -> Decoded
where
    T: Serialize + Deserialize<'a>,
{
    let (body, extensions) = validation.decode(bytes, limits::ENTRY_BYTES)?;
    Ok((wrap(body), extensions))
}
