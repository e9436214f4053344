//! The accounts, devices and tokens of the vectors.

use kinlog_core::crypto::Purpose;
use kinlog_core::entry::Invite;
use kinlog_core::invitation::TokenSecret;
use kinlog_core::{Card, Command, Entry, JoinRequest, Keep, Link, Newcomer, Role};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

pub(super) use crate::device::{ALICE, BOB, CAROL, DAVE, ERIN, STRANGER, Who, id, identity, ids};

pub(super) const FRED: Who = 6;
pub(super) const GINA: Who = 7;
pub(super) const ALICE_LAPTOP: Who = 11;
pub(super) const BOB_LAPTOP: Who = 12;
pub(super) const CAROL_LAPTOP: Who = 13;
/// The device on which Alice recovers her account.
pub(super) const ALICE_TABLET: Who = 14;
/// A device that the thief of Alice's phone has linked.
pub(super) const PUPPET: Who = 15;
pub(super) const ALICE_KEY: Who = 21;
pub(super) const BOB_KEY: Who = 22;
pub(super) const CAROL_KEY: Who = 23;

/// When every invitation expires.
pub(super) const EXPIRES: u64 = 1_800_000_000_000;
pub(super) const KEEP_MESSAGES: Keep = Keep { messages: true, invitations: false };
pub(super) const KEEP_INVITATIONS: Keep = Keep { messages: false, invitations: true };

/// The card of a device. `ALICE`, `BOB` and `CAROL` are phones, each of which has linked a laptop.
pub(super) fn card(who: Who) -> Card {
    chain(&match who {
        ALICE | ALICE_TABLET => vec![ALICE_KEY, who],
        ALICE_LAPTOP | PUPPET => vec![ALICE_KEY, ALICE, who],
        BOB => vec![BOB_KEY, BOB],
        BOB_LAPTOP => vec![BOB_KEY, BOB, who],
        CAROL => vec![CAROL_KEY, CAROL],
        CAROL_LAPTOP => vec![CAROL_KEY, CAROL, who],
        _ => panic!("{who} has no account"),
    })
}

/// A card with good signatures along any chain, made as the specification says and with no checks.
pub(super) fn chain(keys: &[Who]) -> Card {
    let account = id(keys[0]);
    let endorse = |pair: &[Who]| {
        let signed = [*account.as_bytes(), *id(pair[1]).as_bytes()];
        let hash = blake3::derive_key("kinlog 2 card", signed.as_flattened());
        Link { device: id(pair[1]), signature: identity(pair[0]).sign(Purpose::Link, &hash) }
    };
    let mut through = Vec::from_iter(keys.windows(2).map(endorse));
    let holder = through.pop().unwrap();
    let consent = Card::consent(&identity(keys[keys.len() - 1]), account);
    Card { account, through, holder, consent }
}

/// A device's card, with another device's signature in place of its consent.
pub(super) fn without_consent(who: Who) -> Card {
    Card { consent: Card::consent(&identity(STRANGER), card(who).account), ..card(who) }
}

pub(super) fn bare(who: Who) -> Newcomer {
    Newcomer::Id(id(who))
}

pub(super) fn carded(who: Who) -> Newcomer {
    card(who).into()
}

/// The secret of the token with a number.
pub(super) fn secret(token: u64) -> TokenSecret {
    TokenSecret::random(&mut ChaCha8Rng::seed_from_u64(token))
}

/// The terms of a token that admits members.
pub(super) fn terms(token: u64, uses: u32) -> Invite {
    Invite { key: secret(token).signing_key().id(), reader: false, uses, expires: EXPIRES }
}

/// A request by the bearer of a token.
pub(super) fn request(invite: &Entry, token: u64, bearer: Newcomer) -> JoinRequest {
    let who = (0..=Who::MAX).find(|&who| id(who) == bearer.device()).unwrap();
    let mut rng = ChaCha8Rng::seed_from_u64(who.into());
    let card = bearer.card().cloned();
    JoinRequest::sign((invite.group(), invite.id()), &secret(token), &identity(who), card, &mut rng)
}

pub(super) fn add(newcomers: &[Newcomer], role: Role) -> Command {
    Command::Add(newcomers.to_vec(), role)
}

pub(super) fn add_device(by: Who, device: Who) -> Command {
    Command::AddDevices(Some(Box::new(card(by))), vec![card(device)])
}

pub(super) fn remove(device: Who) -> Command {
    Command::RemoveDevices(ids(&[device]), Keep::default())
}

pub(super) fn exclude(who: Who) -> Command {
    Command::exclude(ids(&[who]))
}

pub(super) fn demote(who: Who) -> Command {
    Command::demote(ids(&[who]))
}

pub(super) fn rename(name: &str) -> Command {
    Command::Rename(name.into())
}

pub(super) fn admit(invite: &Entry, token: u64, bearer: Newcomer) -> Command {
    Command::Admit(Box::new(request(invite, token, bearer)))
}
