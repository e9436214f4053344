//! Turns a scenario's line into a call on a node.

use std::collections::BTreeMap;
use std::time::Duration;

use kinlog::seams::scenario as seams;
use kinlog::{
    AccountError, Error, ExcludeOptions, GroupOptions, IdentityId, InviteOptions, Newcomer,
    Refusal, Token,
};
use kinlog_core::Card;
use kinlog_core::crypto::Identity;

use super::parse::{Action, Call, Peer};
use super::runner::Runner;
use crate::call::GroupCall;
use crate::forge::{self, Damage};
use crate::world::World;

/// What a scenario's peers show in order to be let in.
#[derive(Default)]
pub(super) struct Credentials {
    /// Each peer's recovery key, and its card.
    accounts: BTreeMap<Peer, (Identity, Card)>,
    tokens: BTreeMap<String, Token>,
}

impl Credentials {
    pub(super) fn add_account(&mut self, world: &World, peers: &[Peer]) {
        let seed = world.machines[peers[0]].identity().derive("kinlog 2 scenario account");
        let key = Identity::from_seed(&seed);
        for &peer in peers {
            self.accounts
                .insert(peer, (key.clone(), Card::first(&key, &world.machines[peer].identity())));
        }
    }

    fn account(&self, peer: Peer) -> Result<(Identity, Card), Error> {
        Ok(self.accounts.get(&peer).cloned().ok_or(AccountError::NoAccount)?)
    }

    fn newcomer(&self, world: &World, peer: Peer) -> Newcomer {
        let card = self.accounts.get(&peer).map(|(_, card)| card.to_text().parse());
        card.map_or(Newcomer::Id(world.id(peer)), |card| Newcomer::Card(card.expect("it is valid")))
    }

    /// There is none if the line that was to make it was refused, or was cut short.
    fn token(&self, name: &str) -> Result<Token, Error> {
        self.tokens.get(name).cloned().ok_or(Error::UnknownInvitation)
    }
}

impl Runner {
    /// Does what comes before a call, and may write even if the call is refused. Returns the peer that
    /// writes the call's entries.
    pub(super) async fn prepare(&self, call: &Call) -> Result<Peer, Error> {
        // A restored backup may be from before the `account` line.
        if let Ok((key, card)) = self.credentials.account(call.by) {
            seams::set_card(self.world.node(call.by), card).await?;
            if let Action::Recover { via } = call.action {
                self.fetch_as(&key, via, call.by)
                    .await
                    .or_else(|error| if call.refused { Ok(()) } else { Err(error) })?;
            }
        }
        Ok(if let Action::Join { via, .. } = call.action { via } else { call.by })
    }

    pub(super) async fn make_call(&mut self, call: &Call) -> Result<(), Error> {
        let Some(mut group_call) = self.group_call(&call.action) else {
            return self.make_other_call(call).await;
        };
        let group = self.group(call.by).await?.ok_or(Refusal::NotMember)?;
        if let Some(damage) = call.garble.map(|peer| Damage::For(self.world.id(peer))) {
            let machine = &mut self.world.machines[call.by];
            group_call = forge::garble_keys(machine, &group, group_call, damage).await?;
        }
        group_call.make(&group).await.map(drop)
    }

    /// The call on the scenario's group that an action stands for, if it needs nothing but the group.
    fn group_call(&self, action: &Action) -> Option<GroupCall> {
        Some(match action {
            Action::Add(who, role) => GroupCall::Add(
                who.iter().map(|&it| self.credentials.newcomer(&self.world, it)).collect(),
                *role,
            ),
            Action::Promote(who, role) => GroupCall::Promote(self.ids(who), *role),
            Action::Demote(who, role) => GroupCall::Demote(self.ids(who), *role),
            Action::Exclude { who, keep_messages, keep_invitations } => {
                let options = ExcludeOptions::new().keep_messages(*keep_messages);
                GroupCall::Exclude(self.ids(who), options.keep_invitations(*keep_invitations))
            }
            Action::RemoveDevices { who, with_phrase: false } => {
                GroupCall::RemoveDevices(self.ids(who))
            }
            Action::RestoreMessages(who) => GroupCall::RestoreMessages(self.ids(who)),
            Action::Upgrade => GroupCall::Upgrade,
            Action::Leave => GroupCall::Leave,
            Action::Rotate => GroupCall::Rotate,
            Action::Heal => GroupCall::Heal,
            Action::Repair => GroupCall::Repair,
            Action::Publish { label, as_admin: false } => GroupCall::Publish(label.clone()),
            Action::Publish { label, as_admin: true } => GroupCall::PublishAsAdmin(label.clone()),
            _ => return None,
        })
    }

    async fn make_other_call(&mut self, call: &Call) -> Result<(), Error> {
        let node = self.world.node(call.by);
        let id = self.group.ok_or(Refusal::NotMember);
        match &call.action {
            Action::Create(history) => {
                let options = GroupOptions::new().history(*history).format(self.format);
                node.create_group_with("scenario", options).await.map(drop)
            }
            Action::AddDevices(who) => {
                let cards =
                    who.iter().map(|&peer| self.credentials.account(peer).map(|(_, card)| card));
                seams::add_devices(node, id?, cards.collect::<Result<_, _>>()?).await
            }
            Action::RemoveDevices { who, .. } => {
                seams::remove_with(node, id?, self.credentials.account(call.by)?.0, self.ids(who))
                    .await
            }
            Action::Recover { .. } => {
                seams::recover(node, id?, self.credentials.account(call.by)?.0).await
            }
            Action::Invite { name, uses, role } => {
                let options = InviteOptions::new().uses(*uses).role(*role).expires(Duration::MAX);
                let token = node.group(id?).await?.invite(options).await?;
                self.credentials.tokens.insert(name.clone(), token);
                Ok(())
            }
            Action::Revoke(name) => {
                node.revoke_invitation(self.credentials.token(name)?.id()).await
            }
            Action::Join { invitation, via } => {
                seams::redeem(self.world.node(*via), node, self.credentials.token(invitation)?)
                    .await
            }
            other => unreachable!("{other:?} is a call on the group"),
        }
    }

    fn ids(&self, peers: &[Peer]) -> Vec<IdentityId> {
        peers.iter().map(|&peer| self.world.id(peer)).collect()
    }
}
