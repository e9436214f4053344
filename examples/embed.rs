//! Three nodes in one process. Alice starts to exclude Carol and goes away; Bob's node finishes it.
//!
//! Run it with `cargo run --example embed`.

use std::error::Error;
use std::io::Cursor;
use std::time::Duration;

use kinlog::{ExcludeOptions, ExportOptions, Group, Node};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    // Each node owns a folder, and makes its identity there on first use.
    let dir = tempfile::tempdir()?;
    let alice = Node::builder(dir.path().join("alice")).watcher(false).open().await?;
    let carol = Node::open(dir.path().join("carol")).await?;
    // Each node has a watcher, which finishes interrupted changes. By default it first waits 5 to
    // 30 seconds, which is long for an example.
    let low = Duration::from_millis(100);
    let high = Duration::from_millis(500);
    let bob = Node::builder(dir.path().join("bob")).watcher_timeouts(low, high).open().await?;

    let club = alice.create_group("book club").await?;
    club.add([bob.id(), carol.id()]).await?;
    club.publish("hello, both").await?;

    // `club.exclude([carol.id()])` would do the whole job. Deferring leaves what a crash might:
    // Carol is out, and there is no new key yet.
    club.exclude_with([carol.id()], ExcludeOptions::new().defer(true)).await?;
    assert!(!club.status().await?.settled);
    let bobs_club = hand_over(&club, &bob).await?;
    alice.close().await;
    println!("Alice excluded Carol, and went away before making a new key.");

    // Bob is no admin, and calls nothing. His node's watcher does the rest.
    let watched = async {
        while !bobs_club.status().await?.settled {
            tokio::time::sleep(low).await;
        }
        Ok::<_, kinlog::Error>(())
    };
    tokio::time::timeout(Duration::from_secs(60), watched).await??;
    println!("Bob's watcher finished the exclusion.");
    bobs_club.publish("just us now").await?;

    let alice = Node::builder(dir.path().join("alice")).watcher(false).open().await?;
    let for_alice = read(&hand_over(&bobs_club, &alice).await?).await?;
    println!("Alice, back again, reads {for_alice:?}.");
    assert_eq!(for_alice, ["hello, both", "just us now"]);

    let for_carol = read(&hand_over(&bobs_club, &carol).await?).await?;
    println!("Carol, handed every entry, reads {for_carol:?}.");
    assert_eq!(for_carol, ["hello, both"]);
    Ok(())
}

/// Carries every entry of a group to another node, as a bundle. A file would do as well.
async fn hand_over(group: &Group, to: &Node) -> Result<Group> {
    let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await?;
    let imported = to.import(Cursor::new(bundle)).await?;
    Ok(to.group(imported.group).await?)
}

/// The messages that this node can read, oldest first.
async fn read(group: &Group) -> Result<Vec<String>> {
    let mut pages = group.messages();
    let mut texts = Vec::new();
    while let Some(page) = pages.next_page().await? {
        for message in page.messages {
            texts.push(String::from_utf8(message.body)?);
        }
    }
    Ok(texts)
}
