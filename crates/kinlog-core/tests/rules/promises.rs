//! What dishonest writers cannot do, though they sign anything on any past and every member takes it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use kinlog_core::entry::{Body, Pool};
use kinlog_core::model::{Ids, Model, Released, Seat, SeatKind};
use kinlog_core::{Command, Entry, EntryId, Format, IdentityId, Role};
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use crate::cast::{CAST, DEVICES, OTHER_PUPPET, PUPPET, PUPPETS_KEY, devices_of, key_of};
use crate::cheat::Cheat;
use crate::coverage::{Coverage, for_each_seed};
use crate::generate::World;
use crate::peer::{Peer, STRANGER, Who, id, ids};

const PUPPETS: [Who; 3] = [PUPPET, OTHER_PUPPET, PUPPETS_KEY];

/// Each member's person and role, the pool and the name.
#[derive(Debug, PartialEq)]
struct Roster(BTreeMap<IdentityId, (IdentityId, Role)>, Option<Pool>, String);

/// Promise 5.
#[test]
fn a_device_that_the_phrase_removed_changes_nothing() {
    for_each_seed(300, |seed, coverage| {
        let mut rng = ChaCha8Rng::seed_from_u64(!seed);
        let mut world = World::honest(seed);
        let Some((mut thief, removal)) = steal_and_remove(&mut world, &mut rng) else { return };
        let mut peer = holding_all(&world);
        let log = peer.log.clone();
        let (before, roster) = (Model::of(&log), Roster::of(&peer));
        let person = removal.header().author;
        if !before.stands(removal.id()) || log.iter().any(|entry| revokes(entry, person)) {
            return;
        }
        (thief.tokens, thief.grudge) = (world.cheat.tokens.clone(), Some(removal.id()));
        attack(&mut peer, &mut thief, coverage, |peer| {
            let mut now = Roster::of(peer);
            let admitted =
                Vec::from_iter(now.0.extract_if(.., |who, _| !roster.0.contains_key(who)));
            assert_eq!(now, roster);
            assert_eq!(peer.group.stands(&removal.id()), Some(true));
            let model = std::cell::LazyCell::new(|| Model::of(&peer.log));
            for (_, (other, role)) in admitted {
                let is_open = |seat: Seat| {
                    model.claim(seat.at.entry).is_some_and(|claim| {
                        before.stands(claim.invite)
                            && !before.standing().any(|x| before.closes(x.id(), claim.invite))
                    })
                };
                assert!(
                    other != person && role < Role::Admin && model.live_seats(other).all(is_open)
                );
            }
        });
        coverage.note("someone else is admitted", Roster::of(&peer) != roster);
    });
}

#[test]
fn a_plain_member_ends_no_seat_but_its_own_persons() {
    for_each_seed(100, |seed, coverage| {
        let mut rng = ChaCha8Rng::seed_from_u64(!seed);
        let world = World::honest(seed);
        let entries = world.entries();
        let model = Model::of(&entries);
        let is_plain = |who: &Who| {
            let people = people_of(&model, &keys_of(*who));
            let is_admins =
                |seat: &Seat| seat.role() == Some(Role::Admin) && people.contains(&seat.person);
            model.is_member(id(*who)) && !model.seats().iter().any(|(seat, _)| is_admins(seat))
        };
        if let Some(member) = (0..DEVICES).filter(is_plain).choose(&mut rng) {
            ends_only_its_own_seats(&world, member, None, rng.random(), coverage);
        }
    });
}

/// The demoter's seat is senior to every admin's seat of the demoted person. No honest act is void,
/// since a dishonest one can draw that into a duel, which it may then win by its own seniority.
#[test]
fn an_admin_whom_a_senior_has_demoted_ends_no_seat_but_its_own_persons() {
    for_each_seed(300, |seed, coverage| {
        let mut rng = ChaCha8Rng::seed_from_u64(!seed);
        let mut world = World::honest(seed);
        world.gather();
        let entries = world.entries();
        let model = Model::of(&entries);
        let admins =
            Vec::from_iter((0..DEVICES).filter(|&who| model.role(id(who)) == Some(Role::Admin)));
        let Some([senior, junior]) = admins.sample_array(&mut rng) else { return };
        let seat = model.writes_under(id(senior), Role::Admin).unwrap().seat;
        let people = people_of(&model, &keys_of(junior));
        let mut up_to_its_own =
            model.seats().iter().map(|(it, _)| it).take_while(|it| **it != seat);
        let is_juniors = |it: &Seat| it.role() == Some(Role::Admin) && it.person == people[0];
        if people.len() > 1 || people[0] == seat.person || up_to_its_own.any(is_juniors) {
            return;
        }
        if entries.iter().any(|entry| model.is_admins_act(entry.id()) && !model.stands(entry.id()))
        {
            return;
        }
        let role = *[Role::Member, Role::Reader].choose(&mut rng).unwrap();
        let demotion = world.peers[usize::from(senior)].does(Command::Demote(ids([junior]), role));
        ends_only_its_own_seats(&world, junior, Some(demotion.id()), rng.random(), coverage);
    });
}

