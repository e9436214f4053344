//! The calls on one group.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Write;
use std::sync::Arc;

use kinlog_core::{Command, GroupId, IdentityId, MessageId, Refusal, Role, limits};

use crate::actor::Owner;
use crate::engine::Engine;
use crate::queue::{Bodies, check_size};
use crate::{
    Entries, Error, ExportOptions, Exported, Member, Message, Messages, Peer, Status, transfer,
};

/// One group on one [`Node`](crate::Node).
///
/// A call that changes the roster writes its own entry, makes that durable, and then writes whatever
/// else this member owes the group: a new key, and its hand-over. It never waits for a peer.
/// Identities for which there is nothing to do are skipped, so repeating an interrupted call
/// finishes it.
#[derive(Clone)]
pub struct Group {
    handle: Arc<Owner>,
    id: GroupId,
    name: Arc<str>,
}

/// How [`Group::exclude_with`] differs from [`Group::exclude`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExcludeOptions {
    defer: bool,
    keep_messages: bool,
}

impl Group {
    /// The group's id.
    pub fn id(&self) -> GroupId {
        self.id
    }

    /// The name that its founder gave it. It may hold any text, and need not be unique.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds members, and hands them the key. Only an admin may.
    pub async fn add(&self, who: impl IntoIterator<Item = IdentityId>) -> Result<(), Error> {
        self.call(Command::Add(Vec::from_iter(who)), true).await
    }

    /// As [`Group::add`], but the newcomers are admins. Present members keep their role.
    pub async fn add_admins(&self, who: impl IntoIterator<Item = IdentityId>) -> Result<(), Error> {
        self.call(Command::AddAdmins(Vec::from_iter(who)), true).await
    }

    /// Makes members admins.
    pub async fn promote(&self, who: impl IntoIterator<Item = IdentityId>) -> Result<(), Error> {
        self.call(Command::Promote(Vec::from_iter(who)), true).await
    }

    /// Makes admins plain members, this identity included, as long as one admin remains.
    pub async fn demote(&self, who: impl IntoIterator<Item = IdentityId>) -> Result<(), Error> {
        self.call(Command::Demote(Vec::from_iter(who)), true).await
    }

