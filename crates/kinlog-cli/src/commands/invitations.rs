//! Joining a group over the network: with a token (`invite`, `join`), or by answering a peer's
//! offer (`invites`, `accept`, `decline`).

use std::time::Duration;

use kinlog::{
    DeviceLinkToken, Error, Format, Group, GroupId, Invitation, InvitationId, InviteOptions,
    JoinOptions, LinkErrorKind, Node, ParseIdError, PeerState, Refusal, Role, Token, TokenRefusal,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::wording::role_name;
use super::{refusals, tokens};
use crate::args::{Invite, InviteAction, Join, OnGroup};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::iroh;
use crate::names::{self, Names, find_group};
use crate::text::{self, count, quoted};

/// How long a peer that is connected gets to take an invitation or its revocation, and how often that is
/// checked.
const DELIVERY_LIMIT: Duration = Duration::from_secs(1);
const DELIVERY_POLL: Duration = Duration::from_millis(20);

pub(super) async fn invite(node: &Node, args: Invite, console: &mut Console) -> Outcome {
    let has_terms = args.expires.is_some() || args.uses.is_some() || args.role.is_some() || args.qr;
    match (args.action, args.group) {
        (None, Some(group)) => {
            let mut options = InviteOptions::new();
            options = args.expires.into_iter().fold(options, InviteOptions::expires);
            options = args.uses.into_iter().fold(options, InviteOptions::uses);
            options = args.role.into_iter().fold(options, InviteOptions::role);
            issue(node, &find_group(node, &group).await?, options, args.qr, console).await
        }
        (Some(InviteAction::List { group }), None) if !has_terms => {
            list(&find_group(node, &group).await?, &Names::of(node).await?, console).await
        }
        (Some(InviteAction::Revoke { id }), None) if !has_terms => revoke(node, &id, console).await,
        _ => Err(Failure::Usage("`list` and `revoke` come straight after `invite`".to_owned())),
    }
}

pub(super) async fn join(node: &Node, args: Join, console: &mut Console) -> Outcome {
    args.peer.iter().try_for_each(iroh::check_dialable)?;
    let text = tokens::read(args.token, console).await?;
    let token: Token = text.parse().map_err(|error| {
        Failure::new(match error {
            ParseIdError::Mistyped => tokens::MISTYPED,
            _ if text.parse::<DeviceLinkToken>().is_ok() => {
                "that token links a device to an account: if it is yours, give it to `kinlog device join`"
            }
            _ => "that is not a token: give what `kinlog invite` printed, from its `kininvite1`",
        })
    })?;
    let options = args.peer.into_iter().fold(JoinOptions::new(), JoinOptions::peer);
    match node.join_with(&token, options).await {
        Ok(group) => joined(&group, json!({ "pending": false }), console).await,
        Err(Error::JoinPending { group, .. }) => {
            let line = "A replica has taken the request to join, and no member has answered it yet. \
                        `kinlog watch` joins once one has. So does running this again, which also says if the token \
                        has expired meanwhile.";
            let object = json!({ "group": group, "name": null, "member": false, "pending": true });
            // A closed pipe must not end the command with 0, which here means joined.
            let _ = console.report(object, line).await;
            Err(Failure::Pending)
        }
        Err(Error::Link(error)) if error.kind() == LinkErrorKind::Unreachable => Err(Failure::Failed {
            what: "the invitation's issuer is out of reach, and so is any other peer that was tried: try \
                   again once its `kinlog watch` is running, or name a member or a replica with --peer"
                .to_owned(),
            details: vec![error.to_string()],
        }),
        Err(error @ Error::Token(TokenRefusal::Unknown)) => Err(Failure::Failed {
            what: error.to_string(),
            details: vec!["If it is new, its issuer may have yet to sync with the peer that answered.".to_owned()],
        }),
        Err(other) => Err(other.into()),
    }
}

pub(super) async fn invites(node: &Node, console: &mut Console) -> Outcome {
    let invites = node.offers().await?;
    let names = Names::of(node).await?;
    if invites.is_empty() && !console.is_json() {
        console.note("No group waits for an answer.").await;
    }
    for kinlog::Offer { group, name, by, from, .. } in invites {
        // The name is a stranger's text, so it comes last, where it cannot pose as the rest.
        let through = if from == by { String::new() } else { format!(" via {}", names.show(from)) };
        let line = format!("{group}  added by {}{through}  {name}", names.show(by));
        let object = json!({ "group": group, "name": name, "by": by, "from": from });
        console.report(object, line).await?;
    }
    Ok(())
}

pub(super) async fn accept(node: &Node, args: OnGroup, console: &mut Console) -> Outcome {
    let (id, name) = find_invite(node, &args.group).await?;
    let title = name.as_deref().map_or_else(|| text::short(id), quoted);
    match node.accept(id).await {
        Ok(Some(group)) => joined(&group, json!({}), console).await,
        Ok(None) => {
            let line = format!(
                "Accepted {title}. No peer that offered it could hand it over now, so it is joined \
                 when `kinlog watch` or `kinlog sync` next meets one that can."
            );
            console.report(json!({ "group": id, "name": name, "member": false }), line).await
        }
        Err(Error::UnknownInvitation) => Err(not_offered(node, &args.group).await),
        Err(Error::Refused(Refusal::NotMember)) => Err(Failure::new(format!(
            "the invite to {title} no longer holds, because this identity has since been excluded, \
             or has left: ask an admin to add it again"
        ))),
        Err(other) => Err(other.into()),
    }
}

pub(super) async fn decline(node: &Node, args: OnGroup, console: &mut Console) -> Outcome {
    let (id, name) = find_invite(node, &args.group).await?;
    match node.decline(id).await {
        Err(Error::UnknownInvitation) => return Err(not_offered(node, &args.group).await),
        declined => declined?,
    }
    let line = format!(
        "Declined {}. Nobody is told. `kinlog accept {id}` undoes this.",
        name.as_deref().map_or_else(|| text::short(id), quoted),
    );
    console.report(json!({ "group": id, "name": name, "declined": true }), line).await
}

async fn issue(
    node: &Node,
    group: &Group,
    options: InviteOptions,
    qr: bool,
    console: &mut Console,
) -> Outcome {
    let is_open = group.status().await?.format > Format::V1;
    let token = group.invite(options).await.map_err(|error| match error {
        Error::NoAddress if is_open => Failure::Failed {
            what: tokens::NO_ADDRESS.to_owned(),
            details: vec![
                "A replica's address will do too (`kinlog replicas`), or that of a member who listens."
                    .to_owned(),
            ],
        },
        Error::NoAddress => Failure::new(tokens::NO_ADDRESS),
        other => other.into(),
    })?;
    let made = group.invitations().await?.into_iter().find(|made| made.id == token.id());
    let Invitation { id, expires, uses_left, role, .. } = made.ok_or(Error::UnknownInvitation)?;
    let delivered = is_open && is_delivered(group).await?;
    let object = json!({
        "id": id.to_string(),
        "group": group.id(),
        "expires": text::exact_time(expires),
        "uses": uses_left,
        "role": role_name(role),
        "delivered": delivered,
    });
    tokens::print(&token.expose(), object, qr, console).await?;
    let is_listening = !node.addresses().is_empty();
    if !console.is_json() {
        let uses = count(uses_left, "use");
        let until = text::plain_time(expires);
        let stay =
            if is_listening && !delivered { ", and keep `kinlog watch` running" } else { "" };
        let how = format!("Send it privately, for `kinlog join`{stay}");
        console.note(format!("The token is good for {uses}, until {until}. {how}.")).await;
    }
    if !is_listening && !delivered {
        let advice = "run `kinlog sync` with a member or a replica, or `kinlog watch`";
        console
            .warn(format!("no peer has the invitation yet, so nobody can join with it: {advice}"))
            .await;
    }
    Ok(())
}

/// Whether other peers hold all that this node has written in a group. It waits briefly if one is connected.
async fn is_delivered(group: &Group) -> Outcome<bool> {
    let peers = group.peers().await?;
    let is_linked =
        peers.iter().any(|it| matches!(it.state, PeerState::Connected | PeerState::CatchingUp));
    let deadline = Instant::now() + DELIVERY_LIMIT;
    while group.undelivered().await? > 0 {
        if !is_linked || Instant::now() >= deadline {
            return Ok(false);
        }
        sleep(DELIVERY_POLL).await;
    }
    Ok(true)
}

async fn list(group: &Group, names: &Names, console: &mut Console) -> Outcome {
    let invitations = group.invitations().await?;
    if invitations.is_empty() && !console.is_json() {
        console
            .note(format!("This node knows of no invitation to {}.", quoted(group.name())))
            .await;
    }
    for Invitation { id, expires, uses_left, ended, issuer, role, overused_by, .. } in invitations {
        let state = match ended {
            None => "open",
            Some(TokenRefusal::Spent) => "spent",
            Some(TokenRefusal::Expired) => "expired",
            Some(TokenRefusal::Revoked) => "revoked",
            Some(TokenRefusal::EndedByExclusion) => "ended-by-exclusion",
            Some(TokenRefusal::IssuerNotAdmin) => "issuer-not-admin",
            Some(_) => "ended",
        };
        let mut line = format!("{id}  {state}");
        if ended.is_none() {
            line +=
                &format!(": {} left, until {}", count(uses_left, "use"), text::plain_time(expires));
        }
        line += &format!("; by {}", names.show(issuer));
        if role == Role::Reader {
            line += "; for readers";
        }
        if overused_by > 0 {
            line += &format!("; overused: it admitted {overused_by} too many");
        }
        let object = json!({
            "id": id.to_string(),
            "state": state,
            "uses_left": uses_left,
            "expires": text::exact_time(expires),
            "issuer": issuer,
            "role": role_name(role),
            "overused_by": overused_by,
        });
        console.report(object, line).await?;
    }
    Ok(())
}

async fn revoke(node: &Node, given: &str, console: &mut Console) -> Outcome {
    if let Ok(link) = given.parse::<DeviceLinkToken>() {
        if link.issuer() != node.id() {
            return Err(Failure::new(
                "that token links a device: revoke it on the device that made it",
            ));
        }
        node.revoke_invitation(link.id()).await?;
        let line = "Revoked the token. `kinlog device list` shows whether it has been used.";
        return console.report(json!({ "id": link.id().to_string(), "revoked": true }), line).await;
    }
    let id = match (given.parse::<InvitationId>(), given.parse::<Token>()) {
        (Ok(id), _) => Ok(id),
        (_, Ok(token)) => Ok(token.id()),
        (_, Err(ParseIdError::Mistyped)) => Err(tokens::MISTYPED),
        (Err(ParseIdError::Mistyped), _) => Err("the id is mistyped or cut short: copy it again"),
        _ => Err("that is not an invitation: give its token, or its id from `kinlog invite list`"),
    };
    let id = id.map_err(Failure::new)?;
    let Some(group) = group_of(node, id).await? else {
        return Err(Failure::new(format!(
            "this node knows no invitation {id}: sync and see `kinlog invite list`, or in format 1 revoke \
             it on its issuer's node"
        )));
    };
    if let Err(error) = node.revoke_invitation(id).await {
        return Err(Failure::new(
            refusals::explain(&error, Some(&group), &Names::of(node).await?).await,
        ));
    }
    let status = group.status().await?;
    let others_redeem = status.format > Format::V1 && status.members > 1;
    let who = if others_redeem { "this node knows to have" } else { "has already" };
    let line = format!("Revoked {id}. Anyone who {who} joined with it stays.");
    let printed = console.report(json!({ "id": id.to_string(), "revoked": true }), line).await;
    if others_redeem && !is_delivered(&group).await? {
        let advice = "run `kinlog sync` with a member or a replica, or `kinlog watch`";
        console
            .warn(format!("no peer has the revocation yet, so they still take the token: {advice}"))
            .await;
    }
    printed
}

async fn group_of(node: &Node, id: InvitationId) -> Outcome<Option<Group>> {
    for group in node.groups().await? {
        if group.invitations().await?.iter().any(|invitation| invitation.id == id) {
            return Ok(Some(group));
        }
    }
    Ok(None)
}

/// Reports that a group has been joined, with any further fields of the JSON in `object`.
async fn joined(group: &Group, mut object: Value, console: &mut Console) -> Outcome {
    let members = count(group.status().await?.members, "member");
    let line = format!("Joined {} ({}), which has {members}.", quoted(group.name()), group.id());
    object["group"] = json!(group.id());
    (object["name"], object["member"]) = (group.name().into(), true.into());
    console.report(object, line).await
}

/// Finds the offered group that a GROUP stands for. A whole id is accepted even if it is not on
/// offer, since it may be that of a group which was declined earlier.
async fn find_invite(node: &Node, wanted: &str) -> Outcome<(GroupId, Option<String>)> {
    let invites = node.offers().await?;
    let offered: Vec<_> = invites.iter().map(|invite| (invite.group, &*invite.name)).collect();
    let id = match (wanted.parse(), &names::matching(&offered, wanted)[..]) {
        (Ok(id), _) | (_, &[(id, _)]) => id,
        (_, []) => return Err(not_offered(node, wanted).await),
        (_, several) => return Err(names::ambiguous(wanted, several)),
    };
    Ok((id, invites.into_iter().find(|invite| invite.group == id).map(|invite| invite.name)))
}

async fn not_offered(node: &Node, wanted: &str) -> Failure {
    if let Ok(group) = find_group(node, wanted).await
        && group.status().await.is_ok_and(|status| status.is_member())
    {
        let name = quoted(group.name());
        return Failure::new(format!("you have joined {name} already: `kinlog leave` leaves it"));
    }
    let advice = match wanted.parse::<Token>() {
        Ok(_) => "a token is for `kinlog join`",
        Err(_) => "see `kinlog invites`",
    };
    Failure::new(format!("no group that waits for an answer matches {}: {advice}", quoted(wanted)))
}
