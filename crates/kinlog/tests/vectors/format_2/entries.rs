//! `format-2/entries.json`: each new kind and extension, and each way of being inert.

use kinlog_core::Role::{Admin, Member, Reader};
use kinlog_core::entry::{
    AddDevice, Body, Cuts, Excluded, Extension, HistoryPolicy, Invite, Kind, KnownExtension,
    NewSeat, RejectKey, RemoveDevice, Settings, Tip,
};
use kinlog_core::{
    Card, Command, Entry, EntryId, Format, GroupId, IdentityId, JoinRequest, Proposal, Published,
};
use serde_json::{Value, json};

use super::cast::*;
use super::draft::{Draft, Place};
use super::story::{Outcome, Story};
use crate::device::{Device, verify};
use crate::entries::name_of;
use crate::files::{array, bytes, hex, list, load};

pub(super) const VALID: &str = "valid";
pub(super) const INERT: &str = "inert";
const CUTS: u32 = KnownExtension::Cuts as u32;
/// The number of an extension that no format defines.
pub(super) const UNKNOWN: u32 = 1000;
/// An identity of small order.
pub(super) const NO_KEY: IdentityId = IdentityId::from_bytes([0; 32]);

#[tokio::test]
async fn each_entry_has_its_outcome() {
    check_file("format-2/entries", generate()).await;
}

/// Checks the outcome of each case in a file of single entries, which must be as it was `generated`.
pub(super) async fn check_file(name: &str, generated: Value) {
    let file = load(name, async || generated.clone()).await;
    let mut base = Device::new(STRANGER, GroupId::from_bytes(array(&file["group"])), 0);
    for entry in list(&file["held"]) {
        base.keep(verify(bytes(entry)).unwrap());
    }
    for case in list(&file["cases"]) {
        let mut peer = base.copy(STRANGER);
        let taken = verify(bytes(&case["entry"])).and_then(|it| peer.take(&it).map(|()| it));
        let outcome = |entry| if is_inert(&peer, entry) { INERT } else { VALID };
        assert_eq!(
            case["outcome"],
            taken.as_ref().map_or_else(name_of, outcome),
            "{}",
            case["name"]
        );
        assert_eq!(case["upgrade_needed"], peer.group.needs_upgrade(), "{}", case["name"]);
    }
    assert!(file == generated, "the generator no longer gives these vectors");
}

/// Whether an entry that a device holds is inert. It must not also be a void act of an unknown kind.
pub(super) fn is_inert(Device { group, .. }: &Device, entry: &Entry) -> bool {
    match entry.is_message() {
        true => Published::of(group, entry).is_none(),
        false => group.is_without_effect(&entry.id()) && group.stands(&entry.id()) != Some(false),
    }
}

/// The entries that are held, and the cases so far.
struct Cases {
    /// Holds them all.
    now: Device,
    /// Holds those before the upgrade.
    before: Device,
    create: Entry,
    /// Seats Dave, as a member, before the upgrade.
    dave: Entry,
    upgrade: Entry,
    /// Seats Bob's card as a member, at place 0, and Erin as a reader.
    bob: Entry,
    /// Seats Bob's laptop.
    laptop: Entry,
    /// Gives Bob an admin's seat, and no device seat.
    promotion: Entry,
    /// Token 1, which has a use left, and token 2, which is used up.
    invites: [Entry; 2],
    /// An `add-member` of Gina, an `add-device` of the puppet, and an `invite`.
    inert: [Entry; 3],
    list: Vec<Value>,
}

fn generate() -> Value {
    let mut cases = Cases::new();
    for add in [seats, messages, old_kinds, devices, removals, invitations, others, format_1, marks]
    {
        add(&mut cases);
    }
    let held = Vec::from_iter(cases.now.log.iter().map(|entry| hex(entry.bytes())));
    json!({"group": hex(cases.create.group().as_bytes()), "held": held, "cases": cases.list})
}

