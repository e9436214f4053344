//! `format-2/bundles.json`: whole stories, each imported into real nodes.

use std::collections::BTreeMap;

use kinlog_core::{Entry, JoinRequest, Role, cbor};
use serde_json::{Value, json};

use super::cast::{STRANGER, Who, id};
use super::entries::is_inert;
use super::stories;
use super::story::{Outcome, Story};
use crate::bundles::open;
use crate::device::Device;
use crate::files::{hex, list, load};

#[tokio::test]
async fn each_story_has_its_outcome() {
    let mut cases = Vec::new();
    for (name, (mut story, members)) in stories::all() {
        if !members.is_empty() {
            check_as_stated(name, &mut story, &members);
        }
        cases.push(describe(name, story).await);
    }
    let file = load("format-2/bundles", async || json!({"cases": cases})).await;
    assert_eq!(list(&file["cases"]).len(), cases.len());
    for (stored, found) in list(&file["cases"]).iter().zip(&cases) {
        for part in ["name", "expect", "readers", "requests", "bundle"] {
            assert_eq!(stored[part], found[part], "{}", stored["name"]);
        }
    }
}

/// Checks the members, and the outcome of every entry, against what the story says.
pub(super) fn check_as_stated(name: &str, story: &mut Story, members: &[(Who, Role)]) {
    let stated = story.stated.clone();
    let peer = &*story.hears(STRANGER);
    let roster = peer.group.roster().into_iter().filter(|&(_, role)| role != Role::Former);
    let members = members.iter().map(|&(who, role)| (id(who), role));
    assert_eq!(BTreeMap::from_iter(roster), BTreeMap::from_iter(members), "{name}");
    for (number, entry) in peer.log.iter().enumerate() {
        let stated = stated.get(&entry.id()).copied().unwrap_or(Outcome::Counts);
        assert_eq!(outcome(peer, entry), stated, "{name}: {number}, {}", entry.header().kind);
    }
}

fn outcome(peer: &Device, entry: &Entry) -> Outcome {
    let is_void = match entry.is_message() {
        true => !peer.shows(entry),
        false => peer.group.is_without_effect(&entry.id()),
    };
    match (is_inert(peer, entry), is_void) {
        (true, _) => Outcome::Inert,
        (false, true) => Outcome::Void,
        (false, false) => Outcome::Counts,
    }
}

async fn describe(name: &str, mut story: Story) -> Value {
    let peer = story.hears(STRANGER).copy(STRANGER);
    let exporter = (0..=Who::MAX).find(|&who| peer.group.is_member(&id(who)));
    let bundle = story.hears(exporter.unwrap_or(STRANGER)).bundle(&[]);
    let mut expect = open(bundle.clone(), [STRANGER; 32]).await.0;
    if peer.group.format() >= kinlog_core::Format::V2 {
        add_what_no_call_shows(&peer, &mut expect["state"]);
    }
    let mut readers = Vec::new();
    for seed in story.readers.iter().map(|&who| [who; 32]) {
        readers.push(json!({"seed": hex(seed), "messages": open(bundle.clone(), seed).await.1}));
    }
    let requests = story.requests.iter().map(|(request, now, stated)| {
        assert_eq!(answer(&peer, request, *now), *stated, "{name}");
        json!({"request": hex(cbor::encode(request)), "now": now, "answer": stated})
    });
    let requests = Vec::from_iter(requests);
    let bundle = hex(bundle);
    json!({"name": name, "bundle": bundle, "expect": expect, "readers": readers, "requests": requests})
}

pub(super) fn add_what_no_call_shows(peer: &Device, state: &mut Value) {
    let sorted = |mut ids: Vec<String>| {
        ids.sort();
        Value::from(ids)
    };
    let inert = peer.log.iter().filter(|entry| is_inert(peer, entry));
    let everyone = peer.group.identities_from(kinlog_core::DeviceIndex::default());
    let keys = everyone.filter(|key| peer.group.people().recovered_by(key).is_some());
    state["inert"] = sorted(inert.map(|entry| hex(entry.id().as_bytes())).collect());
    state["recovery_keys"] = sorted(keys.map(|key| hex(key.as_bytes())).collect());
    state["upgraded"] = peer.group.is_upgraded().into();
}

fn answer(member: &Device, request: &JoinRequest, now: u64) -> String {
    match member.group.invites().judge(&request.claim, now) {
        Ok(true) => "admit".into(),
        Ok(false) => "member".into(),
        Err(refusal) => format!("{refusal:?}"),
    }
}
