//! Checks that a peer's answer to every query equals the model's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use kinlog_core::crypto::Nonce;
use kinlog_core::entry::{Body, Header, KnownExtension, SeatRef, Tip};
use kinlog_core::limits::CLOCK_GAP;
use kinlog_core::{
    Cause, Claim, Command, Entry, EntryId, Format, IdentityId, Newcomer, Proposal, Published, Role,
    Unreadable, plan,
};

use crate::cast::{DEVICES, EXPIRY, newcomer};
use crate::forge::{exclusion, pool};
use crate::peer::{Peer, STRANGER, id};
use kinlog_core::model::{Ids, Model, Recipient, Seat, Under};

/// Every honest device, with and without its card.
static BEARERS: LazyLock<Vec<Newcomer>> =
    LazyLock::new(|| (0..DEVICES).flat_map(|who| [newcomer(who), Newcomer::Id(id(who))]).collect());

/// The model must be that of the peer's entries.
pub(crate) fn compare(model: &Model, peer: &mut Peer) {
    roster(model, peer);
    people(model, peer);
    invitations(model, peer);
    messages(model, peer);
    epochs(model, peer);
    forked_epochs(model, peer);
    device_keys(model, peer);
    keys(model, peer);
    serving(model, peer);
    if model.is_member(peer.id()) && !model.needs_upgrade() {
        writing(model, peer);
        publishing(model, peer);
        acting(model, peer);
    }
    if model.can_sign(peer.id()) && !model.needs_upgrade() {
        naming_seats(model, peer);
    }
}

/// Every device that has had a device seat, by the seniority of their first.
fn seated(model: &Model) -> Vec<IdentityId> {
    let mut seen = BTreeSet::new();
    model.device_seats().map(|(seat, _)| seat.identity).filter(|who| seen.insert(*who)).collect()
}

/// Those, and every recovery key and person.
fn named(model: &Model) -> BTreeSet<IdentityId> {
    model.seats().iter().map(|(seat, _)| seat.identity).collect()
}

/// The places of the seat and the device seat that a header names.
fn places_in(header: &Header) -> [SeatRef; 2] {
    let device_seat = header.seat.unwrap();
    [KnownExtension::Seat.read(&header.extensions).unwrap_or(device_seat), device_seat]
}

fn places(under: Under) -> [SeatRef; 2] {
    under.both().map(|seat| seat.at)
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
        let is_idle = model.is_inert(entry) || model.verdict(entry.id()) == Some(false);
        assert_eq!(group.is_without_effect(&entry.id()), is_idle, "effect of {:?}", entry.body());
    }
    let roles: Vec<_> =
        seated(model).into_iter().map(|who| (who, model.role(who).unwrap())).collect();
    assert_eq!(group.roster(), roles, "roster");
    assert_eq!(group.member_count(), model.members().len(), "members");
    let admins = roles.iter().filter(|(_, role)| *role == Role::Admin);
    assert_eq!(group.admin_count(), admins.count(), "admins");
    assert_eq!(group.pool(), model.pool(), "pool");
    assert_eq!(group.needs_upgrade(), model.needs_upgrade(), "upgrade needed");
    assert_eq!((group.format(), group.is_upgraded()), (model.format(), model.is_upgraded()));
    assert_eq!(group.name(), model.name().unwrap_or_default(), "name");

    let mut places = BTreeSet::new();
    let mut forked = BTreeSet::new();
    for entry in model.all() {
        if !places.insert((entry.header().author, entry.is_message(), entry.header().seq)) {
            forked.insert(entry.header().author);
        }
    }
    assert_eq!(BTreeSet::from_iter(group.forked()), forked, "forked logs");
}

