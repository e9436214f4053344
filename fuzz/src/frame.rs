//! Sync frames. An input is a byte that picks the peer, and then pieces that each start with what
//! that peer does.

use std::time::Duration;

use kinlog::seams::Pipe;
use kinlog_core::addresses::AddressRecord;
use kinlog_core::entry::Verifier;
use kinlog_core::invitation::TokenRefusal;
use kinlog_core::messages::Horizon;
use kinlog_core::retention::{DAY, Retention};
use kinlog_core::sync::frame::{
    Announce, EntryHash, Expand, Fingerprint, Greeting, LogWant, Message, Packer, Part, Range,
    Scope, Served, Summary, Want,
};
use kinlog_core::sync::{CloseReason, Decision, Incoming, RecoveryProof, VERSION};
use kinlog_core::{Access, Card, Entry, GroupId, HeldLog, Receipt, cbor};
use kinlog_store::MemoryDisk;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::time::sleep;

use crate::Target;
use crate::draft::{Aliases, PIECE, pieces, tagged};
use crate::fixture::{
    ACCOUNT, FOUNDER, IDENTITIES, ME, MEMBER, PREPARED, Peer, STRANGER, Trimmed, history_sequels,
    id, other_group, request, secret, sequels, stranger_card,
};
use crate::machine::{PREPARED_LOG, boot, close_and_check, on_virtual_clock};

/// Feeds frames through a running node's link, its `SyncState` and its engine.
pub const TARGET: Target =
    Target { name: "frame", goal: "the node acknowledged a second frame", run, seeds };

/// Sends a message under the next number.
const SAY: u8 = 0;
/// Signs a draft, and keeps it for the next batch or offer.
const PACK: u8 = 1;
/// Sends what was kept, for the group that is named or else the prepared one.
const BATCH: u8 = 2;
const OFFER: u8 = 3;
/// Sends a frame as it is, behind its length.
const FRAME: u8 = 4;
/// Sends bytes as they are.
const BYTES: u8 = 5;
/// Lets up to 15 s pass.
const WAIT: u8 = 6;

/// The buffer must hold everything that the node sends, since that is read only at the end.
const BUFFER_BYTES: usize = 64 << 20;

fn run(input: &[u8]) -> bool {
    let Some((&who, acts)) = input.split_first() else { return false };
    let _ = Incoming::decode(acts, &Verifier::default());
    let disk = MemoryDisk::holding(PREPARED_LOG.to_vec());
    on_virtual_clock(async {
        let (mut stream, far) = duplex(BUFFER_BYTES);
        let (reader, writer) = split(far);
        let peer = id(usize::from(who) % IDENTITIES.len());
        let pipe = Pipe::new(peer, reader, writer);
        let node = boot(&disk, Some(pipe)).await.expect("the prepared log is sound");
        speak(&mut stream, acts).await;
        close_and_check(node, &disk).await;
        let _ = stream.shutdown().await;
        let mut heard = Vec::new();
        let _ = stream.read_to_end(&mut heard).await;
        acknowledged(&heard) > 1
    })
}

async fn speak(stream: &mut DuplexStream, acts: &[u8]) {
    let mut names = Aliases::new();
    let mut packer = Packer::default();
    let mut number = 0_u64;
    let mut numbered = |message: &[u8]| {
        number += 1;
        framed(&[&[0x82], &cbor::encode(&number)[..], message].concat())
    };
    for (&act, rest) in pieces(acts).filter_map(<[u8]>::split_first) {
        let mut pause = Duration::from_millis(1);
        let bytes = match act % 7 {
            SAY => numbered(&names.expand(rest)),
            PACK => {
                packer.push(&names.sign(rest));
                continue;
            }
            act @ (BATCH | OFFER) => {
                let named = names.expand(rest).try_into().map(GroupId::from_bytes);
                let wrap = if act == BATCH { Message::Batch } else { Message::Offer };
                let packed = std::mem::take(&mut packer).bytes.into();
                numbered(&cbor::encode(&wrap(named.unwrap_or(PREPARED.group.id()), packed)))
            }
            FRAME => framed(&names.expand(rest)),
            BYTES => rest.to_vec(),
            _ => {
                pause = Duration::from_millis(60) * rest.first().map_or(1, |&n| n.into());
                Vec::new()
            }
        };
        if stream.write_all(&bytes).await.is_err() {
            return;
        }
        sleep(pause).await;
    }
}

