//! Whose word, and which cuts, get an entry admitted in format 2.

use kinlog_core::{Command, Entry, Inbox, Keep, LogTip, Role, Source};

use crate::cast::*;
use crate::peer::{BOB, CAROL, Peer, STRANGER, Who, id, ids, trio};

fn is_admitted(peer: &Peer, entry: &Entry, from: Who, is_old: bool) -> bool {
    let mut inbox = Inbox::new(peer.id());
    let source = Source { peer: id(from), introducer: false, is_old };
    inbox.handle_entry(&peer.group, &peer.index, entry.clone(), source).unwrap();
    inbox.poll_admitted(&peer.group).is_some()
}

#[test]
fn an_old_release_vouches_only_until_the_upgrade() {
    let [mut alice, _, mut carol] = trio();
    alice.does(Command::exclude(ids([CAROL])));
    let late = carol.publish(b"late").unwrap();
    assert!(is_admitted(&alice, &late, BOB, true));
    alice.does(Command::Upgrade);
    assert_eq!([false, true].map(|is_old| is_admitted(&alice, &late, BOB, is_old)), [true, false]);
}

#[test]
fn a_recovery_key_is_trusted_as_a_member_is() {
    let [mut alice, _, mut carol] = three_people();
    alice.does(Command::exclude(ids([CAROL])));
    let late = carol.publish(b"late").unwrap();
    assert_eq!(
        [BOBS_KEY, CAROLS_KEY].map(|key| is_admitted(&alice, &late, key, false)),
        [true, false]
    );
    let removal = alice.copy(BOBS_KEY).does(remove_with_phrase(BOBS_TABLET, &[BOB]));
    assert!(is_admitted(&alice, &removal, STRANGER, false));
}

/// The writer has heard of Carol's message from Bob, and does not hold it. In each case it would show.
#[test]
fn the_cut_of_a_removal_or_a_restore_admits_a_message_and_no_other_does() {
    let keep = Keep { messages: true, invitations: false };
    let keeping = Command::RemoveDevices(ids([CAROL]), keep);
    for (unheard, heard, expected) in [
        (None, vec![remove(&[CAROL])], true),
        (Some(remove(&[CAROL])), vec![Command::RestoreMessages(ids([CAROL]))], true),
        (None, vec![keeping.clone()], false),
        (None, vec![Command::Demote(ids([CAROL]), Role::Reader), keeping], false),
    ] {
        let [mut alice, _, mut carol] = three_people();
        let message = carol.publish(b"hello").unwrap();
        unheard.into_iter().for_each(|command| _ = alice.does(command));
        alice.announced.insert(id(BOB), vec![LogTip { author: id(CAROL), tip: message.tip() }]);
        heard.into_iter().for_each(|command| _ = alice.does(command));
        assert!(alice.shows(&message));
        assert_eq!(is_admitted(&alice, &message, STRANGER, false), expected);
    }
}
