//! The rare cases of device keys and the key tree, which the random histories must meet.

use kinlog_core::entry::{Body, Kind, KnownExtension, NodeRef};
use kinlog_core::model::{KeyEntry, Model, Recipient, Step};
use kinlog_core::{Entry, Format, limits};

use crate::cheat::NOT_A_KEY;
use crate::coverage::Coverage;
use crate::peer::Peer;

/// What a whole history has.
pub(crate) fn note_history(coverage: &mut Coverage, model: &Model) {
    for entry in model.all().into_iter().filter(|entry| !entry.is_message()) {
        note_entry(coverage, model, entry);
    }
    for (key, body) in model.published_keys() {
        let is_current = model.current_key(key.device) == Some(key);
        coverage.note("a current key that is no reset", is_current && !body.reset);
        coverage.note("a key is replaced and not dropped", !is_current && !model.is_dropped(key));
        coverage.note("a reset by an outsider", body.reset && !model.is_member(key.device));
        let is_keyless = model.current_key(key.device).is_none();
        coverage.note("a member with no current key", is_keyless && model.is_member(key.device));
    }
    for node in model.nodes() {
        note_node(coverage, model, node);
    }
    for (device, node) in model.node_rejections() {
        coverage.note("a node is rejected", model.is_under(device, node));
        coverage.note("a node is rejected from outside", !model.is_under(device, node));
    }
}

/// What one device finds in a part of a history.
pub(crate) fn note_device(coverage: &mut Coverage, model: &Model, peer: &mut Peer) {
    let (me, keys) = (peer.id(), model.keys(&mut peer.secrets));
    let step = model.steps(me, &keys).pop();
    let is_keyless = model.current_key(me).is_none();
    coverage.note("step: reset, for want of a key", step == Some(Step::Reset) && is_keyless);
    coverage.note("step: reset, for a lost secret", step == Some(Step::Reset) && !is_keyless);
    coverage.note("step: reject-node", matches!(step, Some(Step::RejectNode(_))));
    coverage.note("several nodes do not open", keys.garbled_nodes.len() > 1);
    let is_over_nodes = |node| model.node(node).recipients().all(|it| as_node(it).is_some());
    coverage.note("a node opens through another", keys.nodes.keys().copied().any(is_over_nodes));
    for epoch in model.epochs() {
        let has_resets =
            model.resets().all(|(reset, _)| model.past(epoch.entry()).contains(&reset));
        let mut ended = model.seats().iter().filter(|(_, enders)| !enders.is_empty());
        let is_safe_otherwise = model.safety(epoch)[1..] == [true; 2] && ended.next().is_none();
        coverage.note("unsafe only for a reset", !has_resets && is_safe_otherwise);
        let is_outsiders = |it: Recipient| match it {
            Recipient::Device(key) => !model.is_member(key.device),
            Recipient::Node(_) => false,
        };
        let mut below = model.handovers(epoch).flat_map(|(_, to)| model.below(to));
        let is_made_outside = model.is_member(model.author(epoch)) && !below.any(is_outsiders);
        coverage.note(
            "unsafe only for a node's author",
            model.safety(epoch) == [true, false, true] && is_made_outside,
        );
        for member in model.missing(epoch) {
            for node in model.handovers(epoch).filter_map(|(_, to)| as_node(to)) {
                let below = model.below(Recipient::Node(node)).into_iter().filter_map(as_node);
                let rejected = Vec::from_iter(below.filter(|&it| model.rejected_node(member, it)));
                coverage.note("missing for a lower node", rejected.iter().any(|&it| it != node));
                let is_dropped = model.is_under(member, node) && rejected.is_empty();
                coverage.note("missing, though under a node", is_dropped);
            }
        }
    }
}

fn note_entry(coverage: &mut Coverage, model: &Model, entry: &Entry) {
    let (kind, id) = (entry.header().kind, entry.id());
    let (is_inert, is_format_2) = (model.is_inert(entry), model.format_of(entry) == Format::V2);
    for each in (Kind::DEVICE_KEY.0..=Kind::REJECT_NODE.0).map(Kind) {
        coverage.note(&format!("{each} counts"), kind == each && !is_inert);
        coverage.note(&format!("{each} is inert"), kind == each && is_inert && is_format_2);
        coverage.note(&format!("{each} before the upgrade"), kind == each && !is_format_2);
    }
    let has_extension = KnownExtension::DeviceKey.is_in(entry.extensions());
    let own_key = match model.key_entry(id) {
        Some(KeyEntry::OwnCopy(own)) => Some(own.from),
        _ => None,
    };
    coverage.note("an epoch names a key", own_key.is_some_and(|key| key.entry.is_some()));
    coverage.note("an epoch names a key before the upgrade", has_extension && !is_format_2);
    coverage.note("an epoch has no own copy", kind == Kind::EPOCH_INIT && own_key.is_none());

    let (sealing, lists) = match entry.body() {
        Body::TreeNodes(body) => (&body.sealing, body.nodes.iter().map(|it| &it.1).collect()),
        Body::ReAddByKey(body) => (&body.sealing, vec![&body.keys]),
        _ => return,
    };
    let has_sources = sealing.sources.iter().all(|source| model.past(id).contains(source));
    let is_held = sealing.sources.iter().all(|&source| model.holds(source));
    coverage.note("a source is held, and not in the past", is_held && !has_sources);
    coverage.note("a source is not held", !is_held);
    coverage.note("too many nodes", lists.len() > limits::TREE_NODES);
    coverage.note("too many recipients", lists.iter().any(|it| it.len() > limits::READD_MEMBERS));
    coverage.note("no recipient", lists.iter().any(|it| it.is_empty()));
    let is_anothers = |from| model.entry(from).header().author != entry.header().author;
    coverage.note("sealed from another's key", sealing.from.is_some_and(is_anothers));
    let is_ordinary = is_format_2 && has_sources && sealing.from.is_none() && entry.is_sound();
    coverage.note("a name does not resolve", is_ordinary && is_inert && kind == Kind::TREE_NODES);
}

fn note_node(coverage: &mut Coverage, model: &Model, node: NodeRef) {
    let (sealed, all) = (model.node(node), model.below(Recipient::Node(node)));
    coverage.note("a node's key is not valid", sealed.binding == *NOT_A_KEY.as_bytes());
    let paths: usize = sealed.recipients().map(|it| model.below(it).len()).sum();
    coverage.note("two ways up to a node", paths >= all.len());
    for recipient in sealed.recipients() {
        match recipient {
            Recipient::Device(key) => {
                coverage.note("a node over an outsider", !model.is_member(key.device));
                coverage.note("a node over a dropped key", model.is_dropped(key));
            }
            Recipient::Node(lower) => {
                let is_anothers = model.node(lower).from.device != sealed.from.device;
                coverage.note("a node over another's node", is_anothers);
            }
        }
    }
}

fn as_node(recipient: Recipient) -> Option<NodeRef> {
    match recipient {
        Recipient::Node(node) => Some(node),
        Recipient::Device(_) => None,
    }
}