/// The number of the last frame that the node has acknowledged. Panics if a frame from the node
/// does not decode.
fn acknowledged(mut heard: &[u8]) -> u64 {
    let mut highest = 0;
    while let Some((length, rest)) = heard.split_first_chunk() {
        let frame;
        (frame, heard) = rest.split_at(u32::from_be_bytes(*length) as usize);
        match cbor::decode::<(u64, Message)>(frame, usize::MAX) {
            Ok((_, Message::Ack(number) | Message::Heartbeat(number, _))) => highest = number,
            Ok(_) => {}
            Err(_) => assert!(frame.starts_with(b"kinlog sync"), "the node sent a bad frame"),
        }
    }
    highest
}

fn framed(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let greeting =
        Greeting { versions: (VERSION, VERSION), instance: 1, nonce: 1, low_power: false }.encode();
    let talks = sequels().into_iter().map(|entries| serving(&entries));
    let talks = talks.chain(history_sequels().into_iter().map(|entries| trimming(&entries)));
    let talks = talks.chain([asking(), offering(), summarising()]).map(|acts| (FOUNDER, acts));
    let talks = talks.chain((MEMBER..IDENTITIES.len()).map(|who| (who, asking())));
    let talks =
        talks.chain([None, Some(stranger_card())].map(|card| (STRANGER, petitioning(card))));
    let seed = |(who, acts): (usize, Vec<Vec<u8>>)| {
        tagged(who as u8, &[vec![tagged(FRAME, &greeting)], acts].concat().join(PIECE))
    };
    talks.map(seed).collect()
}

fn say(names: &Aliases, message: Message) -> Vec<u8> {
    tagged(SAY, &names.contract(&cbor::encode(&message)))
}

fn announce(log: &[Entry]) -> Message {
    let group = Peer::holding(FOUNDER, log).group;
    let tips = group.tips(&Access::Everything);
    Message::Announce(Announce {
        group: group.id(),
        welcome: true,
        fresh: true,
        membership: Some(tips.membership),
        messages: tips.messages.iter().map(|log| (log.author, vec![log.tip])).collect(),
    })
}

fn pack(names: &mut Aliases, entries: &[Entry]) -> Vec<Vec<u8>> {
    names.drafts(entries).iter().map(|draft| tagged(PACK, draft)).collect()
}

/// A peer that announces new entries, and serves them when it is asked.
fn serving(entries: &[Entry]) -> Vec<Vec<u8>> {
    let mut names = Aliases::new();
    let group = PREPARED.group.id();
    let mut acts = pack(&mut names, entries);
    acts.extend([
        say(&names, announce(&[&PREPARED.log, entries].concat())),
        say(&names, Message::Mark(1)),
        vec![BATCH],
        say(&names, Message::MembershipServed(group, Served::All)),
        say(&names, Message::Served(group, Served::All)),
        say(&names, Message::Reached(1)),
        say(&names, Message::Ack(3)),
    ]);
    acts
}

/// A peer that keeps less, hands over stubs and gaps, and then asks for them.
fn trimming(entries: &Trimmed) -> Vec<Vec<u8>> {
    let (mut names, group) = (Aliases::new(), PREPARED.group.id());
    let mut acts = Vec::from_iter(names.trimmed_drafts(entries).iter().map(|it| tagged(PACK, it)));
    let horizon = Horizon { keep: Some(Retention(DAY)), lacking: vec![(id(FOUNDER), 2)] };
    let targets =
        entries.iter().filter(|(it, _)| it.is_message()).map(|(it, _)| it.tip()).collect();
    let messages = vec![LogWant { author: id(FOUNDER), targets, known: vec![] }];
    acts.extend([
        say(&names, announce(&PREPARED.log)),
        say(&names, Message::Horizon(group, horizon, 1_893_456_000_000)),
        say(&names, Message::Mark(1)),
        vec![BATCH],
        say(&names, Message::Want(Want { group, guess: false, membership: None, messages })),
        say(&names, Message::Horizon(group, Horizon::default(), u64::MAX)),
        vec![WAIT, 50],
    ]);
    acts
}

