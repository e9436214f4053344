//! The calls on one group.

use std::collections::HashSet;
use std::fmt;
use std::io::Write;
use std::sync::Arc;

use kinlog_core::{Command, EpochId, GroupId, IdentityId, MessageId, Refusal, Role, limits};

use super::exclude::{Exclude, Scope};
use super::history::History;
use super::holders::Holders;
use super::pages::{Entries, Messages};
use super::shared::{Shared, check_name, pool_of};
use super::transfer::{self, ExportOptions};
use crate::engine::acks::{self, Unconfirmed};
use crate::engine::invites::tokens;
use crate::engine::{Engine, account, query};
use crate::runtime::{Bodies, Handle, check_size};
use crate::types::{
    Added, Address, ArgumentError, Error, ExcludeOptions, Excluded, Exported, Graph, Invitation,
    InviteOptions, Key, Member, Message, Newcomer, Peer, Person, PublishOptions, Replicas, Status,
    Token,
};

/// One group on one [`Node`](crate::Node).
///
/// A call that changes the roster writes its own entry, makes that durable, and then writes whatever
/// else this member owes the group: a new key, and its hand-over. It never waits for a peer.
/// Identities for which there is nothing to do are skipped, so repeating an interrupted call
/// finishes it. Where a call concerns people, the id of any of a person's devices names that person.
#[derive(Clone)]
pub struct Group {
    node: Arc<Shared>,
    id: GroupId,
    name: Arc<str>,
}

impl Group {
    /// The group's id.
    pub fn id(&self) -> GroupId {
        self.id
    }

    /// Its name when this handle was made. It may hold any text, and need not be unique. After a
    /// [renaming](Group::rename), [`Status::name`] has the new one.
    pub fn name(&self) -> &str {
        &self.name
    }

    // Changing the roster

    /// Adds members, and hands them the key. Only an admin may.
    pub async fn add(&self, who: impl IntoIterator<Item = IdentityId>) -> Result<(), Error> {
        self.run(Command::add(Vec::from_iter(who))).await
    }

    /// As [`Group::add`], but the newcomers are admins. Present members keep their role.
    pub async fn add_admins(&self, who: impl IntoIterator<Item = IdentityId>) -> Result<(), Error> {
        self.run(Command::add_admins(Vec::from_iter(who))).await
    }

    /// As [`Group::add`], in any role, and with cards as well as ids. Readers and cards need format 2.
    ///
    /// A card is skipped if its person is in the group, since only that person adds its devices.
    pub async fn add_as(
        &self,
        who: impl IntoIterator<Item = impl Into<Newcomer>>,
        role: Role,
    ) -> Result<Added, Error> {
        check_role(role > Role::Former, "someone is added as a reader, a member or an admin")?;
        let newcomers = Vec::from_iter(who.into_iter().map(|it| it.into().into_core()));
        let command = Command::Add(newcomers.clone(), role);
        let add = self.run_with(command, move |engine, id, command| {
            let group = engine.db.group(id)?;
            let mut seen = HashSet::new();
            let outside = newcomers
                .iter()
                .filter(|it| !group.is_member(&it.device()) && seen.insert(it.device()));
            let outside =
                Vec::from_iter(outside.map(|it| (it.device(), group.people().is_disowned(it))));
            engine.command(id, command)?;
            let (group, mut added) = (engine.db.group(id)?, Added::default());
            for (device, is_disowned) in outside.into_iter().filter(|(it, _)| group.is_member(it)) {
                added.devices.push(device);
                added.disowned.extend(is_disowned.then_some(device));
            }
            Ok(added)
        });
        add.await
    }

    /// Has the group offered again to members who have [declined](crate::Node::decline) it. Only an
    /// admin may. Each call writes an entry, and no role changes.
    pub async fn offer_again(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
    ) -> Result<(), Error> {
        let who = Vec::from_iter(who);
        let bare =
            Command::OfferAgain(who.iter().copied().map(kinlog_core::Newcomer::Id).collect());
        let offer = self.run_with(bare, move |engine, id, _| {
            let group = engine.db.group(id)?;
            // A device of an account is seated again with its card, so that it stays that person's.
            let as_seated = |&device: &IdentityId| match group.people().person_of(&device) {
                Some(person) if person != device => Ok(kinlog_core::Newcomer::of(
                    device,
                    account::card_in(&engine.db, group, device)?,
                )),
                _ => Ok(kinlog_core::Newcomer::Id(device)),
            };
            let members = who.iter().map(as_seated).collect::<Result<_, Error>>()?;
            engine.command(id, &Command::OfferAgain(members)).map(drop)
        });
        offer.await
    }