fn people(model: &Model, Peer { group, .. }: &Peer) {
    let people = group.people();
    let members = model.members();
    for who in named(model) {
        assert_eq!(people.can_sign(&who), model.can_sign(who), "whether {who} can sign");
        assert_eq!(people.recovered_by(&who), model.recovers(who), "whom {who} recovers");
        let Some(seat) = model.acting_seat(who) else { continue };
        assert_eq!(people.person_of(&who), Some(seat.person), "the person of {who}");
        let siblings =
            members.iter().copied().filter(|&it| model.person_of(it) == Some(seat.person));
        assert_eq!(people.devices_of(&who), Vec::from_iter(siblings), "the siblings of {who}");
    }
    let all = BTreeSet::from_iter(members.iter().filter_map(|&member| model.person_of(member)));
    let admins = all.iter().filter(|&&person| model.person_role(person) == Some(Role::Admin));
    assert_eq!((people.count(), people.admin_count()), (all.len(), admins.count()), "people");
}

/// What it would answer to each honest device, and to each request that is in an `admit`.
fn invitations(model: &Model, Peer { group, .. }: &Peer) {
    let mut claims = Vec::new();
    for entry in model.all() {
        let invite = entry.id();
        let state = group.invites().get(&invite, 0);
        assert_eq!(state.is_some(), model.terms(invite).is_some(), "whether it is an invitation");
        match entry.body() {
            Body::Admit(request) => claims.push(request.claim.clone()),
            Body::Invite(terms) => claims.extend(BEARERS.iter().map(|bearer| {
                Claim::new((group.id(), invite), terms.key, Nonce([0; 24]), bearer.clone())
            })),
            _ => {}
        }
        for now in state.iter().flat_map(|_| [EXPIRY - 1, EXPIRY]) {
            let (state, reasons) =
                (group.invites().get(&invite, now).unwrap(), model.endings(invite, now));
            assert_eq!(state.used as usize, model.admitted(invite, |_| true).len(), "uses");
            let agrees = state.ended.map_or(reasons.is_empty(), |reason| reasons.contains(&reason));
            assert!(agrees, "{state:?} has not ended for one of {reasons:?}");
        }
    }
    for claim in claims {
        let (answer, reasons) = (group.invites().judge(&claim, 0), model.refusals(&claim, 0));
        let agrees = match answer {
            Ok(admits) => reasons.is_empty() && admits != model.is_member(claim.bearer.device()),
            Err(reason) => reasons.contains(&reason),
        };
        assert!(agrees, "the answer to a request is {answer:?}, and the reasons are {reasons:?}");
        let is_disowned = group.people().is_disowned(&claim.bearer);
        assert_eq!(is_disowned, model.is_disowned(&claim.bearer), "whether it is disowned");
    }
}

