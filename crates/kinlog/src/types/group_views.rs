//! What queries return. Each is a copy, true of the moment at which it was made.

use std::time::{Duration, SystemTime};

use kinlog_core::entry::{Body, HistoryPolicy, Kind, KnownExtension};
use kinlog_core::retention::Retention;
use kinlog_core::{
    Entry, EntryId, EpochId, Format, Group, IdentityId, InvitationId, MessageId, Owed, Published,
    Role, Unreadable,
};

use super::cursor::Cursor;

/// The state of a group, as this node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// What this identity is, if it has ever had a seat.
    pub role: Option<Role>,
    /// Whether there is a preferred epoch that has been handed to every member.
    pub settled: bool,
    /// The preferred epoch.
    pub epoch: Option<EpochId>,
    /// Whether this identity holds that epoch's key.
    pub has_key: bool,
    /// How many epochs there have been, forks included.
    pub epochs: usize,
    /// How many members there are, readers and admins included. Each device counts.
    pub members: usize,
    /// How many admins there are. With none, the roster can never change again.
    pub admins: usize,
    /// What newcomers may read.
    pub history: HistoryPolicy,
    /// A hash of the roster and the preferred epoch. Peers that agree on both have the same.
    pub digest: [u8; 32],
    /// What keeps the group from being settled.
    pub owed: Option<Owed>,
    /// Since when, by its own clock, this node has held the group to be unsettled, restarts included.
    /// It is unknown in a replay, for a group that this identity is out of, and after a salvage.
    pub unsettled_since: Option<SystemTime>,
    /// The identities whose logs have forked, most often by restoring a backup.
    pub forked: Vec<IdentityId>,
    /// Whether the group uses something that this release does not know, and so cannot write in.
    pub upgrade_needed: bool,
    /// The group's present name.
    pub name: String,
    /// The format in which it is written.
    pub format: Format,
    /// How many people the members are.
    pub people: usize,
    /// The person that this identity is a device of, or last was.
    pub person: Option<IdentityId>,
    /// Whether only one person is an admin, and has no recovery key here. If it loses its devices, the
    /// roster can never change again.
    pub only_admin_lacks_recovery_key: bool,
    /// The members and replicas that ran a release which knows only format 1, when this node was last linked
    /// to them. In format 2 they cannot write, and do not count as holders.
    pub old_peers: Vec<IdentityId>,
    /// The devices that this node's account has removed, and that are still members. If that lasts, this
    /// node cannot remove them, and an admin must exclude them.
    pub removed_devices: Vec<IdentityId>,
    /// Whether this node has a change of roster to write: it must add or remove a device of its account, or
    /// admit the bearer of a token. [`Group::repair`](crate::Group::repair) and the watcher write it.
    pub roster_change_due: bool,
    /// How long new messages last, unless they last for good.
    pub retention: Option<Duration>,
    /// How much history this node keeps, unless it keeps all.
    pub keep: Option<Duration>,
    /// How many message entries this node knows of and lacks, though nothing shows that they have expired
    /// or been erased. It asks each peer for them. A gap in a log counts as one.
    pub missing_entries: u64,
}

/// A device that has, or had, a seat.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Who it is.
    pub id: IdentityId,
    /// What it is now.
    pub role: Role,
    /// Whether it is this identity, or is connected to it, directly or through other peers. Peers
    /// report that unsigned, so show it to people, but base no decision on it.
    pub online: bool,
    /// The [person](crate::Person::id) whose device it is, or last was.
    pub person: IdentityId,
}

/// Some consecutive messages of a group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// Those that could be read, in the order asked for.
    pub messages: Vec<Message>,
    /// Those among them that could not.
    pub unreadable: Vec<UnreadableMessage>,
    /// The last event that the page reflects. It is the same for every page of one walk.
    pub cursor: Cursor,
}

/// A decrypted message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Its id, the same on every peer.
    pub id: MessageId,
    /// Who signed it.
    pub author: IdentityId,
    /// Its Lamport clock. Messages are ordered by clock, then id.
    pub clock: u64,
    /// When its author says that it was written. Nothing checks that.
    pub time: SystemTime,
    /// What was published.
    pub body: Vec<u8>,
    /// The [person](crate::Person::id) whose device signed it.
    pub person: IdentityId,
    /// Whether it was [published as an admin](crate::PublishOptions::as_admin). All peers agree on that, and
    /// it is withdrawn if its author turns out not to have been one.
    pub as_admin: bool,
    /// When it expires, if it does. An application that keeps a copy should delete it then.
    pub expires: Option<SystemTime>,
    /// Its [topic](crate::PublishOptions::topic), if it has one.
    pub topic: Option<String>,
}

