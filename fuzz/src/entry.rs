//! Fuzzes entries. An input is one byte that picks the peer who sends them, followed by drafts of
//! entries.

use kinlog_core::UnverifiedEntry;
use kinlog_core::entry::Verifier;
use kinlog_core::model::Model;
use kinlog_core::{Inbox, Source};

use crate::Target;
use crate::draft::{Aliases, PIECE, RAW, pieces, tagged};
use crate::fixture::{
    FOUNDER, IDENTITIES, ME, PREPARED, Peer, history_sequels, id, key_sequels, sequels,
};

/// Takes entries through the verifier, the inbox, the group, the keyring and the planner.
pub const TARGET: Target =
    Target { name: "entry", goal: "a signed entry was applied to the group", run, seeds };

fn run(input: &[u8]) -> bool {
    let Some((&from, drafts)) = input.split_first() else { return false };
    let peer = id(usize::from(from) % IDENTITIES.len());
    let source = Source { peer, introducer: from >= 128, is_old: from & 64 != 0 };
    let mut names = Aliases::new();
    let raw: Vec<_> = pieces(drafts).map(|draft| names.sign(draft)).collect();
    raw.iter().for_each(|bytes| {
        drop(UnverifiedEntry::decode(bytes.clone()).map(UnverifiedEntry::assume_verified))
    });
    let entries: Vec<_> = Verifier::default().verify(raw).into_iter().flatten().collect();
    if entries.is_empty() {
        return false;
    }

    let mut peer = Peer::holding(ME, &PREPARED.log).with_trees();
    let mut inbox = Inbox::new(id(ME));
    for entry in entries.into_iter().filter(|entry| entry.group() == PREPARED.group.id()) {
        let stored = UnverifiedEntry::decode(entry.bytes().to_vec())
            .map(UnverifiedEntry::assume_verified)
            .expect("what verifies reads back");
        assert_eq!((stored.header(), stored.body()), (entry.header(), entry.body()));
        inbox
            .handle_entry(&peer.group, &peer.message_index, entry, source)
            .expect("it is in memory");
        while let Some(judged) = inbox.poll_admitted(&peer.group) {
            if peer.take(&judged.entry).is_ok() {
                let _ = peer.keys.read(&peer.group, id(ME), &judged.entry);
                let _ = peer.keys.topic(&peer.group, &judged.entry);
            }
        }
    }
    if peer.log.len() == PREPARED.log.len() {
        return false;
    }
    let _ = (peer.group.owed(), peer.group.forked(), peer.group.digest());
    for identity in IDENTITIES.iter() {
        peer.group.tips(&peer.group.access(&identity.id()));
    }
    compare_with_model(&peer);
    peer.repair();
    peer.publish();
    true
}

fn compare_with_model(Peer { group, log, .. }: &Peer) {
    // The model knows no gaps, and no verdict depends on a message.
    let log = Vec::from_iter(log.iter().filter(|entry| !entry.is_message()));
    let model = Model::of(log.iter().copied());
    for entry in log {
        assert_eq!(group.stands(&entry.id()), model.verdict(entry.id()));
    }
    for identity in IDENTITIES.iter() {
        assert_eq!(group.role(&identity.id()), model.role(identity.id()));
    }
    assert_eq!(group.needs_upgrade(), model.needs_upgrade());
}

fn seeds() -> Vec<Vec<u8>> {
    let sequels = [sequels(), key_sequels()].concat();
    let drafted = sequels.iter().map(|entries| Aliases::new().drafts(entries).join(PIECE));
    let raw = sequels.iter().map(|entries| tagged(RAW, entries[0].bytes()));
    let trimmed =
        history_sequels().into_iter().map(|it| Aliases::new().trimmed_drafts(&it).join(PIECE));
    drafted.chain(raw).chain(trimmed).map(|drafts| tagged(FOUNDER as u8, &drafts)).collect()
}
