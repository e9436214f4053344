//! Expiring epochs, and the device keys that receive them.

use std::collections::BTreeSet;

use kinlog_core::crypto::StoredEpoch;
use kinlog_core::entry::{Body, Extensions, HistoryPolicy, KnownExtension};
use kinlog_core::model::{KeyEntry, Model, Recipient};
use kinlog_core::retention::{DAY, HOUR, Retention};
use kinlog_core::{Cause, Command, Entry, EntryId, EpochId, Proposal, Step, Unreadable};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::clocked::{Device, START, settle};
use crate::peer::{BOB, Who, id, ids};

/// Alice and Bob, in a settled group.
fn pair(days: Option<u64>) -> [Device; 2] {
    let mut alice = Device::founder(HistoryPolicy::Shared, days);
    alice.run(Command::add(ids([BOB])));
    let bob = Device::new(BOB, alice.group.id());
    let mut both = [alice, bob];
    settle(&mut both);
    both
}

fn set_day(devices: &mut [Device], day: u64) {
    devices.iter_mut().for_each(|device| device.now = START + day * DAY);
}

fn set_retention(days: Option<u64>) -> Command {
    Command::SetRetention(days.map(|days| Retention(days * DAY)))
}

fn wrapped_by(device: &Device, epoch: EpochId) -> Vec<EpochId> {
    let init = device.log.iter().find(|entry| entry.id() == epoch.entry()).unwrap();
    init.body().epochs()
}

#[test]
fn an_epoch_follows_the_retention_and_wraps_only_what_expires_no_earlier() {
    let mut alice = Device::founder(HistoryPolicy::Shared, None);
    let lasting = alice.writing_epoch();
    alice.begin(set_retention(Some(28)));
    assert_eq!(alice.group.cause(), Some((Cause::RetentionChanged, alice.id())));
    let long = alice.writing_epoch();
    alice.run(set_retention(Some(4)));
    let short = alice.writing_epoch();
    alice.now += DAY;
    let later = alice.writing_epoch();
    alice.run(set_retention(None));
    let last = alice.writing_epoch();

    let wraps = [long, short, later, last].map(|epoch| wrapped_by(&alice, epoch));
    assert_eq!(wraps, [[lasting], [long], [long], [lasting]]);
    let expiry = |epoch| alice.group.lifetime(epoch).map(|it| (it.expires - START) / DAY);
    assert_eq!([long, short, later, last].map(expiry), [Some(35), Some(5), Some(6), None]);
}

#[test]
fn a_lifetime_counts_only_after_a_retention_and_is_safe_only_if_it_matches() {
    for (days, is_expiring, is_safe) in [(None, false, true), (Some(28), true, false)] {
        let mut alice = Device::founder(HistoryPolicy::Shared, days);
        let init = alice.log.last().unwrap().body().clone();
        let mut extensions = Extensions::new();
        KnownExtension::Lifetime.write(&mut extensions, &Retention(9 * DAY).lifetime_at(START));
        let epoch = alice.write(Proposal::Extended(init, extensions));
        let epoch = EpochId::from_bytes(*epoch.as_bytes());
        assert_eq!(alice.group.lifetime(epoch).is_some(), is_expiring);
        assert_eq!(alice.group.is_safe(epoch), is_safe);
    }
}

#[test]
fn a_key_is_replaced_after_a_period_and_erased_with_the_first_epoch_that_it_opens() {
    let mut both = pair(Some(28));
    let (first, key) = (both[1].writing_epoch(), both[1].group.current_key(&id(BOB)).unwrap());
    for (day, is_current, is_held) in
        [(6, true, true), (7, false, true), (34, false, true), (35, false, false)]
    {
        set_day(&mut both, day);
        settle(&mut both);
        let bob = &mut both[1];
        bob.restart();
        assert_eq!(bob.group.current_key(&id(BOB)) == Some(key), is_current, "day {day}");
        assert_eq!([bob.device_keys().contains(&key), bob.holds(first)], [is_held; 2], "day {day}");
    }
    let Device { keys, group, .. } = &both[1];
    assert_eq!(keys.reading_key(group, id(BOB), first).err(), Some(Unreadable::Expired));
    set_day(&mut both, 400);
    assert_eq!((settle(&mut both), both[1].group.is_settled()), (vec![], true));
}

#[test]
fn a_key_that_has_only_sealed_an_epoch_is_erased_too() {
    let mut alice = [Device::founder(HistoryPolicy::Shared, Some(28))];
    set_day(&mut alice, 7);
    settle(&mut alice);
    let key = alice[0].group.current_key(&alice[0].id()).unwrap();
    let mut bob = Device::new(BOB, alice[0].group.id());
    let admit = alice[0].invite(&mut bob).unwrap();
    alice[0].run(admit);
    for (day, is_held) in [(14, true), (35, false)] {
        set_day(&mut alice, day);
        settle(&mut alice);
        assert_eq!(alice[0].device_keys().contains(&key), is_held, "day {day}");
    }
}

