//! Stories of device keys and resets.

use kinlog_core::entry::{Body, HistoryPolicy, Kind, KnownExtension, ReAdd};
use kinlog_core::{Command, Entry, Format};

use super::forge::Flaw::FlippedBit;
use super::forge::{
    FIRST_KEY, NONCE, P, Q, SECOND_KEY, Sealer, device_key, epoch_of, sealing_key, to,
};
use super::stories::Listed;
use super::tale::Last::{Holds, Lacks};
use super::tale::Viewer::{Bare, Own};
use super::tale::{NO_EPOCH, RESTS, SETTLED, Tale};
use super::trees::{uses, with_tree};
use crate::device::Device;
use crate::format_2::cast::*;
use crate::format_2::story::Outcome;

pub(super) const ALL: &[Listed] = &[
    ("a device heals, and another member finishes", healing),
    ("the builder of a tree heals", builder_heals),
    ("a backup is restored after a reset", restored),
    ("concurrent resets", concurrent_resets),
    ("what is sealed to a dropped key", dropped),
    ("the author's own copy", own_copy),
    ("keys that are no resets", plain_keys),
    ("a reset by a former member", former_member),
    ("device keys before an upgrade", before_upgrade),
];

const DEVICE_KEY: u32 = KnownExtension::DeviceKey as u32;

/// A settled group with one message.
fn settled(admins: &[Who]) -> Tale {
    let mut tale = Tale::shared(admins);
    tale.repair(ALICE);
    tale.says(ALICE, "before");
    tale
}

/// Hands over an epoch from one identity to another, whatever keys the two have published.
fn plain_re_add(tale: &mut Tale, from: Who, init: &Entry, to: Who) {
    let (epoch, Device { group, keys, .. }) = (epoch_of(init), tale.story.hears(from));
    let key = sealing_key(group.id(), epoch.as_bytes(), from, to);
    let keys = vec![(id(to), key.encrypt(&NONCE, keys.key(group, epoch).unwrap()))];
    tale.writes(from, Body::ReAdd(ReAdd { epoch, nonce: NONCE, keys }));
}

fn healing() -> Tale {
    let mut tale = settled(&[BOB, CAROL]);
    tale.begin(BOB, Command::Heal);
    let views = [(Own(CAROL), Holds, "start-epoch"), (Bare(BOB), Holds, "reset")];
    tale.moment("the reset", NO_EPOCH, &views);
    tale.repair(CAROL);
    let views = [(Own(BOB), Holds, RESTS), (Bare(BOB), Lacks, "reset"), (Own(ALICE), Holds, RESTS)];
    tale.moment("Carol has finished", SETTLED, &views);
    tale.says(ALICE, "after");
    tale.begin(BOB, Command::Rotate);
    assert_eq!(tale.step(BOB).header().kind, Kind::RE_ADD_BY_KEY);
    tale.moment("Bob seals from his new key", SETTLED, &views);
    tale.says(BOB, "in my own epoch");
    tale.readers = vec![Own(BOB), Bare(BOB)];
    tale
}

fn builder_heals() -> Tale {
    let (mut tale, tree) = with_tree(HistoryPolicy::Shared);
    tale.begin(ALICE, Command::Heal);
    let written = tale.repair(ALICE);
    assert!(!uses(&written, &tree) && uses(&written, &written[1]));
    let views = [(Own(GINA), Holds, RESTS), (Bare(ALICE), Lacks, "reset")];
    tale.moment("she has built another, from her new key", SETTLED, &views);
    tale.says(GINA, "after");
    tale.readers = vec![Own(DAVE), Bare(ALICE)];
    tale
}

fn restored() -> Tale {
    let mut tale = settled(&[BOB]);
    let reset = tale.begin(BOB, Command::Heal);
    let epoch = tale.repair(ALICE).remove(0);
    tale.says(ALICE, "sealed to the key that will be lost");
    tale.builds(ALICE, &[(P, &[to(&reset, 0, FIRST_KEY)])]);
    tale.story.restore_backup(BOB);
    tale.moment("the secret is lost", SETTLED, &[(Own(BOB), Lacks, "reset")]);
    tale.step(BOB);
    tale.moment("copies for it are not bad", NO_EPOCH, &[(Own(BOB), Lacks, "start-epoch")]);
    tale.repair(BOB);
    let views = [(Own(BOB), Holds, RESTS), (Own(ALICE), Holds, "hand-over")];
    tale.moment("Bob's epoch does not wrap the one that he lacks", SETTLED, &views);
    let handed = tale.step(ALICE);
    assert!(matches!(handed.body(), Body::ReAddByKey(it) if it.epoch == epoch_of(&epoch)));
    tale.moment("Alice has handed it over", SETTLED, &[(Own(ALICE), Holds, RESTS)]);
    tale.readers = vec![Own(BOB)];
    tale
}

