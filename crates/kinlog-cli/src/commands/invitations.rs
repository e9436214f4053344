//! Joining a group over the network: with a token (`invite`, `join`), or by answering a peer's
//! offer (`invites`, `accept`, `decline`).

use kinlog::{
    Error, Group, GroupId, Invitation, InvitationId, InviteOptions, LinkErrorKind, Node,
    ParseIdError, Refusal, Token, TokenRefusal,
};
use serde_json::json;

use crate::args::{Invite, InviteAction, Join, OnGroup};
use crate::console::{Console, Limit};
use crate::failure::{Failure, Outcome};
use crate::names::{self, Names, find_group};
use crate::text::{self, count, quoted};

pub(super) async fn invite(node: &Node, args: Invite, console: &mut Console) -> Outcome {
    let has_terms = args.expires.is_some() || args.uses.is_some();
    match (args.action, args.group) {
        (None, Some(group)) => {
            let mut options = InviteOptions::new();
            if let Some(expires) = args.expires {
                options = options.expires(expires);
            }
            if let Some(uses) = args.uses {
                options = options.uses(uses);
            }
            issue(&find_group(node, &group).await?, options, console).await
        }
        (Some(InviteAction::List { group }), None) if !has_terms => {
            list(&find_group(node, &group).await?, console).await
        }
        (Some(InviteAction::Revoke { id }), None) if !has_terms => revoke(node, &id, console).await,
        _ => Err(Failure::Usage("`list` and `revoke` come straight after `invite`".to_owned())),
    }
}

pub(super) async fn join(node: &Node, args: Join, console: &mut Console) -> Outcome {
    let text = if args.reads_input() {
        text::from_bytes(&console.take_input().into_bytes(Limit::TOKEN).await?)
    } else {
        args.token.concat()
    };
    let token: Token = text.parse().map_err(|error| {
        Failure::new(match error {
            ParseIdError::Mistyped => MISTYPED_TOKEN,
            _ => "that is not a token: give what `kinlog invite` printed, from its `kininvite1`",
        })
    })?;
    let group = node.join(&token).await.map_err(|error| match error {
        Error::Link(error) if error.kind() == LinkErrorKind::Unreachable => Failure::Failed {
            what: "the invitation's issuer is out of reach: try again once its `kinlog watch` is \
                   running"
                .to_owned(),
            details: vec![error.to_string()],
        },
        other => other.into(),
    })?;
    joined(&group, console).await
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
        Ok(Some(group)) => joined(&group, console).await,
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

const MISTYPED_TOKEN: &str = "the token is mistyped or cut short: copy all of it again";

async fn issue(group: &Group, options: InviteOptions, console: &mut Console) -> Outcome {
    let token = group.invite(options).await.map_err(|error| match error {
        Error::NoAddress => Failure::new(
            "this node has no address to put in a token: keep `kinlog watch --listen HOST:PORT` \
             running on this folder, and invite again",
        ),
        other => other.into(),
    })?;
    let made = group.invitations().await?.into_iter().find(|made| made.id == token.id());
    let Invitation { id, expires, uses_left, .. } = made.ok_or(Error::UnknownInvitation)?;
    let object = json!({
        "token": token.expose(),
        "id": id.to_string(),
        "group": group.id(),
        "expires": text::exact_time(expires),
        "uses": uses_left,
    });
    console.report(object, token.expose()).await?;
    if !console.is_json() {
        let uses = count(uses_left, "use");
        let until = text::plain_time(expires);
        let how = "Send it privately, for `kinlog join`, and keep `kinlog watch` running";
        console.note(format!("The token is good for {uses}, until {until}. {how}.")).await;
    }
    Ok(())
}

async fn list(group: &Group, console: &mut Console) -> Outcome {
    let invitations = group.invitations().await?;
    if invitations.is_empty() && !console.is_json() {
        console
            .note(format!("This node has made no invitation to {}.", quoted(group.name())))
            .await;
    }
    for Invitation { id, expires, uses_left, ended, .. } in invitations {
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
        let id = id.to_string();
        let expires = text::exact_time(expires);
        let object =
            json!({ "id": id, "state": state, "uses_left": uses_left, "expires": expires });
        console.report(object, line).await?;
    }
    Ok(())
}

async fn revoke(node: &Node, given: &str, console: &mut Console) -> Outcome {
    let id = match (given.parse::<InvitationId>(), given.parse::<Token>()) {
        (Ok(id), _) => Ok(id),
        (_, Ok(token)) => Ok(token.id()),
        (_, Err(ParseIdError::Mistyped)) => Err(MISTYPED_TOKEN),
        (Err(ParseIdError::Mistyped), _) => Err("the id is mistyped or cut short: copy it again"),
        _ => Err("that is not an invitation: give its token, or its id from `kinlog invite list`"),
    };
    let id = id.map_err(Failure::new)?;
    node.revoke_invitation(id).await.map_err(|error| match error {
        Error::UnknownInvitation => Failure::new(format!(
            "this node did not make {id}, and only its issuer can revoke it: see `kinlog invite list`"
        )),
        other => other.into(),
    })?;
    let line = format!("Revoked {id}. Anyone who has already joined with it stays.");
    console.report(json!({ "id": id.to_string(), "revoked": true }), line).await
}

async fn joined(group: &Group, console: &mut Console) -> Outcome {
    let members = count(group.status().await?.members, "member");
    let line = format!("Joined {} ({}), which has {members}.", quoted(group.name()), group.id());
    console.report(json!({ "group": group.id(), "name": group.name(), "member": true }), line).await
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
