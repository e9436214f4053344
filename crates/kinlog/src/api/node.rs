//! The node: one folder, one identity, and all its groups.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::Arc;

use kinlog_core::{Format, Founding, GroupId, IdentityId, InvitationId, Refusal};
use rand::RngExt;
use tokio::io::{AsyncRead, AsyncWrite};

use super::account::Account;
use super::builder::Builder;
use super::changes::Changes;
use super::dial::Dial;
use super::events::{self, Events};
use super::exclude::{Exclude, Scope};
use super::group::Group;
use super::heal::{self, Healing};
use super::removal::{self, Recovered};
use super::shared::{Shared, check_name};
use super::{contacts, join, transfer, upkeep};
use crate::engine::db::{CONSUMERS, health, loss, room};
use crate::engine::discovery::remembered;
use crate::engine::invites::{links, offers, tokens};
use crate::engine::{Engine, account, query};
use crate::net::{Visit, tls};
use crate::runtime::{Handle, require_timers};
use crate::types::{
    AccountError, Address, Card, Compacted, Connection, Consumer, Contact, Cursor, DeviceLinkToken,
    Error, EventOptions, ExcludeOptions, Excluded, Fault, ForgetOptions, Forgotten, GroupOptions,
    Heights, Imported, JoinOptions, Metrics, Newcomer, Offer, Phrase, Policy, Retry, Synced, Token,
    Verified, retention_of,
};

/// One identity, with the folder that keeps its groups.
///
/// Clones share the node. It runs until [`Node::close`], or until the last clone and the last of
/// its [`Group`]s have been dropped. It then closes in the background, and its folder can be opened again
/// at once in this process.
#[derive(Clone)]
pub struct Node {
    shared: Arc<Shared>,
}

/// What [`Node::exclude_from_all`] did in one group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exclusion {
    /// The group.
    pub group: Group,
    /// Those who were members and are now out, or why that failed.
    pub outcome: Result<Vec<IdentityId>, Error>,
    /// As [`Excluded::withdrawn`].
    pub withdrawn: u64,
    /// As [`Excluded::unreached`].
    pub unreached: Vec<IdentityId>,
}