impl Cases {
    fn new() -> Self {
        let mut story = Story::founded(HistoryPolicy::Shared, Format::V1);
        let create = story.create();
        let dave = story.openly(ALICE, add(&[bare(DAVE)], Member));
        story.settle(ALICE);
        let before = story.device(ALICE).copy(STRANGER);
        let upgrade = story.openly(ALICE, Command::Upgrade);
        let items = vec![NewSeat::new(&carded(BOB), Member), NewSeat::new(&bare(ERIN), Reader)];
        let draft = story.draft(ALICE, (&create, 0), Body::AddMember(items));
        let bob = story.forge(Outcome::Counts, draft);
        let laptop = story.openly(BOB, add_device(BOB, BOB_LAPTOP));
        let promotion = story.openly(ALICE, Command::promote(ids(&[BOB])));
        let invites = [(1, 2), (2, 1)]
            .map(|(token, uses)| story.openly(ALICE, Command::Invite(terms(token, uses))));
        story.openly(DAVE, admit(&invites[1], 2, bare(FRED)));
        let draft =
            story.draft(ALICE, (&create, 0), admission(request(&invites[0], 1, bare(FRED))));
        story.forge(Outcome::Counts, draft);
        let items = [bare(GINA), without_consent(CAROL).into()].map(|it| NewSeat::new(&it, Admin));
        let puppet = added(Some(card(BOB)), vec![card(PUPPET)], false);
        let inert =
            [Body::AddMember(items.into()), puppet, Body::Invite(terms(3, 0))].map(|body| {
                let draft = story.draft(ALICE, (&create, 0), body);
                story.forge(Outcome::Inert, draft)
            });
        let (now, list) = (story.device(ALICE).copy(ALICE), Vec::new());
        Self { now, before, create, dave, upgrade, bob, laptop, promotion, invites, inert, list }
    }

    fn add(&mut self, name: &str, outcome: &str, draft: Draft) {
        let entry = hex(draft.sign());
        self.list.push(
            json!({"name": name, "outcome": outcome, "upgrade_needed": false, "entry": entry}),
        );
    }

    fn add_all<const N: usize>(&mut self, cases: impl FnOnce(&Self) -> [(&str, &str, Draft); N]) {
        let cases =
            cases(self).map(|(name, outcome, it)| (name.to_owned(), outcome.to_owned(), it));
        cases.into_iter().for_each(|(name, outcome, draft)| self.add(&name, &outcome, draft));
    }

    /// A case after which the group needs an upgrade.
    fn add_stopping(&mut self, name: &str, outcome: &str, draft: Draft) {
        self.add(name, outcome, draft);
        self.list.last_mut().unwrap()["upgrade_needed"] = true.into();
    }

    fn by(&self, who: Who, place: Place<'_>, body: Body) -> Draft {
        Draft::new(&self.now, who, place, body)
    }

    fn by_admin(&self, body: Body) -> Draft {
        self.by(ALICE, (&self.create, 0), body)
    }

    fn by_member(&self, body: Body) -> Draft {
        self.by(DAVE, (&self.dave, 0), body)
    }

    /// By Bob's phone, under his first seat, which is a member's.
    fn by_phone(&self, body: Body) -> Draft {
        self.by(BOB, (&self.bob, 0), body)
    }

    fn message(&self, who: Who, place: Place<'_>) -> Draft {
        Draft::message(&self.now, who, place)
    }

    /// By an admin who has not heard of the upgrade.
    fn early(&self, body: Body) -> Draft {
        Draft::new(&self.before, ALICE, (&self.create, 0), body)
    }
}

fn named(name: &str) -> Body {
    Body::SetSettings(Settings { name: Some(name.into()) })
}

fn seat(newcomer: impl Into<kinlog_core::Newcomer>) -> Body {
    Body::AddMember(vec![NewSeat::new(&newcomer.into(), Member)])
}

fn exclusion(who: Who) -> Body {
    Body::ExcludeMember(vec![Excluded { identity: id(who), cut: None }])
}

fn added(own: Option<Card>, cards: Vec<Card>, seats_recovery_key: bool) -> Body {
    Body::AddDevice(AddDevice { own: own.map(Box::new), cards, seats_recovery_key })
}