fn concurrent_resets() -> Tale {
    let mut tale = settled(&[BOB, CAROL]);
    let mut twin = tale.story.hears(BOB).copy(BOB);
    tale.begin(BOB, Command::Heal);
    tale.repair(ALICE);
    twin.begin(Command::Heal);
    tale.story.all.extend(twin.log.pop());
    tale.moment("each drops the other", NO_EPOCH, &[(Own(BOB), Holds, "reset")]);
    tale.repair(CAROL);
    let views = [(Own(BOB), Lacks, "reset"), (Own(ALICE), Holds, RESTS)];
    tale.moment("with no current key, Bob is not missing", SETTLED, &views);
    tale.says(CAROL, "while Bob has no key");
    tale.step(BOB);
    tale.moment("a third reset", NO_EPOCH, &[(Own(BOB), Lacks, "start-epoch")]);
    tale.repair(ALICE);
    tale.moment("its key is current", SETTLED, &[(Own(BOB), Holds, RESTS)]);
    tale.readers = vec![Own(BOB), Bare(BOB)];
    tale
}

fn dropped() -> Tale {
    let mut tale = Tale::shared(&[BOB]);
    let old = tale.builds(ALICE, &[(P, &[tale.seat(BOB)])]);
    let [first, second] = [FIRST_KEY, SECOND_KEY].map(|key| {
        tale.keeps(BOB, key);
        tale.writes(BOB, device_key(key, true))
    });
    let epoch = tale.step(ALICE);
    plain_re_add(&mut tale, ALICE, &epoch, BOB);
    let views = [(Own(BOB), Holds, "hand-over")];
    tale.moment("a plain re-add opens, and does not serve", Some(&[BOB]), &views);
    for (name, recipient) in [
        ("nor does a copy for the identity", tale.seat(BOB)),
        ("nor one for the first reset's key", to(&first, 0, FIRST_KEY)),
        ("nor one for a node over the identity", to(&old, 0, P)),
    ] {
        let epoch = tale.begin(ALICE, Command::Rotate);
        tale.hands(ALICE, &epoch, &[recipient]);
        tale.moment(name, Some(&[BOB]), &views);
    }
    tale.builds(ALICE, &[(Q, &[to(&first, 0, FIRST_KEY).with(FlippedBit)])]);
    let views = [(Own(BOB), Holds, "reject-node")];
    tale.moment("a bad copy for a dropped key is rejected", Some(&[BOB]), &views);
    let epoch = tale.begin(ALICE, Command::Rotate);
    tale.hands(ALICE, &epoch, &[to(&second, 0, SECOND_KEY)]);
    tale.moment("the current key serves", SETTLED, &[(Bare(BOB), Lacks, "reset")]);
    tale.says(ALICE, "for the current key");
    tale.readers = vec![Own(BOB)];
    tale
}

fn own_copy() -> Tale {
    let mut tale = Tale::shared(&[BOB]);
    let [first, second, bobs] =
        [(ALICE, FIRST_KEY), (ALICE, SECOND_KEY), (BOB, P)].map(|(who, key)| {
            tale.keeps(who, key);
            tale.writes(who, device_key(key, true))
        });
    tale.keeps(ALICE, P);
    let (bob, both): (&[Who], &[Who]) = (&[BOB], &[ALICE, BOB]);
    let named = |entry: &Entry| Some(entry.id());
    for (name, (key, names), missing, holds, step) in [
        ("another device's key", (P, named(&bobs)), both, Lacks, "replace-epoch"),
        ("no device-key", (ALICE, named(&tale.story.create())), both, Lacks, "replace-epoch"),
        ("a dropped identity", (ALICE, None), both, Holds, "hand-over"),
        ("a dropped key", (FIRST_KEY, named(&first)), both, Holds, "hand-over"),
        ("the current key", (SECOND_KEY, named(&second)), bob, Holds, "hand-over"),
        ("a bad copy for that key", (ALICE, named(&second)), bob, Lacks, "reject-key"),
    ] {
        let draft = names.into_iter().fold(tale.epoch_init(ALICE, key), |draft, entry| {
            draft.extension(DEVICE_KEY, false, &entry)
        });
        tale.story.forge(Outcome::Counts, draft);
        tale.moment(name, Some(missing), &[(Own(ALICE), holds, step)]);
    }
    let draft = tale.epoch_init(BOB, P).extension(DEVICE_KEY, false, &bobs.id());
    tale.story.forge(Outcome::Counts, draft);
    let views = [(Own(BOB), Holds, "hand-over"), (Own(ALICE), Lacks, "reject-key")];
    tale.moment("Bob's key is not Alice's, though she has its seed", Some(&[ALICE]), &views);
    let draft = tale.epoch_init(BOB, BOB).extension(DEVICE_KEY, false, &0);
    tale.story.forge(Outcome::Counts, draft);
    tale.moment("a value that is no id", Some(both), &[(Own(BOB), Lacks, "hand-over")]);
    tale.readers = vec![Own(ALICE)];
    tale
}