    /// Makes members admins.
    pub async fn promote(&self, who: impl IntoIterator<Item = IdentityId>) -> Result<(), Error> {
        self.run(Command::promote(Vec::from_iter(who))).await
    }

    /// Raises people to members or to admins. Those who have that role or a higher one keep theirs.
    pub async fn promote_to(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
        role: Role,
    ) -> Result<(), Error> {
        check_role(role >= Role::Member, "someone is promoted to a member or an admin")?;
        self.run(Command::Promote(Vec::from_iter(who), role)).await
    }

    /// Makes admins plain members, this identity included, as long as one admin remains.
    pub async fn demote(&self, who: impl IntoIterator<Item = IdentityId>) -> Result<(), Error> {
        self.run(Command::demote(Vec::from_iter(who))).await
    }

    /// Lowers people to members or, in format 2, to readers. What they have published in a higher role, and
    /// this node has not heard of, is withdrawn.
    pub async fn demote_to(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
        role: Role,
    ) -> Result<(), Error> {
        check_role(
            matches!(role, Role::Reader | Role::Member),
            "someone is demoted to a member or a reader",
        )?;
        self.run(Command::Demote(Vec::from_iter(who), role)).await
    }

    /// Excludes people with all their devices, and gives those who remain a new key. Only an admin may.
    ///
    /// Messages of theirs that this node has not heard of are withdrawn, which
    /// [`ExcludeOptions::sync_first`] guards against. One call seals a key for
    /// every remaining member, so exclude many in one call rather than one in each.
    pub async fn exclude(&self, who: impl IntoIterator<Item = IdentityId>) -> Result<(), Error> {
        self.exclude_with(who, ExcludeOptions::new()).await
    }

    /// As [`Group::exclude`], with options.
    pub async fn exclude_with(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
        options: ExcludeOptions,
    ) -> Result<(), Error> {
        self.exclude_and_report(who, options).await.map(drop)
    }

    /// As [`Group::exclude_with`], and says what the exclusion withdraws.
    pub async fn exclude_and_report(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
        options: ExcludeOptions,
    ) -> Result<Excluded, Error> {
        Exclude::new(&self.node, Vec::from_iter(who), Scope::People, options)
            .in_group(self.id)
            .await
    }

    /// As [`Group::exclude_and_report`], for single devices, whose people stay. It needs format 2. An admin
    /// may remove anyone's, and others only their own person's.
    ///
    /// A removed device cannot be added back. To take one of this person's out of every group, use
    /// [`Account::remove_devices`](crate::Account::remove_devices).
    pub async fn remove_devices(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
        options: ExcludeOptions,
    ) -> Result<Excluded, Error> {
        Exclude::new(&self.node, Vec::from_iter(who), Scope::Devices, options)
            .in_group(self.id)
            .await
    }

    /// Brings back the ordinary messages that an exclusion, a removal or a demotion has withdrawn from some
    /// people, as far as this node holds them or a member or a replica has announced them. Only an admin
    /// may, in format 2. Whatever is written later stays withdrawn.
    pub async fn restore_messages(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
    ) -> Result<(), Error> {
        self.run(Command::RestoreMessages(Vec::from_iter(who))).await
    }

    /// Gives the group another name, which is not secret. Only an admin may, in format 2. If several do so
    /// at once, all peers choose the same name.
    pub async fn rename(&self, name: &str) -> Result<(), Error> {
        check_name(name)?;
        self.run(Command::Rename(name.to_owned())).await
    }

    /// Changes the group to format 2, for good. Only an admin may.
    ///
    /// A member whose release knows only format 1 stops writing once it hears of this, until it is upgraded
    /// too. [`Status::old_peers`] names those that this node has met.
    pub async fn upgrade(&self) -> Result<(), Error> {
        self.run(Command::Upgrade).await
    }

    /// Leaves the group, with all of this person's devices. A member who remains makes the next key.
    pub async fn leave(&self) -> Result<(), Error> {
        self.run(Command::Leave).await
    }

    /// Makes a new key, and hands it to every member.
    pub async fn rotate(&self) -> Result<(), Error> {
        self.run(Command::Rotate).await
    }

    /// Replaces this device's key, and then the group's. Secrets that were copied earlier open nothing that
    /// members write once they have heard of this. That does not stop a thief who signs with the identity, as a
    /// running copy does: [remove the device](Group::remove_devices) then. It needs format 2.
    pub async fn heal(&self) -> Result<(), Error> {
        self.run(Command::Heal).await
    }