/// A peer that asks for everything, and then says each of the other things once.
fn asking() -> Vec<Vec<u8>> {
    let names = Aliases::new();
    let group = PREPARED.group.id();
    let logs = PREPARED.group.tips(&Access::Everything).messages.into_iter();
    let logs =
        logs.map(|log| LogWant { author: log.author, targets: vec![log.tip], known: vec![] });
    let messages = [
        announce(&PREPARED.log[..3]),
        Message::Mark(1),
        Message::Want(Want { group, guess: true, membership: Some(vec![]), messages: vec![] }),
        Message::Want(Want { group, guess: false, membership: None, messages: logs.collect() }),
        Message::Presence(group, vec![(id(MEMBER), 1)]),
        Message::Refresh(group),
        Message::TurnedAway(group, "no".into()),
        Message::Redeem(group, secret()),
        Message::Redeemed(group, Some(TokenRefusal::Spent)),
        Message::Full(group),
    ];
    let mut acts = Vec::from(messages.map(|message| say(&names, message)));
    let goodbye = cbor::encode(&(11, Message::Goodbye(CloseReason::Finished)));
    acts.extend([vec![WAIT, 50], tagged(BYTES, &framed(&goodbye))]);
    acts
}

/// A peer that says each of the things that only version 2 has.
fn summarising() -> Vec<Vec<u8>> {
    let names = Aliases::new();
    let group = PREPARED.group.id();
    let mut messages = vec![announce(&PREPARED.log)];
    for scope in [Scope::Memberships, Scope::Messages, Scope::Logs(group)] {
        let (range, parts) = (Range::ALL, [Some(Fingerprint([7; 16])); 16]);
        messages.extend([
            Message::Summary(Box::new(Summary { scope, range, parts })),
            Message::Expand(Expand { scope, range, differing: 0x00ff, empty: 0xff00 }),
            Message::Expanded(scope),
        ]);
    }
    let (whole, entry) = (PREPARED.log[1].bytes(), EntryHash([1; 32]));
    for (at, bytes) in whole.chunks(100).enumerate() {
        let (length, offset) = (whole.len() as u32, 100 * at as u32);
        let bytes = bytes.to_vec().into();
        messages.push(Message::Part(Part { group, entry, length, offset, bytes }));
    }
    let mut records = Packer::default();
    let in_2030 = 1_893_456_000_000 + 86_400_000;
    records.push(&cbor::encode(&AddressRecord::sign(
        &IDENTITIES[MEMBER],
        in_2030,
        vec!["a:1".into()],
    )));
    let held = HeldLog::new(id(ME), vec![PREPARED.log[1].tip()], &Horizon::default());
    messages.extend([
        Message::Resume(entry, 100),
        Message::Addresses(group, records.bytes.into()),
        Message::Receipts(group, vec![Receipt::sign(&IDENTITIES[MEMBER], group, id(ME), held)]),
        Message::ReceiptsDropped(group),
        Message::Mark(1),
        Message::Heartbeat(1, 28),
    ]);
    messages.into_iter().map(|message| say(&names, message)).collect()
}

/// A stranger that asks to be let in, in each way that there is, and answers what it was not asked.
fn petitioning(card: Option<Card>) -> Vec<Vec<u8>> {
    let group = PREPARED.group.id();
    let messages = [
        Message::Mark(1),
        Message::Recover(RecoveryProof::sign(&IDENTITIES[ACCOUNT], id(STRANGER), id(ME))),
        Message::Want(Want { group, guess: true, membership: Some(vec![]), messages: vec![] }),
        Message::Join(request(card).into()),
        Message::Link(group, secret(), Card::consent(&IDENTITIES[STRANGER], id(ACCOUNT))),
        Message::Decided(group, Decision::Refused(TokenRefusal::Unavailable)),
        Message::Recoverable(vec![group]),
    ];
    messages.map(|message| say(&Aliases::new(), message)).into()
}

/// A peer that offers another group, and then sends it.
fn offering() -> Vec<Vec<u8>> {
    let mut names = Aliases::new();
    let entries = other_group();
    let mut acts = pack(&mut names, &entries[..2]);
    let group = names.contract(entries[0].id().as_bytes());
    acts.extend([say(&names, Message::Mark(1)), tagged(OFFER, &group)]);
    acts.extend(pack(&mut names, &entries));
    acts.extend([say(&names, announce(&entries)), tagged(BATCH, &group)]);
    acts
}