fn plain_keys() -> Tale {
    let mut tale = settled(&[BOB]);
    tale.keeps(BOB, FIRST_KEY);
    let first = tale.writes(BOB, device_key(FIRST_KEY, false));
    let views = [(Own(BOB), Holds, RESTS), (Bare(BOB), Holds, "reset")];
    tale.moment("it drops nothing", SETTLED, &views);
    let epoch = tale.begin(BOB, Command::Rotate);
    let sealer = Sealer::published(&first, FIRST_KEY);
    let body = tale.re_add(BOB, sealer, &epoch, &[tale.seat(ALICE)]);
    tale.writes(BOB, body);
    tale.moment("Bob seals from it", SETTLED, &[(Own(ALICE), Holds, RESTS)]);
    let epoch = tale.begin(BOB, Command::Rotate);
    plain_re_add(&mut tale, BOB, &epoch, ALICE);
    tale.moment(
        "a plain re-add is still from his identity",
        SETTLED,
        &[(Own(ALICE), Holds, RESTS)],
    );

    // Bob's log forks. He lacks the secret of the key on the branch without the reset.
    tale.story.meet();
    let beside = tale.draft(BOB, device_key(SECOND_KEY, false));
    tale.begin(BOB, Command::Heal);
    tale.story.forge(Outcome::Counts, beside);
    let views = [(Own(BOB), Holds, "start-epoch")];
    tale.moment("a reset drops a concurrent key", NO_EPOCH, &views);
    tale.repair(ALICE);
    tale.says(ALICE, "after");
    tale.writes(BOB, device_key(P, false));
    tale.keeps(BOB, Q);
    tale.writes(BOB, device_key(Q, false));
    let views = [(Own(BOB), Holds, "reset")];
    tale.moment("a lost key that is neither dropped nor current", SETTLED, &views);
    tale.readers = vec![Own(BOB)];
    tale
}

fn former_member() -> Tale {
    let mut tale = settled(&[BOB, CAROL]);
    let reset = tale.draft(CAROL, device_key(FIRST_KEY, true));
    tale.begin(ALICE, exclude(CAROL));
    tale.repair(ALICE);
    tale.story.forge(Outcome::Counts, reset);
    let views = [(Own(BOB), Holds, "start-epoch"), (Own(CAROL), Lacks, RESTS)];
    tale.moment("it counts, though she is out", NO_EPOCH, &views);
    tale.repair(BOB);
    tale.moment("one more epoch", SETTLED, &[(Own(ALICE), Holds, RESTS)]);
    tale.begin(BOB, Command::Heal);
    let draft = tale.draft(ALICE, Body::Unknown(Kind(1000))).header(|it| it.critical = true);
    tale.story.forge(Outcome::Counts, draft);
    tale.moment("a group that needs an upgrade", NO_EPOCH, &[(Bare(BOB), Holds, RESTS)]);
    tale.readers = vec![Own(ALICE)];
    tale
}

fn before_upgrade() -> Tale {
    let mut tale = Tale::new(HistoryPolicy::Shared, Format::V1, &[BOB]);
    let draft = tale.draft(ALICE, device_key(FIRST_KEY, true));
    let reset = tale.story.forge(Outcome::Inert, draft);
    let draft = tale.epoch_init(ALICE, ALICE).extension(DEVICE_KEY, false, &reset.id());
    tale.story.forge(Outcome::Counts, draft);
    let views = [(Own(ALICE), Holds, "hand-over")];
    tale.moment("neither the kind nor the extension counts", Some(&[BOB]), &views);
    tale.repair(ALICE);
    tale.says(BOB, "in format 1");
    tale.begin(ALICE, Command::Upgrade);
    tale.moment("nor do they after an upgrade", SETTLED, &[(Own(ALICE), Holds, RESTS)]);
    tale.readers = vec![Own(BOB)];
    tale
}