fn removal(pairs: &[(Who, Who)], cuts: Cuts) -> Body {
    let devices = pairs.iter().map(|&(person, device)| (id(person), id(device))).collect();
    Body::RemoveDevice(RemoveDevice { devices, cuts, keeps_messages: false })
}

fn cuts(device: IdentityId, tips: usize) -> Cuts {
    vec![(device, vec![Tip { seq: 1, id: EntryId::from_bytes([1; 32]) }; tips])]
}

fn admission(request: JoinRequest) -> Body {
    Body::Admit(Box::new(request))
}

fn seats(cases: &mut Cases) {
    cases.add_all(|c| {
        let laptop = |body| c.by(BOB_LAPTOP, (&c.laptop, 0), body);
        let not_cbor = Extension { critical: false, value: vec![0xff] };
        let garbled = |it: Draft| {
            it.header(|h| h.extensions = [(KnownExtension::Seat as u32, not_cbor.clone())].into())
        };
        let epoch = c.before.group.preferred().unwrap();
        let reject = || Body::RejectKey(RejectKey { epoch, sealer: id(ALICE) });
        let (admins, gina) = ((&c.promotion, 0), (&c.inert[0], 0));
        [
            ("a linked device, under its person's seat", VALID, laptop(named("a")).seat(admins)),
            ("the recovery key", VALID, c.by(BOB_KEY, (&c.bob, 0), named("a")).seat(admins)),
            ("a linked device with no role seat", INERT, laptop(exclusion(BOB_KEY))),
            ("a role seat that is too low", INERT, laptop(named("a")).seat((&c.bob, 0))),
            ("another person's role seat", INERT, laptop(named("a")).seat((&c.create, 0))),
            ("a role seat that does not exist", INERT, laptop(named("a")).seat((&c.promotion, 1))),
            (
                "a role seat that is not in its past",
                INERT,
                laptop(named("a")).seat(admins).deps(&[&c.laptop]),
            ),
            ("a Seat that does not decode", INERT, garbled(c.by_admin(named("a")))),
            ("the same on a merge", VALID, garbled(c.by_admin(Body::Merge))),
            ("a place that gives no device seat", INERT, c.by(BOB_KEY, admins, named("a"))),
            ("that place, named by a device", "seat", c.by(BOB, admins, named("a"))),
            ("a place in an inert add-member", INERT, c.by(GINA, gina, named("a"))),
            ("an entry about keys at that place", VALID, c.by(GINA, gina, reject())),
            ("a place in an inert add-device", "seat", c.by(PUPPET, (&c.inert[1], 0), reject())),
            ("a sibling's place", "seat", c.by(BOB, (&c.laptop, 0), Body::Merge)),
        ]
    });
}

fn messages(cases: &mut Cases) {
    let honest = cases.now.draft_messages_as(Admin, &["a ruling"]).unwrap();
    cases.add("a message as an admin", VALID, Draft::of(ALICE, &honest));
    cases.add_all(|c| {
        let phone = || c.message(BOB, (&c.bob, 0));
        let alice = || c.message(ALICE, (&c.create, 0));
        let laptop = || c.message(BOB_LAPTOP, (&c.laptop, 0));
        let promoted = || phone().seat((&c.promotion, 0)).published_as_admin();
        let dave = || c.message(DAVE, (&c.dave, 0)).published_as_admin();
        let unheld = EntryId::from_bytes([1; 32]);
        [
            ("a message from a linked device", VALID, laptop().seat((&c.bob, 0))),
            ("the same with no role seat", INERT, laptop()),
            ("a message from a reader", INERT, c.message(ERIN, (&c.bob, 1))),
            ("as an admin, under a member's seat", INERT, dave().deps(&[&c.upgrade])),
            ("the same in format 1, where the flag is unknown", VALID, dave()),
            ("as an admin, with the promotion as a dep", VALID, promoted().deps(&[&c.promotion])),
            ("the same without that dep", INERT, promoted()),
            ("a message with deps and no extension", "message-tips", alice().deps(&[&c.upgrade])),
            ("a message with deps in format 1", "message-tips", dave().deps(&[&c.dave])),
            ("a dep that is not held", "missing-past", dave().header(|h| h.deps = vec![unheld])),
            ("a later kind in the message log", VALID, phone().header(|h| h.kind = Kind::UPGRADE)),
        ]
    });
}

