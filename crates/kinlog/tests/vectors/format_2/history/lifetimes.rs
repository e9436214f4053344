//! Stories of which setting counts, which expiring epochs are safe, and which keys may receive them.

use kinlog_core::Role::Member;
use kinlog_core::entry::{Body, KnownExtension, Settings};
use kinlog_core::retention::{DAY, Lifetime};
use kinlog_core::{Command, Entry, JoinRequest, Proposal};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde::Serialize;

use super::chronicle::{Chronicle, day, retention};
use super::stories::Listed;
use crate::device::verify;
use crate::format_2::cast::*;
use crate::format_2::draft::Draft;
use crate::format_2::story::Outcome;

pub(super) const ALL: &[Listed] = &[
    ("which setting counts", settings),
    ("an epoch's lifetime must match the retention", mismatched),
    ("keys that may not receive an expiring epoch", unfit_keys),
    ("a request carries a key", requested_key),
    ("the key in a request does not count", unused_request),
];

const SETTLED: Option<&[Who]> = Some(&[]);
const NO_EPOCH: Option<&[Who]> = None;

fn settings() -> Chronicle {
    let mut tale = Chronicle::new(7);
    tale.call(ALICE, rename("choir"));
    tale.case("a new name leaves it", "", "").misses(SETTLED);
    let (create, body) = (tale.story.create(), Body::SetSettings(Settings { name: None }));
    let draft = tale.story.draft(ALICE, (&create, 0), body);
    tale.story
        .forge(Outcome::Counts, draft.extension(KnownExtension::Retention as u32, false, &"week"));
    tale.case("so does a value of another shape", "", "").misses(SETTLED);
    tale.begin(DAVE, retention(0));
    tale.case("no epoch follows a new setting", "", "").misses(NO_EPOCH);
    tale.story.stands(ALICE, demote(DAVE));
    tale.case("it is void", "", "").misses(SETTLED);
    tale
}

fn mismatched() -> Chronicle {
    let mut tale = Chronicle::new(0);
    let lifetime = |days: u64| Lifetime { closes: day(1), expires: day(1 + days) };
    starts_epoch(&mut tale, &lifetime(1));
    tale.act(ALICE, |device| while device.step() {});
    tale.says(BOB, "m1");
    tale.case("with no retention in its past, it is ignored", "m1", "m1")
        .at(day(9))
        .misses(SETTLED);
    tale.call(ALICE, retention(3));
    starts_epoch(&mut tale, &"never");
    tale.case("a value of another shape", "", "").misses(NO_EPOCH);
    starts_epoch(&mut tale, &lifetime(4));
    tale.case("a longer one", "", "").misses(NO_EPOCH);
    starts_epoch(&mut tale, &lifetime(3));
    tale.case("the right one", "", "").misses(Some(&[BOB, CAROL, DAVE]));
    tale.begin(ALICE, retention(0));
    starts_epoch(&mut tale, &lifetime(3));
    tale.case("the same once the retention is off", "", "").misses(NO_EPOCH);
    tale
}

/// Alice starts an epoch whose extension `Lifetime` has any value.
fn starts_epoch(tale: &mut Chronicle, lifetime: &impl Serialize) {
    tale.act(ALICE, |device| {
        let draft = Draft::of(ALICE, &device.draft(Proposal::EpochInit));
        let forged = draft.extension(KnownExtension::Lifetime as u32, false, lifetime);
        device.keep(verify(forged.sign()).unwrap());
    });
}

fn unfit_keys() -> Chronicle {
    let mut tale = Chronicle::new(28);
    tale.begin(ALICE, add(&[bare(ERIN)], Member));
    tale.case("an identity", "", "").misses(SETTLED);
    tale.act(ERIN, |device| assert!(device.step()));
    tale.case("its first published key", "", "").misses(Some(&[ERIN]));
    // The keys have first received an epoch that closes on day 7, so they are stale for one that closes after day 44.
    for (name, closes, missing) in [
        ("keys that are just fresh enough", day(44), &[BOB, CAROL, DAVE, ERIN][..]),
        ("keys that are stale, and one that has received nothing", day(44) + 1, &[ERIN]),
    ] {
        starts_epoch(&mut tale, &Lifetime { closes, expires: closes + 28 * DAY });
        tale.case(name, "", "").misses(Some(missing));
    }
    tale
}

fn requested_key() -> Chronicle {
    let mut tale = Chronicle::new(28);
    tale.says(BOB, "m1");
    tale.call(ALICE, exclude(CAROL));
    tale.says(BOB, "m2");
    let invite = tale.begin(ALICE, Command::Invite(terms(1, 2)));
    admit_with_key(&mut tale, &invite, CAROL);
    tale.case("its bearer is missing at once", "m1 m2", "m1 m2:key-pending").misses(Some(&[CAROL]));
    tale.act(BOB, |device| while device.step() {});
    tale.case("and reads with that key", "m1 m2", "m1 m2").misses(SETTLED);
    admit_with_key(&mut tale, &invite, ERIN);
    tale.act(BOB, |device| while device.step() {});
    tale.begin(ERIN, Command::Heal);
    tale.act(BOB, |device| assert!(device.step()));
    tale.case("a reset drops it", "", "").misses(Some(&[ALICE, CAROL, DAVE, ERIN]));
    tale
}

/// Three members come back, each with a key in its request. Their earlier keys are stale for the last epoch, so
/// each is missing from it only if the new one is current.
fn unused_request() -> Chronicle {
    let mut tale = Chronicle::new(28);
    tale.call(ALICE, add(&[bare(ERIN)], Member));
    tale.act(ERIN, |device| while device.step() {});
    tale.call(DAVE, Command::Heal);
    let carol = tale.story.hears(CAROL);
    let unheard = [Proposal::NextKey, Proposal::EpochInit].map(|proposal| {
        let entry = carol.draft(proposal);
        carol.keep(entry)
    });
    tale.begin(ALICE, Command::exclude(ids(&[CAROL, DAVE, ERIN])));
    let invite = tale.begin(ALICE, Command::Invite(terms(1, 3)));
    [CAROL, DAVE, ERIN].into_iter().for_each(|who| admit_with_key(&mut tale, &invite, who));
    tale.story.all.extend(unheard);
    starts_epoch(&mut tale, &Lifetime { closes: day(70), expires: day(98) });
    tale.case("after a reset, or beside a device-key", "", "").misses(Some(&[ERIN]));
    tale
}

/// Bob admits a device whose request has a fresh key.
fn admit_with_key(tale: &mut Chronicle, invite: &Entry, who: Who) {
    let rng = &mut ChaCha8Rng::seed_from_u64(who.into());
    let key = Some(tale.story.device(who).secrets.generate(None, rng));
    let named = (invite.group(), invite.id());
    let request = JoinRequest::sign_with_key(named, &secret(1), &identity(who), None, key, rng);
    tale.begin(BOB, Command::Admit(request.into()));
}
