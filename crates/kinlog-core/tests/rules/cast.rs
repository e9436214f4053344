//! Who is who in the tests of format 2, and short ways to set a group up.
//!
//! Each arrow is a signature on a card. Dave and Erin have no account.
//!
//! ```text
//! ALICES_KEY ─> ALICE ─> ALICES_LAPTOP ─> ALICES_TABLET
//! BOBS_KEY ───> BOB ───> BOBS_LAPTOP
//!          └──> BOBS_TABLET
//! CAROLS_KEY ─> CAROL ─> CAROLS_LAPTOP
//! ```

use kinlog_core::entry::{Body, HistoryPolicy, Invite, RemoveDevice};
use kinlog_core::invitation::TokenSecret;
use kinlog_core::model::Model;
use kinlog_core::{
    Card, Command, Entry, EntryId, Format, Founding, GroupId, JoinRequest, Keep, Newcomer, Refusal,
    Role,
};
use rand::CryptoRng;

use crate::compare::compare;
use crate::peer::{ALICE, BOB, CAROL, Peer, Who, id, identity, ids};

pub(crate) const ERIN: Who = 4;
pub(crate) const ALICES_LAPTOP: Who = 5;
pub(crate) const BOBS_LAPTOP: Who = 6;
pub(crate) const CAROLS_LAPTOP: Who = 7;
pub(crate) const ALICES_TABLET: Who = 8;
pub(crate) const BOBS_TABLET: Who = 9;
pub(crate) const ALICES_KEY: Who = 10;
pub(crate) const BOBS_KEY: Who = 11;
pub(crate) const CAROLS_KEY: Who = 12;
/// The devices come first, and then the recovery keys.
pub(crate) const DEVICES: Who = 10;
pub(crate) const CAST: Who = 13;
/// Identities that only a dishonest writer uses.
pub(crate) const PUPPET: Who = 13;
pub(crate) const OTHER_PUPPET: Who = 14;
pub(crate) const PUPPETS_KEY: Who = 15;

/// An invitation expires at this time.
pub(crate) const EXPIRY: u64 = 1000;

/// What the bearer of an invitation knows.
#[derive(Clone)]
pub(crate) struct Token {
    pub(crate) group: GroupId,
    pub(crate) invite: EntryId,
    pub(crate) secret: TokenSecret,
}

/// The recovery key of a device that has an account.
pub(crate) fn key_of(device: Who) -> Option<Who> {
    match device {
        ALICE | ALICES_LAPTOP | ALICES_TABLET => Some(ALICES_KEY),
        BOB | BOBS_LAPTOP | BOBS_TABLET => Some(BOBS_KEY),
        CAROL | CAROLS_LAPTOP => Some(CAROLS_KEY),
        _ => None,
    }
}

pub(crate) fn devices_of(key: Who) -> Vec<Who> {
    (0..DEVICES).filter(|&device| key_of(device) == Some(key)).collect()
}

/// The card of a device that has an account.
pub(crate) fn card(device: Who) -> Card {
    let by = match device {
        ALICES_LAPTOP => ALICE,
        ALICES_TABLET => ALICES_LAPTOP,
        BOBS_LAPTOP => BOB,
        CAROLS_LAPTOP => CAROL,
        _ => return Card::first(&identity(key_of(device).unwrap()), &identity(device)),
    };
    link(&card(by), by, device).unwrap()
}

/// The card with which `holder`, whose own is given, links a device.
pub(crate) fn link(own: &Card, holder: Who, device: Who) -> Option<Card> {
    own.link(&identity(holder), id(device), Card::consent(&identity(device), own.account))
}

/// A device with its card, if it has one.
pub(crate) fn newcomer(device: Who) -> Newcomer {
    Newcomer::of(id(device), key_of(device).map(|_| card(device)))
}

pub(crate) fn add(devices: &[Who], role: Role) -> Command {
    Command::Add(devices.iter().copied().map(newcomer).collect(), role)
}