#[test]
fn a_newcomer_to_a_group_whose_last_epoch_has_expired_settles_it() {
    let mut alice = Device::founder(HistoryPolicy::Shared, Some(4));
    alice.now += 20 * DAY;
    alice.run(Command::add(ids([BOB])));
    let mut bob = Device::new(BOB, alice.group.id());
    bob.now = alice.now;
    bob.take(&alice.log);
    assert_eq!(bob.repair()[..2], [Step::PublishKey, Step::StartEpoch]);
    assert!(bob.group.is_settled());
}

#[test]
fn a_history_of_many_months_does_not_make_a_newcomers_key_stale() {
    let mut alice = Device::founder(HistoryPolicy::Shared, Some(365));
    let first = alice.writing_epoch();
    alice.now += 100 * DAY;
    let mut bob = Device::new(BOB, alice.group.id());
    let admit = alice.invite(&mut bob).unwrap();
    alice.run(admit);
    let last = alice.writing_epoch();
    bob.take(&alice.log);
    assert!(bob.holds(first) && bob.holds(last));
}

#[test]
fn an_epoch_that_closes_far_ahead_is_erased_and_is_handed_over_again_once_it_is_live() {
    let mut both = pair(Some(4));
    both[0].now += 20 * DAY;
    let early = both[0].writing_epoch();
    let log = both[0].log.clone();
    let bob = &mut both[1];
    bob.take(&log);
    assert_ne!(bob.writing_epoch(), early);
    for (day, is_held) in [(0, true), (5, true), (6, false)] {
        bob.now = START + day * DAY;
        assert!(!bob.repair().contains(&Step::Reset));
        bob.sweep();
        assert_eq!(bob.holds(early), is_held, "day {day}");
    }
    // A member who first sees it now may write in it, so it is needed after all.
    set_day(&mut both, 20);
    assert!(settle(&mut both).contains(&Step::Reset) && both[1].holds(early));
}

#[test]
fn a_key_that_a_wrong_clock_has_erased_is_handed_over_again() {
    let mut both = pair(Some(28));
    let epoch = both[1].writing_epoch();
    for day in [100, 108] {
        both[1].now = START + day * DAY;
        both[1].repair();
        both[1].sweep();
    }
    both[1].now = START;
    both[1].restart();
    assert!(!both[1].holds(epoch));
    assert!(settle(&mut both).contains(&Step::Reset));
    both[1].restart();
    assert!(both[1].holds(epoch));
}

#[test]
fn a_device_that_is_out_erases_its_last_secret_and_so_does_one_that_was_never_admitted() {
    let mut both = pair(Some(28));
    let mut bearer = Device::new(2, both[0].group.id());
    both[0].invite(&mut bearer);
    both[0].run(Command::exclude(ids([BOB])));
    settle(&mut both);
    let [_, bob] = both;
    for (mut device, days) in [(bob, 1), (bearer, 30)] {
        for (time, left) in [(0, 1), (days * DAY - 1, 1), (days * DAY, 0)] {
            device.now = START + time;
            device.sweep();
            assert_eq!(device.device_keys().len(), left);
        }
    }
}

#[test]
fn a_device_that_has_erased_its_key_and_is_added_again_resets_even_with_no_retention() {
    let mut alice = Device::founder(HistoryPolicy::Shared, None);
    let mut bob = Device::new(BOB, alice.group.id());
    let admit = alice.invite(&mut bob).unwrap();
    alice.run(admit);
    alice.run(Command::exclude(ids([BOB])));
    let mut both = [alice, bob];
    for day in [0, 1] {
        set_day(&mut both, day);
        settle(&mut both);
    }
    both[0].run(Command::add(ids([BOB])));
    let epoch = both[0].writing_epoch();
    assert!(settle(&mut both).contains(&Step::Reset) && both[1].holds(epoch));
}

/// Some months of a group of five, with absences, skewed clocks, resets, and changes of roster and retention.
#[test]
fn random_months_agree_with_the_model_and_leave_nothing_old_and_nothing_missing() {
    let seeds = std::env::var("KINLOG_SEEDS").map_or(30, |n| n.parse().unwrap());
    // In the last, a device holds an epoch that wraps one which it has erased for being early.
    for seed in (0..seeds).chain([1666]) {
        println!("seed {seed}");
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let history = if seed % 3 == 2 { HistoryPolicy::FromJoin } else { HistoryPolicy::Shared };
        let mut devices = vec![Device::founder(history, (seed % 2 == 0).then_some(8))];
        devices[0].run(Command::add_admins(ids([1, 2])));
        let group = devices[0].group.id();
        devices.extend((1..5).map(|who| Device::new(who, group)));
        let wrong = [0, 3 * DAY, 50 * DAY][seed as usize / 2 % 3];
        let (slow, fast) = if seed % 5 < 2 { (wrong, 0) } else { (0, wrong) };
        let skews = [slow, slow, slow + HOUR, slow + DAY / 2, fast];
        let mut now = START;
        let set_clocks = |devices: &mut [Device], now: u64| {
            devices.iter_mut().zip(skews).for_each(|(device, skew)| device.now = now + skew);
        };
        for _ in 0..40 {
            now += [0, HOUR, DAY, 3 * DAY][rng.random_range(0..4)];
            now += if rng.random_ratio(1, 30) { 35 * DAY } else { 0 };
            set_clocks(&mut devices, now);
            act(&mut devices, rng);
        }
        compare(&devices[0], &Model::of(&devices[0].log));
        settle(&mut devices);
        check_nothing_is_missing(&devices);
        let mut week_old = BTreeSet::new();
        for _ in 0..2 {
            week_old = devices[0].log.iter().map(Entry::id).collect();
            now += 7 * DAY;
            set_clocks(&mut devices, now);
            settle(&mut devices);
        }
        let log = devices[0].log.clone();
        let model = Model::of(&log);
        for device in &mut devices {
            device.restart();
            device.sweep();
            compare(device, &model);
            check_nothing_old_opens(device, &model, &week_old);
        }
    }
}

