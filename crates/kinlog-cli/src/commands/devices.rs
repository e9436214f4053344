//! `device`: links and lists an account's devices.

use kinlog::{DeviceLinkToken, Error, Group, LinkErrorKind, Node, ParseIdError, Token};
use serde_json::json;

use super::account::own_account;
use super::{removal, tokens};
use crate::args::{Device, TokenText};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::Names;
use crate::text::{self, count, quoted};

pub(super) async fn device(node: &Node, args: Device, console: &mut Console) -> Outcome {
    match args {
        Device::Invite { qr } => invite(node, qr, console).await,
        Device::Join(token) => join(node, token, console).await,
        Device::List => list(node, console).await,
        Device::Remove(args) => removal::remove(node, args, console).await,
    }
}

async fn invite(node: &Node, qr: bool, console: &mut Console) -> Outcome {
    let token = own_account(node).await?.invite().await.map_err(|error| match error {
        Error::NoAddress => Failure::new(tokens::NO_ADDRESS),
        other => other.into(),
    })?;
    tokens::print(&token.expose(), json!({ "account": token.account() }), qr, console).await?;
    if !console.is_json() {
        let how = "Give it to `kinlog device join` on a device of your own, and keep `kinlog watch` \
                   running here";
        let risk = "Whoever uses it acts as you in every group";
        console
            .note(format!("The token links one device, within ten minutes. {how}. {risk}."))
            .await;
    }
    Ok(())
}

async fn join(node: &Node, given: TokenText, console: &mut Console) -> Outcome {
    let text = tokens::read(given, console).await?;
    let token: DeviceLinkToken = text.parse().map_err(|error| {
        Failure::new(match error {
            ParseIdError::Mistyped => tokens::MISTYPED,
            _ if text.parse::<Token>().is_ok() => {
                "that token is for a group: give it to `kinlog join`"
            }
            _ => {
                "that is not a token: give what `kinlog device invite` printed, from its `kinlink1`"
            }
        })
    })?;
    let is_new = node.account().await?.is_none();
    let earlier = own_groups(node).await?;
    let account = node.join_account(&token).await.map_err(|error| match error {
        Error::Link(error) if error.kind() == LinkErrorKind::Unreachable => Failure::Failed {
            what:
                "the device that made the token is out of reach: try again once its `kinlog watch` \
                   is running"
                    .to_owned(),
            details: vec![error.to_string()],
        },
        other => other.into(),
    })?;
    let groups = Vec::from_iter(own_groups(node).await?.iter().map(Group::id));
    let line = format!(
        "Linked this device to the account {}. It is in {}.",
        account.id(),
        count(groups.len(), "group"),
    );
    console.report(json!({ "account": account.id(), "groups": groups }), line).await?;
    if is_new && !earlier.is_empty() {
        let names = text::list(earlier.iter().map(|group| quoted(group.name())), "and");
        let what = "The account's devices are added to the groups that this folder was in already";
        console.note(format!("{what}, except any in format 1: {names}.")).await;
    }
    Ok(())
}

async fn list(node: &Node, console: &mut Console) -> Outcome {
    let names = Names::of(node).await?;
    for kinlog::Device { id, is_this, online, .. } in own_account(node).await?.devices().await? {
        let name = names.name(id);
        let state = match (is_this, online) {
            (true, _) => "this",
            (false, true) => "online",
            (false, false) => "offline",
        };
        let line = format!("{id}  {state:<7}  {}", name.unwrap_or_default());
        let object = json!({ "id": id, "this": is_this, "online": online, "name": name });
        console.report(object, line.trim_end()).await?;
    }
    Ok(())
}

/// The groups of which this device is a member.
async fn own_groups(node: &Node) -> Outcome<Vec<Group>> {
    let mut own = Vec::new();
    for group in node.groups().await? {
        if group.status().await?.is_member() {
            own.push(group);
        }
    }
    Ok(own)
}