/// The command with which a device, or a recovery key, adds others.
pub(crate) fn add_devices(caller: Who, devices: &[Who]) -> Command {
    let own = key_of(caller).map(|_| Box::new(card(caller)));
    Command::AddDevices(own, devices.iter().copied().map(card).collect())
}

pub(crate) fn remove(devices: &[Who]) -> Command {
    Command::RemoveDevices(ids(devices.iter().copied()), Keep::default())
}

pub(crate) fn remove_with_phrase(holder: Who, devices: &[Who]) -> Command {
    Command::RemoveWithPhrase { holder: id(holder), devices: Some(ids(devices.iter().copied())) }
}

/// The body that removes one device of a person, with no cut.
pub(crate) fn removal(person: Who, device: Who) -> Body {
    let devices = vec![(id(person), id(device))];
    Body::RemoveDevice(RemoveDevice { devices, cuts: Vec::new(), keeps_messages: false })
}

/// Alice with her card, in a settled group of format 2.
pub(crate) fn founder() -> Peer {
    let founding = Founding::new(HistoryPolicy::Shared, Format::V2);
    let mut alice = Peer::found(&Founding { card: Some(card(ALICE)), ..founding }, 0);
    alice.repair();
    alice
}

/// Alice, the admin Bob, and Carol, each with a card.
pub(crate) fn three_people() -> [Peer; 3] {
    let mut alice = founder();
    alice.does(add(&[BOB], Role::Admin));
    alice.does(add(&[CAROL], Role::Member));
    let [bob, carol] = [BOB, CAROL].map(|who| alice.copy(who));
    [alice, bob, carol]
}

impl Token {
    pub(crate) fn request(
        &self,
        bearer: Who,
        card: Option<Card>,
        rng: &mut dyn CryptoRng,
    ) -> Box<JoinRequest> {
        let to = (self.group, self.invite);
        Box::new(JoinRequest::sign(to, &self.secret, &identity(bearer), card, rng))
    }
}

impl Peer {
    /// Runs a command that must write an entry, and returns that.
    #[track_caller]
    pub(crate) fn does(&mut self, command: Command) -> Entry {
        self.run(command).unwrap().expect("the command wrote nothing")
    }

    /// Runs a command that must succeed with nothing to write.
    #[track_caller]
    pub(crate) fn drops(&mut self, command: Command) {
        assert!(self.run(command).unwrap().is_none(), "the command wrote an entry");
    }

    #[track_caller]
    pub(crate) fn refuses(&mut self, command: Command) -> Refusal {
        self.run(command).expect_err("the command was not refused")
    }

    /// Has another identity, which holds what this peer does, run a command. This peer takes it all.
    #[track_caller]
    pub(crate) fn sees(&mut self, who: Who, command: Command) -> Entry {
        let mut other = self.copy(who);
        let entry = other.does(command);
        self.pull(&other.log);
        entry
    }

    /// Opens an invitation, if the peer may.
    pub(crate) fn invite(&mut self, uses: u32, reader: bool) -> Option<Token> {
        let secret = TokenSecret::random(&mut self.rng);
        let terms = Invite { key: secret.signing_key().id(), reader, uses, expires: EXPIRY };
        let invite = self.begin(Command::Invite(terms)).ok()??.id();
        Some(Token { group: self.group.id(), invite, secret })
    }

    /// The command that admits a device, with its card if it has one.
    pub(crate) fn admission(&mut self, token: &Token, bearer: Who) -> Command {
        Command::Admit(token.request(bearer, key_of(bearer).map(|_| card(bearer)), &mut self.rng))
    }

    pub(crate) fn role(&self, who: Who) -> Option<Role> {
        self.group.role(&id(who))
    }

    /// Checks all that the peer makes of its entries against the model.
    pub(crate) fn check(&mut self) {
        compare(&Model::of(&self.log.clone()), self);
    }
}