    /// Does now what the watcher would do after its wait. Returns how many entries that wrote.
    pub async fn repair(&self) -> Result<u64, Error> {
        let id = self.id;
        let repair = self.handle().ask(move |engine| {
            engine.command(id, &Command::Repair)?;
            engine.writer().repair(id)
        });
        repair.await
    }

    /// Makes a token for [`Node::join`](crate::Node::join). Only an admin may.
    ///
    /// In format 2 any member redeems it, once that member has this node's entry. The token names this node's
    /// addresses, the pool's and a few members', and needs one of those. In format 1 only this node redeems
    /// it, and needs an address of its own.
    pub async fn invite(&self, options: InviteOptions) -> Result<Token, Error> {
        if options.uses == 0 || options.expires.is_zero() {
            return Err(ArgumentError::EmptyInvitation.into());
        }
        check_role(
            matches!(options.role, Role::Reader | Role::Member),
            "an invitation admits members or readers",
        )?;
        let (id, hosts) = (self.id, self.node.network.hosts());
        self.handle().ask(move |engine| engine.invite(id, &hosts, &options)).await.map(Token)
    }

    /// The invitations to this group, ended ones too. Of those that were made in format 1, it lists only
    /// this node's own.
    pub async fn invitations(&self) -> Result<Vec<Invitation>, Error> {
        let id = self.id;
        self.handle()
            .ask(move |engine| tokens::list(&engine.db, id, engine.host.unix_millis()))
            .await
    }

    /// Names the pool of replicas, and how many of them each member keeps a link to. Only an admin
    /// may. An empty pool, with no copies, ends the use of replicas.
    ///
    /// A replica sees the group's name, its members and when they write. It cannot read messages.
    pub async fn set_replicas(
        &self,
        pool: impl IntoIterator<Item = Address>,
        copies: u16,
    ) -> Result<(), Error> {
        self.run(Command::SetReplicas(pool_of(pool, copies)?)).await
    }

    // Messages and keys

    /// Encrypts a message for the present members, and returns its id once it is durable.
    ///
    /// It is never written under a key that someone known to be excluded holds. If there is no
    /// other, this call first finishes the exclusion.
    pub async fn publish(&self, body: impl AsRef<[u8]>) -> Result<MessageId, Error> {
        let body = Bodies::one(body.as_ref())?;
        Ok(self.handle().publish(self.id, body).await?[0])
    }

    /// As [`Group::publish`], with a topic, as an admin, or only once.
    pub async fn publish_with(
        &self,
        body: impl AsRef<[u8]>,
        options: PublishOptions,
    ) -> Result<MessageId, Error> {
        check_size(body.as_ref())?;
        let (id, body, labels) = (self.id, body.as_ref().to_vec(), options.labels()?);
        let hash_key = self.handle().identity.0.derive("kinlog 1 publish once");
        let once = options.once.map(|key| blake3::keyed_hash(&hash_key, &key).into());
        let publish = self.handle().ask(move |engine| match once {
            Some(key) => engine.writer().publish_once(id, key, &body, &labels),
            None => Ok(engine.writer().publish_with(id, &[&body], &labels)?[0]),
        });
        publish.await
    }

