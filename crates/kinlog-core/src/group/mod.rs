//! A group's state, which depends only on the set of entries that it has been given.
//!
//! Two peers that hold the same entries agree on the roster, the preferred epoch and which messages
//! show, in whatever order the entries arrived. [`Group`] joins the history, the roster, the keys, the epochs
//! and the message logs. Only [`apply`] and [`key_entries`] change it, and the other modules here answer queries.

mod apply;
mod authority;
mod difference;
mod effects;
mod formats;
mod graph;
mod holding;
mod invites;
mod key_entries;
mod logs;
mod owed;
mod people;
mod serve;
mod setting;
mod showing;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::OnceLock;

pub use apply::{Applied, ApplyError};
pub use difference::Span;
pub use effects::RoleChange;
use formats::Formats;
pub use graph::{Graph, Highlights};
pub use holding::Holding;
pub use invites::{InviteState, Invites};
pub(crate) use key_entries::Names;
pub use owed::{Cause, Owed};
pub use people::People;
pub use serve::{Access, LogTip, Tips};
use setting::Setting;
pub use showing::Published;

use crate::device_keys::DeviceKeys;
use crate::entry::{Create, Entry, Format, HistoryPolicy, Pool};
use crate::epochs::Epochs;
use crate::history::History;
use crate::id::{EntryId, EpochId, GroupId, IdentityId};
use crate::index::{DeviceIndex, EpochNo, Position};
use crate::messages::{Branch, Clocks, MessageLog};
use crate::retention::{Lifetime, Retention};
use crate::roster::{Role, Roster, Seniority};
use crate::tree::Tree;

/// The roster, epochs and message logs of one group. It holds no secret.
pub struct Group {
    id: GroupId,
    create: Option<Create>,
    is_account: bool,
    pub(crate) formats: Formats,
    pub(crate) history: History,
    pub(crate) roster: Roster,
    pub(crate) epochs: Epochs,
    pub(crate) device_keys: DeviceKeys,
    pub(crate) tree: Tree,
    pub(crate) logs: BTreeMap<DeviceIndex, MessageLog>,
    /// The authors of the logs that have a message, in order. It is built when first needed.
    authors: OnceLock<BTreeSet<IdentityId>>,
    pub(crate) clocks: Clocks,
    pool: Setting<Pool>,
    /// The names that it has been given since `create`.
    name: Setting<String>,
    retention: Setting<Option<Retention>>,
    /// The entries that would be acts of a known kind, but for a fault or for the format of their past.
    inert: HashSet<Position>,
    /// The acts in which something unknown is marked critical.
    critical: Vec<Position>,
    /// The position of the last exclusion by an admin that was applied.
    pub(crate) last_exclusion: Option<Position>,
}

impl Group {
    /// A group of which nothing is held yet.
    pub fn new(id: GroupId) -> Self {
        Self::resume(id, [], Clocks::default())
    }

    /// A group whose message logs were saved from [`Group::branches`] and [`Group::clocks`]. The
    /// membership entries held at that time must be applied next, in their old order.
    pub fn resume(
        id: GroupId,
        logs: impl IntoIterator<Item = (DeviceIndex, Vec<Branch>)>,
        clocks: Clocks,
    ) -> Self {
        let mut resumed = BTreeMap::new();
        for (author, branches) in logs {
            resumed.insert(author, MessageLog::resume(branches));
        }
        Self {
            id,
            create: None,
            is_account: false,
            formats: Formats::default(),
            name: Setting::new(),
            retention: Setting::new(),
            inert: HashSet::new(),
            history: History::default(),
            roster: Roster::default(),
            epochs: Epochs::default(),
            device_keys: DeviceKeys::default(),
            tree: Tree::default(),
            logs: resumed,
            authors: OnceLock::new(),
            clocks,
            pool: Setting::new(),
            critical: Vec::new(),
            last_exclusion: None,
        }
    }

    /// The id of its `create`.
    pub fn id(&self) -> GroupId {
        self.id
    }

    /// Its name; empty until `create` is held.
    pub fn name(&self) -> &str {
        let founded = self.create.as_ref().map_or("", |create| &create.name);
        self.name.current(&self.roster).map_or(founded, |(_, name)| name)
    }

    /// The `set-settings` that gave the group its name, if one has.
    pub fn renamed_by(&self) -> Option<EntryId> {
        self.name.current(&self.roster).map(|&(at, _)| self.history.node(at).id)
    }

    /// How long the messages of new epochs last, unless they last for good.
    pub fn retention(&self) -> Option<Retention> {
        self.retention.current(&self.roster)?.1
    }

    /// Whether any entry has set a retention, so that some epochs may be expiring.
    pub fn has_had_retention(&self) -> bool {
        self.retention.all().any(|(_, setting)| setting.is_some())
    }

    /// When an epoch closes and expires, if it is held and is an expiring one.
    pub fn lifetime(&self, epoch: EpochId) -> Option<Lifetime> {
        self.epochs.get(self.epoch_number(epoch)?).lifetime
    }

