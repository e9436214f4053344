//! The boxes and arrows that every format draws.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use kinlog::{Graph, GraphEntry, Status};

use crate::commands::audit::particulars;
use crate::commands::wording::cause_in_words;
use crate::names::Names;
use crate::text::{count, escape_controls, short};

/// Past this many, those who are handed a key are counted instead of named.
const MAX_NAMED_RECIPIENTS: usize = 3;

/// Control characters in its texts are already escaped, so a format escapes only its own syntax.
pub(super) struct Diagram {
    /// Each comes after its parents.
    pub(super) steps: Vec<Step>,
    /// The group's status, in a sentence or two.
    pub(super) caption: String,
}

/// One entry, or an unbranched run of `re-add`s of one epoch.
pub(super) struct Step {
    /// The start of its first entry's id.
    pub(super) id: String,
    pub(super) words: String,
    /// Such as "[fork, preferred]", if there is anything to point out.
    pub(super) marks: Option<String>,
    pub(super) appearance: Appearance,
    /// The indexes of the steps that follow it directly.
    pub(super) children: Vec<usize>,
}

/// How a step is drawn. If several apply, the last of these wins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Appearance {
    Plain,
    Epoch,
    Preferred,
    Void,
    Dangling,
}

impl Diagram {
    pub(super) fn new(graph: &Graph, names: &Names) -> Self {
        let mut followers = HashMap::new();
        for parent in graph.entries.iter().flat_map(|entry| &entry.parents) {
            *followers.entry(parent).or_insert(0) += 1;
        }
        // The entries of each step, and the indexes of its children.
        let mut runs: Vec<(Vec<&GraphEntry>, Vec<usize>)> = Vec::new();
        let mut places: HashMap<_, usize> = HashMap::new();
        for entry in &graph.entries {
            let place = match &entry.parents[..] {
                [only] if followers[only] == 1 && continues(runs[places[only]].0[0], entry) => {
                    places[only]
                }
                parents => {
                    let place = runs.len();
                    parents.iter().for_each(|parent| runs[places[parent]].1.push(place));
                    runs.push((Vec::new(), Vec::new()));
                    place
                }
            };
            runs[place].0.push(entry);
            places.insert(entry.info.id, place);
        }
        let step = |(run, children): (Vec<&GraphEntry>, _)| Step {
            id: short(run[0].info.id),
            words: escape_controls(&words(&run, names)).into_owned(),
            marks: marks(run[0], &graph.status),
            appearance: appearance(run[0], &graph.status),
            children,
        };
        let caption = escape_controls(&caption(&graph.status, names)).into_owned();
        Self { steps: runs.into_iter().map(step).collect(), caption }
    }
}

impl Step {
    /// The lines in its box.
    pub(super) fn lines(&self) -> impl Iterator<Item = &str> {
        [&self.id, &self.words].into_iter().chain(&self.marks).map(String::as_str)
    }
}

/// Whether an entry starts the preferred epoch.
pub(super) fn is_preferred(entry: &GraphEntry, status: &Status) -> bool {
    starts_epoch(entry) && entry.info.epoch == status.epoch
}

fn starts_epoch(entry: &GraphEntry) -> bool {
    entry.info.kind == "epoch-init"
}

fn continues(run: &GraphEntry, next: &GraphEntry) -> bool {
    let is_repeated = matches!(&run.info.kind[..], "re-add" | "re-add-by-key" | "tree-nodes");
    is_repeated && run.info.kind == next.info.kind && run.info.epoch == next.info.epoch
}

fn words(run: &[&GraphEntry], names: &Names) -> String {
    let first = &run[0].info;
    let mut words = first.kind.clone();
    if run.len() > 1 {
        words += &format!(" ×{}", run.len());
    }
    if let Some(name) = first.name.as_ref().filter(|_| run[0].parents.is_empty()) {
        words += &format!(" \"{name}\"");
    }
    if let Some(epoch) = first.epoch {
        words += &format!(" {}", short(epoch));
    }
    words += &format!(" by {}", names.list(&distinct(run.iter().map(|entry| entry.info.author))));
    let listed = distinct(run.iter().flat_map(|entry| entry.info.listed.iter().copied()));
    words += &match listed.len() {
        many if many > MAX_NAMED_RECIPIENTS && first.kind == "re-add" => {
            format!(": {many} members")
        }
        0 => String::new(),
        _ => format!(": {}", names.list(&listed)),
    };
    words.extend(particulars(first).iter().map(|part| format!(", {part}")));
    words
}

fn marks(entry: &GraphEntry, status: &Status) -> Option<String> {
    let all = [
        (entry.forked, "fork"),
        (is_preferred(entry, status), "preferred"),
        (entry.info.void, "void"),
        (entry.dangling, "dangling"),
    ];
    let marks = Vec::from_iter(all.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)));
    (!marks.is_empty()).then(|| format!("[{}]", marks.join(", ")))
}

fn appearance(entry: &GraphEntry, status: &Status) -> Appearance {
    match entry {
        _ if entry.dangling => Appearance::Dangling,
        _ if entry.info.void => Appearance::Void,
        _ if is_preferred(entry, status) => Appearance::Preferred,
        _ if starts_epoch(entry) => Appearance::Epoch,
        _ => Appearance::Plain,
    }
}

fn caption(status: &Status, names: &Names) -> String {
    let size = format!("{}, {}", count(status.members, "member"), count(status.epochs, "epoch"));
    let Some(owed) = &status.owed else {
        return format!(
            "{size}. {}.",
            if status.settled { "Settled" } else { "No member is left" }
        );
    };
    let work = match owed.epoch {
        Some(_) => format!("the key has yet to be handed to {}", names.list(&owed.missing)),
        None => "no new key has been made since".to_owned(),
    };
    format!("{size}. Not settled: {}, and {work}.", cause_in_words(owed.cause, owed.by, names))
}

fn distinct<T: Copy + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|&item| seen.insert(item)).collect()
}
