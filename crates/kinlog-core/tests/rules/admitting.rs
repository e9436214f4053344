//! The inbox: its size limit, and what a former member cannot get admitted.

use kinlog_core::UnverifiedEntry;
use kinlog_core::entry::{Body, Header, Kind, Tip, sign_envelope};
use kinlog_core::{Command, Entry, EntryId, Inbox, Source, limits};

use crate::forge::{LATER_KIND, exclusion, undecryptable_message};
use crate::peer::{BOB, CAROL, Peer, Who, id, ids, trio};

fn offer(inbox: &mut Inbox, peer: &Peer, entry: &Entry, from: Who) {
    let source = Source { peer: id(from), introducer: false, is_old: false };
    assert!(inbox.handle_entry(&peer.group, &peer.index, entry.clone(), source).unwrap());
}

/// Takes what is admitted, and drops what proves malformed, as a node does.
fn drain(inbox: &mut Inbox, peer: &mut Peer) {
    while let Some(judged) = inbox.poll_admitted(&peer.group) {
        let _ = peer.take(&judged.entry);
    }
}

/// Alice has excluded Carol, with a cut at a fifth message that never comes.
fn after_exclusion() -> [Peer; 3] {
    let [mut alice, bob, carol] = trio();
    let tip = Tip { seq: 5, id: EntryId::from_bytes([1; 32]) };
    alice.force_write(&exclusion(id(CAROL), Some(vec![tip])));
    [alice, bob, carol]
}

#[test]
fn a_message_inside_a_cut_carries_in_no_membership_entry() {
    let [mut alice, _, mut carol] = after_exclusion();
    let mut inbox = Inbox::new(alice.id());
    let honest = carol.publish(b"in an epoch that is held").unwrap();
    let init = carol.begin(Command::Rotate).unwrap().unwrap();
    let direct = carol.publish(b"in a backdated epoch").unwrap();
    let mut header = carol.message_header(Kind::MESSAGE);
    header.stamp = honest.header().stamp;
    let indirect = carol.forge(header, &undecryptable_message()).unwrap();

    let all = [&honest, &init, &direct, &indirect];
    all.iter().for_each(|entry| offer(&mut inbox, &alice, entry, CAROL));
    drain(&mut inbox, &mut alice);
    assert_eq!(all.map(|entry| alice.holds(entry)), [true, false, false, false]);
}

#[test]
fn a_false_previous_entry_carries_nothing_in() {
    let [mut alice, mut bob, mut carol] = after_exclusion();
    alice.run(Command::exclude(ids([BOB]))).unwrap();
    let own: Vec<_> = (0..9).map(|_| carol.publish(b"past the cut").unwrap()).collect();
    let theirs = bob.publish(b"withdrawn").unwrap();
    let mut inbox = Inbox::new(alice.id());
    own.iter().chain([&theirs]).for_each(|entry| offer(&mut inbox, &alice, entry, CAROL));

    // Each claims a sequence number inside the cut, and follows an entry that is outside one.
    for smuggled in [&own[8], &theirs] {
        let header =
            Header { seq: 2, prev: Some(smuggled.id()), ..carol.message_header(Kind::MESSAGE) };
        offer(&mut inbox, &alice, &carol.forge(header, &undecryptable_message()).unwrap(), CAROL);
        drain(&mut inbox, &mut alice);
        assert!(alice.holds(&own[3]) && !alice.holds(&own[4]) && !alice.holds(smuggled));
    }
}

#[test]
fn the_peer_that_overfills_the_inbox_loses_its_entries_and_nobody_else_does() {
    for (count, size) in [(limits::WAITING_ENTRIES, 0), (8, limits::WAITING_BYTES / 8 - 1)] {
        let [mut alice, mut bob, mut carol] = after_exclusion();
        let first = bob.force_write(&Body::Merge);
        let second = bob.force_write(&Body::Merge);
        let mut inbox = Inbox::new(alice.id());
        offer(&mut inbox, &alice, &second, BOB);

        let header = carol.header(LATER_KIND);
        let payload = vec![0; size];
        let from_carol = id(CAROL);
        for time in 0..count as u64 {
            drain(&mut inbox, &mut alice);
            assert_eq!(inbox.poll_overflow(&alice.group, &alice.index), Ok(None));
            let header = Header { time, ..header.clone() };
            let (.., bytes) = sign_envelope(header, &payload, carol.secrets.identity());
            let source = Source { peer: from_carol, introducer: false, is_old: false };
            inbox
                .handle_entry(
                    &alice.group,
                    &alice.index,
                    UnverifiedEntry::decode(bytes).map(UnverifiedEntry::assume_verified).unwrap(),
                    source,
                )
                .unwrap();
        }
        assert_eq!(inbox.poll_overflow(&alice.group, &alice.index), Ok(Some(from_carol)));
        assert_eq!(inbox.len(), 1);

        offer(&mut inbox, &alice, &first, BOB);
        drain(&mut inbox, &mut alice);
        assert!(alice.holds(&second) && inbox.is_empty());
    }
}