    /// Publishes messages in order, many to an entry, with one sync for all. A crash before it
    /// returns may leave only the first ones.
    pub async fn publish_batch(
        &self,
        bodies: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<MessageId>, Error> {
        let bodies = Bodies::many(bodies)?;
        self.handle().publish(self.id, bodies).await
    }

    /// Publishes a message unless one has been published in this group under the same `key`, and
    /// returns the id of whichever it is. So a caller that crashed can simply try again.
    ///
    /// The key and the message become durable together. Only a keyed hash of the key is stored.
    pub async fn publish_once(
        &self,
        key: impl AsRef<[u8]>,
        body: impl AsRef<[u8]>,
    ) -> Result<MessageId, Error> {
        self.publish_with(body, PublishOptions::new().once(key)).await
    }

    /// The messages that show, oldest first.
    pub fn messages(&self) -> Messages {
        Messages::new(self.node.clone(), self.id)
    }

    /// One message, whether it shows or has been withdrawn.
    pub async fn message(&self, message: MessageId) -> Result<Message, Error> {
        let id = self.id;
        self.handle().ask(move |engine| query::messages::message(&engine.db, id, message)).await
    }

    /// One message, if [`Group::messages`] would list it now. So there is none if it is withdrawn, has ended,
    /// cannot be read or has not arrived.
    pub async fn visible_message(&self, message: MessageId) -> Result<Option<Message>, Error> {
        let id = self.id;
        self.handle().ask(move |engine| query::messages::visible(&engine.db, id, message)).await
    }

    /// The key under which to encrypt data now, and the epoch that readers need for
    /// [`Group::read_key`]. Each `label` has its own keys, and none reveals the key of the messages.
    ///
    /// The epoch is chosen as [`Group::publish`] would, and is durable. Ask afresh for each write: an
    /// exclusion ends a key's use, and so does the end of a period if the group has a retention.
    pub async fn write_key(&self, label: impl AsRef<[u8]>) -> Result<(EpochId, Key), Error> {
        let id = self.id;
        let label = label.as_ref().to_vec();
        let chosen = self.handle().ask(move |engine| {
            let epoch = engine.writer().writing_epoch(id)?;
            let group = engine.db.group(id)?;
            Ok((
                epoch,
                group.keys().application_key(&group, epoch, &label, engine.host.unix_millis())?,
            ))
        });
        chosen.await
    }

    /// The key that [`Group::write_key`] gave any member for this epoch and label. It fails with
    /// [`Error::NoKey`] if this identity does not hold the epoch, or the epoch has [expired](History::key_expiry).
    /// [`Node::changes`](crate::Node::changes) says when a key arrives.
    pub async fn read_key(&self, epoch: EpochId, label: impl AsRef<[u8]>) -> Result<Key, Error> {
        let id = self.id;
        let label = label.as_ref().to_vec();
        let key = self.handle().ask(move |engine| {
            let group = engine.db.group(id)?;
            group.keys().application_key(&group, epoch, &label, engine.host.unix_millis())
        });
        key.await
    }

    /// The calls that end history: retention, erasing, and keeping less on this node.
    pub fn history(&self) -> History {
        History::new(self.node.clone(), self.id)
    }

    // Delivery

    /// The members and replicas that have told this node that they durably hold a message. For a message of
    /// its own, that includes those whose [receipts](crate::Builder::receipts) have come through a replica.
    pub async fn holders(&self, message: MessageId) -> Result<Holders, Error> {
        Holders::new(self.node.clone(), self.id, message).await
    }

    /// Waits until every message and exclusion that this node has written in the group so far is
    /// durable on as many other peers as [`Builder::confirm_after`](crate::Builder::confirm_after)
    /// says. It waits for as long as that takes, so give it a timeout.
    pub async fn confirmed(&self) -> Result<(), Error> {
        self.wait_until_confirmed(|own| own).await
    }

    /// As [`Group::confirmed`], but only for exclusions. A replica that has no room for messages
    /// still takes those.
    pub async fn exclusions_confirmed(&self) -> Result<(), Error> {
        self.wait_until_confirmed(Unconfirmed::only_exclusions).await
    }

    /// How many of this identity's entries in the group no other peer is known to hold. A member that
    /// has left learns that its last messages arrived from a sync, but not from a bundle.
    pub async fn undelivered(&self) -> Result<u64, Error> {
        let id = self.id;
        self.handle().ask(move |engine| acks::undelivered(&engine.db, &engine.peers, id)).await
    }

    // Queries

    /// Whether the group is settled and, if not, what is owed.
    pub async fn status(&self) -> Result<Status, Error> {
        let id = self.id;
        self.handle()
            .ask(move |engine| {
                query::status::status(&engine.db, &engine.peers, id, engine.host.unix_millis())
            })
            .await
    }

    /// The present people, each with its devices, longest-standing first.
    pub async fn people(&self) -> Result<Vec<Person>, Error> {
        let id = self.id;
        self.handle().ask(move |engine| query::status::people(&engine.db, id)).await
    }

    /// The present members, longest-standing first. Each is a device.
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        let mut members = self.roster().await?;
        members.retain(|member| member.role != Role::Former);
        Ok(members)
    }

    /// The present admins, longest-standing first: whom to ask after [`Refusal::NotAdmin`].
    pub async fn admins(&self) -> Result<Vec<IdentityId>, Error> {
        let roster = self.roster().await?.into_iter();
        Ok(roster.filter(|member| member.role == Role::Admin).map(|member| member.id).collect())
    }

    /// Everyone who has ever had a seat, former members included.
    pub async fn roster(&self) -> Result<Vec<Member>, Error> {
        let id = self.id;
        self.handle().ask(move |engine| query::status::roster(&engine.db, &engine.peers, id)).await
    }

    /// The peers with which this node exchanges the group, or has done, and how far behind each is.
    pub async fn peers(&self) -> Result<Vec<Peer>, Error> {
        let id = self.id;
        self.handle().ask(move |engine| acks::group_peers(&engine.db, &engine.peers, id)).await
    }

