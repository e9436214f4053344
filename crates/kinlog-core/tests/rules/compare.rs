//! Checks that a peer's answer to every query equals the model's.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::entry::{Body, Tip};
use kinlog_core::limits::CLOCK_GAP;
use kinlog_core::{Cause, Command, Entry, IdentityId, Proposal, Role, Unreadable, plan};

use crate::forge::pool;
use crate::peer::{Peer, STRANGER, id};
use kinlog_core::model::{Ids, Model, Seat};

/// The model must be that of the peer's entries.
pub(crate) fn compare(model: &Model, peer: &mut Peer) {
    roster(model, peer);
    messages(model, peer);
    epochs(model, peer);
    forked_epochs(model, peer);
    keys(model, peer);
    serving(model, peer);
    if model.is_member(peer.id()) && !model.needs_upgrade() {
        writing(model, peer);
        publishing(model, peer);
        acting(model, peer);
    }
}

/// Everyone who has had a seat, by the seniority of their first.
fn seated(model: &Model) -> Vec<IdentityId> {
    let mut seen = BTreeSet::new();
    model.seats().iter().map(|(seat, _)| seat.identity).filter(|who| seen.insert(*who)).collect()
}

/// Those of some entries that are in the past of no other.
fn tips(model: &Model, among: &Ids) -> Ids {
    let followed = |id: &_| among.iter().any(|other| model.past(*other).contains(id));
    among.iter().copied().filter(|id| !followed(id)).collect()
}

fn roster(model: &Model, Peer { group, .. }: &Peer) {
    for entry in model.all() {
        assert_eq!(
            group.stands(&entry.id()),
            model.verdict(entry.id()),
            "verdict on {:?}",
            entry.body()
        );
    }
    let roles: Vec<_> =
        seated(model).into_iter().map(|who| (who, model.role(who).unwrap())).collect();
    assert_eq!(group.roster(), roles, "roster");
    assert_eq!(group.member_count(), model.members().len(), "members");
    let admins = roles.iter().filter(|(_, role)| *role == Role::Admin);
    assert_eq!(group.admin_count(), admins.count(), "admins");
    assert_eq!(group.pool(), model.pool(), "pool");
    assert_eq!(group.needs_upgrade(), model.needs_upgrade(), "upgrade needed");

    let mut places = BTreeSet::new();
    let mut forked = BTreeSet::new();
    for entry in model.all() {
        if !places.insert((entry.header().author, entry.is_message(), entry.header().seq)) {
            forked.insert(entry.header().author);
        }
    }
    assert_eq!(BTreeSet::from_iter(group.forked()), forked, "forked logs");
}

fn messages(model: &Model, peer: &Peer) {
    for entry in model.all().into_iter().filter(|entry| entry.is_message()) {
        assert!(peer.holds(entry));
        assert_eq!(peer.shows(entry), model.shows(entry), "whether {:?} shows", entry.tip());
    }
}

fn epochs(model: &Model, Peer { group, .. }: &Peer) {
    for epoch in model.epochs() {
        assert_eq!(
            group.is_safe(epoch),
            model.safe(epoch),
            "safety of {epoch}: {:?}",
            model.safety(epoch)
        );
        assert_eq!(group.missing(epoch), model.missing(epoch), "missing from {epoch}");
    }
    let candidates = model.candidates();
    let settled = model.settled();
    assert_eq!(group.candidates(), candidates, "candidates");
    assert_eq!(group.preferred(), candidates.first().copied(), "preferred");
    assert_eq!(group.is_settled(), settled, "settled");
    let owed = (!settled && !model.members().is_empty()).then(|| candidates.first().copied());
    assert_eq!(group.owed().map(|owed| owed.epoch), owed, "owed");
    assert_eq!(group.epoch_count(), model.epochs().len(), "epochs");
    if let Some(owed) = group.owed() {
        assert!(explains(model, owed.cause), "{owed:?} is not why work is owed");
    }
}