#[test]
fn no_entry_splits_released_nodes_from_new_ones() {
    for_each_seed(200, |seed, coverage| {
        let world = World::with_cheats(seed);
        let held = world.entries();
        let model = Model::of(&held);
        let released = Released::of(held.iter().chain(&world.refused));
        let is_old = |entry: &Entry| {
            let mut deps = entry.header().membership_deps().chain(entry.header().prev);
            let is_format_1 = |entry: &Entry| model.format_of(entry) == Format::V1;
            is_format_1(entry)
                && deps.all(|dep| {
                    model.past(dep).iter().chain([&dep]).all(|&it| is_format_1(model.entry(it)))
                })
        };
        for entry in &world.refused {
            assert!(!model.is_well_formed(entry) && !released.holds(entry.id()), "{entry:?}");
            coverage.note("refused in format 1", is_old(entry));
            coverage.note("refused in format 2", !is_old(entry));
            coverage.note("a message is refused", entry.is_message());
        }
        for entry in &held[1..] {
            assert!(model.is_well_formed(entry), "{entry:?}");
            assert!(released.holds(entry.id()) || !is_old(entry), "{entry:?}");
            coverage.note("only new nodes hold it", !released.holds(entry.id()));
            coverage.note(
                "an old node holds what is inert",
                released.holds(entry.id()) && model.is_inert(entry),
            );
        }

        let old = Vec::from_iter(held.iter().filter(|entry| is_old(entry)));
        let (released, mut peer) =
            (Released::of(old.clone()), Peer::new(STRANGER, held[0].group(), 0));
        peer.pull(old.clone());
        assert_eq!(BTreeMap::from_iter(peer.group.roster()), released.roles());
        assert!(
            old.iter().all(|entry| peer.group.stands(&entry.id()) == released.verdict(entry.id()))
        );
        // Old nodes stop where new ones do, and also for a standing upgrade.
        assert_eq!(
            released.needs_upgrade(),
            peer.group.needs_upgrade() || peer.group.is_upgraded()
        );
        coverage.note("old nodes stop", peer.group.is_upgraded());
    });
}

impl Roster {
    fn of(Peer { group, .. }: &Peer) -> Self {
        let members = group.roster().into_iter().filter(|&(_, role)| role > Role::Former);
        let members =
            members.map(|(who, role)| (who, (group.people().person_of(&who).unwrap(), role)));
        Self(members.collect(), group.pool().cloned(), group.name().into())
    }
}

/// A thief uses a device for a while, and the phrase then removes it with every device that it has linked.
/// There is no outcome if the thief has seated anyone else by then, of whom nothing is promised.
fn steal_and_remove(world: &mut World, rng: &mut ChaCha8Rng) -> Option<(Cheat, Entry)> {
    world.gather();
    let entries = world.entries();
    let model = Model::of(&entries);
    let is_safe = |&who: &Who| {
        key_of(who).is_some_and(|key| {
            model.person_of(id(who)) == Some(id(key))
                && people_of(&model, &keys_of(who)) == [id(key)]
        })
    };
    let stolen = (0..DEVICES).filter(is_safe).choose(rng)?;
    let (key, keys) = (key_of(stolen)?, Vec::from_iter(PUPPETS.into_iter().chain([stolen])));
    let mut thief = Cheat::new(keys.clone(), rng.random());
    thief.tokens = world.cheat.tokens.clone();
    let peer = &mut world.peers[usize::from(key)];
    for _ in 0..rng.random_range(0..4) {
        let entry = thief.sign(&peer.log)?;
        peer.take(&entry).ok();
    }
    let log = peer.log.clone();
    let model = Model::of(&log);
    let is_live = |who: &IdentityId| model.live().any(|seat| seat.is_held_by(*who));
    let named = Vec::from_iter(ids(keys.clone()).into_iter().filter(is_live));
    let is_elsewhere = |seat: &Seat| ids(keys.clone()).contains(&seat.person);
    if people_of(&model, &keys) != [id(key)]
        || model.seats().iter().any(|(seat, _)| is_elsewhere(seat))
    {
        return None;
    }
    let holder = id(*devices_of(key).iter().find(|&&other| other != stolen)?);
    let devices = (rng.random_bool(0.7) || !named.contains(&id(stolen))).then_some(named);
    let removal = peer.run(Command::RemoveWithPhrase { holder, devices }).ok()??;
    if !removal.body().listed().contains(&id(stolen)) {
        return None;
    }
    world.gather();
    // The stolen device takes no further honest step.
    world.peers.retain(|peer| peer.who != stolen);
    world.go_on(0..8);
    let entries = world.entries();
    let model = Model::of(&entries);
    let is_back = model.live().any(|seat| ids(keys.clone()).contains(&seat.identity));
    (!is_back && people_of(&model, &keys) == [id(key)]).then_some((thief, removal))
}