    /// Excludes members, and gives those who remain a new key. Only an admin may.
    ///
    /// Messages of theirs that this node has not heard of are withdrawn. One call seals a key for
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
        let call =
            if options.keep_messages { Command::ExcludeKeepingMessages } else { Command::Exclude };
        self.call(call(Vec::from_iter(who)), !options.defer).await
    }

    /// Leaves the group. The next key is for those who remain to make.
    pub async fn leave(&self) -> Result<(), Error> {
        self.call(Command::Leave, true).await
    }

    /// Makes a new key, and hands it to every member.
    pub async fn rotate(&self) -> Result<(), Error> {
        self.call(Command::Rotate, true).await
    }

    /// Does now what the watcher would do after its wait. Returns how many entries that wrote.
    pub async fn repair(&self) -> Result<u64, Error> {
        let id = self.id;
        let repair = self.handle.ask(move |engine| {
            engine.call(id, &Command::Repair)?;
            engine.repair(id, |_| true)
        });
        repair.await
    }

    /// Encrypts a message for the present members, and returns its id once it is durable.
    ///
    /// It is never written under a key that someone known to be excluded holds. If there is no
    /// other, this call first finishes the exclusion.
    pub async fn publish(&self, body: impl AsRef<[u8]>) -> Result<MessageId, Error> {
        let body = Bodies::one(body.as_ref())?;
        Ok(self.handle.publish(self.id, body).await?[0])
    }

    /// Publishes messages in order, many to an entry, with one sync for all. A crash before it
    /// returns may leave only the first ones.
    pub async fn publish_batch(
        &self,
        bodies: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<MessageId>, Error> {
        let bodies = Bodies::many(bodies)?;
        self.handle.publish(self.id, bodies).await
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
        check_size(body.as_ref())?;
        let (id, body) = (self.id, body.as_ref().to_vec());
        let key = blake3::keyed_hash(
            &self.handle.identity.0.derive("kinlog 1 publish once"),
            key.as_ref(),
        );
        self.handle.ask(move |engine| engine.publish_once(id, key.as_bytes(), &body)).await
    }

    /// The messages that show, oldest first.
    pub fn messages(&self) -> Messages {
        Messages::new(self.clone())
    }

    /// One message, whether it shows or has been withdrawn.
    pub async fn message(&self, message: MessageId) -> Result<Message, Error> {
        let id = self.id;
        self.handle.ask(move |engine| engine.message(id, message)).await
    }

    /// The audit trail: a line for each entry.
    pub fn entries(&self) -> Entries {
        Entries::new(self.clone())
    }

    /// The present members, longest-standing first.
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        let mut members = self.roster().await?;
        members.retain(|member| member.role != Role::Former);
        Ok(members)
    }

    /// Everyone who has ever had a seat, former members included.
    pub async fn roster(&self) -> Result<Vec<Member>, Error> {
        let id = self.id;
        self.handle.ask(move |engine| engine.roster(id)).await
    }

    /// The peers with which this node exchanges the group, or has done, and how far behind each is.
    pub async fn peers(&self) -> Result<Vec<Peer>, Error> {
        let id = self.id;
        self.handle.ask(move |engine| engine.peers(id)).await
    }

    /// Whether the group is settled and, if not, what is owed.
    pub async fn status(&self) -> Result<Status, Error> {
        let id = self.id;
        self.handle.ask(move |engine| engine.status(id)).await
    }

    /// Writes a signed bundle of the group's entries, for [`Node::import`](crate::Node::import).
    /// Returns the writer, flushed.
    pub async fn export<W>(&self, to: W, options: ExportOptions) -> Result<(W, Exported), Error>
    where
        W: Write + Send + 'static,
    {
        transfer::export(&self.handle, self.id, to, options).await
    }

    pub(crate) fn new(handle: Arc<Owner>, id: GroupId, name: &str) -> Self {
        Self { handle, id, name: name.into() }
    }

    pub(crate) fn handle(&self) -> &Owner {
        &self.handle
    }

    /// Excludes those of `who` that have had a seat, and returns those that were members. It does
    /// nothing if there are none, or if this identity is not in the group.
    pub(crate) async fn exclude_any(
        &self,
        who: Arc<BTreeSet<IdentityId>>,
        options: ExcludeOptions,
    ) -> Result<Option<Vec<IdentityId>>, Error> {
        let id = self.id;
        let look = self.handle.ask(move |engine| {
            let group = &engine.held(id)?.group;
            let seated = Vec::from_iter(who.iter().copied().filter(|id| group.role(id).is_some()));
            let members = Vec::from_iter(seated.iter().copied().filter(|id| group.is_member(id)));
            Ok((group.role(&engine.me()), seated, members))
        });
        match look.await? {
            (role, seated, _) if role < Some(Role::Member) || seated.is_empty() => Ok(None),
            // An admin has seen to it, and at most the new key is left.
            (Some(Role::Member), _, members) if members.is_empty() => {
                self.call(Command::Repair, !options.defer).await.map(|()| Some(members))
            }
            (_, seated, members) => {
                self.exclude_with(seated, options).await.map(|()| Some(members))
            }
        }
    }

    pub(crate) async fn call(&self, call: Command, then_repair: bool) -> Result<(), Error> {
        let (id, verifier, targets) = (self.id, self.handle.verifier.clone(), call.targets());
        Refusal::unless_within("identities in one call", targets.len(), limits::LISTED)?;
        // The keys are checked in the job, so that the call keeps its place ahead of later ones.
        let write = move |engine: &mut Engine| {
            verifier.check_identities(&targets).map_err(Refusal::InvalidIdentity)?;
            engine.call(id, &call).map(|()| id)
        };
        self.handle.ask_then_repair(write, then_repair.then_some(|&id| id)).await.map(drop)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.id).finish()
    }
}

impl ExcludeOptions {
    /// The options of [`Group::exclude`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes only the `exclude-member`, and leaves the new key to a watcher.
    pub fn defer(self, defer: bool) -> Self {
        Self { defer, ..self }
    }

    /// Withdraws nothing: whatever a member takes from the excluded before it hears goes on showing.
    pub fn keep_messages(self, keep_messages: bool) -> Self {
        Self { keep_messages, ..self }
    }
}
