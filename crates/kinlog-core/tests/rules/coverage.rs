//! Runs a test under many seeds, and checks that the random histories meet the rare cases.
//!
//! `KINLOG_SEEDS=5000` tries more seeds, and `KINLOG_SEED=17` only that one.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use kinlog_core::entry::{Body, HistoryPolicy, Kind};
use kinlog_core::model::Step;
use kinlog_core::model::{AdmissionRule, Model, SeatKind, seating};
use kinlog_core::{Entry, EntryId, Format, Role, Source};

use crate::peer::Peer;

/// How many times each rare case was met. One that is looked for and never met fails the test.
#[derive(Debug, Default)]
pub(crate) struct Coverage(BTreeMap<String, usize>);

pub(crate) fn for_each_seed(usual: u64, test: impl Fn(u64, &mut Coverage)) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = match setting("KINLOG_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("KINLOG_SEEDS").unwrap_or(usual),
    };
    let mut coverage = Coverage::default();
    for seed in seeds.clone() {
        let outcome = catch_unwind(AssertUnwindSafe(|| test(seed, &mut coverage)));
        assert!(outcome.is_ok(), "failed with KINLOG_SEED={seed}");
    }
    println!("{coverage:#?}");
    if seeds.end - seeds.start >= usual {
        assert!(coverage.0.values().all(|&count| count > 0), "a case was never met");
    }
}

impl Coverage {
    pub(crate) fn note(&mut self, case: &str, met: bool) {
        *self.0.entry(case.into()).or_default() += usize::from(met);
    }

    pub(crate) fn note_roster(&mut self, model: &Model) {
        let duels = Vec::from_iter(model.duels.iter().map(|(acts, _)| acts.len()));
        self.note("a duel of two", duels.contains(&2));
        self.note("a duel of three", duels.contains(&3));
        self.note("a duel of four or more", duels.iter().any(|&size| size > 3));
        self.note("several duels", model.duels.len() > 1);
        self.note("a pool", model.pool().is_some());
        self.note("upgrade needed", model.needs_upgrade());
        for (seat, enders) in model.seats() {
            let void = !model.stands(seat.at.entry);
            self.note("a void seat", void);
            self.note(
                "a seat given under a void one",
                void && !model.stands(seating(model.entry(seat.at.entry))),
            );
            self.note("a fresh start", !enders.is_empty() && model.is_member(seat.identity));
            self.note(
                "a demoted admin",
                seat.role() == Some(Role::Admin) && model.role(seat.identity) == Some(Role::Member),
            );
        }
        for e in model.all() {
            self.note(
                "a void critical act",
                e.is_critical(model.format()) && model.verdict(e.id()) == Some(false),
            );
        }
    }

    pub(crate) fn note_messages(&mut self, model: &Model) {
        for e in model.all().into_iter().filter(|e| e.is_message()) {
            self.note("a withdrawn message", model.stands(seating(e)) && !model.shows(e));
            for cut in model.standing().map(|x| model.cut(x.id(), e.header().author)) {
                let inside = model.inside(e, &cut);
                let low = cut.iter().any(|tip| e.header().seq < tip.seq);
                self.note("a fork that a cut leaves out", low && !inside);
                self.note(
                    "inside a tip that never came",
                    inside && !cut.iter().any(|tip| model.holds(tip.id)),
                );
            }
        }
    }

    pub(crate) fn note_prefix(&mut self, model: &Model, whole: &Model, peer: &mut Peer) {
        for e in model.all().into_iter().filter(|e| matches!(e.body(), Body::ExcludeMember(_))) {
            let verdicts = (model.stands(e.id()), whole.stands(e.id()));
            self.note("an exclusion overturned", verdicts == (true, false));
            self.note("a void exclusion restored", verdicts == (false, true));
        }
        for k in model.epochs() {
            let safety = model.safety(k);
            self.note("unsafe only for an unheard end", safety == [false, true, true]);
            self.note("unsafe only for an outsider", safety == [true, false, true]);
            self.note("unsafe only for a newcomer", safety == [true, true, false]);
        }
        let candidates = model.candidates();
        let keys = model.keys(&mut peer.secrets);
        self.note("a greater id preferred", !candidates.is_sorted());
        self.note(
            "writing in an old epoch",
            model.writing_epoch(&keys).is_some_and(|k| !candidates.contains(&k)),
        );
        let shared = model.policy() == HistoryPolicy::Shared;
        self.note("several keys to wrap", shared && model.keys_to_wrap(&keys).len() > 1);
        self.note(
            "a rejected key",
            keys.garbled.iter().any(|bad| model.rejected(peer.id(), bad.sealer, bad.epoch)),
        );
        let step = model.steps(peer.id(), &keys).pop();
        self.note("step: reject-key", matches!(step, Some(Step::RejectKey(_))));
        self.note("step: start an epoch", step == Some(Step::StartEpoch));
        self.note(
            "step: re-add of an unsafe epoch",
            matches!(step, Some(Step::ReAdd(k, _)) if !model.safe(k)),
        );
        self.note("step: replace an epoch", step == Some(Step::ReplaceEpoch));
    }
}

