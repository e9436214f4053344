//! `format-2/key-stories.json`: stories of trees and resets, with the state at moments along each.

use kinlog_core::Role;
use serde_json::{Value, json};

use super::secrets::key_file;
use super::tale::Tale;
use super::{healing, random, trees};
use crate::bundles::open_with_keys;
use crate::device::Device;
use crate::files::{hex, list, load};
use crate::format_2::bundles::{add_what_no_call_shows, check_as_stated};
use crate::format_2::cast::{STRANGER, Who, id};

/// The name of a story, and the function that writes it.
pub(super) type Listed = (&'static str, fn() -> Tale);

#[tokio::test]
async fn each_story_has_its_moments_and_its_outcome() {
    let (mut cases, mut surprises) = (Vec::new(), Vec::new());
    for (name, write) in [trees::ALL, healing::ALL, random::ALL].concat() {
        let tale = write();
        surprises.extend(tale.surprises.iter().map(|surprise| format!("{name}: {surprise}")));
        cases.push(describe(name, tale).await);
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    let file = load("format-2/key-stories", async || json!({"cases": cases})).await;
    assert_eq!(list(&file["cases"]).len(), cases.len());
    for (stored, found) in list(&file["cases"]).iter().zip(&cases) {
        for part in ["name", "moments", "expect", "readers", "bundle"] {
            assert!(stored[part] == found[part], "{}: its {part} has changed", stored["name"]);
        }
    }
}

/// Imports the story's bundle into a real node for each reader.
async fn describe(name: &str, mut tale: Tale) -> Value {
    let group = &tale.story.hears(STRANGER).group;
    let member = |who| Some((who, group.role(&id(who)).filter(|&role| role != Role::Former)?));
    let members: Vec<(Who, Role)> = (0..20).filter_map(member).collect();
    check_as_stated(name, &mut tale.story, &members);

    // The moments count entries, so the bundle has them in the story's order.
    let mut exporter = Device::new(members[0].0, tale.story.create().group(), 0);
    exporter.pull(&tale.story.all);
    let bundle = exporter.bundle_in_order(&exporter.log, &[]);
    let (mut outcomes, mut readers) = (Vec::new(), Vec::new());
    for viewer in tale.readers.clone() {
        let (who, secrets) = tale.secrets(viewer);
        let keys = if secrets.is_empty() { Vec::new() } else { key_file(who, &secrets) };
        let (outcome, messages) = open_with_keys(bundle.clone(), [who; 32], &keys).await;
        readers.push(json!({"seed": hex([who; 32]), "keys": hex(keys), "messages": messages}));
        outcomes.push(outcome);
    }
    outcomes.dedup();
    let [mut expect] = outcomes.try_into().expect("there are readers, and they agree");
    add_what_no_call_shows(&exporter, &mut expect["state"]);
    let (bundle, moments) = (hex(bundle), tale.moments);
    json!({"name": name, "bundle": bundle, "moments": moments, "expect": expect, "readers": readers})
}
