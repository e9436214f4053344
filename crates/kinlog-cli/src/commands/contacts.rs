//! `id` and `contact`: this identity's id, and local names for others.

use kinlog::{Card, IdentityId, Newcomer, Node};
use serde_json::json;

use crate::args::Contact;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, id_or_card, looks_like_id, why_not_an_identity};
use crate::text::{quoted, short};

pub(super) async fn id(node: &Node, console: &mut Console) -> Outcome {
    console.report(json!({ "id": node.id() }), node.id().to_string()).await
}

pub(super) async fn contact(node: &Node, args: Contact, console: &mut Console) -> Outcome {
    match args {
        Contact::Add { name, id } => add(node, name.trim(), &id, console).await,
        Contact::List => list(node, console).await,
        Contact::Remove { name } => remove(node, &name, console).await,
    }
}

async fn add(node: &Node, name: &str, id: &str, console: &mut Console) -> Outcome {
    if looks_like_id(name) || name.parse::<IdentityId>().is_ok() {
        let advice = "choose another name, and give it before the id";
        return Err(Failure::new(format!("the name {} looks like an id: {advice}", quoted(name))));
    }
    let named = id_or_card(id).ok_or_else(|| Failure::new(why_not_an_identity(id)))?;
    let id = named.device();
    let replaced =
        Names::of(node).await?.contact(name).map(Newcomer::device).filter(|&old| old != id);
    match named {
        Newcomer::Card(card) => node.set_contact_card(name, card).await?,
        _ => node.set_contact(name, id).await?,
    }
    if let Some(old) = replaced {
        console.note(format!("{} was the name of {old} until now.", quoted(name))).await;
    }
    let line = format!("{} is now the name of {}.", quoted(name), short(id));
    console.report(json!({ "name": name, "id": id }), line).await
}

async fn list(node: &Node, console: &mut Console) -> Outcome {
    let contacts = node.contacts().await?;
    if contacts.is_empty() && !console.is_json() {
        console.note("No contacts yet: `kinlog contact add NAME ID` makes one.").await;
    }
    for kinlog::Contact { name, id, card, .. } in contacts {
        let (account, card) =
            (card.as_ref().map(Card::account), card.as_ref().map(Card::to_string));
        let mark = if card.is_some() { "(card)  " } else { "" };
        let object = json!({ "name": name, "id": id, "account": account, "card": card });
        console.report(object, format!("{id}  {mark}{name}")).await?;
    }
    Ok(())
}

async fn remove(node: &Node, name: &str, console: &mut Console) -> Outcome {
    let shown = quoted(name);
    if !node.remove_contact(name).await? && !node.remove_contact(name.trim()).await? {
        return Err(Failure::new(format!(
            "no contact is named {shown}: see `kinlog contact list`"
        )));
    }
    let line = format!("Removed the contact {shown}.");
    console.report(json!({ "name": name, "removed": true }), line).await
}
