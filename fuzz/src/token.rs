//! Tokens, cards, phrases, and all other Bech32 text. An input is tried as text, and as the bytes behind a prefix
//! that its first byte picks.

use bech32::{Bech32, Hrp};
use kinlog::{
    Address, Card, Cursor, EntryId, EpochId, GroupId, IdentityId, InvitationId, MessageId, Phrase,
};
use kinlog_core::crypto::Identity;
use kinlog_core::invitation::{DeviceLinkToken, OpenInvite, Token};
use kinlog_core::{cbor, text};

use crate::Target;
use crate::draft::tagged;
use crate::fixture::{ACCOUNT, FOUNDER, MEMBER, PREPARED, card, id, invite, secret};

/// Takes text through every parser of tokens, cards, phrases, ids, cursors, addresses and secret keys.
pub const TARGET: Target =
    Target { name: "token", goal: "a value was read from behind its checksum", run, seeds };

/// The prefixes of the texts whose length varies.
const VARYING: [&str; 3] = ["kininvite", "kinlink", "kincard"];
/// The other prefixes, each with the length of its bytes.
const FIXED: [(&str, usize); 8] = [
    ("kinid", 32),
    ("kinentry", 32),
    ("kingroup", 32),
    ("kinepoch", 32),
    ("kinmsg", 42),
    ("kinticket", 16),
    ("kinsecret", 32),
    ("kincursor", 26),
];

fn run(input: &[u8]) -> bool {
    let Some((&kind, bytes)) = input.split_first() else { return false };
    let varying = VARYING[usize::from(kind) % VARYING.len()];
    let prefix = FIXED.get(usize::from(kind)).map_or(varying, |(prefix, _)| prefix);
    let encoded = bech32::encode::<Bech32>(Hrp::parse_unchecked(prefix), bytes);
    str::from_utf8(input).is_ok_and(read) | encoded.is_ok_and(|text| read(&text))
}

fn read(text: &str) -> bool {
    let token = Token::from_text(text).inspect(|token| {
        let again = Token::from_text(&token.expose_text()).expect("what is written reads back");
        assert_eq!(cbor::encode(&again), cbor::encode(token));
        token.hosts.iter().for_each(|host| drop(Address::new(token.issuer, host)));
    });
    let link = DeviceLinkToken::from_text(text).inspect(|link| {
        let again =
            DeviceLinkToken::from_text(&link.expose_text()).expect("what is written reads back");
        assert_eq!(cbor::encode(&again), cbor::encode(link));
    });
    let words =
        |text: &str| text.parse::<Phrase>().ok().map(|it| Vec::from_iter(it.expose_words()));
    token.is_ok()
        || link.is_ok()
        || words(text)
            .inspect(|read| assert_eq!(words(&read.join(" ")).as_ref(), Some(read)))
            .is_some()
        || round_trip::<Card>(text)
        || Identity::from_text(text).is_ok()
        || round_trip::<IdentityId>(text)
        || round_trip::<EntryId>(text)
        || round_trip::<GroupId>(text)
        || round_trip::<EpochId>(text)
        || round_trip::<MessageId>(text)
        || round_trip::<InvitationId>(text)
        || round_trip::<Cursor>(text)
        || round_trip::<Address>(text)
}

fn round_trip<T: std::str::FromStr + ToString>(text: &str) -> bool {
    let write = |text: &str| text.parse::<T>().ok().map(|value| value.to_string());
    write(text).inspect(|written| assert_eq!(write(written).as_ref(), Some(written))).is_some()
}

fn seeds() -> Vec<Vec<u8>> {
    let hosts = ["peer.invalid:1", "192.0.2.1:7", "[2001:db8::1]:7"].map(String::from).into();
    let open =
        Some(OpenInvite { invite: invite(), peers: vec![(id(MEMBER), "peer.invalid:2".into())] });
    let old = Token::new(PREPARED.group.id(), id(FOUNDER), hosts, secret(), None);
    let (token, link) = (
        Token { open, ..old.clone() },
        DeviceLinkToken { account: id(ACCOUNT), token: old.clone() },
    );
    let numbered = |(n, word)| format!("{n}. {word}\n");
    let mut seeds = vec![
        tagged(240, &cbor::encode(&old)),
        tagged(240, &cbor::encode(&token)),
        tagged(241, &cbor::encode(&link)),
        tagged(242, &cbor::encode(&card(MEMBER))),
        String::from_iter((1..).zip(Phrase::from_entropy([1; 16]).expose_words()).map(numbered))
            .into(),
        format!("“{}”\n", token.expose_text().to_uppercase()).into(),
        format!("{}@peer.invalid:1", id(FOUNDER)).into(),
    ];
    for (kind, (prefix, len)) in (0..).zip(FIXED) {
        seeds.extend([tagged(kind, &vec![1; len]), text::encode(prefix, &vec![1; len]).into()]);
    }
    seeds
}