fn old_kinds(cases: &mut Cases) {
    cases.add_all(|c| {
        let another = NewSeat { identity: id(GINA), ..NewSeat::new(&carded(CAROL), Member) };
        let mut garbled = NewSeat::new(&bare(GINA), Member);
        KnownExtension::Card.write(&mut garbled.extensions, &0);
        let demote = || c.by_admin(Body::Demote(ids(&[DAVE])));
        let exclude = |cuts: Cuts| c.by_admin(exclusion(DAVE)).extension(CUTS, false, &cuts);
        [
            ("add-member of a card", VALID, c.by_admin(seat(card(CAROL_LAPTOP)))),
            ("a card with no consent", INERT, c.by_admin(seat(without_consent(CAROL)))),
            ("a card of another device", INERT, c.by_admin(Body::AddMember(vec![another]))),
            ("a card that does not decode", INERT, c.by_admin(Body::AddMember(vec![garbled]))),
            ("add-member under a member's seat", INERT, c.by_member(seat(bare(GINA)))),
            ("leaving, by the person's id", VALID, c.by_phone(exclusion(BOB_KEY))),
            ("leaving, by the device's id", INERT, c.by_phone(exclusion(BOB))),
            ("demote with cuts", VALID, demote().extension(CUTS, false, &cuts(id(DAVE), 16))),
            ("cuts that do not decode", INERT, demote().extension(CUTS, false, &0)),
            ("a further cut with too many tips", INERT, exclude(cuts(id(DAVE), 17))),
            ("a cut for an identity that is not valid", INERT, exclude(cuts(NO_KEY, 1))),
            (
                "cuts where they do not count",
                VALID,
                c.by_admin(named("a")).extension(CUTS, false, &0),
            ),
        ]
    });
}

fn devices(cases: &mut Cases) {
    cases.add_all(|c| {
        let tablet = || vec![chain(&[BOB_KEY, BOB, GINA])];
        let phone = |own, cards| c.by_phone(added(Some(own), cards, false));
        let unsigned = Card { holder: card(BOB).holder, ..card(BOB_LAPTOP) };
        let by_key = |cards, key| c.by(BOB_KEY, (&c.bob, 0), added(None, cards, key));
        let late_account = added(Some(chain(&[CAROL_KEY, DAVE])), Vec::new(), true);
        [
            ("add-device", VALID, phone(card(BOB), tablet())),
            ("add-device by the recovery key", VALID, by_key(tablet(), false)),
            ("a bare id seats a recovery key", VALID, c.by_member(late_account)),
            ("a bare id seats itself as one", INERT, c.by_member(added(None, Vec::new(), true))),
            ("a recovery key seats itself again", INERT, by_key(Vec::new(), true)),
            ("add-device with no place", INERT, phone(card(BOB), Vec::new())),
            ("an own card of another device", INERT, phone(card(BOB_LAPTOP), tablet())),
            ("an own card that is not valid", INERT, phone(without_consent(BOB), tablet())),
            ("a device of another account", INERT, phone(card(BOB), vec![card(CAROL)])),
            ("a device whose card is not valid", INERT, phone(card(BOB), vec![unsigned])),
            ("a device with no own card", INERT, c.by_phone(added(None, tablet(), false))),
        ]
    });
}

