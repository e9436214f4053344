//! Composes and signs an identity's own entries.
//!
//! A membership entry names all the tips that its writer holds, so its past is exactly what the
//! writer knew. It is written under its person's most senior live seat that allows it.

use rand::CryptoRng;

use crate::card::Card;
use crate::cbor::CborError;
use crate::commands::Refusal;
use crate::crypto::{Nonce, Secrets};
use crate::entry::{
    Body, Create, DeviceKey, Entry, Extensions, Format, Header, HistoryPolicy, Kind,
    KnownExtension, Malformed, SUITE, SeatRef, Tip,
};
use crate::group::Group;
use crate::id::EpochId;
use crate::index::{DeviceIndex, Position};
use crate::key_author::KeyAuthor;
use crate::keyring::Keyring;
use crate::limits;
use crate::retention::Retention;
use crate::roster::{Role, Seat};
use crate::tree::{NewNode, Target};

/// One membership entry that is to be written.
#[derive(Clone, Debug)]
pub enum Proposal {
    /// An entry that carries no key, so that its whole body is known in advance.
    Plain(Body),
    /// The same, with extensions in its payload.
    Extended(Body, Extensions),
    /// An `epoch-init` with a fresh key.
    EpochInit,
    /// One `re-add`, of either kind, of an epoch whose key is held.
    ReAdd(EpochId, Vec<Target>),
    /// One `tree-nodes`.
    Nodes(Vec<NewNode>),
    /// A reset, with a fresh key. Its secret goes into the writer's [`Secrets`], and must be durable before
    /// the entry is.
    Reset,
    /// The same with no reset: a fresh key in place of the writer's current one.
    NextKey,
}

impl Proposal {
    /// Whether it seals a secret from the writer's current key.
    pub fn seals(&self) -> bool {
        matches!(self, Self::EpochInit | Self::ReAdd(..) | Self::Nodes(_))
    }

    /// Whether it publishes a key, whose secret must be durable before the entry is.
    pub fn publishes_key(&self) -> bool {
        matches!(self, Self::Reset | Self::NextKey)
    }
}

/// How a group is founded.
#[derive(Clone, Debug)]
pub struct Founding {
    /// What newcomers may read.
    pub history: HistoryPolicy,
    /// The format. In format 1, the fields below are ignored.
    pub format: Format,
    /// The founder's card, if it has one.
    pub card: Option<Card>,
    /// Whether the group is an account's list of devices.
    pub is_account: bool,
    /// How long its messages last, unless they last for good.
    pub retention: Option<Retention>,
}

impl Founding {
    /// A group whose founder is a bare id.
    pub fn new(history: HistoryPolicy, format: Format) -> Self {
        Self { history, format, card: None, is_account: false, retention: None }
    }
}

/// The seats that a header names. The person's seat is left out if the entry needs no role, or if it is at
/// the same place.
#[derive(Clone, Copy)]
pub(crate) struct NamedSeats<'a> {
    pub(crate) me: DeviceIndex,
    pub(crate) device_seat: &'a Seat,
    pub(crate) seat: Option<&'a Seat>,
}

/// What is needed to write an entry, apart from the group itself.
pub struct Author<'a> {
    /// The writer.
    pub secrets: &'a mut Secrets,
    /// The source of keys and nonces.
    pub rng: &'a mut dyn CryptoRng,
    /// Milliseconds since 1970.
    pub time: u64,
}

