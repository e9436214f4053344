//! `add`, `promote`, `demote`, `restore-messages`, `leave` and `members`.

use std::collections::HashSet;

use kinlog::{Added, Card, Group, IdentityId, Member, Newcomer, Node, RefusalReason, Role};
use serde_json::json;

use super::wording::{role_in_words, role_name};
use crate::args::{Add, Demote, Members, OnGroup, OnMember, Promote, RestoreMessages};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::id_list;
use crate::names::{Names, find_group};
use crate::task;
use crate::text::{self, count, quoted, short};

pub(super) async fn add(node: &Node, args: Add, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let names = Names::of(node).await?;
    let role = args.role.unwrap_or(if args.admin { Role::Admin } else { Role::Member });
    let mut who = args.who.iter().map(|who| names.newcomer(who)).collect::<Outcome<Vec<_>>>()?;
    // A list is often imported again and again, which must not pester those who have declined.
    let asked_again = not_joined(&group, &who).await?;
    if args.from_file.is_some() {
        who.extend(read_list(console).await?);
    }
    prefer_cards(&mut who);
    let mut present = Vec::from_iter(who.iter().map(Newcomer::device));
    let cards = Vec::from_iter(who.iter().filter_map(|it| match it {
        Newcomer::Card(card) => Some(card.clone()),
        _ => None,
    }));
    let Added { devices: new, disowned, .. } = group.add_as(who, role).await?;
    let mut seen = HashSet::<_>::from_iter(new.iter().copied());
    present.retain(|&id| seen.insert(id));

    if !asked_again.is_empty() {
        group.offer_again(asked_again.iter().copied()).await?;
        console
            .note(format!("Not joined yet, so asked again: {}.", names.list(&asked_again)))
            .await;
    }
    if !present.is_empty() {
        let advice = match role {
            Role::Admin => " Their roles stay: `kinlog promote` changes one.",
            Role::Reader => " Their roles stay: `kinlog demote` changes one.",
            _ => "",
        };
        console.note(format!("Already in the group: {}.{advice}", names.list(&present))).await;
    }
    warn_of_unseated(&group, &cards, &names, console).await?;
    if !disowned.is_empty() {
        let who = names.list(&disowned);
        let risk =
            "had been removed by its person, or was linked by a removed device, and may be stolen";
        console
            .warn(format!("{who} {risk}: check with the person, and `kinlog exclude` it if so"))
            .await;
    }
    if !new.is_empty() && !console.is_json() && group.status().await?.retention.is_some() {
        let note = "The group has a retention, so a newcomer reads it only once its `watch` or `repair` has \
                    published a device key, and a member has answered that.";
        console.note(note).await;
    }
    let role = match role == Role::Member || new.is_empty() {
        true => String::new(),
        false => format!(", with the role of {}", role_name(role)),
    };
    let line = format!("Added {} to {}{role}.", names.list(&new), quoted(group.name()));
    let object = json!({
        "group": group.id(), "added": new.len(), "already": present.len(), "disowned": disowned,
    });
    console.report(object, line).await
}

/// A card adds nobody if its person is in the group, which may be only because its account's id was added.
async fn warn_of_unseated(
    group: &Group,
    cards: &[Card],
    names: &Names,
    console: &mut Console,
) -> Outcome {
    if cards.is_empty() {
        return Ok(());
    }
    let members = HashSet::<_>::from_iter(group.members().await?.into_iter().map(|it| it.id));
    for card in cards.iter().filter(|card| !members.contains(&card.device())) {
        let why = match members.contains(&card.account()) {
            true => format!(
                "its account's id was added as a device: exclude {}, and add the card again",
                card.account()
            ),
            false => "its person is in the group, and adds their own devices".to_owned(),
        };
        console.warn(format!("{} was not added, since {why}", names.show(card.device()))).await;
    }
    Ok(())
}

pub(super) async fn promote(node: &Node, args: Promote, console: &mut Console) -> Outcome {
    set_role(node, args.target, Direction::Up, args.to, console).await
}

pub(super) async fn demote(node: &Node, args: Demote, console: &mut Console) -> Outcome {
    set_role(node, args.target, Direction::Down, args.to, console).await
}

pub(super) async fn restore(node: &Node, args: RestoreMessages, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let names = Names::of(node).await?;
    let who = names.resolve_people(&group, &args.who).await?;
    let before = count_withdrawn(&group).await?;
    group.restore_messages(who.iter().copied()).await?;
    let restored = before.saturating_sub(count_withdrawn(&group).await?);
    let line = format!(
        "Restored {} of {} in {}. Any others that peers have announced show once they arrive.",
        count(restored, "message"),
        names.list(&who),
        quoted(group.name()),
    );
    console.report(json!({ "group": group.id(), "restored": restored }), line).await
}

