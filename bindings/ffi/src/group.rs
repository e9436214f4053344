//! The calls on one group.

use kinlog::{Address, EpochId, GroupId, IdentityId, InviteOptions, MessageId, PublishOptions};

use crate::error::Result;
use crate::options::ExcludeOptions;
use crate::runtime::{call, within};
use crate::scalars::{TimeSpan, count, each, newcomer, unsigned};
use crate::secrets::{Key, Token};
use crate::streams::{HolderStream, PageStream};
use crate::values::{Added, Excluded, Invitation, Member, Message, Person, Replica, Role, Status};

/// One group on one node. Whatever a call wrote is durable when it returns. Where a call concerns people, the
/// id of any of a person's devices names that person.
#[derive(uniffi::Object)]
pub(crate) struct Group(pub(crate) kinlog::Group);

// The roster
#[uniffi::export]
impl Group {
    /// The group's id.
    fn id(&self) -> GroupId {
        self.0.id()
    }

    /// Its name, and whether it is settled.
    async fn status(&self) -> Result<Status> {
        call(&self.0, |group| async move { group.status().await }).await.map(Status::from)
    }

    /// The present people, longest-standing first.
    async fn people(&self) -> Result<Vec<Person>> {
        call(&self.0, |group| async move { group.people().await }).await.map(each)
    }

    /// The present devices, longest-standing first.
    async fn members(&self) -> Result<Vec<Member>> {
        call(&self.0, |group| async move { group.members().await }).await.map(each)
    }

    /// Adds people by their ids or their cards, as members by default. Only an admin may.
    #[uniffi::method(default(role = None))]
    async fn add(&self, who: Vec<String>, role: Option<Role>) -> Result<Added> {
        let who = who.iter().map(|text| newcomer(text)).collect::<Result<Vec<_>>>()?;
        let role = role.unwrap_or(Role::Member).into();
        call(&self.0, |group| async move { group.add_as(who, role).await }).await.map(Added::from)
    }

    /// Raises people to a role, unless they have a higher one. Only an admin may.
    async fn promote(&self, who: Vec<IdentityId>, role: Role) -> Result<()> {
        call(&self.0, |group| async move { group.promote_to(who, role.into()).await }).await
    }

    /// Lowers people to a role, as long as one admin remains. Only an admin may.
    async fn demote(&self, who: Vec<IdentityId>, role: Role) -> Result<()> {
        call(&self.0, |group| async move { group.demote_to(who, role.into()).await }).await
    }

    /// Excludes people with all their devices, and gives those who remain a new key. Only an admin may.
    #[uniffi::method(default(options = None))]
    async fn exclude(
        &self,
        who: Vec<IdentityId>,
        options: Option<ExcludeOptions>,
    ) -> Result<Excluded> {
        let options = options.unwrap_or_default().into();
        let excluded =
            call(&self.0, |group| async move { group.exclude_and_report(who, options).await });
        excluded.await.map(Excluded::from)
    }

    /// Removes single devices, whose people stay. An admin may remove anyone's, and others their own.
    #[uniffi::method(default(options = None))]
    async fn remove_devices(
        &self,
        who: Vec<IdentityId>,
        options: Option<ExcludeOptions>,
    ) -> Result<Excluded> {
        let options = options.unwrap_or_default().into();
        let removed =
            call(&self.0, |group| async move { group.remove_devices(who, options).await });
        removed.await.map(Excluded::from)
    }

    /// Leaves the group, with all of this person's devices.
    async fn leave(&self) -> Result<()> {
        call(&self.0, |group| async move { group.leave().await }).await
    }

    /// Gives the group another name, which is not secret. Only an admin may.
    async fn rename(&self, name: String) -> Result<()> {
        call(&self.0, |group| async move { group.rename(&name).await }).await
    }

    /// Makes a token, by default for one member and for 7 days. Only an admin may.
    #[uniffi::method(default(role = None, uses = 1, expires = None))]
    async fn invite(
        &self,
        role: Option<Role>,
        uses: i32,
        expires: Option<TimeSpan>,
    ) -> Result<Token> {
        let mut options = InviteOptions::new()
            .role(role.unwrap_or(Role::Member).into())
            .uses(unsigned("the number of uses", uses)?);
        if let Some(TimeSpan(expires)) = expires {
            options = options.expires(expires);
        }
        call(&self.0, |group| async move { group.invite(options).await }).await.map(Token)
    }

    /// The invitations to this group, ended ones too.
    async fn invitations(&self) -> Result<Vec<Invitation>> {
        call(&self.0, |group| async move { group.invitations().await }).await.map(each)
    }
}