fn act(devices: &mut [Device], rng: &mut ChaCha8Rng) {
    let (at, other) = (rng.random_range(0..5), rng.random_range(0..5));
    for from in [other, 0] {
        let log = devices[from].log.clone();
        devices[at].take(&log);
    }
    let who = ids([other as Who]);
    let command = match rng.random_range(0..12) {
        0 | 1 => set_retention([None, Some(4), Some(8), Some(56)][rng.random_range(0..4)]),
        2 if other > 0 => Command::exclude(who),
        3 => Command::add(who),
        4..=6 if at != other && !devices[at].group.is_member(&who[0]) => {
            let [member, bearer] = devices.get_disjoint_mut([at, other]).unwrap();
            member.invite(bearer).unwrap_or(Command::Repair)
        }
        7 if rng.random() => Command::Heal,
        _ => Command::Repair,
    };
    let device = &mut devices[at];
    device.run(command);
    if device.group.is_member(&device.id()) && rng.random() {
        device.writing_epoch();
    }
    device.sweep();
    if rng.random_ratio(1, 6) {
        device.restart();
        device.sweep();
    }
    if rng.random_ratio(2, 3) {
        let log = device.log.clone();
        devices[0].take(&log);
    }
}

fn epochs(log: &[Entry]) -> impl Iterator<Item = EpochId> {
    let inits = log.iter().filter(|entry| matches!(entry.body(), Body::EpochInit(_)));
    inits.map(|entry| EpochId::from_bytes(*entry.id().as_bytes()))
}

fn compare(Device { group, log, .. }: &Device, model: &Model) {
    assert_eq!(group.candidates(), model.candidates());
    assert_eq!(group.owed().is_none(), group.is_settled());
    for member in model.members() {
        let key = model.current_key(member).map(|key| model.public_key(Recipient::Device(key)));
        assert_eq!(group.current_key(&member), key);
    }
    for epoch in epochs(log) {
        assert_eq!(group.lifetime(epoch), model.lifetime(epoch));
        assert_eq!(group.is_safe(epoch), model.safe(epoch));
    }
    for epoch in model.epochs().into_iter().take(3) {
        assert_eq!(group.missing(epoch), model.missing(epoch));
    }
}

/// What one member holds, and is live by all their clocks, is held by all who are entitled to it.
fn check_nothing_is_missing(devices: &[Device]) {
    let members = Vec::from_iter(devices.iter().filter(|it| it.group.is_member(&it.id())));
    for epoch in epochs(&devices[0].log) {
        let is_live =
            |it: &&&Device| it.group.lifetime(epoch).is_none_or(|life| life.is_live(it.now));
        if members.iter().filter(is_live).any(|it| it.holds(epoch)) {
            for it in members.iter().filter(is_live) {
                let why = it.keys.reading_key(&it.group, it.id(), epoch).err();
                assert_ne!(why, Some(Unreadable::KeyPending));
            }
        }
    }
}

/// No secret that a device has, its identity included, seals, receives or knows a node of an epoch that expired
/// a week ago, and the epoch's key is not stored. A member whose clock is behind may hand over such an epoch at any
/// time, so only the entries that are a week old count.
fn check_nothing_old_opens(device: &Device, model: &Model, week_old: &BTreeSet<EntryId>) {
    let is_old = |epoch| model.lifetime(epoch).is_some_and(|it| it.expires + 7 * DAY <= device.now);
    let mut secrets = device.device_keys();
    secrets.insert(device.id());
    for entry in device.log.iter().filter(|entry| week_old.contains(&entry.id())) {
        let (epoch, sealed) = match model.key_entry(entry.id()) {
            Some(KeyEntry::OwnCopy(sealed)) => {
                (EpochId::from_bytes(*entry.id().as_bytes()), sealed)
            }
            Some(KeyEntry::ReAdd(epoch, sealed)) => (*epoch, sealed),
            _ => continue,
        };
        if is_old(epoch) {
            let keys = sealed.recipients().flat_map(|to| model.knowers(to)).chain([sealed.from]);
            let keys =
                BTreeSet::from_iter(keys.map(|key| model.public_key(Recipient::Device(key))));
            assert!(keys.is_disjoint(&secrets) && !device.holds(epoch));
        }
    }
    for ((_, epoch), stored) in device.stored().epochs {
        assert!(!is_old(epoch) || stored == StoredEpoch::Erased);
    }
}
