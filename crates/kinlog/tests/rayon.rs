//! An application that calls the node from rayon's global pool. This is a binary of its own, because
//! that pool belongs to the whole process.

use std::io::Cursor;
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use kinlog::{EventKind, ExportOptions, Identity, Node};

/// Enough members and messages for the node to spread each kind of work over its threads.
const MANY: u8 = 100;
/// Only a deadlock takes this long. Without a limit, a failure would hang the test run.
const STUCK: Duration = Duration::from_secs(120);

#[test]
fn calls_return_while_every_thread_of_the_global_pool_is_blocked_in_one() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let handle = runtime.handle().clone();
    // A runtime that is dropped waits for its blocking work, which a deadlock would never end.
    std::mem::forget(runtime);
    let threads = rayon::current_num_threads();
    let together = Arc::new(Barrier::new(threads));
    let (done, results) = mpsc::channel();
    rayon::spawn_broadcast(move |_| {
        together.wait();
        let messages = handle.block_on(seal_verify_and_decrypt());
        together.wait();
        done.send(messages).unwrap();
    });
    for _ in 0..threads {
        assert_eq!(results.recv_timeout(STUCK), Ok(MANY));
    }
}

/// Returns how many messages the second of two nodes has read.
async fn seal_verify_and_decrypt() -> u8 {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let alice = Node::open(&dirs[0]).await.unwrap();
    let bob = Node::open(&dirs[1]).await.unwrap();
    let group = alice.create_group("club").await.unwrap();
    let others = (0..MANY).map(|seed| Identity::from_seed([seed; 32]).id());
    group.add(others.chain([bob.id()])).await.unwrap();
    for number in 0..MANY {
        group.publish([number]).await.unwrap();
    }
    let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await.unwrap();
    bob.import(Cursor::new(bundle)).await.unwrap();

    let mut events = bob.events("reader").await.unwrap();
    let mut messages = 0;
    while let Some(event) = events.next_ready().await.unwrap() {
        messages += u8::from(matches!(event.kind, EventKind::Message(_)));
    }
    alice.close().await;
    bob.close().await;
    messages
}