/// The writer has every key of a device's account, and every token.
fn ends_only_its_own_seats(
    world: &World,
    device: Who,
    grudge: Option<EntryId>,
    seed: u64,
    coverage: &mut Coverage,
) {
    let mut peer = holding_all(world);
    let log = peer.log.clone();
    let before = Model::of(&log);
    let own = people_of(&before, &keys_of(device));
    let mut cheat = Cheat::new(keys_of(device).into_iter().chain(PUPPETS), seed);
    (cheat.tokens, cheat.grudge) = (world.cheat.tokens.clone(), grudge);
    let others = Vec::from_iter(before.live().filter(|seat| !own.contains(&seat.person)));
    attack(&mut peer, &mut cheat, coverage, |peer| {
        let model = Model::of(&peer.log);
        let live = Vec::from_iter(model.live());
        assert!(others.iter().all(|seat| live.contains(seat)), "another's seat has ended");
    });
    let model = Model::of(&peer.log);
    let is_own_device = |seat: &Seat| own.contains(&seat.person) && seat.kind == SeatKind::Device;
    let has_ended = |seat: Seat| !model.live().any(|it| it == seat);
    coverage.note("it ends a seat of its own", before.live().filter(is_own_device).any(has_ended));
}

/// Has a peer take all that a cheat signs, and checks something after each entry.
fn attack(peer: &mut Peer, cheat: &mut Cheat, coverage: &mut Coverage, check: impl Fn(&Peer)) {
    let honest = peer.log.len();
    for _ in 0..30 {
        let Some(entry) = cheat.sign(&peer.log) else { continue };
        if peer.take(&entry).is_ok() {
            let outcome = catch_unwind(AssertUnwindSafe(|| check(peer)));
            assert!(outcome.is_ok(), "after {} honest entries:\n{}", honest, story(&peer.log));
        }
    }
    peer.check();
    if let Some(grudge) = cheat.grudge {
        let model = Model::of(&peer.log);
        let duels = Vec::from_iter(model.duels.iter().filter(|(acts, _)| acts.contains(&grudge)));
        let mut acts = duels.iter().flat_map(|(acts, _)| acts);
        coverage.note("it starts a duel", !duels.is_empty());
        coverage.note("an admit is in that duel", acts.any(|&act| model.claim(act).is_some()));
    }
}

/// A line for each act, with entries and identities by their numbers.
fn story(log: &[Entry]) -> String {
    let model = Model::of(log);
    let at = |id: EntryId| log.iter().position(|entry| entry.id() == id);
    let all = |acts: &Ids| Vec::from_iter(acts.iter().filter_map(|&act| at(act)));
    let who =
        |whose: IdentityId| (0..=PUPPETS_KEY).find(|&who| id(who) == whose).unwrap_or(STRANGER);
    let line = |(nth, entry): (usize, &Entry)| {
        let (act, header) = (entry.id(), entry.header());
        let person = who(model.under(act)?.seat.person);
        let listed = Vec::from_iter(entry.body().listed().into_iter().map(who));
        let (needs, attackers) = (all(&model.needs(act)), all(model.attackers(act)));
        let verdict = if model.stands(act) { "stands" } else { "is void" };
        let what =
            format!("{nth}: {} {listed:?} by {} as {person}", header.kind, who(header.author));
        Some(format!("{what} {verdict}, needs {needs:?}, is attacked by {attackers:?}\n"))
    };
    log.iter().enumerate().filter_map(line).collect()
}

fn holding_all(world: &World) -> Peer {
    let entries = world.entries();
    let mut peer = Peer::new(STRANGER, entries[0].group(), 0);
    peer.pull(&entries);
    peer
}

/// A device, and all the keys of its account.
fn keys_of(device: Who) -> Vec<Who> {
    let is_kin =
        |&who: &Who| key_of(device).is_some_and(|key| who == key || key_of(who) == Some(key));
    (0..CAST).filter(|who| *who == device || is_kin(who)).collect()
}

/// The people under whom some keys have had a device seat.
fn people_of(model: &Model, keys: &[Who]) -> Vec<IdentityId> {
    let keys = ids(keys.iter().copied());
    let held =
        model.seats().iter().filter(|(seat, _)| keys.iter().any(|&key| seat.is_held_by(key)));
    let mut people = Vec::from_iter(held.map(|(seat, _)| seat.person));
    people.sort();
    people.dedup();
    people
}

fn revokes(entry: &Entry, person: IdentityId) -> bool {
    matches!(entry.body(), Body::ExcludeMember(_) | Body::Demote(_))
        && entry.body().listed().contains(&person)
}