/// A message that is held, but cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnreadableMessage {
    /// Its id.
    pub id: MessageId,
    /// Who signed it.
    pub author: IdentityId,
    /// Why it cannot be read.
    pub reason: Unreadable,
}

/// One line of a group's audit trail. All of it is known without a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryInfo {
    /// The entry's id.
    pub id: EntryId,
    /// Its kind as the specification names it, such as `exclude-member`, or `unknown-N`.
    pub kind: String,
    /// Who signed it.
    pub author: IdentityId,
    /// Its place in its author's membership log or message log, counted from 1.
    pub seq: u64,
    /// When its author says that it was written.
    pub time: SystemTime,
    /// The identities that it lists.
    pub listed: Vec<IdentityId>,
    /// The epoch that it starts, hands on, rejects or is encrypted in.
    pub epoch: Option<EpochId>,
    /// How many messages it carries, or did before it became a stub.
    pub messages: usize,
    /// Whether it has no effect: a change of roster that is void or breaks a rule, or messages that are
    /// withdrawn.
    pub void: bool,
    /// The role that it gives to all whom it lists or invites, or to which it demotes them.
    pub role: Option<Role>,
    /// The name that it gives the group.
    pub name: Option<String>,
    /// The invitation that it opens, uses or revokes.
    pub invitation: Option<InvitationId>,
    /// Whether its messages are published as an admin, or it erases as one.
    pub as_admin: bool,
    /// Whether it sets the group's retention, or turns that off.
    pub sets_retention: bool,
    /// The retention that it sets.
    pub retention: Option<Duration>,
    /// When it expires, if it is in a message log, or else when the epoch that it starts does.
    pub expires: Option<SystemTime>,
    /// How many messages it erases.
    pub erases: usize,
    /// Whether this node holds only its header: it has expired, has been erased, is not kept or is missing.
    pub stub: bool,
}

/// A local name for an identity.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contact {
    /// The name.
    pub name: String,
    /// The identity.
    pub id: IdentityId,
    /// Its card, if it was [given with one](crate::Node::set_contact_card).
    pub card: Option<super::Card>,
}

/// A group's membership entries and how they follow each other, at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Graph {
    /// Every entry but messages, each after its parents. Peers that hold the same entries list
    /// them in the same order.
    pub entries: Vec<GraphEntry>,
    /// The group's state at that moment, which names the preferred epoch and what is owed.
    pub status: Status,
}

/// One entry of a [`Graph`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphEntry {
    /// What it says, and whether it is void.
    pub info: EntryInfo,
    /// The latest entries that its writer held, none of which follows another. Only `create` has none.
    pub parents: Vec<EntryId>,
    /// Whether work that it made due is still owed: it is a change of roster that waits for a new
    /// epoch or for a key to be handed over, or an epoch that is not fully handed over or must be
    /// replaced. Some entry dangles exactly when [`Status::owed`] is set.
    pub dangling: bool,
    /// Whether it starts an epoch that is concurrent with another: neither's writer held the other.
    pub forked: bool,
}

impl Status {
    /// Whether this identity is a member, as a reader and an admin are too.
    pub fn is_member(&self) -> bool {
        self.role > Some(Role::Former)
    }

    pub(crate) fn of(
        group: &Group,
        me: Option<IdentityId>,
        has_key: impl FnOnce(EpochId) -> bool,
    ) -> Self {
        let epoch = group.preferred();
        Self {
            role: me.and_then(|me| group.role(&me)),
            settled: group.is_settled(),
            epoch,
            has_key: epoch.is_some_and(has_key),
            epochs: group.epoch_count(),
            members: group.member_count(),
            admins: group.admin_count(),
            history: group.history_policy(),
            digest: group.digest(),
            owed: group.owed(),
            unsettled_since: None,
            forked: group.forked(),
            upgrade_needed: group.needs_upgrade(),
            name: group.name().to_owned(),
            format: group.format(),
            people: group.people().count(),
            person: me.and_then(|me| group.people().person_of(&me)),
            only_admin_lacks_recovery_key: group.people().only_admin_lacks_recovery_key(),
            old_peers: Vec::new(),
            removed_devices: Vec::new(),
            roster_change_due: false,
            retention: group.retention().map(Retention::duration),
            keep: None,
            missing_entries: 0,
        }
    }
}