// Messages
#[uniffi::export]
impl Group {
    /// Encrypts a message for the present members, and returns its id. Of all calls with the same `once`, only
    /// the first publishes, so a caller that crashed can try again.
    #[uniffi::method(default(topic = None, as_admin = false, once = None))]
    async fn publish(
        &self,
        body: Vec<u8>,
        topic: Option<String>,
        as_admin: bool,
        once: Option<String>,
    ) -> Result<MessageId> {
        let mut options = PublishOptions::new().as_admin(as_admin);
        if let Some(topic) = topic {
            options = options.topic(&topic);
        }
        if let Some(key) = once {
            options = options.once(key);
        }
        call(&self.0, |group| async move { group.publish_with(body, options).await }).await
    }

    /// Walks through the messages that show now, or only through those of a topic.
    #[uniffi::method(default(topic = None, newest_first = false))]
    fn pages(&self, topic: Option<String>, newest_first: bool) -> PageStream {
        let mut messages = self.0.messages();
        if let Some(topic) = topic {
            messages = messages.topic(&topic);
        }
        if newest_first {
            messages = messages.newest_first();
        }
        messages.into()
    }

    /// One message, whether it shows or has been withdrawn.
    async fn message(&self, id: MessageId) -> Result<Message> {
        call(&self.0, |group| async move { group.message(id).await }).await.map(Message::from)
    }

    /// One message, unless it is withdrawn, has ended, cannot be read or has not arrived.
    async fn visible_message(&self, id: MessageId) -> Result<Option<Message>> {
        let message = call(&self.0, |group| async move { group.visible_message(id).await }).await?;
        Ok(message.map(Message::from))
    }

    /// Follows which other members and replicas durably hold a message.
    async fn holders(&self, id: MessageId) -> Result<HolderStream> {
        call(&self.0, |group| async move { group.holders(id).await }).await.map(HolderStream::from)
    }

    /// Waits until all that this node has written in the group is durable on enough other peers. Returns false if
    /// the timeout comes first.
    async fn confirmed(&self, timeout: Option<TimeSpan>) -> Result<bool> {
        let wait = call(&self.0, |group| within(timeout, async move { group.confirmed().await }));
        Ok(wait.await?.is_some())
    }

    /// Has later messages expire after so long or, with none, last for good. Only an admin may.
    async fn set_retention(&self, retention: Option<TimeSpan>) -> Result<()> {
        let retention = retention.map(|span| span.0);
        call(&self.0, |group| async move { group.history().set_retention(retention).await }).await
    }

    /// Has this node alone keep only the messages of so long a time or, with none, all.
    async fn keep(&self, limit: Option<TimeSpan>) -> Result<()> {
        let limit = limit.map(|span| span.0);
        call(&self.0, |group| async move { group.history().keep(limit).await }).await
    }

    /// Erases messages for everyone, and returns how many had not gone already. Only an admin may erase others'.
    async fn erase(&self, ids: Vec<MessageId>) -> Result<i64> {
        call(&self.0, |group| async move { group.history().erase(ids).await }).await.map(count)
    }

    /// Erases all of some people's messages that this node holds, and returns how many had not gone already.
    async fn erase_from(&self, who: Vec<IdentityId>) -> Result<i64> {
        call(&self.0, |group| async move { group.history().erase_from(who).await }).await.map(count)
    }
}

// Keys and replicas
#[uniffi::export]
impl Group {
    /// The key under which to encrypt data now. Each label has its own. Ask afresh for each write.
    async fn write_key(&self, label: String) -> Result<Key> {
        let (epoch, key) =
            call(&self.0, |group| async move { group.write_key(label).await }).await?;
        Ok(Key(epoch, key))
    }

    /// The key that any member was given for this epoch and label.
    async fn read_key(&self, epoch: EpochId, label: String) -> Result<Key> {
        let key = call(&self.0, |group| async move { group.read_key(epoch, label).await }).await?;
        Ok(Key(epoch, key))
    }

    /// Replaces this device's key and then the group's, so that secrets which were copied open nothing new.
    async fn heal(&self) -> Result<()> {
        call(&self.0, |group| async move { group.heal().await }).await
    }

    /// Does now what the watcher would do after its wait, and returns how many entries that wrote.
    async fn repair(&self) -> Result<i64> {
        call(&self.0, |group| async move { group.repair().await }).await.map(count)
    }

    /// Names the replicas, and how many of them each member keeps a link to. Only an admin may.
    async fn set_replicas(&self, pool: Vec<Address>, copies: i32) -> Result<()> {
        let copies = unsigned("the number of copies", copies)?;
        call(&self.0, |group| async move { group.set_replicas(pool, copies).await }).await
    }

    /// The replicas, with the health of each.
    async fn replicas(&self) -> Result<Vec<Replica>> {
        Ok(each(call(&self.0, |group| async move { group.replicas().await }).await?.pool))
    }
}