pub(super) async fn leave(node: &Node, args: OnGroup, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    group.leave().await?;
    let mut line = format!("You have left {}.", quoted(group.name()));
    if group.status().await?.members > 0 {
        line += " The others make a new key once they hear of it, by `watch`, `sync` or `export`.";
    }
    console.report(json!({ "group": group.id(), "member": false }), line).await
}

pub(super) async fn members(node: &Node, args: Members, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let names = Names::of(node).await?;
    let members = if args.all { group.roster().await? } else { group.members().await? };
    for member in members {
        let id = member.id;
        let role = role_name(member.role);
        let object = json!({
            "id": id,
            "role": role,
            "online": member.online,
            "name": names.name(id).or(names.name(member.person)),
            "person": member.person,
        });
        // A member with no contact name is shown by its whole id, which other commands need.
        let mut who = match names.known(id) {
            Some(name) => format!("{name} ({})", short(id)),
            None => id.to_string(),
        };
        if member.person != id {
            who += &format!(", a device of {}", names.show(member.person));
        }
        let presence = if member.online { "online" } else { "offline" };
        console.report(object, format!("{role:<6}  {presence:<7}  {who}")).await?;
    }
    Ok(())
}

enum Direction {
    Up,
    Down,
}

async fn set_role(
    node: &Node,
    args: OnMember,
    direction: Direction,
    to: Role,
    console: &mut Console,
) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let names = Names::of(node).await?;
    let id = names.resolve_people(&group, &[args.who]).await?[0];
    let before = group.roster().await?;
    match direction {
        Direction::Up => group.promote_to([id], to).await?,
        Direction::Down => group.demote_to([id], to).await?,
    }
    let after = group.roster().await?;
    // Someone who is beyond the role keeps its own. The roster does not have the account's id of a person who
    // joined without it, so for that id only the change itself shows.
    let role = role_of(&after, id).unwrap_or(to);
    let changed = match role_of(&before, id) {
        Some(earlier) => earlier != role,
        None => before.iter().map(|it| it.role).ne(after.iter().map(|it| it.role)),
    };
    let verb = if id == node.id() { "are" } else { "is" };
    let when = if changed { "now" } else { "already" };
    let title = role_in_words(role);
    let line = format!("In {}, {} {verb} {when} {title}.", quoted(group.name()), names.show(id));
    let object =
        json!({ "group": group.id(), "id": id, "role": role_name(role), "changed": changed });
    console.report(object, line).await
}

/// The role of the person that an identity stands for.
fn role_of(roster: &[Member], id: IdentityId) -> Option<Role> {
    let person = roster.iter().find(|it| it.id == id).map_or(id, |it| it.person);
    roster.iter().filter(|it| it.person == person).map(|it| it.role).max()
}

/// Drops the ids that a card in the same list has too. `kinlog account` prints an account's id beside the
/// card, and that id is no device to add.
fn prefer_cards(who: &mut Vec<Newcomer>) {
    let mut on_cards = HashSet::new();
    for newcomer in who.iter() {
        if let Newcomer::Card(card) = newcomer {
            on_cards.extend([card.device(), card.account()]);
        }
    }
    who.retain(|newcomer| !matches!(newcomer, Newcomer::Id(id) if on_cards.contains(id)));
}

async fn count_withdrawn(group: &Group) -> Outcome<usize> {
    let (mut pages, mut total) = (group.messages().withdrawn(), 0);
    while let Some(page) = pages.next_page().await? {
        total += page.messages.len() + page.unreadable.len();
    }
    Ok(total)
}

/// The members among `who` that had not joined the group when this node last met them.
async fn not_joined(group: &Group, who: &[Newcomer]) -> Outcome<Vec<IdentityId>> {
    let peers = group.peers().await?.into_iter();
    let absent = peers.filter(|peer| peer.refusal == Some(RefusalReason::NotShared));
    let mut absent = Vec::from_iter(absent.map(|peer| peer.id));
    absent.retain(|&id| who.iter().any(|it| it.device() == id));
    if !absent.is_empty() {
        let members = group.members().await?;
        absent.retain(|&id| members.iter().any(|member| member.id == id));
    }
    Ok(absent)
}

async fn read_list(console: &mut Console) -> Outcome<Vec<Newcomer>> {
    let input = console.take_input();
    let name = input.name.clone();
    let bytes = input.into_bytes(id_list::LIMIT).await?;
    let parsed = task::blocking(move || id_list::parse(&bytes)).await;
    let list = parsed
        .unwrap_or_else(|error| Err(error.to_string()))
        .map_err(|fault| Failure::new(format!("nobody was added from {name}: {fault}")))?;
    if !list.skipped.is_empty() {
        let noun = if list.skipped.len() == 1 { "line" } else { "lines" };
        let numbers = text::list(list.skipped.iter().map(usize::to_string), "and");
        console.note(format!("Took no id from {noun} {numbers} of {name}.")).await;
    }
    Ok(list.ids)
}