fn removals(cases: &mut Cases) {
    cases.add_all(|c| {
        let (laptop, key) = ((BOB_KEY, BOB_LAPTOP), (BOB_KEY, BOB_KEY));
        let none = Cuts::new;
        let devices = vec![(id(BOB_KEY), NO_KEY)];
        let invalid = RemoveDevice { devices, cuts: none(), keeps_messages: true };
        let unseen = c.early(removal(&[key], none())).deps(&[&c.upgrade]);
        [
            ("an own removal", VALID, c.by_phone(removal(&[laptop], cuts(id(BOB_LAPTOP), 16)))),
            ("an admin's removal", VALID, c.by_admin(removal(&[laptop], none()))),
            ("a member removes another's device", INERT, c.by_member(removal(&[laptop], none()))),
            ("a removal of nothing", INERT, c.by_admin(removal(&[], none()))),
            ("a pair that is not valid", INERT, c.by_admin(Body::RemoveDevice(invalid))),
            (
                "a removal's cut is too long",
                INERT,
                c.by_admin(removal(&[laptop], cuts(id(BOB), 17))),
            ),
            (
                "a removal of a person's recovery key",
                INERT,
                c.by_admin(removal(&[laptop, key], none())),
            ),
            ("the same, before that key is seated", VALID, unseen),
            ("a removal of a bare id", VALID, c.by_admin(removal(&[(DAVE, DAVE)], none()))),
        ]
    });
}

fn invitations(cases: &mut Cases) {
    cases.add_all(|c| {
        let [open, spent] = &c.invites;
        let good = || request(open, 1, bare(GINA));
        let admit = |request| c.by_member(admission(request));
        let other = request(open, 1, bare(CAROL));
        let elsewhere = (GroupId::from_bytes([7; 32]), open.id());
        let rng = &mut <rand::rngs::ChaCha8Rng as rand::SeedableRng>::seed_from_u64(0);
        let elsewhere = JoinRequest::sign(elsewhere, &secret(1), &identity(GINA), None, rng);
        let revoke = |entry: &Entry| Body::RevokeInvite(entry.id());
        let unseen = |body| c.early(body).deps(&[&c.promotion]);
        [
            ("invite", VALID, c.by_admin(Body::Invite(Invite { reader: true, ..terms(4, 5) }))),
            ("an invite with no use", INERT, c.by_admin(Body::Invite(terms(4, 0)))),
            ("an invite by a member", INERT, c.by_member(Body::Invite(terms(4, 1)))),
            ("admit of a bare id", VALID, admit(good())),
            ("admit of a card", VALID, admit(request(open, 1, carded(CAROL_LAPTOP)))),
            ("admit with no seats", VALID, c.by(GINA, (&c.inert[0], 0), admission(other.clone()))),
            (
                "not signed by the token",
                INERT,
                admit(JoinRequest { by_token: other.by_token, ..good() }),
            ),
            (
                "nor by the bearer",
                INERT,
                admit(JoinRequest { by_bearer: other.by_bearer, ..good() }),
            ),
            ("a bearer's bad card", INERT, admit(request(open, 1, without_consent(CAROL).into()))),
            ("a request for another group", INERT, admit(elsewhere)),
            ("a request with another token's key", INERT, admit(request(open, 2, bare(GINA)))),
            ("an invite that is not in its past", INERT, unseen(admission(good()))),
            ("a request that its past has admitted", INERT, admit(request(open, 1, bare(FRED)))),
            ("an invite that is inert", INERT, admit(request(&c.inert[2], 3, bare(GINA)))),
            (
                "an invitation that its past has used up",
                INERT,
                admit(request(spent, 2, bare(GINA))),
            ),
            (
                "the same, with that use left out of its past",
                VALID,
                c.early(admission(request(spent, 2, bare(GINA)))).deps(&[spent]),
            ),
            ("revoke-invite", VALID, c.by_admin(revoke(open))),
            ("a revoke-invite by a member", INERT, c.by_member(revoke(open))),
            ("revoking what is no invite", INERT, c.by_admin(revoke(&c.upgrade))),
            ("revoking an inert invite", INERT, c.by_admin(revoke(&c.inert[2]))),
            ("revoking an invite that is not in its past", INERT, unseen(revoke(open))),
        ]
    });
}

