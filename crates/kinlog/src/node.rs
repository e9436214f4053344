//! The node: one folder, one identity, and all its groups.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::Arc;

use kinlog_core::entry::HistoryPolicy;
use kinlog_core::{GroupId, IdentityId, Refusal, limits};

use crate::actor::Owner;
use crate::engine::Table;
use crate::{Builder, Contact, Error, ExcludeOptions, Group, Imported, transfer};

/// One identity, with the folder that keeps its groups.
///
/// Clones share the node. It runs until [`Node::close`], or until the last clone and the last of
/// its [`Group`]s have been dropped.
#[derive(Clone)]
pub struct Node {
    handle: Arc<Owner>,
}

/// How [`Node::create_group_with`] differs from [`Node::create_group`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GroupOptions {
    history: HistoryPolicy,
}

/// What [`Node::exclude_from_all`] did in one group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exclusion {
    /// The group.
    pub group: Group,
    /// Those who were members and are now out, or why that failed.
    pub outcome: Result<Vec<IdentityId>, Error>,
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
        self.handle.identity.id()
    }

    /// Founds a group whose newcomers can read its history, with this identity as its admin.
    pub async fn create_group(&self, name: &str) -> Result<Group, Error> {
        self.create_group_with(name, GroupOptions::new()).await
    }

    /// Founds a group with options, which cannot be changed later. The name is not secret.
    pub async fn create_group_with(
        &self,
        name: &str,
        options: GroupOptions,
    ) -> Result<Group, Error> {
        check_name(name)?;
        let owned = name.to_owned();
        let id = self
            .handle
            .ask_then_repair(move |engine| engine.create(&owned, options.history), Some(|&id| id))
            .await?;
        Ok(Group::new(self.handle.clone(), id, name))
    }

    /// A group that this node holds.
    pub async fn group(&self, id: GroupId) -> Result<Group, Error> {
        let name =
            self.handle.ask(move |engine| Ok(engine.held(id)?.group.name().to_owned())).await?;
        Ok(Group::new(self.handle.clone(), id, &name))
    }

    /// Every group that this node holds, whether or not it is still a member, by name.
    pub async fn groups(&self) -> Result<Vec<Group>, Error> {
        let list = self
            .handle
            .ask(|engine| Ok(engine.groups().map(|g| (g.name().to_owned(), g.id())).collect()));
        let mut list: Vec<(String, GroupId)> = list.await?;
        list.sort();
        Ok(list.into_iter().map(|(name, id)| Group::new(self.handle.clone(), id, &name)).collect())
    }

    /// Takes the entries of a bundle that [`Group::export`] wrote, and joins its group if it is new.
    ///
    /// The bundle is read twice, so that nothing of a damaged one is taken. A cancelled import
    /// leaves some of its entries; importing it again takes the rest.
    pub async fn import(
        &self,
        bundle: impl Read + Seek + Send + 'static,
    ) -> Result<Imported, Error> {
        transfer::import(&self.handle, bundle).await
    }

    /// Gives an identity a name that only this node knows. It replaces any contact of that name.
    pub async fn set_contact(&self, name: &str, id: IdentityId) -> Result<(), Error> {
        check_name(name)?;
        self.handle.verifier.check_identities(&[id]).map_err(Refusal::InvalidIdentity)?;
        self.change_contact(name, Some(id)).await.map(drop)
    }

    /// Removes a contact, and says whether there was one.
    pub async fn remove_contact(&self, name: &str) -> Result<bool, Error> {
        self.change_contact(name, None).await
    }

    /// The contacts, by name.
    pub async fn contacts(&self) -> Result<Vec<Contact>, Error> {
        let rows = self.handle.ask(|engine| engine.locals(Table::Contacts, &[])).await?;
        let contact =
            |(name, id): (Vec<u8>, _)| Contact { name: String::from_utf8_lossy(&name).into(), id };
        Ok(rows.into_iter().map(contact).collect())
    }

    /// Excludes identities, such as a lost device, from every group that this one is in and in which
    /// they have had a seat. A group in which that fails stops none of the others, and the call can be
    /// made again. The groups come by name.
    pub async fn exclude_from_all(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
        options: ExcludeOptions,
    ) -> Result<Vec<Exclusion>, Error> {
        let who: Arc<BTreeSet<IdentityId>> = Arc::new(who.into_iter().collect());
        if who.contains(&self.id()) {
            return Err(Refusal::ExcludesSelf.into());
        }
        let mut exclusions = Vec::new();
        for group in self.groups().await? {
            if let Some(outcome) = group.exclude_any(who.clone(), options.clone()).await.transpose()
            {
                exclusions.push(Exclusion { group, outcome });
            }
        }
        Ok(exclusions)
    }

    /// Lets the calls already made finish, stops the watcher, says goodbye to peers, and frees the folder for another
    /// opener. Later calls fail with [`Error::Closed`].
    pub async fn close(&self) {
        self.handle.close().await;
        self.handle.net.closed().await;
    }

    /// Waits until the node has stopped, and says why: it was closed, or its disk failed.
    pub async fn stopped(&self) -> Error {
        self.handle.stopped().await
    }

    pub(crate) fn new(handle: Owner) -> Self {
        Self { handle: Arc::new(handle) }
    }

    pub(crate) fn handle(&self) -> &Arc<Owner> {
        &self.handle
    }

    async fn change_contact(&self, name: &str, id: Option<IdentityId>) -> Result<bool, Error> {
        let name = name.to_owned();
        self.handle
            .ask(move |engine| engine.set_local(Table::Contacts, name.as_bytes(), id.as_ref()))
            .await
    }
}

impl GroupOptions {
    /// The options of [`Node::create_group`].
    pub fn new() -> Self {
        Self::default()
    }

    /// What newcomers may read.
    pub fn history(mut self, history: HistoryPolicy) -> Self {
        self.history = history;
        self
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.id()).finish()
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if name.trim().is_empty() {
        return Err(Error::InvalidArgument("a name cannot be empty".into()));
    }
    Ok(Refusal::unless_within("bytes in a name", name.len(), limits::NAME_BYTES)?)
}