impl Node {
    /// Opens a folder with the default settings. See [`Builder::open`].
    pub async fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder(dir).open().await
    }

    /// Starts choosing the settings with which to open a folder.
    pub fn builder(dir: impl AsRef<Path>) -> Builder {
        Builder::new(dir.as_ref().to_owned())
    }

    /// This node's identity, by which others add it.
    pub fn id(&self) -> IdentityId {
        self.handle().identity.id()
    }

    /// Lets the calls already made finish, stops the watcher, says goodbye to peers, and frees the
    /// folder for another opener. Later calls fail with [`Error::Closed`].
    pub async fn close(&self) {
        self.shared.close().await;
    }

    /// Waits until the node has stopped, and says why: it was closed, its disk failed, or it panicked.
    pub async fn stopped(&self) -> Error {
        self.handle().stopped().await
    }

    // Groups

    /// Founds a group in format 2, whose newcomers can read its history, with this person as its admin.
    pub async fn create_group(&self, name: &str) -> Result<Group, Error> {
        self.create_group_with(name, GroupOptions::new()).await
    }

    /// Founds a group with options. Its history policy cannot be changed later. The name is not secret.
    pub async fn create_group_with(
        &self,
        name: &str,
        options: GroupOptions,
    ) -> Result<Group, Error> {
        check_name(name)?;
        let owned = name.to_owned();
        let format = options.format.unwrap_or(Format::V2);
        let retention = options.retention.map(retention_of).transpose()?;
        if retention.is_some() && format < Format::V2 {
            return Err(kinlog_core::Refusal::NeedsFormat2.into());
        }
        let create = self.handle().change_group(true, move |engine| {
            let card = account::own_card(&engine.db)?;
            let founding = Founding { card, retention, ..Founding::new(options.history, format) };
            engine.writer().create(&owned, &founding).map(|id| (Some(id), id))
        });
        Ok(Group::new(self.shared.clone(), create.await?, name))
    }

    /// A group that this node holds.
    pub async fn group(&self, id: GroupId) -> Result<Group, Error> {
        let name = self.handle().ask(move |Engine { db, .. }| {
            let group = db.find(id).filter(|&group| !account::is_hidden(db, group));
            Ok(group.ok_or(Error::UnknownGroup(id))?.name().to_owned())
        });
        Ok(Group::new(self.shared.clone(), id, &name.await?))
    }

    /// Every group that this node holds, whether or not it is still a member, by name.
    pub async fn groups(&self) -> Result<Vec<Group>, Error> {
        let list = self.handle().ask(|Engine { db, .. }| {
            let listed = db.groups().filter(|&group| !account::is_hidden(db, group));
            Ok(listed.map(|group| (group.name().to_owned(), group.id())).collect())
        });
        let list: BTreeSet<(String, GroupId)> = list.await?;
        Ok(list.into_iter().map(|(name, id)| Group::new(self.shared.clone(), id, &name)).collect())
    }

    /// Excludes people, with all their devices, from every group that this one is in and in which
    /// they have had a seat. A group in which that fails stops none of the others, and the call can be
    /// made again. The groups come by name.
    pub async fn exclude_from_all(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
        options: ExcludeOptions,
    ) -> Result<Vec<Exclusion>, Error> {
        let who: BTreeSet<IdentityId> = who.into_iter().collect();
        if who.contains(&self.id()) {
            return Err(Refusal::ExcludesSelf.into());
        }
        let exclude = Exclude::new(&self.shared, Vec::from_iter(who), Scope::People, options);
        let describe = |(name, id, outcome): (String, GroupId, Result<Excluded, Error>)| {
            let Excluded { withdrawn, unreached, .. } = outcome.clone().unwrap_or_default();
            let group = Group::new(self.shared.clone(), id, &name);
            Exclusion {
                group,
                outcome: outcome.map(|excluded| excluded.members),
                withdrawn,
                unreached,
            }
        };
        Ok(exclude.in_all_groups().await?.into_iter().map(describe).collect())
    }

    /// Does what [`Group::heal`] does in every group that this identity is a member of. A group in which that
    /// fails, such as one in format 1, stops none of the others. The groups come by name.
    pub async fn heal(&self) -> Result<Vec<Healing>, Error> {
        self.shared.detach(heal::in_all_groups(self.shared.clone())).await
    }

    /// Takes the entries of a bundle that [`Group::export`] wrote, and joins its group if it is new.
    ///
    /// The bundle is read twice, so that nothing of a damaged one is taken. If the node stops
    /// midway it keeps some of the entries; importing the bundle again takes the rest.
    pub async fn import(
        &self,
        bundle: impl Read + Seek + Send + 'static,
    ) -> Result<Imported, Error> {
        transfer::import(self.handle(), Box::new(bundle)).await
    }

    // The account

    /// The account that this device belongs to, or has been removed from.
    pub async fn account(&self) -> Result<Option<Account>, Error> {
        Account::of(&self.shared).await
    }

    /// Makes this device the first of an account, whose recovery key follows from the phrase. Have the person
    /// write the phrase down before this call: it is not stored, and cannot be shown again.
    ///
    /// From then on the device founds and joins groups as that person. In those that it is in already, the
    /// recovery key is given a seat. If the device has this account, the call changes nothing.
    pub async fn create_account(&self, phrase: &Phrase) -> Result<Account, Error> {
        let key = phrase.recovery_key();
        let found = self.handle().change_group(true, move |engine| {
            let group = links::found(engine.writer(), &key)?;
            links::reconcile(&mut engine.writer()).map(|()| (Some(group), ()))
        });
        found.await?;
        self.own_account().await
    }

    /// Links this device to the account of a token's issuer, which must be running, and returns once it has
    /// that device's groups. The issuer's address is remembered, as by [`Node::connect`].
    ///
    /// The account's other devices are also added to the groups that this one is in. So take a token only
    /// from a device of the same person.
    pub async fn join_account(&self, token: &DeviceLinkToken) -> Result<Account, Error> {
        join::account(&self.shared, token).await?;
        self.own_account().await
    }

    /// Replaces all of an account's devices with this one, in each group that this node or one of the peers
    /// holds. The person keeps its role. Any member or replica will do, and is remembered as by
    /// [`Node::connect`].
    ///
    /// The history becomes readable once a member has heard of this, and has handed over the keys. The call
    /// can be made again, with further peers, but it then also removes any device that has been linked since.
    pub async fn recover(
        &self,
        phrase: &Phrase,
        peers: impl IntoIterator<Item = Address>,
    ) -> Result<Recovered, Error> {
        let peers = Vec::from_iter(peers);
        peers.iter().try_for_each(|address| address.check_not(self.id()))?;
        self.shared
            .detach(removal::recover(self.shared.clone(), phrase.recovery_key(), peers))
            .await
    }

    // Joining

    /// Has a member add this person, and returns once the group has been fetched.
    ///
    /// It asks whichever of the token's peers answer, which in format 1 is only the issuer. A link that is
    /// already there is used, so a token works over [`Node::sync_over`] too. The address that was dialled is
    /// remembered, as by [`Node::connect`]. Joining again costs no use.
    ///
    /// If only a replica answers, the call fails with [`Error::JoinPending`], and the node joins by itself
    /// later. [`Node::joined`] waits for that.
    pub async fn join(&self, token: &Token) -> Result<Group, Error> {
        self.join_with(token, JoinOptions::new()).await
    }

    /// As [`Node::join`], with options.
    pub async fn join_with(&self, token: &Token, options: JoinOptions) -> Result<Group, Error> {
        join::by_token(&self.shared, token, options).await?;
        self.group(token.group()).await
    }

    /// Waits until this identity is a member of a group, as after [`Error::JoinPending`]. It waits for as
    /// long as that takes, which is for ever if the invitation ends first. The key may come just after.
    pub async fn joined(&self, group: GroupId) -> Result<Group, Error> {
        join::until_member(&self.shared, group).await?;
        self.group(group).await
    }

    /// Withdraws an invitation. Any admin may, but in format 1 only the one that made it.
    ///
    /// Those whom it has admitted stay, unless this node had not heard of them.
    pub async fn revoke_invitation(&self, id: InvitationId) -> Result<(), Error> {
        self.handle().ask(move |engine| tokens::revoke(engine.writer(), id)).await
    }

    /// The groups to which peers have added this identity, and that it has not answered.
    pub async fn offers(&self) -> Result<Vec<Offer>, Error> {
        self.handle().ask(|engine| Ok(offers::pending(&engine.db))).await
    }

    /// Joins a group from [`Node::offers`], or one that was declined.
    ///
    /// It returns the group if a peer that offered it can be reached now. If not, the node joins
    /// when it next meets one. If the offer has been withdrawn, by excluding this identity, the call
    /// fails with [`Refusal::NotMember`].
    pub async fn accept(&self, group: GroupId) -> Result<Option<Group>, Error> {
        match join::by_offer(&self.shared, group).await? {
            true => self.group(group).await.map(Some),
            false => Ok(None),
        }
    }

    /// As [`Node::accept`] for many groups, with one exchange for each peer that offered any. Returns
    /// the groups that could be joined now. If one of them was never offered, none is accepted.
    pub async fn accept_all(
        &self,
        groups: impl IntoIterator<Item = GroupId>,
    ) -> Result<Vec<Group>, Error> {
        let joined = join::by_offers(&self.shared, groups.into_iter().collect()).await?;
        let mut groups = self.groups().await?;
        groups.retain(|group| joined.contains(&group.id()));
        Ok(groups)
    }

    /// Takes a group off [`Node::offers`]. Nothing of it is fetched, and nobody is told, so this
    /// identity keeps its seat until an admin excludes it.
    pub async fn decline(&self, group: GroupId) -> Result<(), Error> {
        self.handle().ask(move |engine| offers::decline(&mut engine.db, group)).await
    }

    /// Whose groups this node takes without asking.
    pub async fn policy(&self) -> Result<Policy, Error> {
        self.handle().ask(|engine| Ok(engine.offer_policy.policy().clone())).await
    }

    /// Changes whose groups this node takes without asking, until it is closed, and returns the result.
    /// Offers that are waiting, or were refused on a link that is still open, are judged again. Groups
    /// that are held stay. `change` runs on the node's thread, so it must be quick.
    pub async fn change_policy(
        &self,
        change: impl FnOnce(&mut Policy) + Send + 'static,
    ) -> Result<Policy, Error> {
        let mut change = Some(change);
        let change = self.handle().ask(move |engine| {
            change.take().into_iter().for_each(|change| engine.offer_policy.change(change));
            Ok(engine.offer_policy.policy().clone())
        });
        change.await
    }

    // The network

    /// Where others can reach this node: the addresses that it advertises, else those that it
    /// listens on.
    pub fn addresses(&self) -> Vec<Address> {
        let hosts = self.shared.network.hosts().into_iter();
        hosts.filter_map(|host| Address::new(self.id(), host).ok()).collect()
    }

    /// Keeps a link to a peer from now on, also after a restart, and syncs every shared group on it.
    ///
    /// It returns once the address is durable, and does not wait for the peer: [`Dial::linked`] does.
    /// The last three other addresses that were given for the peer are tried too, and so are those that
    /// it has shared.
    pub async fn connect(&self, address: Address) -> Result<Dial, Error> {
        self.connect_with(address, Retry::forever()).await
    }

    /// As [`Node::connect`], with another policy. A bounded one ends with [`Dial::gave_up`], tries no
    /// other address, and does not remember this one.
    pub async fn connect_with(&self, address: Address, retry: Retry) -> Result<Dial, Error> {
        address.check_not(self.id())?;
        self.shared.network.connect(address, retry).await.map(Dial::new)
    }

    /// Stops dialling a peer, ends the link to it and forgets the addresses that were given for it.
    /// Says whether there were any. [Discovery](Builder::discovery) then leaves it alone until an
    /// address is given for it again, but the peer may still dial this node.
    pub async fn disconnect(&self, peer: IdentityId) -> Result<bool, Error> {
        self.handle().ask(move |engine| engine.disconnect(peer)).await
    }

    /// Tells the node that the device has moved to another network, or has woken up.
    ///
    /// It binds its sockets afresh, finds and shares its addresses again, and dials at once every peer
    /// that it wants. Links that have survived are kept. It does not wait for any peer.
    pub async fn network_changed(&self) -> Result<(), Error> {
        self.shared.network.handle_change().await
    }

    /// The last address that was given for each peer that this node dials whenever it starts.
    pub async fn remembered(&self) -> Result<Vec<Address>, Error> {
        self.handle().ask(|engine| remembered::list(&engine.db)).await
    }

    /// Every peer that is linked, or being dialled.
    pub async fn connections(&self) -> Result<Vec<Connection>, Error> {
        self.handle().ask(|engine| engine.discovery.connections(&engine.db, &engine.peers)).await
    }

    /// Where this node would dial a peer: the addresses that were given for it, that it has shared, and that
    /// it has announced on the local network. The peer need not be linked, so an application can find any
    /// member with a protocol of its own.
    pub async fn addresses_of(&self, peer: IdentityId) -> Result<Vec<Address>, Error> {
        let known = self
            .handle()
            .ask(move |engine| engine.discovery.addresses_of(&engine.db, &engine.peers, peer));
        known.await
    }

    /// The identities, this node's own included, that have been running in two places within the last
    /// minute. Two such copies keep ending each other's links, so one must be stopped.
    pub async fn duplicate_identities(&self) -> Result<Vec<IdentityId>, Error> {
        self.handle().ask(|engine| Ok(engine.peers.duplicates(engine.now))).await
    }

    /// The changes in connections and presence from now on.
    pub async fn changes(&self) -> Result<Changes, Error> {
        self.handle()
            .ask_with_channels(|_, channels| Ok(Changes(channels.subscribe_changes())))
            .await
    }

    /// Exchanges entries with a peer once. When it returns, each side durably holds all that it will
    /// take of what the other held at the start.
    ///
    /// On a full disk it takes the membership entries that fit, and then fails.
    pub async fn sync(&self, address: &Address) -> Result<Synced, Error> {
        address.check_not(self.id())?;
        self.handle().inform(|engine| engine.look_for_room(true)).await;
        let synced = self.visit(address.clone()).sync_to_end().await;
        self.handle().ask(|engine| room::check_disk(&engine.db)).await.and(synced)
    }

    /// Syncs with whoever is at the other end of a stream, who must make the same call, until either
    /// side stops. Both prove their identity, and everything is encrypted. A peer that is in no group
    /// here is held to the limits on strangers, so the stream may come from anyone.
    ///
    /// The stream carries nothing else. An application's own data needs another, and proves nothing by
    /// coming from the same host: encrypt it under [`Group::write_key`].
    ///
    /// It succeeds if the link ended with a goodbye. Dropping the future ends the link.
    pub async fn sync_over<S>(&self, stream: S) -> Result<Synced, Error>
    where
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        require_timers()?;
        let tie_break = self.handle().ask(|engine| Ok(engine.rng.random())).await?;
        let pipe = tls::secure(Box::pin(stream), &self.handle().identity, tie_break).await?;
        self.shared.network.sync_over(pipe).await
    }

    // Events

    /// The events after a consumer's last ack. A new consumer starts from the beginning.
    pub async fn events(&self, consumer: &str) -> Result<Events, Error> {
        self.events_with(EventOptions::new().consumer(consumer)).await
    }

    /// As [`Node::events`], with options. A cursor that is not this log's is an [`Error::Cursor`].
    pub async fn events_with(&self, options: EventOptions) -> Result<Events, Error> {
        Events::new(self.shared.clone(), options).await
    }

    /// Records, durably, that a consumer has dealt with every event up to a cursor. A cursor older
    /// than its last changes nothing.
    pub async fn ack(&self, consumer: &str, cursor: Cursor) -> Result<(), Error> {
        events::ack(self.handle(), consumer, cursor).await
    }

    /// The stored consumers, by name.
    pub async fn consumers(&self) -> Result<Vec<Consumer>, Error> {
        self.handle().ask(|engine| query::events::consumers(&engine.db)).await
    }

    /// Forgets a consumer, and says whether there was one.
    pub async fn remove_consumer(&self, name: &str) -> Result<bool, Error> {
        let name = name.to_owned();
        self.handle().ask(move |engine| engine.db.set(CONSUMERS, &name, None)).await
    }

    // Contacts

    /// Gives an identity a name that only this node knows. It replaces any contact of that name.
    pub async fn set_contact(&self, name: &str, id: IdentityId) -> Result<(), Error> {
        self.handle().verifier.check_identities(&[id]).map_err(Refusal::InvalidIdentity)?;
        contacts::set(self.handle(), name, Newcomer::Id(id)).await
    }

    /// As [`Node::set_contact`] for a card's device. The card is kept too, so that the person can be added
    /// with their account.
    pub async fn set_contact_card(&self, name: &str, card: Card) -> Result<(), Error> {
        contacts::set(self.handle(), name, Newcomer::Card(card)).await
    }

    /// Removes a contact, and says whether there was one.
    pub async fn remove_contact(&self, name: &str) -> Result<bool, Error> {
        contacts::remove(self.handle(), name).await
    }

    /// The contacts, by name.
    pub async fn contacts(&self) -> Result<Vec<Contact>, Error> {
        contacts::list(self.handle()).await
    }

    // Upkeep

    /// The node's gauges and counters.
    pub async fn metrics(&self) -> Result<Metrics, Error> {
        self.handle().ask(|engine| engine.metrics()).await
    }

    /// How many entries of each group this node holds.
    pub async fn heights(&self) -> Result<Vec<Heights>, Error> {
        self.handle().ask(|engine| Ok(query::status::heights(&engine.db))).await
    }

    /// Checks every record's checksum and every entry's signature, and rebuilds the index from them.
    /// The node goes on working meanwhile.
    ///
    /// A log that is sound, but has lost entries, fails with [`Error::EntriesLost`]. If the file `keys` lacks a
    /// secret, it is written again, or else this fails with [`Error::KeyLost`].
    pub async fn verify(&self) -> Result<Verified, Error> {
        upkeep::verify(&self.shared).await
    }

    /// What keeps the node from doing its job. A node that is well has none.
    pub async fn faults(&self) -> Result<Vec<Fault>, Error> {
        self.handle().ask(|engine| Ok(health::faults(&engine.db))).await
    }

    /// Gives up on the entries that the log has lost, so that the node writes again. Returns the groups
    /// concerned.
    ///
    /// Call it only when no peer has them. If one was an exclusion, the excluded is a member again here,
    /// and can read what this node writes.
    pub async fn accept_loss(&self) -> Result<Vec<GroupId>, Error> {
        self.handle().ask_exclusively(|engine| loss::accept(&mut engine.db)).await
    }

    /// Frees the room of messages that have expired, have been erased or are older than this node keeps, and
    /// of local records that later ones have superseded. A node whose watcher is on does so by itself in time.
    ///
    /// It writes a new log and index beside the old, so it needs room for all that stays. The node goes on
    /// working meanwhile, and cursors stay good. It does not wait a day for an erasure to be withdrawn. While
    /// there is a [`Fault::ClockOff`], it removes no message.
    pub async fn compact(&self) -> Result<Compacted, Error> {
        self.shared.detach(upkeep::compact(self.shared.clone())).await
    }

    /// Erases a group's entries, and all that the node has stored about it. This identity must be out
    /// of the group.
    /// [`Group::undelivered`] says beforehand whether anything would be lost.
    ///
    /// It writes a new log, so it needs room for that. The node goes on working meanwhile. A
    /// crash leaves the group whole or gone. The other groups' events keep their cursors, and a cursor
    /// of this group's still resumes at the event after it.
    ///
    /// Its exclusions are forgotten too. So take the group again only from a member who is up to date,
    /// as after restoring a backup. Its events are then reported afresh.
    pub async fn forget(&self, group: GroupId) -> Result<Forgotten, Error> {
        self.forget_with(group, ForgetOptions::new()).await
    }

    /// As [`Node::forget`], with options.
    pub async fn forget_with(
        &self,
        group: GroupId,
        options: ForgetOptions,
    ) -> Result<Forgotten, Error> {
        self.shared.detach(upkeep::forget(self.shared.clone(), group, options)).await
    }

    pub(super) fn new(shared: Shared) -> Self {
        Self { shared: Arc::new(shared) }
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.shared.handle
    }

    pub(crate) fn visit(&self, address: Address) -> Visit {
        self.shared.network.visit(address.id(), vec![address])
    }

    async fn own_account(&self) -> Result<Account, Error> {
        Ok(self.account().await?.ok_or(AccountError::NoAccount)?)
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}