    /// The expiring epochs that close more than two periods after `now`.
    pub fn early_epochs(&self, now: u64) -> Vec<EpochId> {
        let early = self.epochs.unexpired(now).filter(|(_, lifetime)| lifetime.is_early(now));
        early.map(|(epoch, _)| self.epoch_id(epoch)).collect()
    }

    /// The format in which it is written, which an `upgrade` changes even if it is void.
    pub fn format(&self) -> Format {
        self.formats.current()
    }

    /// The format by which an entry that is held is read.
    pub fn format_of(&self, entry: &Entry) -> Format {
        let parents = entry.header().membership_deps().filter_map(|id| self.position(&id));
        entry
            .founded_format()
            .unwrap_or_else(|| self.formats.after(&self.history, &Vec::from_iter(parents)))
    }

    /// Whether it was founded in format 2, or an `upgrade` stands. Only then do older releases stop writing.
    pub fn is_upgraded(&self) -> bool {
        self.formats.changes().iter().any(|&at| self.roster.stands(at))
    }

    /// Whether its `create` marks it as an account's list of devices.
    pub fn is_account(&self) -> bool {
        self.is_account
    }

    /// Its people, and their devices.
    pub fn people(&self) -> People<'_> {
        People(self)
    }

    /// Its invitations, of which a group in format 1 has none.
    pub fn invites(&self) -> Invites<'_> {
        Invites(self)
    }

    /// Its membership entries, as a drawing shows them.
    pub fn graph(&self) -> Graph<'_> {
        Graph(self)
    }

    /// What newcomers may read.
    pub fn history_policy(&self) -> HistoryPolicy {
        self.create.as_ref().map_or(HistoryPolicy::Shared, |create| create.history)
    }

    /// How many membership entries are held. The roster and epochs change only when this does.
    pub fn membership_len(&self) -> usize {
        self.history.len()
    }

    /// Where a membership entry is, if it is held.
    pub fn position(&self, id: &EntryId) -> Option<Position> {
        self.history.position(id)
    }

    /// Whether an entry stands (`true`) or is void (`false`). Key entries, merges and messages are
    /// neither, and nor is an entry that is not held.
    pub fn stands(&self, id: &EntryId) -> Option<bool> {
        self.roster.verdict(self.history.position(id)?)
    }

    /// Whether a membership entry that is held is void or inert, and so has no effect.
    pub fn is_without_effect(&self, id: &EntryId) -> bool {
        self.position(id).is_some_and(|at| self.lacks_effect(at))
    }

    /// A device's role, if it has ever had a device seat. A recovery key has none.
    pub fn role(&self, id: &IdentityId) -> Option<Role> {
        self.roster.role(self.device(id)?)
    }

    /// Whether an identity is a reader, a plain member or an admin.
    pub fn is_member(&self, id: &IdentityId) -> bool {
        self.role(id) > Some(Role::Former)
    }

    /// Every device that has ever had a device seat, by the seniority of their first.
    pub fn roster(&self) -> Vec<(IdentityId, Role)> {
        let first_seat = |device| {
            self.roster.seats.of_device(device).map(|seat| seat.seniority(&self.history)).min()
        };
        let devices = sorted_by_seniority(
            self.roster.seats.identities().map(|device| (first_seat(device), device)).collect(),
        );
        devices
            .filter_map(|device| Some((self.roster.id(device), self.roster.role(device)?)))
            .collect()
    }

    /// Every identity that an entry names, in the order of their numbers, starting with `first`.
    pub fn identities_from(&self, first: DeviceIndex) -> impl Iterator<Item = IdentityId> {
        self.roster.seats.ids_from(first)
    }

    /// The members among a set of identities, which `contains` tests for. It walks whichever of the two
    /// is shorter.
    pub fn members_among(
        &self,
        set: impl ExactSizeIterator<Item = IdentityId>,
        contains: impl Fn(&IdentityId) -> bool,
    ) -> Vec<IdentityId> {
        let is_member = |id: &IdentityId| self.is_member(id);
        if set.len() < self.member_count() {
            return set.filter(is_member).collect();
        }
        self.identities_from(DeviceIndex::new(0)).filter(contains).filter(is_member).collect()
    }

    /// How many members there are, admins included.
    pub fn member_count(&self) -> usize {
        self.roster.standings.devices().all
    }

    /// How many of them are admins.
    pub fn admin_count(&self) -> usize {
        self.roster.standings.devices().admins
    }

    /// How many `epoch-init` entries are held.
    pub fn epoch_count(&self) -> usize {
        self.epochs.len()
    }

    /// The safe epochs that no later epoch follows, with the preferred one first.
    pub fn candidates(&self) -> Vec<EpochId> {
        self.epochs.candidates().map(|epoch| self.epoch_id(epoch)).collect()
    }

    /// The epoch that all peers with these entries prefer.
    pub fn preferred(&self) -> Option<EpochId> {
        self.epochs.preferred().map(|epoch| self.epoch_id(epoch))
    }

    /// Whether there is a preferred epoch from which nobody is missing.
    pub fn is_settled(&self) -> bool {
        self.epochs.missing_from_preferred() == Some(0)
    }

    /// Whether an epoch is held, and may be written in.
    pub fn is_safe(&self, epoch: EpochId) -> bool {
        self.epoch_number(epoch).is_some_and(|epoch| self.epochs.is_safe(&self.roster, epoch))
    }

    /// The members that are entitled to an epoch and not served it.
    pub fn missing(&self, epoch: EpochId) -> Vec<IdentityId> {
        let Some(epoch) = self.epoch_number(epoch) else { return Vec::new() };
        self.by_seniority(self.epochs.missing(&self.roster, epoch).iter())
    }

    /// The public key to which secrets are sealed for a device, unless its resets have left it none.
    pub fn current_key(&self, id: &IdentityId) -> Option<IdentityId> {
        self.device_keys.current(self.device(id)?).map(|key| self.public_key(key))
    }

    /// How many tree nodes are held, in use or not.
    pub fn node_count(&self) -> usize {
        self.tree.len()
    }

    /// A hash of the members, their roles and the preferred epoch, for comparing peers.
    pub fn digest(&self) -> [u8; 32] {
        let line = |device| {
            let role = match self.roster.role(device) {
                Some(Role::Admin) => 1,
                Some(Role::Reader) => 2,
                _ => 0,
            };
            let mut line = [role; 33];
            line[..32].copy_from_slice(self.roster.id(device).as_bytes());
            line
        };
        let mut members: Vec<[u8; 33]> = self.roster.members().iter().map(line).collect();
        // This gives the order of the whole lines, but nearly always compares only two integers.
        let start = |line: &[u8; 33]| line.first_chunk().copied().map(u64::from_be_bytes);
        members.sort_unstable_by(|a, b| start(a).cmp(&start(b)).then_with(|| a.cmp(b)));
        let mut hasher = blake3::Hasher::new_derive_key("kinlog 1 state digest");
        hasher.update(self.id.as_bytes());
        hasher.update(&self.preferred().map_or([0; 32], |epoch| *epoch.as_bytes()));
        hasher.update(members.as_flattened());
        hasher.finalize().into()
    }

    /// The pool of replicas, if an admin has named one.
    pub fn pool(&self) -> Option<&Pool> {
        self.pool.current(&self.roster).map(|(_, pool)| pool)
    }

    /// Whether the pool names an identity.
    pub fn is_replica(&self, id: &IdentityId) -> bool {
        self.pool().is_some_and(|pool| pool.replicas.iter().any(|(replica, _)| replica == id))
    }

    /// Whether an identity is a member or a replica, and so is served everything.
    pub fn is_member_or_replica(&self, id: &IdentityId) -> bool {
        self.is_member(id) || self.is_replica(id)
    }

    /// Whether `create` or a standing act uses a feature that is marked critical and that this
    /// release does not know.
    pub fn needs_upgrade(&self) -> bool {
        self.critical.iter().any(|&act| self.roster.verdict(act) == Some(true))
    }

    /// The number that this group has given an identity.
    pub fn device(&self, id: &IdentityId) -> Option<DeviceIndex> {
        self.roster.seats.number(id)
    }

    fn lacks_effect(&self, at: Position) -> bool {
        self.roster.verdict(at) == Some(false) || self.inert.contains(&at)
    }

    pub(crate) fn epoch_number(&self, epoch: EpochId) -> Option<EpochNo> {
        self.epochs.number(self.history.position(&epoch.entry())?)
    }

    pub(crate) fn epoch_id(&self, epoch: EpochNo) -> EpochId {
        EpochId::from_bytes(*self.history.node(self.epochs.get(epoch).entry).id.as_bytes())
    }

    /// Orders epochs the same way on every peer. A greater value is newer.
    pub(crate) fn epoch_rank(&self, epoch: EpochNo) -> (u32, EntryId) {
        self.history.rank(self.epochs.get(epoch).entry)
    }

    pub(crate) fn author_of(&self, entry: Position) -> IdentityId {
        self.roster.id(self.history.node(entry).author)
    }

    /// Orders members by their most senior live device seat.
    pub(crate) fn by_seniority(
        &self,
        members: impl Iterator<Item = DeviceIndex>,
    ) -> Vec<IdentityId> {
        self.most_senior_first(members).map(|device| self.roster.id(device)).collect()
    }

    pub(crate) fn most_senior_first(
        &self,
        members: impl Iterator<Item = DeviceIndex>,
    ) -> impl Iterator<Item = DeviceIndex> {
        sorted_by_seniority(members.map(|member| (self.seniority(member), member)).collect())
    }

    fn seniority(&self, member: DeviceIndex) -> Option<Seniority> {
        self.roster.seats.live_of_device(member).map(|seat| seat.seniority(&self.history)).min()
    }
}

fn sorted_by_seniority(
    mut devices: Vec<(Option<Seniority>, DeviceIndex)>,
) -> impl Iterator<Item = DeviceIndex> {
    devices.sort_unstable();
    devices.into_iter().map(|(_, device)| device)
}