fn messages(model: &Model, peer: &Peer) {
    for entry in model.all().into_iter().filter(|entry| entry.is_message()) {
        assert!(peer.holds(entry));
        assert_eq!(peer.shows(entry), model.shows(entry), "whether {:?} shows", entry.tip());
        assert_eq!(
            Published::of(&peer.group, entry).map(|it| (it.is_as_admin(), it.person())),
            model.published(entry).map(|(role, under)| (role == Role::Admin, under.seat.person))
        );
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
    for one in group.graph().highlights() {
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
        (Cause::KeyReset(who), [false, _, _]) => {
            let is_unheard = |(reset, by)| by == who && !model.past(epoch.entry()).contains(&reset);
            let is_first = !model.seats().iter().any(|seat| unheard(seat.0.identity, seat));
            is_first && model.resets().any(is_unheard)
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

fn device_keys(model: &Model, Peer { group, .. }: &Peer) {
    for who in seated(model) {
        let current = model.current_key(who).map(|key| model.public_key(Recipient::Device(key)));
        assert_eq!(group.current_key(&who), current, "the current key of {who}");
    }
    assert_eq!(group.node_count(), model.nodes().len(), "nodes");
}

fn keys(model: &Model, peer: &mut Peer) {
    let me = peer.id();
    let keys = model.keys(&mut peer.secrets);
    let lost =
        BTreeSet::from_iter(keys.lost.iter().filter_map(|it| peer.group.position(&it.entry?)));
    assert_eq!(peer.keys.lost_keys(), Vec::from_iter(lost), "lost keys");
    assert_eq!(peer.keys.needs_reset(&peer.group, me), model.needs_reset(me, &keys), "reset");
    for epoch in model.epochs() {
        assert_eq!(
            peer.keys.key(&peer.group, epoch).is_some(),
            keys.held.contains_key(&epoch),
            "key {epoch}"
        );
    }
    assert_eq!(peer.keys.writing_epoch(&peer.group), model.writing_epoch(&keys), "writing epoch");
    let step = plan(&peer.group, &peer.keys, me)
        .map(|step| kinlog_core::model::Step::of(step, &peer.group));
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
    for who in named(model).into_iter().chain(replicas).chain([id(STRANGER)]) {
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
    let me = peer.id();
    if peer.keys.needs_reset(&peer.group, me) {
        return;
    }
    let entry = peer.compose(|author, group, keys| author.write(group, keys, Proposal::EpochInit));
    let entry = entry.unwrap();
    let own_key = KnownExtension::DeviceKey.read(entry.extensions());
    assert_eq!(own_key, model.current_key(me).unwrap().entry, "own key");
    assert_eq!(entry.header().seat, model.acting_seat(me).map(|seat| seat.at), "seat");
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
    let me = peer.id();
    let [entry, _] = [Role::Member, Role::Admin].map(|role| {
        let entry = peer.compose(|author, group, keys| {
            author.publish_with(group, keys, epoch, &[b"next"], &role.into())
        });
        let exists = role == Role::Member || model.format() == Format::V2;
        let under = model.writes_under(me, role).filter(|_| exists);
        let published = entry.as_ref().ok().map(|entry| model.published(entry));
        assert_eq!(published, under.map(|under| Some((role, under))), "publishing as {role:?}");
        assert!(entry.iter().all(|entry| model.is_well_formed(entry)));
        entry
    });
    let Ok(entry) = entry else { return };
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

/// The seats of its next act of its own, and of its next admin's act.
fn naming_seats(model: &Model, peer: &mut Peer) {
    let me = peer.id();
    let leaving = exclusion(model.acting_seat(me).unwrap().person, None);
    for (body, role) in
        [(leaving, Role::Reader), (Body::SetReplicas(pool(Vec::new())), Role::Admin)]
    {
        let entry =
            peer.compose(|author, group, keys| author.write(group, keys, Proposal::Plain(body)));
        let named = entry.ok().map(|entry| places_in(entry.header()));
        assert_eq!(named, model.writes_under(me, role).map(places), "seats as {role:?}");
    }
}

/// Whom it can still exclude or demote.
fn acting(model: &Model, peer: &mut Peer) {
    let me = peer.id();
    if model.role(me) != Some(Role::Admin) {
        return;
    }
    let writes = |command: Command| {
        matches!(command.proposal(&peer.group, me, &peer.announced), Ok(Some(_)))
    };
    for who in seated(model) {
        let mut people =
            model.seats().iter().filter(|(seat, _)| seat.is_held_by(who)).map(|it| it.0.person);
        let person = people.next().unwrap();
        if Some(person) == model.person_of(me) || people.any(|other| other != person) {
            continue;
        }
        let is_own = |x: EntryId| model.under(x).is_some_and(|under| under.seat.person == person);
        let excludable = |(seat, enders): &(Seat, Ids)| {
            seat.role().is_some() && seat.person == person && enders.iter().all(|&x| is_own(x))
        };
        assert_eq!(
            writes(Command::exclude(vec![who])),
            model.seats().iter().any(excludable),
            "exclude"
        );
        for role in [Role::Member, Role::Reader] {
            let demotable = |seat: Seat| {
                let binds = |x: EntryId| !is_own(x) && model.leaves(x) <= role;
                seat.role() > Some(role) && !model.revocations(seat).into_iter().any(binds)
            };
            let exists = role == Role::Member || model.format() == Format::V2;
            let expected = exists && model.live_seats(person).any(demotable);
            assert_eq!(writes(Command::Demote(vec![who], role)), expected, "demote to {role:?}");
        }
    }
}
