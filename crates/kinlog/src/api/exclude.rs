//! The steps of an exclusion: a short sync, if that is asked for, and then the entry.

use std::collections::BTreeSet;
use std::sync::Arc;

use kinlog_core::{Command, Format, GroupId, IdentityId, Keep, Refusal, Role, limits};

use super::shared::Shared;
use super::sync_first::SyncedFirst;
use crate::engine::db::{GroupRef, loss};
use crate::runtime::{BoxFuture, Handle};
use crate::types::{Error, ExcludeOptions, Excluded};

/// What became of the exclusion in each group that it concerned, with the group's name.
pub(super) type Outcomes = Vec<(String, GroupId, Result<Excluded, Error>)>;

/// One call's targets and options.
#[derive(Clone)]
pub(super) struct Exclude {
    node: Arc<Shared>,
    who: Arc<Vec<IdentityId>>,
    options: ExcludeOptions,
    scope: Scope,
}

/// What a target stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// Its person, with all that person's devices.
    People,
    /// Itself alone.
    Devices,
}

impl Exclude {
    pub(super) fn new(
        node: &Arc<Shared>,
        who: Vec<IdentityId>,
        scope: Scope,
        options: ExcludeOptions,
    ) -> Self {
        Self { node: node.clone(), who: Arc::new(who), options, scope }
    }

    /// Excludes from one group. Without a sync it is one job, and so keeps its place ahead of later calls.
    pub(super) fn in_group(self, id: GroupId) -> BoxFuture<'static, Result<Excluded, Error>> {
        Box::pin(async move {
            Refusal::unless_within("identities in one call", self.who.len(), limits::LISTED)?;
            if self.options.sync_first.is_none() {
                return self.write(id, false).await.map(Option::unwrap_or_default);
            }
            let node = self.node.clone();
            let steps = async move {
                let mut synced = self.sync(vec![id]).await?;
                let excluded = self.write(id, false).await?.unwrap_or_default();
                Ok(Excluded { unreached: synced.take_unreached(id), ..excluded })
            };
            node.detach(Box::pin(steps)).await
        })
    }

    /// Excludes from every group that this identity is in, and in which a target has had a seat.
    pub(super) fn in_all_groups(self) -> BoxFuture<'static, Result<Outcomes, Error>> {
        let node = self.node.clone();
        let steps = async move {
            let ids = self.node.own_groups(None).await?.into_iter().map(|(_, id)| id).collect();
            let mut synced = self.sync(ids).await?;
            let mut outcomes = Vec::new();
            // The sync may have shown that a target is in more groups than was known.
            for (name, id) in self.node.own_groups(None).await? {
                let unreached = synced.take_unreached(id);
                if let Some(outcome) = self.write(id, true).await.transpose() {
                    outcomes.push((name, id, outcome.map(|done| Excluded { unreached, ..done })));
                }
            }
            Ok(outcomes)
        };
        Box::pin(async move { node.detach(Box::pin(steps)).await })
    }

    fn handle(&self) -> &Handle {
        &self.node.handle
    }

    async fn sync(&self, groups: Vec<GroupId>) -> Result<SyncedFirst, Error> {
        let (who, scope, ids) = (self.who.clone(), self.scope, groups.clone());
        let targets = self.handle().ask(move |engine| {
            let held = ids.iter().filter_map(|&id| engine.db.find(id));
            Ok(held
                .flat_map(|group| scope.members(group, &who))
                .chain(who.iter().copied())
                .collect())
        });
        SyncedFirst::run(&self.node, self.options.sync_first, groups, targets.await?).await
    }

    /// Writes the exclusion and, unless it is deferred, the new key. As `one_of_many` groups, it skips the
    /// targets that have never had a seat here, and returns nothing if that is all of them.
    async fn write(&self, id: GroupId, one_of_many: bool) -> Result<Option<Excluded>, Error> {
        let (who, scope, keep) = (self.who.clone(), self.scope, self.options.keep);
        let verifier = self.handle().verifier.clone();
        let write = self.handle().change_group(!self.options.defer, move |engine| {
            let group = loss::complete_group(&engine.db, id)?;
            let mut targets = who.to_vec();
            targets.retain(|target| !one_of_many || group.people().person_of(target).is_some());
            let mut members = scope.members(group, &targets);
            verifier.check_identities(&targets).map_err(Refusal::InvalidIdentity)?;
            // An option that one group cannot honour must not leave the target in it.
            let invitations = keep.invitations && !(one_of_many && group.format() == Format::V1);
            let command = match group.role(&engine.db.me()) {
                role if one_of_many && (role <= Some(Role::Former) || targets.is_empty()) => {
                    return Ok((None, None));
                }
                // An admin has excluded them all already, so at most the new key is still owed.
                role if one_of_many && role < Some(Role::Admin) && members.is_empty() => {
                    Command::Repair
                }
                _ if scope == Scope::Devices => Command::RemoveDevices(targets, keep),
                _ => Command::Exclude(targets, Keep { invitations, ..keep }),
            };
            let withdrawn = engine.command(id, &command)?;
            let group = engine.db.group(id)?;
            members.retain(|member| !group.is_member(member));
            let members = members.into_iter().collect();
            Ok((Some(id), Some(Excluded { members, withdrawn, unreached: Vec::new() })))
        });
        write.await
    }
}

impl Scope {
    /// The members that some targets stand for.
    fn members(self, group: GroupRef<'_>, targets: &[IdentityId]) -> BTreeSet<IdentityId> {
        match self {
            Self::People => targets.iter().flat_map(|id| group.people().devices_of(id)).collect(),
            Self::Devices => targets.iter().copied().filter(|id| group.is_member(id)).collect(),
        }
    }
}
