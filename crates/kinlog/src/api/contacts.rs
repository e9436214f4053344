//! The names that only this node knows.

use std::collections::BTreeMap;

use super::shared::check_name;
use crate::engine::db::{CONTACT_CARDS, CONTACTS};
use crate::runtime::Handle;
use crate::types::{Card, Contact, Error, Newcomer};

pub(super) async fn set(handle: &Handle, name: &str, who: Newcomer) -> Result<(), Error> {
    check_name(name)?;
    change(handle, name, Some(who)).await.map(drop)
}

pub(super) async fn remove(handle: &Handle, name: &str) -> Result<bool, Error> {
    change(handle, name, None).await
}

pub(super) async fn list(handle: &Handle) -> Result<Vec<Contact>, Error> {
    let (ids, cards) = handle
        .ask(|engine| Ok((engine.db.list(CONTACTS)?, engine.db.list(CONTACT_CARDS)?)))
        .await?;
    let mut cards = BTreeMap::from_iter(cards);
    let contact = |(name, id)| {
        // An older release may have given the name to someone else, and left the card.
        let card = cards.remove(&name).map(Card).filter(|card| card.device() == id);
        Contact { name, id, card }
    };
    Ok(ids.into_iter().map(contact).collect())
}

async fn change(handle: &Handle, name: &str, who: Option<Newcomer>) -> Result<bool, Error> {
    let (name, id) = (name.to_owned(), who.as_ref().map(Newcomer::device));
    let card = if let Some(Newcomer::Card(card)) = who { Some(card.0) } else { None };
    let changed = handle.ask(move |engine| {
        engine.db.set(CONTACT_CARDS, &name, card.as_ref())?;
        engine.db.set(CONTACTS, &name, id.as_ref())
    });
    changed.await
}