/// The cases that only format 2 has.
impl Coverage {
    pub(crate) fn note_format_2(&mut self, model: &Model) {
        self.note("only a void upgrade", model.format() == Format::V2 && !model.is_upgraded());
        self.note_people(model);
        for entry in model.all() {
            if entry.is_message() {
                self.note_message(model, entry);
            } else {
                self.note_kinds(model, entry);
                self.note_attacks(model, entry.id());
            }
        }
        for (acts, winner) in &model.duels {
            let has = |kind| acts.iter().any(|&act| model.entry(act).header().kind == kind);
            let people = || acts.iter().map(|&act| model.under(act).unwrap().seat.person);
            self.note("a duel within one person", people().min() == people().max());
            self.note("a duel with an admit", has(Kind::ADMIT));
            self.note("a duel with an add-device", has(Kind::ADD_DEVICE));
            let by_key = model.under(*winner).unwrap().device_seat.kind == SeatKind::RecoveryKey;
            self.note("a duel that a recovery key wins", by_key);
        }
    }

    pub(crate) fn note_admission(
        &mut self,
        model: &Model,
        entry: &Entry,
        source: Source,
        rule: Option<AdmissionRule>,
    ) {
        let is_key = |who| model.can_sign(who) && !model.is_member(who);
        self.note("an old member does not vouch", rule.is_none() && model.can_sign(source.peer));
        self.note(
            "a recovery key vouches",
            rule == Some(AdmissionRule::FromMember) && is_key(source.peer),
        );
        self.note(
            "taken from a recovery key",
            rule == Some(AdmissionRule::ByMember) && is_key(entry.header().author),
        );
    }

    fn note_people(&mut self, model: &Model) {
        for (seat, enders) in model.seats() {
            let who = seat.identity;
            let is_live = enders.is_empty();
            self.note("a reader", model.role(who) == Some(Role::Reader));
            let elsewhere = is_live && model.person_of(who).is_some_and(|it| it != seat.person);
            self.note("a device of two people", seat.kind == SeatKind::Device && elsewhere);
            let is_key = is_live && seat.kind == SeatKind::RecoveryKey;
            self.note("a recovery key under a bare id", is_key && seat.person != who);
            let is_alone =
                model.members().iter().all(|&it| model.person_of(it) != Some(seat.person));
            self.note("a person with only its recovery key", is_key && is_alone);
            let needs = model.needs(seat.at.entry);
            let void_needs = needs.iter().filter(|&&needed| !model.stands(needed));
            self.note("only one of two needs is void", needs.len() == 2 && void_needs.count() == 1);
        }
    }

    fn note_kinds(&mut self, model: &Model, entry: &Entry) {
        let (kind, id) = (entry.header().kind, entry.id());
        let is_inert = model.is_inert(entry);
        let is_format_2 = model.format_of(entry) == Format::V2;
        for each in (Kind::UPGRADE.0..=Kind::SET_SETTINGS.0).map(Kind) {
            self.note(&format!("{each} stands"), kind == each && !is_inert && model.stands(id));
            self.note(&format!("{each} is void"), kind == each && model.verdict(id) == Some(false));
            self.note(&format!("{each} is inert"), kind == each && is_inert && is_format_2);
        }
        self.note("a new kind before the upgrade", is_inert && model.verdict(id).is_some());
        self.note("an old kind is inert", is_inert && kind.is_of_format_1());
        self.note("inert for its past alone", is_inert && is_format_2 && entry.is_sound());
        let is_under_inert =
            entry.header().seat.is_some_and(|it| model.is_inert(model.entry(it.entry)));
        self.note("under an inert add-member", is_under_inert);
        if let Some(terms) = model.terms(id) {
            self.note(
                "more admits than uses",
                model.admitted(id, |_| true).len() > terms.uses as usize,
            );
        }
    }

    fn note_attacks(&mut self, model: &Model, act: EntryId) {
        let Some(under) = model.under(act) else { return };
        let kind_of = |id| model.entry(id).header().kind;
        for &x in model.attackers(act).iter().filter(|&&x| model.stands(x)) {
            let is_own = model.under(x).unwrap().seat.person == under.seat.person;
            self.note("void by a sibling", is_own && !model.past(act).contains(&x));
            let is_own_removal = kind_of(act) == Kind::REMOVE_DEVICE && !model.is_admins_act(act);
            self.note(
                "an own removal void by a demotion",
                is_own_removal && kind_of(x) == Kind::DEMOTE,
            );
            let Some(claim) = model.claim(act) else { continue };
            let closes = model.closes(x, claim.invite);
            let is_single = model.terms(claim.invite).unwrap().uses == 1;
            self.note("an admit of a revoked invitation", kind_of(x) == Kind::REVOKE_INVITE);
            let by_exclusion = closes && kind_of(x) == Kind::EXCLUDE_MEMBER;
            self.note("an exclusion closes several uses", by_exclusion && !is_single);
            self.note("an exclusion closes one use", by_exclusion && is_single);
            self.note(
                "an admit is disowned",
                model.disowns(x, claim.bearer.person(), &claim.bearer),
            );
            self.note("an admit whose issuer is demoted", kind_of(x) == Kind::DEMOTE);
        }
    }

    fn note_message(&mut self, model: &Model, entry: &Entry) {
        self.note("a message with dependencies", !entry.header().deps.is_empty());
        self.note("an inert message", model.published(entry).is_none());
        let Some((role, under)) = model.published(entry) else { return };
        let withdrawers = model.withdrawers(entry);
        self.note("a message restored", !withdrawers.is_empty() && model.shows(entry));
        self.note("an admin's message shows", role == Role::Admin && model.shows(entry));
        for &x in &withdrawers {
            let kind = model.entry(x).header().kind;
            self.note("withdrawn by a removal", kind == Kind::REMOVE_DEVICE);
            self.note(
                "withdrawn by a demotion to reader",
                role == Role::Member && kind == Kind::DEMOTE,
            );
            self.note("an admin's message is not kept", model.keeps_messages(x, under.seat.person));
        }
    }
}
