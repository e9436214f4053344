//! What happens in the demo, and what must be true after each step.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::narrator::Narrator;
use super::stage::{Running, Stage};
use crate::failure::Outcome;

const ALICE: &str = "alice";
const BOB: &str = "bob";
const CAROL: &str = "carol";
const DAVE: &str = "dave";
const CLUB: &str = "book club";
const BEFORE: &str = "Welcome, all four of us.";
const AFTER: &str = "We meet at my place from now on.";
const LOOPBACK: &str = "127.0.0.1:0";
const TIMEOUTS: [&str; 4] = ["--timeout-low", "1s", "--timeout-high", "2s"];

/// How long a claim that depends on the network has in which to come true.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);

/// Someone whose `kinlog watch` is running.
struct Watcher {
    id: String,
    address: String,
    process: Running,
}

/// Those who outlive the admin.
struct Cast {
    bob: Watcher,
    carol: Watcher,
    dave: Watcher,
}

pub(super) async fn tell(stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome {
    voice
        .say("Four people, four temporary folders, and real kinlog processes on loopback.")
        .await?;
    let (alice, mut cast) = a_group_forms(stage, voice).await?;
    the_admin_dies(alice, &mut cast, stage, voice).await?;
    the_members_finish(&cast, stage, voice).await?;
    let alice = the_rest_read_on(&cast, stage, voice).await?;
    the_excluded_is_told(&cast, stage, voice).await?;
    the_excluded_cannot_read(stage, voice).await?;
    for watcher in [cast.dave, cast.carol, alice, cast.bob] {
        stage.stop(watcher.process).await?;
    }
    voice.say("").await
}

async fn a_group_forms(stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome<(Watcher, Cast)> {
    voice
        .scene("1. Alice founds a book club, invites Bob, Carol and Dave, and greets them.")
        .await?;
    let alice = watch(stage, ALICE, &["--no-recovery"]).await?;
    stage.run(ALICE, &["create", CLUB]).await?;
    for person in [BOB, CAROL, DAVE] {
        let token = word(&stage.ask(ALICE, &["invite", CLUB]).await?["token"]);
        stage.run(person, &["join", &token]).await?;
    }
    let bob = watch(stage, BOB, &TIMEOUTS).await?;
    let through_bob = [&TIMEOUTS[..], &["--peer", &bob.address]].concat();
    let carol = watch(stage, CAROL, &through_bob).await?;
    let dave = watch(stage, DAVE, &through_bob).await?;
    voice.aside("Each joins with a token, and leaves `kinlog watch` running.").await?;

    let connected = soon(async || {
        let status = stage.ask(BOB, &["status", CLUB]).await?;
        Ok([&alice, &carol, &dave].iter().all(|who| peer(&status, who)["state"] == "connected"))
    });
    voice.claim(connected.await?, "Bob is connected to the other three.").await?;
    stage.run(ALICE, &["publish", CLUB, BEFORE]).await?;
    let all_read = all_read(stage, &[BOB, CAROL, DAVE], &[BEFORE]).await?;
    voice.claim(all_read, &format!("Bob, Carol and Dave read \"{BEFORE}\"")).await?;
    Ok((alice, Cast { bob, carol, dave }))
}

async fn the_admin_dies(
    alice: Watcher,
    cast: &mut Cast,
    stage: &mut Stage,
    voice: &mut Narrator<'_>,
) -> Outcome {
    voice.scene("2. Alice, the only admin, excludes Dave, and her node is killed halfway.").await?;
    voice.aside("The real gap is too short to aim a signal at, so the demo holds it open:").await?;
    voice.aside("she runs `exclude --defer`, on a `watch --no-recovery`.").await?;
    stage.run(ALICE, &["exclude", CLUB, &cast.dave.id, "--defer"]).await?;
    let seen = cast.bob.process.logs("dangling exclusion seen").await?;
    let pid = alice.process.pid;
    let killed = stage.kill(alice.process).await?;
    voice.claim(seen.contains(&cast.dave.id), "The `exclude-member` reaches Bob.").await?;
    voice.claim(killed, &format!("Her node, process {pid}, dies of SIGKILL.")).await?;
    let log = after_the_exclusion(stage, ALICE).await?;
    let dangles = log.is_some_and(|log| log.iter().all(|entry| entry["author"] != *alice.id));
    voice.claim(dangles, "She wrote nothing after it: she made no key that Dave lacks.").await
}

async fn the_members_finish(cast: &Cast, stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome {
    voice.scene("3. Nobody types anything. The members' watchers finish the job.").await?;
    voice.aside("Each waits a random 1 to 2 s, in case someone else is at work.").await?;
    let settled = agree(stage, &[BOB, CAROL]).await?;
    voice.claim(settled, "Bob and Carol see the group settled, with three members.").await?;

    let log = after_the_exclusion(stage, BOB).await?.unwrap_or_default();
    let wrote = |who: &Watcher| {
        let by = |kind: &str| log.iter().any(|e| e["kind"] == kind && e["author"] == *who.id);
        by("epoch-init") && by("re-add")
    };
    let (person, name) = if wrote(&cast.bob) { (BOB, "Bob") } else { (CAROL, "Carol") };
    let is_plain = stage.ask(person, &["status", CLUB]).await?["role"] == "member";
    let words = format!("{name}, a plain member, signed the `epoch-init` and the `re-add`.");
    voice.claim(is_plain && (wrote(&cast.bob) || wrote(&cast.carol)), &words).await?;
    let mut listed = log.iter().filter_map(|entry| entry["listed"].as_array()).flatten();
    voice.claim(listed.all(|id| *id != *cast.dave.id), "The new key is not sealed for Dave.").await
}

async fn the_rest_read_on(
    cast: &Cast,
    stage: &mut Stage,
    voice: &mut Narrator<'_>,
) -> Outcome<Watcher> {
    voice.scene("4. Bob publishes. Carol hears from him, and so does Alice, once back.").await?;
    stage.run(BOB, &["publish", CLUB, AFTER]).await?;
    let alice = watch(stage, ALICE, &["--peer", &cast.bob.address]).await?;
    let all_read = all_read(stage, &[ALICE, BOB, CAROL], &[BEFORE, AFTER]).await?;
    voice.claim(all_read, &format!("Alice, Bob and Carol read \"{AFTER}\"")).await?;
    let agree = agree(stage, &[ALICE, BOB, CAROL]).await?;
    voice.claim(agree, "They agree on the roster and on the key.").await?;
    Ok(alice)
}

async fn the_excluded_is_told(cast: &Cast, stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome {
    voice.scene("5. Dave's node has been running all along.").await?;
    let mut bob = Value::Null;
    let told = soon(async || {
        let status = stage.ask(DAVE, &["status", CLUB]).await?;
        bob = peer(&status, &cast.bob).clone();
        Ok(status["member"] == false && bob["state"] == "refused" && bob["failure"].is_null())
    });
    voice.claim(told.await?, "It is still linked to Bob's, and is told that he is out.").await?;
    voice.aside(&format!("His `status` says of Bob's node: {}.", word(&bob["refused"]))).await?;
    stage.run(DAVE, &["sync", &cast.bob.address]).await?;
    let log = stage.run(DAVE, &["log", CLUB]).await?.objects;
    let nothing_more = log.iter().all(|entry| entry["author"] == log[0]["author"]);
    let words = "Even when he asks, he gets neither the new key's entries nor the message.";
    voice.claim(nothing_more, words).await?;
    let refused = stage.attempt(DAVE, &["publish", CLUB, "Hello?"]).await?.status.code() == Some(1);
    voice.claim(refused, "He cannot publish.").await
}

async fn the_excluded_cannot_read(stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome {
    voice.scene("6. Dave is handed a bundle with every entry that Bob holds.").await?;
    let every = entry_ids(stage, BOB).await?;
    stage.run(BOB, &["export", CLUB, "club.bundle"]).await?;
    stage.run(DAVE, &["import", "club.bundle"]).await?;
    let held = entry_ids(stage, DAVE).await?;
    let holds_all = every.iter().all(|id| held.contains(id));
    voice.claim(holds_all, "Dave holds them all, the new message included.").await?;
    let read = stage.run(DAVE, &["read", CLUB]).await?;
    let shut_out = texts(&read.objects) == [BEFORE] && read.notes.contains("cannot be read");
    voice.claim(shut_out, "He reads the old greeting, and cannot read the new message.").await?;
    voice.aside(&format!("His kinlog says: {}", read.notes.trim())).await
}

/// Starts a person's node on a free port, and waits until it is ready.
async fn watch(stage: &mut Stage, person: &str, flags: &[&str]) -> Outcome<Watcher> {
    let mut process = stage.start(person, &[&["watch", "--listen", LOOPBACK], flags].concat())?;
    let ready = process.next_object().await?;
    Ok(Watcher { id: word(&ready["id"]), address: word(&ready["address"]), process })
}

/// Whether something comes true in good time.
async fn soon(mut holds: impl AsyncFnMut() -> Outcome<bool>) -> Outcome<bool> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if holds().await? {
            return Ok(true);
        }
        sleep(POLL).await;
    }
    Ok(false)
}

async fn all_read(stage: &mut Stage, people: &[&str], expected: &[&str]) -> Outcome<bool> {
    for person in people {
        let reads =
            async || Ok(texts(&stage.run(person, &["read", CLUB]).await?.objects) == expected);
        if !soon(reads).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether some people come to see the same settled group of three.
async fn agree(stage: &mut Stage, people: &[&str]) -> Outcome<bool> {
    soon(async || {
        let mut all = Vec::new();
        for person in people {
            all.push(stage.ask(person, &["status", CLUB]).await?);
        }
        let settled = |status: &Value| status["settled"] == true && status["members"] == 3;
        Ok(all.iter().all(|status| settled(status) && status["digest"] == all[0]["digest"]))
    })
    .await
}

/// What a status says of one peer.
fn peer<'a>(status: &'a Value, who: &Watcher) -> &'a Value {
    let mut peers = status["peers"].as_array().into_iter().flatten();
    peers.find(|peer| peer["id"] == *who.id).unwrap_or(&Value::Null)
}

/// The membership entries that follow the exclusion in a person's log, if the exclusion is there.
async fn after_the_exclusion(stage: &mut Stage, person: &str) -> Outcome<Option<Vec<Value>>> {
    let mut log = stage.run(person, &["log", CLUB]).await?.objects;
    log.retain(|entry| entry["messages"] == 0);
    let exclusion = log.iter().position(|entry| entry["kind"] == "exclude-member");
    Ok(exclusion.map(|at| log.split_off(at + 1)))
}

async fn entry_ids(stage: &mut Stage, person: &str) -> Outcome<Vec<String>> {
    let log = stage.run(person, &["log", CLUB]).await?.objects;
    Ok(log.iter().map(|entry| word(&entry["id"])).collect())
}

fn texts(messages: &[Value]) -> Vec<String> {
    messages.iter().map(|message| word(&message["text"])).collect()
}

fn word(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