    /// The pool, with each replica's health and lag.
    pub async fn replicas(&self) -> Result<Replicas, Error> {
        let id = self.id;
        let replicas = self.handle().ask(move |engine| {
            let peers = acks::group_peers(&engine.db, &engine.peers, id)?;
            Ok(engine.pools.describe(engine.db.group(id)?.rules(), engine.db.me(), &peers))
        });
        replicas.await
    }

    /// The audit trail: a line for each entry.
    pub fn entries(&self) -> Entries {
        Entries::new(self.node.clone(), self.id)
    }

    /// The membership entries as a graph. It needs no key, so a replica has it too.
    ///
    /// The result is true of one moment, whatever is written while it is read. It holds every
    /// identity that each entry lists; [`Group::entries`] gives those a page at a time.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), kinlog::Error> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let bob = kinlog::Identity::from_seed([1; 32]).id();
    /// # let node = kinlog::Node::open(dir.path()).await?;
    /// let group = node.create_group("book club").await?;
    /// group.add([bob]).await?;
    /// let graph = group.graph().await?;
    /// let [create, epoch, ..] = &graph.entries[..] else { panic!() };
    /// assert_eq!(epoch.parents, [create.info.id]);
    /// assert_eq!(epoch.info.epoch, graph.status.epoch);
    /// # Ok(()) }
    /// ```
    pub async fn graph(&self) -> Result<Graph, Error> {
        let id = self.id;
        let start = self.handle().ask(move |engine| {
            Ok((
                query::status::status(&engine.db, &engine.peers, id, engine.host.unix_millis())?,
                Arc::new(engine.db.group(id)?.graph().highlights()),
            ))
        });
        let (status, highlights) = start.await?;
        let mut entries = Vec::with_capacity(highlights.len());
        while entries.len() < highlights.len() {
            let highlights = highlights.clone();
            let from = entries.len();
            let page = self
                .handle()
                .ask(move |engine| query::graph::next_page(&engine.db, id, &highlights[from..]));
            entries.extend(page.await?);
        }
        Ok(Graph { entries, status })
    }

    /// Writes a signed bundle of the group's entries, for [`Node::import`](crate::Node::import).
    /// Returns the writer, flushed.
    pub async fn export<W>(&self, to: W, options: ExportOptions) -> Result<(W, Exported), Error>
    where
        W: Write + Send + 'static,
    {
        transfer::export(self.handle(), self.id, to, options).await
    }

    pub(super) fn new(node: Arc<Shared>, id: GroupId, name: &str) -> Self {
        Self { node, id, name: name.into() }
    }

    /// Makes a command's own entry durable, and then writes all that this leaves owed.
    pub(super) async fn run(&self, command: Command) -> Result<(), Error> {
        self.run_with(command, |engine, id, command| engine.command(id, command).map(drop)).await
    }

    /// As [`Group::run`], but `write` writes the entry, once the command's targets have been checked.
    async fn run_with<T: Send + 'static>(
        &self,
        command: Command,
        write: impl Fn(&mut Engine, GroupId, &Command) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let targets = command.targets();
        Refusal::unless_within("identities in one call", targets.len(), limits::LISTED)?;
        let id = self.id;
        let verifier = self.handle().verifier.clone();
        // The keys are checked inside the job, so that the call keeps its place ahead of later ones.
        let change = self.handle().change_group(true, move |engine| {
            verifier.check_identities(&targets).map_err(Refusal::InvalidIdentity)?;
            Ok((Some(id), write(engine, id, &command)?))
        });
        change.await
    }

    /// Takes the entries that are unconfirmed now, lets `select` narrow them down, and waits until those
    /// are confirmed.
    async fn wait_until_confirmed(
        &self,
        select: fn(Unconfirmed) -> Unconfirmed,
    ) -> Result<(), Error> {
        let id = self.id;
        let start = self.handle().ask_with_channels(move |engine, channels| {
            Ok((select(Unconfirmed::of(engine.db.group(id)?)), channels.subscribe_acks()))
        });
        let (entries, mut acks) = start.await?;
        loop {
            let entries = entries.clone();
            let look = self
                .handle()
                .ask(move |engine| Ok(entries.are_now_confirmed(engine.db.group(id)?)));
            if look.await? {
                return Ok(());
            }
            // If the node has stopped, the next look says why.
            let _ = acks.changed().await;
        }
    }

    fn handle(&self) -> &Handle {
        &self.node.handle
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.id).finish()
    }
}

fn check_role(is_allowed: bool, rule: &'static str) -> Result<(), Error> {
    if is_allowed { Ok(()) } else { Err(ArgumentError::Role(rule).into()) }
}
