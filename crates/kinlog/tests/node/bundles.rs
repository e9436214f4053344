//! Sync by file: what goes into a bundle, and what is taken from one.

use std::io::{self, Cursor, Read, Seek, SeekFrom};

use kinlog::{BundleError, Error, ExportOptions, Group, Inventory, Refusal, Role};

use crate::machine::Machine;
use crate::support::*;

async fn bundle_for(group: &Group, who: u32) -> Result<Vec<u8>, Error> {
    Ok(group.export(Vec::new(), ExportOptions::new().for_peer(id(who))).await?.0)
}

/// Carol is excluded between two messages, and then Dave is added.
async fn history() -> Group {
    let (_, _, group) = alices_club().await;
    group.publish("before").await.unwrap();
    group.exclude([id(CAROL)]).await.unwrap();
    group.publish("after").await.unwrap();
    group.add([id(DAVE)]).await.unwrap();
    group
}

/// A bundle with more entries than are made durable at a time.
async fn long_bundle() -> Vec<u8> {
    let (_, _, group) = alices_club().await;
    for _ in 0..2100 {
        group.publish("word").await.unwrap();
    }
    bundle(&group).await
}

#[tokio::test]
async fn a_member_is_served_everything_and_takes_it_once() {
    let alices = history().await;
    let bob = Machine::new(BOB).open().await;
    let bundle = bundle_for(&alices, BOB).await.unwrap();
    let entries = kinds(&alices).await;
    let first = import(&bob, &bundle).await.unwrap();
    assert_eq!((first.group, first.exporter), (alices.id(), id(ALICE)));
    assert_eq!((first.taken, first.known, first.turned_away), (entries.len() as u64, 0, 0));
    let second = import(&bob, &bundle).await.unwrap();
    assert_eq!((second.taken, second.known, second.turned_away), (0, first.taken, 0));

    let bobs = only_group(&bob).await;
    assert_eq!(texts(&bobs).await, ["before", "after"]);
    assert_eq!(bobs.status().await.unwrap().digest, alices.status().await.unwrap().digest);
}

#[tokio::test]
async fn the_excluded_is_served_only_the_news_and_a_stranger_nothing() {
    let alices = history().await;
    let carol = Machine::new(CAROL).open().await;
    import(&carol, &bundle_for(&alices, CAROL).await.unwrap()).await.unwrap();
    let carols = only_group(&carol).await;
    assert_eq!(carols.status().await.unwrap().role, Some(Role::Former));
    assert_eq!(kinds(&carols).await.last().unwrap(), "exclude-member");
    assert!(matches!(carols.publish("hi").await, Err(Error::Refused(Refusal::NotMember))));

    assert!(matches!(bundle_for(&alices, 99).await, Err(Error::Stranger(who)) if who == id(99)));
}

#[tokio::test]
async fn the_excluded_cannot_read_on_even_with_every_entry() {
    let carols = joined(&history().await, CAROL).await;
    let page = carols.messages().next_page().await.unwrap().unwrap();
    assert_eq!(page.unreadable.len(), 1);
    assert_eq!(texts(&carols).await, ["before"]);
}

#[tokio::test]
async fn what_the_excluded_writes_late_is_turned_away() {
    let (_, alice, alices) = alices_club().await;
    let carols = joined(&alices, CAROL).await;
    alices.exclude([id(CAROL)]).await.unwrap();
    carols.publish("still here").await.unwrap();
    let imported = import(&alice, &bundle(&carols).await).await.unwrap();
    assert_eq!((imported.taken, imported.turned_away, imported.past_missing), (0, 1, false));
    assert!(texts(&alices).await.is_empty());
}