fn forked_epochs(model: &Model, Peer { group, .. }: &Peer) {
    let epochs: Ids = model.epochs().iter().map(|epoch| epoch.entry()).collect();
    let concurrent = |a, b| a != b && !model.past(a).contains(&b) && !model.past(b).contains(&a);
    for one in group.highlights() {
        let forked = epochs.contains(&one.id) && epochs.iter().any(|&k| concurrent(one.id, k));
        assert_eq!(one.forked, forked, "whether {} is a forked epoch", one.id);
    }
}

/// Whether a cause is true of the preferred epoch or, if there is none, of the newest.
fn explains(model: &Model, cause: Cause) -> bool {
    let preferred = model.candidates().first().copied();
    let Some(epoch) = preferred.or(model.epochs().first().copied()) else {
        return cause == Cause::Founded;
    };
    let unheard = |who, (seat, enders): &(Seat, Ids)| {
        seat.identity == who && !enders.is_empty() && enders.is_disjoint(model.past(epoch.entry()))
    };
    match (cause, model.safety(epoch)) {
        (Cause::Excluded(who), [false, _, _]) => {
            model.seats().iter().any(|seat| unheard(who, seat))
        }
        (Cause::KeyHeldByOutsider(who), [true, false, _]) => !model.is_member(who),
        (Cause::Added(who), [true, true, false]) => {
            model.is_member(who) && !model.entitled(who, epoch)
        }
        (Cause::Added(who) | Cause::KeyRejected(who), [true, true, true]) => {
            model.missing(epoch)[0] == who
        }
        (Cause::NewEpoch, [true, true, true]) => true,
        _ => false,
    }
}

fn keys(model: &Model, peer: &mut Peer) {
    let me = peer.id();
    let keys = model.keys(&mut peer.secrets);
    for epoch in model.epochs() {
        assert_eq!(
            peer.keys.key(&peer.group, epoch).is_some(),
            keys.held.contains_key(&epoch),
            "key {epoch}"
        );
    }
    assert_eq!(peer.keys.writing_epoch(&peer.group), model.writing_epoch(&keys), "writing epoch");
    let step = plan(&peer.group, &peer.keys, me);
    let allowed = model.steps(me, &keys);
    let agrees = step.as_ref().map_or(allowed.is_empty(), |step| allowed.contains(step));
    assert!(agrees, "the step is {step:?}, and not one of {allowed:?}");

    for entry in model.all() {
        let (Body::Message(text), Some(stamp)) = (entry.body(), entry.header().stamp) else {
            continue;
        };
        let header = entry.header().associated_data();
        let expected = match keys.held.get(&stamp.epoch) {
            Some(key)
                if key.decrypt(stamp.epoch, &text.nonce, &header, &text.encrypted).is_some() =>
            {
                None
            }
            Some(_) => Some(Unreadable::Garbled),
            None if model.is_member(me) && model.entitled(me, stamp.epoch) => {
                Some(Unreadable::KeyPending)
            }
            None => Some(Unreadable::NotEntitled),
        };
        assert_eq!(peer.keys.read(&peer.group, me, entry).err(), expected, "reading");
    }
}

fn serving(model: &Model, Peer { group, .. }: &Peer) {
    let replicas = model.pool().into_iter().flat_map(|pool| &pool.replicas).map(|(id, _)| *id);
    let mut checked = Vec::new();
    for who in seated(model).into_iter().chain(replicas).chain([id(STRANGER)]) {
        let case = (group.access(&who), model.serves(who));
        if checked.contains(&case) {
            continue;
        }
        let (access, served) = &case;
        for entry in model.all().into_iter().filter(|entry| !entry.is_message()) {
            let serves = group.serves(access, group.position(&entry.id()).unwrap());
            assert_eq!(serves, served.contains(&entry.id()), "serving {who}");
        }
        let announced = group.tips(access);
        for (logs, messages) in [(announced.membership, false), (announced.messages, true)] {
            let among =
                served.iter().copied().filter(|&id| model.entry(id).is_message() == messages);
            let announced: Ids = logs.iter().map(|log| log.tip.id).collect();
            assert_eq!(announced, tips(model, &among.collect()), "tips for {who}");
        }
        checked.push(case);
    }
}