impl Member {
    /// Every device that has had a seat in a group.
    pub(crate) fn all_of(group: &Group, is_online: impl Fn(&IdentityId) -> bool) -> Vec<Self> {
        let member = |(id, role): (IdentityId, Role)| {
            let person = group.people().person_of(&id).unwrap_or(id);
            Self { id, role, online: role != Role::Former && is_online(&id), person }
        };
        group.roster().into_iter().map(member).collect()
    }
}

impl EntryInfo {
    pub(crate) fn new(group: &Group, entry: &Entry, void: bool) -> Self {
        let header = entry.header();
        // An `erase` is stamped like one message, but carries none and uses no key.
        let stamp = header.stamp.filter(|_| header.kind != Kind::ERASE);
        let epoch = match entry.body() {
            Body::EpochInit(_) => Some(EpochId::from_bytes(*entry.id().as_bytes())),
            Body::ReAddByKey(readd) => Some(readd.epoch),
            body => stamp.map(|stamp| stamp.epoch).or(body.epochs().first().copied()),
        };
        let invite = match entry.body() {
            Body::Invite(_) => Some(entry.id()),
            Body::Admit(request) => Some(request.claim.invite),
            Body::RevokeInvite(invite) => Some(*invite),
            _ => None,
        };
        let name = match entry.body() {
            Body::Create(create) => Some(create.name.clone()),
            Body::SetSettings(settings) => settings.name.clone(),
            _ => None,
        };
        let setting = retention_in(entry, group.format_of(entry));
        let expires = match entry.body() {
            Body::EpochInit(_) => epoch.and_then(|id| group.lifetime(id)).map(|it| it.expires),
            _ => header.stamp.and_then(|_| group.expiry_of(header)).map(|expiry| expiry.at),
        };
        let erases = match entry.body() {
            Body::Erase(list) => list
                .iter()
                .flat_map(|it| &it.positions)
                .map(|&(first, last)| (first..=last).len())
                .sum(),
            _ => 0,
        };
        Self {
            id: entry.id(),
            kind: header.kind.to_string(),
            author: header.author,
            seq: header.seq,
            time: display_time(header.time),
            listed: entry.body().listed(),
            epoch,
            messages: stamp.map_or(0, |stamp| stamp.count.into()),
            void,
            role: role_in(entry, group.format_of(entry)),
            name,
            invitation: invite.map(InvitationId::of_invite),
            as_admin: Published::of(group, entry)
                .is_some_and(|it| entry.is_message() && it.is_as_admin()),
            sets_retention: setting.is_some(),
            retention: setting.flatten().map(Retention::duration),
            expires: expires.map(display_time),
            erases,
            stub: entry.is_stub(),
        }
    }
}

/// The setting that an entry makes, if it makes one.
fn retention_in(entry: &Entry, format: Format) -> Option<Option<Retention>> {
    let may_set = matches!(entry.body(), Body::Create(_) | Body::SetSettings(_));
    KnownExtension::Retention.read(entry.extensions()).filter(|_| may_set && format >= Format::V2)
}

fn role_in(entry: &Entry, format: Format) -> Option<Role> {
    let plain = |is_reader: bool| {
        if is_reader && format >= Format::V2 { Role::Reader } else { Role::Member }
    };
    match entry.body() {
        Body::AddMember(seats) => {
            let mut roles = seats.iter().map(|seat| match seat.admin {
                true => Role::Admin,
                false => plain(KnownExtension::Reader.is_in(&seat.extensions)),
            });
            roles.next().filter(|&first| roles.all(|role| role == first))
        }
        Body::Demote(_) => Some(plain(KnownExtension::Reader.is_in(entry.extensions()))),
        Body::Invite(invite) => Some(plain(invite.reader)),
        _ => None,
    }
}

/// A time for people to see. A peer can claim any time, so it is capped at what calendars can show.
pub(crate) fn display_time(unix_millis: u64) -> SystemTime {
    const START_OF_9999: u64 = 253_370_764_800_000;
    SystemTime::UNIX_EPOCH + Duration::from_millis(unix_millis.min(START_OF_9999))
}
