//! `format-2/history-stories.json`: each case is imported into a real node, whose clock stands still.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;
use std::time::Duration;

use kinlog::{ExportOptions, Group};
use kinlog_core::{Entry, EntryId, GroupId, IdentityId, MessageId, Tips, cbor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::chronicle::{Case, Chronicle, READER};
use super::{erasing, expiry, gaps, lifetimes};
use crate::bundles::messages;
use crate::clock::Clock;
use crate::device::{BUNDLE_PREFIX, Device, verify};
use crate::files::{array, bytes, hex, list, load, text};
use crate::format_2::cast::{ALICE, id};
use crate::format_2::keys::key_file;

/// The name of a story, and the function that writes it.
pub(super) type Listed = (&'static str, fn() -> Chronicle);

#[tokio::test]
async fn each_case_has_its_outcome() {
    let (mut stories, mut surprises) = (Vec::new(), Vec::new());
    for (name, write) in [expiry::ALL, gaps::ALL, erasing::ALL, lifetimes::ALL].concat() {
        let script = Script::of(write());
        let mut cases = Vec::new();
        for case in &script.chronicle.cases {
            let found = script.play(case).await;
            let named = |surprise| format!("{name}: {}: {surprise}", case.name);
            surprises.extend(script.surprises(case, &found["expect"]).into_iter().map(named));
            cases.push(found);
        }
        stories.push(json!({
            "name": name,
            "entries": Vec::from_iter(script.entries.iter().map(|entry| hex(entry.bytes()))),
            "seed": hex([READER; 32]),
            "keys": hex(&script.keys),
            "cases": cases,
        }));
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    let file = load("format-2/history-stories", async || json!({"stories": stories})).await;
    assert_eq!(list(&file["stories"]).len(), stories.len());
    for (stored, found) in list(&file["stories"]).iter().zip(&stories) {
        assert!(stored == found, "{} has changed", stored["name"]);
    }
}

/// A story that has been written to its end.
struct Script {
    chronicle: Chronicle,
    /// The membership entries, and then the message entries. A case names each by its position here.
    entries: Vec<Entry>,
    /// The reader's file `keys`.
    keys: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Opening {
    group: GroupId,
    exporter: IdentityId,
    tips: Tips,
}

impl Script {
    fn of(mut chronicle: Chronicle) -> Self {
        let mut entries = chronicle.story.all.clone();
        entries.retain(|entry| !entry.is_message());
        entries.extend(chronicle.labelled.iter().map(|(_, entry)| entry.clone()));
        let secrets = chronicle.story.device(READER).secrets.device_keys();
        let seeds = Vec::from_iter(secrets.map(|key| *key.secret().expose_seed()));
        let keys = if seeds.is_empty() { Vec::new() } else { key_file(READER, &seeds) };
        Self { chronicle, entries, keys }
    }

    async fn play(&self, case: &Case) -> Value {
        let mut alice = Device::new(ALICE, self.entries[0].group(), 0);
        let heard = self.chronicle.story.all[..case.heard].iter().filter(|it| !it.is_message());
        alice.pull(&Vec::from_iter(heard.cloned()));
        let given = self.parse(case.given);
        let frames = Vec::from_iter(given.iter().map(|&(at, is_stub)| match is_stub {
            true => self.entries[at].stub_bytes(),
            false => self.entries[at].bytes().to_vec(),
        }));
        let bundle = alice.bundle(&Vec::from_iter(frames.iter().map(Vec::as_slice)));

        let dir = tempfile::tempdir().unwrap();
        if !self.keys.is_empty() {
            std::fs::write(dir.path().join("keys"), &self.keys).unwrap();
        }
        let node =
            Clock::at(case.now).open(dir.path(), kinlog::Identity::from_seed([READER; 32])).await;
        let imported = node.import(Cursor::new(bundle)).await.unwrap();
        let group = node.group(imported.group).await.unwrap();
        group.history().keep(case.keep.map(Duration::from_millis)).await.unwrap();
        let mut expect = self.observe(&group).await;
        node.compact().await.unwrap();
        expect["kept"] = json!(self.held(&group).await.into_keys().collect::<Vec<_>>());
        node.close().await;

        let preferred = alice.group.preferred();
        let missing = alice.group.owed().map(|owed| owed.missing).unwrap_or_default();
        expect["malformed"] = imported.malformed.into();
        expect["waiting"] = imported.turned_away.into();
        expect["preferred"] = json!(preferred.map(|epoch| self.position(epoch.entry())));
        expect["missing"] = json!(preferred.map(|_| sorted(missing)));
        let (name, now, keep, membership) = (case.name, case.now, case.keep, alice.log.len());
        json!({"name": name, "membership": membership, "given": given, "now": now, "keep": keep, "expect": expect})
    }

    async fn observe(&self, group: &Group) -> Value {
        let status = group.status().await.unwrap();
        let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await.unwrap();
        let (opening, served) = split(&bundle);
        let served = served.iter().filter(|entry| entry.is_message());
        let tips = opening.tips.messages.iter().map(|log| self.position(log.tip.id));
        let withdrawn = self.held(group).await.into_iter().filter(|&(_, is_void)| is_void);
        json!({
            "retention": status.retention.map(|it| it.as_millis() as u64),
            "messages": messages(group).await,
            "withdrawn": Vec::from_iter(withdrawn.map(|(at, _)| at)),
            "wanted": status.missing_entries,
            "tips": BTreeSet::from_iter(tips),
            "partial": opening.tips.are_partial(),
            "served": BTreeSet::from_iter(served.map(|it| (self.position(it.id()), it.is_stub()))),
        })
    }

    /// The message entries that a node holds, each with whether it is withdrawn.
    async fn held(&self, group: &Group) -> BTreeMap<usize, bool> {
        let (mut pages, mut held) = (group.entries(), BTreeMap::new());
        while let Some(page) = pages.next_page().await.unwrap() {
            held.extend(page.iter().map(|entry| (self.position(entry.id), entry.void)));
        }
        held.retain(|&at, _| self.entries[at].is_message());
        held
    }

    /// Where the node has not done as the case says.
    fn surprises(&self, case: &Case, found: &Value) -> Vec<String> {
        let mut texts =
            Vec::from_iter(found["messages"].as_array().unwrap().iter().map(|it| self.text(it)));
        texts.sort();
        let mut pairs = vec![
            ("messages", json!(texts.join(" ")), json!(case.lists)),
            ("wanted", found["wanted"].clone(), json!(case.wants)),
        ];
        for &(part, entries) in &case.stated {
            let stated = BTreeSet::from_iter(self.parse(entries));
            let positions = Vec::from_iter(stated.iter().map(|&(at, _)| at));
            let stated = if part == "served" { json!(stated) } else { json!(positions) };
            pairs.push((part, found[part].clone(), stated));
        }
        if let Some(missing) = &case.missing {
            let stated =
                missing.as_ref().map(|all| sorted(all.iter().map(|&who| id(who)).collect()));
            pairs.push(("missing", found["missing"].clone(), json!(stated)));
        }
        pairs.retain(|(_, found, stated)| found != stated);
        pairs
            .iter()
            .map(|(part, found, stated)| format!("{part}: found {found}, and not {stated}"))
            .collect()
    }

    /// A message as a case states it.
    fn text(&self, message: &Value) -> String {
        if !message["body"].is_null() {
            return String::from_utf8(bytes(&message["body"])).unwrap();
        }
        let entry = MessageId::from_bytes(array(&message["id"])).entry();
        let (label, _) = self.chronicle.labelled.iter().find(|(_, it)| it.id() == entry).unwrap();
        match text(&message["unreadable"]) {
            "missing" => format!("{label}?"),
            reason => format!("{label}:{reason}"),
        }
    }

    /// The position of each entry of a list, and whether it is a stub.
    fn parse(&self, entries: &str) -> Vec<(usize, bool)> {
        let find = |word: &str| {
            let label = word.trim_matches(['(', ')']);
            let (_, entry) = self.chronicle.labelled.iter().find(|it| it.0 == label).expect(word);
            (self.position(entry.id()), label != word)
        };
        entries.split_whitespace().map(find).collect()
    }

    fn position(&self, id: EntryId) -> usize {
        self.entries.iter().position(|entry| entry.id() == id).expect("the reader writes nothing")
    }
}

fn sorted(ids: Vec<IdentityId>) -> BTreeSet<String> {
    ids.iter().map(|id| hex(id.as_bytes())).collect()
}

fn split(bundle: &[u8]) -> (Opening, Vec<Entry>) {
    let mut rest = &bundle[BUNDLE_PREFIX.len()..];
    let mut frames = std::iter::from_fn(|| {
        let (length, after) = rest.split_first_chunk()?;
        let frame;
        (frame, rest) = after.split_at(u32::from_be_bytes(*length) as usize);
        (!frame.is_empty()).then_some(frame)
    });
    let opening = cbor::decode(frames.next().unwrap(), bundle.len()).unwrap();
    (opening, frames.map(|frame| verify(frame.to_vec()).unwrap()).collect())
}