/// What its next `epoch-init` would be.
fn writing(model: &Model, peer: &mut Peer) {
    let entry = peer.compose(|author, group, keys| author.write(group, keys, Proposal::EpochInit));
    let entry = entry.unwrap();
    let me = peer.id();
    assert_eq!(entry.header().seat, model.live_seats(me).next().map(|seat| seat.at), "seat");
    let membership =
        model.all().into_iter().filter(|entry| !entry.is_message()).map(Entry::id).collect();
    assert_eq!(entry.header().deps, Vec::from_iter(tips(model, &membership)), "dependencies");
    let mut wrapped = entry.body().epochs();
    wrapped.sort();
    assert_eq!(wrapped, model.keys_to_wrap(&model.keys(&mut peer.secrets)), "wrapped keys");
}

/// What its next message would be.
fn publishing(model: &Model, peer: &mut Peer) {
    let Some(epoch) = peer.keys.writing_epoch(&peer.group) else { return };
    let entry = peer.compose(|author, group, keys| author.publish(group, keys, epoch, &[b"next"]));
    let entry = entry.unwrap();
    let me = peer.id();
    let stamped =
        |entry: &Entry| Some((entry.tip(), (entry.header().stamp?.clock, entry.header().author)));
    let held: BTreeMap<Tip, (u64, IdentityId)> =
        model.all().into_iter().filter_map(stamped).collect();
    let last = held.iter().rfind(|(_, (_, author))| *author == me);
    assert_eq!(entry.header().prev, last.map(|(tip, _)| tip.id), "previous message");

    // A forked log has a last clock on each branch, and the greatest counts.
    let own = held.iter().filter(|(_, (_, author))| *author == me).map(|(tip, _)| tip.id).collect();
    let lasts = tips(model, &own).into_iter().map(|id| held[&model.entry(id).tip()].0);
    let mut clock = lasts.max().unwrap_or(0);
    for (next, _) in BTreeSet::from_iter(held.values()) {
        if (clock..=clock + CLOCK_GAP).contains(next) {
            clock = *next;
        }
    }
    assert_eq!(entry.header().stamp.unwrap().clock, clock + 1, "clock");
}

/// The seat of its next admin's act, and whom it can still exclude or demote.
fn acting(model: &Model, peer: &mut Peer) {
    let me = peer.id();
    let act = Proposal::Plain(Body::SetReplicas(pool(Vec::new())));
    let entry = peer.compose(|author, group, keys| author.write(group, keys, act));
    let seat = entry.ok().and_then(|entry| entry.header().seat);
    assert_eq!(seat, model.admin_seat(me).map(|seat| seat.at), "admin seat");
    if seat.is_none() {
        return;
    }
    let writes = |command: Command| {
        matches!(command.proposal(&peer.group, me, &peer.announced), Ok(Some(_)))
    };
    for who in seated(model).into_iter().filter(|&who| who != me) {
        let only_own = |by: &Ids| by.iter().all(|&x| model.entry(x).header().author == who);
        let excludable = |(seat, enders): &(Seat, Ids)| seat.identity == who && only_own(enders);
        let demotable = |seat: Seat| seat.admin && only_own(&model.demoters(seat));
        assert_eq!(
            writes(Command::Exclude(vec![who])),
            model.seats().iter().any(excludable),
            "exclude"
        );
        assert_eq!(
            writes(Command::Demote(vec![who])),
            model.live_seats(who).any(demotable),
            "demote"
        );
    }
}