#[tokio::test]
async fn nothing_is_taken_from_a_bundle_that_is_cut_flipped_or_extended() {
    let whole = bundle(&history().await).await;
    let machine = Machine::new(BOB);
    let bob = machine.open().await;
    let log = machine.state().log.clone();

    let cut = (0..whole.len()).map(|len| whole[..len].to_vec());
    let flipped = (0..whole.len()).map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << (at % 8);
        bytes
    });
    for (case, damaged) in cut.chain(flipped).chain([[&whole[..], &[0]].concat()]).enumerate() {
        let result = import(&bob, &damaged).await;
        // A bundle starts with 14 magic bytes, and then its version in two.
        let magic_intact = damaged.get(..14) == whole.get(..14);
        let version = damaged.get(14..16).map(|bytes| u16::from_be_bytes([bytes[0], bytes[1]]));
        let Err(Error::Bundle(error)) = result else { panic!("case {case}: {result:?}") };
        match version {
            _ if !magic_intact => assert_eq!(error, BundleError::NotABundle, "case {case}"),
            Some(newer @ 2..) => assert_eq!(error, BundleError::NewerFormat(newer), "case {case}"),
            _ => assert!(matches!(error, BundleError::Damaged(_)), "case {case}: {error:?}"),
        }
    }
    assert!(bob.groups().await.unwrap().is_empty());
    assert_eq!(machine.state().log, log);
    assert!(import(&bob, &whole).await.unwrap().taken > 0);
}

#[tokio::test]
async fn damage_at_the_end_of_a_long_bundle_keeps_out_its_start() {
    let mut bytes = long_bundle().await;
    let bob = Machine::new(BOB).open().await;
    let at = bytes.len() - 100;
    bytes[at] ^= 1;
    assert!(matches!(import(&bob, &bytes).await, Err(Error::Bundle(BundleError::Damaged(_)))));
    assert!(bob.groups().await.unwrap().is_empty());

    bytes[at] ^= 1;
    import(&bob, &bytes).await.unwrap();
    assert_eq!(texts(&only_group(&bob).await).await.len(), 2100);
}

#[tokio::test]
async fn a_bundle_that_is_swapped_after_its_check_is_refused() {
    let (_, _, group) = alices_club().await;
    let first = Cursor::new(bundle(&group).await);
    group.publish("not in the bundle that was checked").await.unwrap();
    let swapped = SwappedFile { now: first, next: Some(bundle(&group).await) };

    let bob = Machine::new(BOB).open().await;
    assert!(matches!(bob.import(swapped).await, Err(Error::Bundle(BundleError::Changed))));
    assert!(bob.groups().await.unwrap().is_empty());
}

/// A file that is replaced when its reader goes back to the start.
struct SwappedFile {
    now: Cursor<Vec<u8>>,
    next: Option<Vec<u8>>,
}

impl Read for SwappedFile {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.now.read(buf)
    }
}

impl Seek for SwappedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        if let Some(next) = self.next.take_if(|_| to == SeekFrom::Start(0)) {
            self.now = Cursor::new(next);
        }
        self.now.seek(to)
    }
}

async fn bundle_since(group: &Group, earlier: &[u8]) -> Result<(Vec<u8>, u64), Error> {
    let options = ExportOptions::new().since(Inventory::read(earlier)?);
    group.export(Vec::new(), options).await.map(|(bundle, exported)| (bundle, exported.entries))
}

#[tokio::test]
async fn a_bundle_since_another_has_exactly_what_that_exporter_lacked() {
    let (_, alice, alices) = alices_club().await;
    let bob = Machine::new(BOB).open().await;
    alices.publish("one").await.unwrap();
    let bobs = hand(&alices, &bob).await;
    bobs.publish("two").await.unwrap();
    let from_bob = bundle(&bobs).await;
    alices.rotate().await.unwrap();
    alices.publish("three").await.unwrap();
    import(&alice, &from_bob).await.unwrap();

    let (answer, entries) = bundle_since(&alices, &from_bob).await.unwrap();
    let imported = import(&bob, &answer).await.unwrap();
    assert_eq!((entries, imported.taken, imported.known), (3, 3, 0));
    assert_eq!(texts(&bobs).await, texts(&alices).await);
    assert_eq!(bundle_since(&alices, &answer).await.unwrap().1, 0);

    let cut_short = bundle_since(&alices, &answer[..answer.len() - 1]).await;
    assert!(matches!(cut_short, Err(Error::Bundle(BundleError::Damaged(_)))));
    assert!(matches!(
        bundle_since(&club(&alice).await, &answer).await,
        Err(Error::InvalidArgument(_))
    ));
}

#[tokio::test]
async fn a_bundle_since_another_leaves_out_no_branch_of_a_forked_log() {
    let (machine, _, group) = alices_club().await;
    let twin = group_at(&machine, machine.durable()).await;
    twin.publish("on the twin").await.unwrap();
    for text in ["one", "two"] {
        group.publish(text).await.unwrap();
    }
    assert_eq!(bundle_since(&twin, &bundle(&group).await).await.unwrap().1, 1);
}