impl Author<'_> {
    /// Composes the `create` entry of a new group.
    pub fn create(&mut self, name: &str, founding: &Founding) -> Result<Entry, Refusal> {
        Refusal::unless_within("bytes in a name", name.len(), limits::NAME_BYTES)?;
        let &Founding { history, format, ref card, is_account, retention } = founding;
        let create =
            Create { name: name.into(), salt: Nonce::random(self.rng), suite: SUITE, history };
        let mut extensions = Extensions::new();
        if format >= Format::V2 {
            KnownExtension::Format.write(&mut extensions, &format.number());
            card.iter().for_each(|card| KnownExtension::Card.write(&mut extensions, card));
            KnownExtension::Account.flag(&mut extensions, is_account);
            if retention.is_some() {
                KnownExtension::Retention.write(&mut extensions, &retention);
            }
        }
        let header = Header::new(Kind::CREATE, self.secrets.id(), self.time);
        self.sign(header, Body::Create(create), extensions)
    }

    /// Returns a `merge` entry if the group has more tips than one entry can name. The caller must
    /// apply it, and ask again, before it writes anything else.
    pub fn merge(&mut self, group: &Group) -> Result<Option<Entry>, Refusal> {
        let tips = group.history.tips();
        if tips.len() <= limits::DEPENDENCIES {
            return Ok(None);
        }
        let seats = self.seats(group, None)?;
        let given = seats.device_seat.entry;
        let seated = tips.iter().copied().rfind(|&tip| group.history.leads_to(given, &[tip]));
        let others = tips.iter().copied().filter(|&tip| Some(tip) != seated);
        let named = seated.into_iter().chain(others).take(limits::DEPENDENCIES);
        let header = self.membership_header(group, seats, named);
        self.sign(header, Body::Merge, Extensions::new()).map(Some)
    }

    /// Composes a membership entry that has all held ones in its past. [`Author::merge`] must have
    /// returned `None`. Nothing may be sealed while [`Keyring::before_sealing`] has a proposal.
    pub fn write(
        &mut self,
        group: &Group,
        keys: &Keyring,
        proposal: Proposal,
    ) -> Result<Entry, Refusal> {
        let person = group.people().person_of(&self.secrets.id()).ok_or(Refusal::NotMember)?;
        let role = match &proposal {
            Proposal::Plain(body) if body.kind().is_about_keys() => None,
            Proposal::Plain(Body::Admit(_)) => None,
            Proposal::Plain(body) | Proposal::Extended(body, _) => {
                Some(if body.needs_admin(person) { Role::Admin } else { Role::Reader })
            }
            Proposal::EpochInit | Proposal::ReAdd(..) | Proposal::Nodes(_) => None,
            Proposal::Reset | Proposal::NextKey => None,
        };
        let tips = group.history.tips().iter().copied();
        // An `epoch-init` commits to its header's previous entry, so the kind is filled in
        // afterwards.
        let header = self.membership_header(group, self.seats(group, role)?, tips);
        let none = Extensions::new();
        let (body, extensions) = match proposal {
            Proposal::Plain(body) => (body, none),
            Proposal::Extended(body, extensions) => (body, extensions),
            Proposal::EpochInit => self.with_key(group).epoch_init(keys, header.prev, header.time),
            Proposal::ReAdd(epoch, to) => (self.with_key(group).readd(keys, epoch, &to)?, none),
            Proposal::Nodes(nodes) => (self.with_key(group).tree_nodes(&nodes), none),
            Proposal::Reset => (self.device_key(group, true), none),
            Proposal::NextKey => (self.device_key(group, false), none),
        };
        let critical = matches!(body, Body::Upgrade);
        self.sign(Header { kind: body.kind(), critical, ..header }, body, extensions)
    }

    fn device_key(&mut self, group: &Group, reset: bool) -> Body {
        let key = self.secrets.generate(group.has_had_retention().then(|| group.id()), self.rng);
        Body::DeviceKey(DeviceKey { key, reset })
    }

    fn with_key<'g>(&'g mut self, group: &'g Group) -> KeyAuthor<'g> {
        KeyAuthor::new(group, self.secrets, self.rng)
    }

    /// The seats under which to write an entry that needs a `role`, or only a device seat.
    pub(crate) fn seats<'g>(
        &self,
        group: &'g Group,
        role: Option<Role>,
    ) -> Result<NamedSeats<'g>, Refusal> {
        let Group { roster, history, .. } = group;
        group.check_signer(self.secrets.id())?;
        let me = group.device(&self.secrets.id()).ok_or(Refusal::NotMember)?;
        let Some(role) = role else {
            let senior = roster.senior_device_seat(history, me).ok_or(Refusal::NotMember)?;
            return Ok(NamedSeats { me, device_seat: roster.seats.get(senior), seat: None });
        };
        let under = roster.seats_for(history, me, role).ok_or(Refusal::NotAdmin)?;
        let [seat, device_seat] = [under.seat, under.device_seat].map(|it| roster.seats.get(it));
        Ok(NamedSeats {
            me,
            device_seat,
            seat: (seat.place() != device_seat.place()).then_some(seat),
        })
    }

    /// The header of a `merge` of some tips.
    fn membership_header(
        &self,
        group: &Group,
        seats: NamedSeats<'_>,
        tips: impl Iterator<Item = Position>,
    ) -> Header {
        let history = &group.history;
        let prev = history.log_tips(seats.me).next_back().map(|tip| history.tip(tip));
        let mut header = self.header(group, Kind::MERGE, seats, prev);
        header.deps = tips.map(|tip| history.node(tip).id).collect();
        header.deps.sort_unstable();
        header
    }

    pub(crate) fn header(
        &self,
        group: &Group,
        kind: Kind,
        seats: NamedSeats<'_>,
        prev: Option<Tip>,
    ) -> Header {
        let name =
            |seat: &Seat| SeatRef { entry: group.history.node(seat.entry).id, index: seat.index };
        let mut extensions = Extensions::new();
        seats.seat.iter().for_each(|seat| KnownExtension::Seat.write(&mut extensions, &name(seat)));
        Header {
            group: Some(group.id()),
            seq: prev.map_or(1, |prev| prev.seq + 1),
            prev: prev.map(|prev| prev.id),
            seat: Some(name(seats.device_seat)),
            extensions,
            ..Header::new(kind, self.secrets.id(), self.time)
        }
    }

    pub(crate) fn sign(
        &self,
        header: Header,
        body: Body,
        extensions: Extensions,
    ) -> Result<Entry, Refusal> {
        Entry::sign_with(header, body, extensions, self.secrets.identity()).map_err(|error| {
            match error {
                Malformed::Encoding(CborError::TooLarge { size, limit }) => {
                    Refusal::TooLarge { what: "bytes in an entry", size, limit }
                }
                other => unreachable!("a command let a malformed entry through: {other}"),
            }
        })
    }
}
