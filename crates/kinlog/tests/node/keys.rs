//! Keys for an application's own data, and where a node's own secret is kept.

use std::fs;

use kinlog::{Error, ExcludeOptions, Identity, Node, Refusal, Unreadable};

use crate::machine::Machine;
use crate::support::*;

#[tokio::test]
async fn members_share_a_key_for_each_label_and_the_excluded_gets_no_later_one() {
    let (machine, _, group) = alices_club().await;
    let bob = Machine::new(BOB).open().await;
    let carols = joined(&group, CAROL).await;
    let (first, key) = group.write_key("notes").await.unwrap();
    assert_eq!(carols.read_key(first, "notes").await.unwrap().expose(), key.expose());
    assert_ne!(carols.read_key(first, "files").await.unwrap().expose(), key.expose());
    assert_eq!(format!("{key:?}"), "Key(..)");

    // The exclusion is unfinished, so asking for a key must first finish it, durably.
    let bobs = hand(&group, &bob).await;
    group.exclude_with([id(CAROL)], ExcludeOptions::new().defer(true)).await.unwrap();
    let (second, later) = group.write_key("notes").await.unwrap();
    assert!(second != first && later.expose() != key.expose());
    let survivor = group_at(&machine, machine.durable()).await;
    assert_eq!(survivor.read_key(second, "notes").await.unwrap().expose(), later.expose());

    let why = |result| match result {
        Err(Error::NoKey { reason, .. }) => reason,
        other => panic!("expected no key, not {other:?}"),
    };
    assert_eq!(why(bobs.read_key(second, "notes").await), Unreadable::KeyPending);
    hand(&group, &bob).await;
    assert_eq!(bobs.read_key(second, "notes").await.unwrap().expose(), later.expose());
    let carols = joined(&group, CAROL).await;
    assert_eq!(why(carols.read_key(second, "notes").await), Unreadable::NotEntitled);
    assert!(matches!(carols.write_key("notes").await, Err(Error::Refused(Refusal::NotMember))));
}

#[tokio::test]
async fn an_identity_file_keeps_the_secret_out_of_the_folder() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path().join("node");
    let file = scratch.path().join("secret");
    let me = Node::builder(&dir).identity_file(&file).open().await.unwrap().id();
    assert!(!dir.join("identity").exists());
    assert!(
        matches!(Node::open(&dir).await, Err(Error::Identity(why)) if why.starts_with("the folder's `identity` file is missing"))
    );

    let text = fs::read_to_string(&file).unwrap();
    let utf_16 = format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [format!("\u{feff} '{}'\r\n", text.to_uppercase()).into_bytes(), utf_16] {
        fs::write(&file, saved).unwrap();
        assert_eq!(Node::builder(&dir).identity_file(&file).open().await.unwrap().id(), me);
    }
    let seed = *Identity::from_file(&file).unwrap().expose_seed();
    assert_eq!(
        Node::builder(&dir).identity(Identity::from_seed(seed)).open().await.unwrap().id(),
        me
    );

    // A mistyped path must not leave a second, useless secret behind.
    let typo = scratch.path().join("secert");
    assert!(matches!(
        Node::builder(&dir).identity_file(&typo).open().await,
        Err(Error::Identity(_))
    ));
    assert!(!typo.exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn folders_that_race_to_make_one_identity_file_share_what_it_holds() {
    let scratch = tempfile::tempdir().unwrap();
    for round in 0..5 {
        let path = |name: &str| scratch.path().join(format!("{round}{name}"));
        fs::write(path("key.new"), "another's").unwrap();
        let open = |dir| Node::builder(path(dir)).identity_file(path("key")).open();
        let nodes = tokio::try_join!(open("a"), open("b"), open("c")).unwrap();
        let kept = Identity::from_file(path("key")).unwrap().id();
        assert_eq!([nodes.0.id(), nodes.1.id(), nodes.2.id()], [kept; 3]);
        assert_eq!(fs::read(path("key.new")).unwrap(), b"another's");
    }
}