fn others(cases: &mut Cases) {
    let honest = cases.now.draft(Proposal::Plain(Body::Upgrade));
    cases.add("a second upgrade", VALID, Draft::of(ALICE, &honest));
    cases.add_all(|c| {
        let restore = |tips| Body::RestoreMessages(cuts(id(DAVE), tips));
        [
            (
                "an unmarked upgrade",
                INERT,
                c.by_admin(Body::Upgrade).header(|h| h.critical = false),
            ),
            ("restore-messages", VALID, c.by_admin(restore(16))),
            ("restoring with too many tips", INERT, c.by_admin(restore(17))),
            ("restoring by a member", INERT, c.by_member(restore(1))),
            ("the longest name", VALID, c.by_admin(named(&"é".repeat(128)))),
            ("a name that is too long", INERT, c.by_admin(named(&"é".repeat(129)))),
            ("renaming by a member", INERT, c.by_member(named("a"))),
            ("a payload that is not CBOR", INERT, c.by_admin(named("")).payload(b"\xff")),
            (
                "one that is not canonical",
                INERT,
                c.by_admin(named("")).payload(b"\x82\xa1\0\x78\0\xa0"),
            ),
        ]
    });
}

fn format_1(cases: &mut Cases) {
    cases.add_all(|c| {
        let member = |body| Draft::new(&c.before, DAVE, (&c.dave, 0), body);
        [
            ("in format 1: upgrade", VALID, c.early(Body::Upgrade)),
            (
                "in format 1: an unmarked upgrade",
                INERT,
                c.early(Body::Upgrade).header(|h| h.critical = false),
            ),
            ("in format 1: an upgrade by a member", INERT, member(Body::Upgrade)),
            ("in format 1: a later kind", INERT, c.early(named("a"))),
            ("in format 1: a bad card", VALID, c.early(seat(without_consent(CAROL)))),
            ("in format 1: an act by a member", "admin-seat", member(seat(bare(GINA)))),
            ("in format 1: a Seat", VALID, c.early(seat(bare(GINA))).seat((&c.dave, 0))),
        ]
    });
}

/// Which critical marks stop the group.
fn marks(cases: &mut Cases) {
    let marked = |draft: Draft| draft.header(|header| header.critical = true);
    let unknown_kind = || Body::Unknown(Kind(1000));
    cases.add_all(|c| {
        let admit = c.by_admin(admission(request(&c.invites[0], 1, bare(GINA))));
        let own_removal = c.by_phone(removal(&[(BOB_KEY, BOB_LAPTOP)], Cuts::new()));
        let known = |draft: Draft| draft.extension(KnownExtension::Reader as u32, true, &0);
        [
            ("a known extension that is marked", VALID, known(c.by_admin(named("a")))),
            ("the same on the first upgrade", VALID, known(c.early(Body::Upgrade))),
            ("a known kind that is marked", VALID, marked(c.by_admin(named("a")))),
            ("a critical admit", VALID, admit.extension(UNKNOWN, true, &0)),
            ("a critical own removal", VALID, own_removal.extension(UNKNOWN, true, &0)),
            ("a critical inert entry", INERT, c.by_member(named("a")).extension(UNKNOWN, true, &0)),
            ("a member's critical unknown kind", VALID, marked(c.by_member(unknown_kind()))),
        ]
    });
    let c = &*cases;
    let stopping = [
        (
            "an unknown critical extension",
            VALID,
            c.by_admin(named("a")).extension(UNKNOWN, true, &0),
        ),
        (
            "the same on the first upgrade",
            VALID,
            c.early(Body::Upgrade).extension(UNKNOWN, true, &0),
        ),
        ("an admin's critical unknown kind", VALID, marked(c.by_admin(unknown_kind()))),
        ("in format 1: a later kind that is marked", INERT, marked(c.early(named("a")))),
        (
            "in format 1: an upgrade that does not decode",
            INERT,
            c.early(Body::Upgrade).payload(b""),
        ),
        (
            "in format 1: a marked extension",
            VALID,
            c.early(exclusion(DAVE)).extension(CUTS, true, &0),
        ),
    ];
    stopping.into_iter().for_each(|(name, outcome, it)| cases.add_stopping(name, outcome, it));
}
