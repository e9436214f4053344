//! `format-2/accounts.json`: phrases and cards.

use kinlog::{Phrase, PhraseError};
use kinlog_core::{Card, Link, cbor};
use serde_json::{Value, json};

use super::cast::*;
use crate::files::{hex, list, load, text};

#[tokio::test]
async fn phrases_and_cards_are_read() {
    let file = load("format-2/accounts", async || generate()).await;
    for case in list(&file["phrases"]) {
        assert_eq!(case["outcome"], phrase_outcome(text(&case["text"])), "{}", case["name"]);
    }
    for case in list(&file["cards"]) {
        let card = Card::from_text(text(&case["text"])).ok();
        assert_eq!(case["chain"], json!(card.as_ref().map(chain_of)), "{}", case["name"]);
    }
    assert!(file == generate(), "the generator no longer gives these vectors");
}

fn generate() -> Value {
    json!({"phrases": phrases(), "cards": cards()})
}

fn phrase_outcome(text: &str) -> &'static str {
    match text.parse::<Phrase>() {
        Ok(_) => "valid",
        Err(PhraseError::UnknownWord(_)) => "unknown-word",
        Err(PhraseError::WordCount(_)) => "word-count",
        Err(PhraseError::Checksum) => "checksum",
        Err(other) => panic!("{other}"),
    }
}

fn phrases() -> Vec<Value> {
    let words = |entropy| Vec::from_iter(Phrase::from_entropy(entropy).expose_words());
    let usual = words(std::array::from_fn(|n| n as u8 * 17));
    let numbered = |n: usize| format!("{}. {}", n + 1, usual[n]);
    let columns = (0..6).map(|n| format!("{}\t{}\n", numbered(n), numbered(n + 6)));
    let twice = [&usual[..], &usual].concat();
    let cases = [
        ("all zeros", "valid", words([0; 16]).join(" ")),
        ("all ones", "valid", words([0xff; 16]).join(" ")),
        ("as written", "valid", usual.join(" ")),
        ("in capitals, with commas", "valid", usual.join(",\r\n").to_uppercase()),
        ("numbered, in two columns", "valid", columns.collect()),
        ("a word that is not in the list", "unknown-word", usual.join(" ") + "x"),
        ("eleven words", "word-count", usual[1..].join(" ")),
        ("twenty-four words", "word-count", twice.join(" ")),
        ("shifted by a word", "checksum", twice[1..13].join(" ")),
    ];
    let case = |(name, outcome, text): (&str, &str, String)| {
        let account = text.parse::<Phrase>().ok().map(|phrase| hex(phrase.account().as_bytes()));
        json!({"name": name, "text": text, "outcome": outcome, "account": account})
    };
    cases.map(case).into()
}

fn chain_of(card: &Card) -> Vec<String> {
    card.chain().map(|key| hex(key.as_bytes())).collect()
}

fn cards() -> Vec<Value> {
    let long = |devices: Who| chain(&Vec::from_iter(100..=100 + devices));
    let (phone, laptop) = (card(ALICE), card(ALICE_LAPTOP));
    let skipping = Card { through: Vec::new(), ..laptop.clone() };
    let forged = Link { signature: card(ALICE_TABLET).holder.signature, ..phone.holder };
    let for_another = Card::consent(&identity(ALICE), id(BOB_KEY));
    let own_link = chain(&[ALICE_KEY, ALICE, ALICE]).holder.signature;
    let cases = [
        ("endorsed by the recovery key", true, phone.clone()),
        ("linked through a phone", true, laptop.clone()),
        ("with a device twice", true, chain(&[ALICE_KEY, ALICE, ALICE_LAPTOP, ALICE])),
        ("the longest", true, long(16)),
        ("one longer", false, long(17)),
        ("with no consent", false, without_consent(ALICE)),
        ("with consent to another account", false, Card { consent: for_another, ..phone.clone() }),
        ("with an endorsement as its consent", false, Card { consent: own_link, ..phone }),
        ("that leaves out the device which signed", false, skipping),
        ("with a bad endorsement on the way", false, Card { through: vec![forged], ..laptop }),
        ("of the recovery key itself", false, chain(&[ALICE_KEY, ALICE_KEY])),
        ("through the recovery key", false, chain(&[ALICE_KEY, ALICE, ALICE_KEY, PUPPET])),
    ];
    let case = |(name, is_valid, card): (&str, bool, Card)| {
        let text = kinlog_core::text::encode("kincard", &cbor::encode(&card));
        json!({"name": name, "text": text, "chain": is_valid.then(|| chain_of(&card))})
    };
    cases.map(case).into()
}
