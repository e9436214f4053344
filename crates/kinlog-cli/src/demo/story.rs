//! What happens in the demo, and what must be true after each step.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::reporter::Reporter;
use super::sandbox::{Running, Sandbox};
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
const CLAIM_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);

/// Someone whose `kinlog watch` is running.
struct Watcher {
    id: String,
    address: String,
    process: Running,
}

/// The members other than the admin.
struct Members {
    bob: Watcher,
    carol: Watcher,
    dave: Watcher,
}

pub(super) async fn run(sandbox: &mut Sandbox, reporter: &mut Reporter<'_>) -> Outcome {
    reporter
        .say("Four people, four temporary folders, and real kinlog processes on loopback.")
        .await?;
    let (alice, mut members) = a_group_forms(sandbox, reporter).await?;
    the_admin_dies(alice, &mut members, sandbox, reporter).await?;
    the_members_finish(&members, sandbox, reporter).await?;
    let alice = the_rest_read_on(&members, sandbox, reporter).await?;
    the_excluded_is_told(&members, sandbox, reporter).await?;
    the_excluded_cannot_read(sandbox, reporter).await?;
    for watcher in [members.dave, members.carol, alice, members.bob] {
        sandbox.stop(watcher.process).await?;
    }
    reporter.say("").await
}

async fn a_group_forms(
    sandbox: &mut Sandbox,
    reporter: &mut Reporter<'_>,
) -> Outcome<(Watcher, Members)> {
    reporter
        .heading("1. Alice creates a book club, invites Bob, Carol and Dave, and greets them.")
        .await?;
    let alice = watch(sandbox, ALICE, &["--no-recovery"]).await?;
    sandbox.run(ALICE, &["create", CLUB]).await?;
    for person in [BOB, CAROL, DAVE] {
        let token = string(&sandbox.ask(ALICE, &["invite", CLUB]).await?["token"]);
        sandbox.run(person, &["join", &token]).await?;
    }
    let bob = watch(sandbox, BOB, &TIMEOUTS).await?;
    let through_bob = [&TIMEOUTS[..], &["--peer", &bob.address]].concat();
    let carol = watch(sandbox, CAROL, &through_bob).await?;
    let dave = watch(sandbox, DAVE, &through_bob).await?;
    reporter.comment("Each joins with a token, and leaves `kinlog watch` running.").await?;

    let connected = eventually(async || {
        let status = sandbox.ask(BOB, &["status", CLUB]).await?;
        Ok([&alice, &carol, &dave].iter().all(|who| peer(&status, who)["state"] == "connected"))
    });
    reporter.claim(connected.await?, "Bob is connected to the other three.").await?;
    sandbox.run(ALICE, &["publish", CLUB, BEFORE]).await?;
    let all_read = all_read(sandbox, &[BOB, CAROL, DAVE], &[BEFORE]).await?;
    reporter.claim(all_read, &format!("Bob, Carol and Dave read \"{BEFORE}\"")).await?;
    Ok((alice, Members { bob, carol, dave }))
}

async fn the_admin_dies(
    alice: Watcher,
    members: &mut Members,
    sandbox: &mut Sandbox,
    reporter: &mut Reporter<'_>,
) -> Outcome {
    reporter
        .heading("2. Alice, the only admin, excludes Dave, and her node is killed halfway.")
        .await?;
    reporter
        .comment("A real exclusion is too quick to interrupt, so the demo pauses it halfway:")
        .await?;
    reporter.comment("she runs `exclude --defer`, on a `watch --no-recovery`.").await?;
    sandbox.run(ALICE, &["exclude", CLUB, &members.dave.id, "--defer"]).await?;
    let seen = members.bob.process.logs("dangling exclusion seen").await?;
    let pid = alice.process.pid;
    let killed = sandbox.kill(alice.process).await?;
    reporter.claim(seen.contains(&members.dave.id), "The exclusion reaches Bob.").await?;
    reporter.claim(killed, &format!("Her node, process {pid}, dies of SIGKILL.")).await?;
    let log = after_the_exclusion(sandbox, ALICE).await?;
    let unfinished = log.is_some_and(|log| log.iter().all(|entry| entry["author"] != *alice.id));
    reporter.claim(unfinished, "She wrote nothing after it: she made no key that Dave lacks.").await
}

async fn the_members_finish(
    members: &Members,
    sandbox: &mut Sandbox,
    reporter: &mut Reporter<'_>,
) -> Outcome {
    reporter.heading("3. Nobody types anything. The members' watchers finish the job.").await?;
    reporter.comment("Each waits a random 1 to 2 s, in case someone else is at work.").await?;
    let settled = agree(sandbox, &[BOB, CAROL]).await?;
    reporter.claim(settled, "Bob and Carol see the group settled, with three members.").await?;

    let log = after_the_exclusion(sandbox, BOB).await?.unwrap_or_default();
    let wrote = |who: &Watcher| {
        let by = |kind: &str| log.iter().any(|e| e["kind"] == kind && e["author"] == *who.id);
        by("epoch-init") && by("re-add")
    };
    let (person, name) = if wrote(&members.bob) { (BOB, "Bob") } else { (CAROL, "Carol") };
    let is_plain = sandbox.ask(person, &["status", CLUB]).await?["role"] == "member";
    let words = format!("{name}, a plain member, made a new key and handed it out.");
    reporter.claim(is_plain && (wrote(&members.bob) || wrote(&members.carol)), &words).await?;
    let mut listed = log.iter().filter_map(|entry| entry["listed"].as_array()).flatten();
    reporter.claim(listed.all(|id| *id != *members.dave.id), "Dave is not given the new key.").await
}

async fn the_rest_read_on(
    members: &Members,
    sandbox: &mut Sandbox,
    reporter: &mut Reporter<'_>,
) -> Outcome<Watcher> {
    reporter
        .heading("4. Bob publishes. Carol hears from him, and so does Alice, once back.")
        .await?;
    sandbox.run(BOB, &["publish", CLUB, AFTER]).await?;
    let alice = watch(sandbox, ALICE, &["--peer", &members.bob.address]).await?;
    let all_read = all_read(sandbox, &[ALICE, BOB, CAROL], &[BEFORE, AFTER]).await?;
    reporter.claim(all_read, &format!("Alice, Bob and Carol read \"{AFTER}\"")).await?;
    let agree = agree(sandbox, &[ALICE, BOB, CAROL]).await?;
    reporter.claim(agree, "They agree on the members and on the key.").await?;
    Ok(alice)
}

async fn the_excluded_is_told(
    members: &Members,
    sandbox: &mut Sandbox,
    reporter: &mut Reporter<'_>,
) -> Outcome {
    reporter.heading("5. Dave's node has been running all along.").await?;
    let mut bob = Value::Null;
    let told = eventually(async || {
        let status = sandbox.ask(DAVE, &["status", CLUB]).await?;
        bob = peer(&status, &members.bob).clone();
        Ok(status["member"] == false && bob["state"] == "refused" && bob["failure"].is_null())
    });
    reporter.claim(told.await?, "It is still linked to Bob's, and is told that he is out.").await?;
    reporter
        .comment(&format!("His `status` says of Bob's node: {}.", string(&bob["refused"])))
        .await?;
    sandbox.run(DAVE, &["sync", &members.bob.address]).await?;
    let log = sandbox.run(DAVE, &["log", CLUB]).await?.objects;
    let nothing_more = log.iter().all(|entry| entry["author"] == log[0]["author"]);
    let words = "Even when he asks, he gets neither the new key's entries nor the message.";
    reporter.claim(nothing_more, words).await?;
    let refused =
        sandbox.attempt(DAVE, &["publish", CLUB, "Hello?"]).await?.status.code() == Some(1);
    reporter.claim(refused, "He cannot publish.").await
}

async fn the_excluded_cannot_read(sandbox: &mut Sandbox, reporter: &mut Reporter<'_>) -> Outcome {
    reporter.heading("6. Dave is handed a bundle with every entry that Bob holds.").await?;
    let every = entry_ids(sandbox, BOB).await?;
    sandbox.run(BOB, &["export", CLUB, "club.bundle"]).await?;
    sandbox.run(DAVE, &["import", "club.bundle"]).await?;
    let held = entry_ids(sandbox, DAVE).await?;
    let holds_all = every.iter().all(|id| held.contains(id));
    reporter.claim(holds_all, "Dave holds them all, the new message included.").await?;
    let read = sandbox.run(DAVE, &["read", CLUB]).await?;
    let shut_out = texts(&read.objects) == [BEFORE] && read.stderr.contains("cannot be read");
    reporter.claim(shut_out, "He reads the old greeting, and cannot read the new message.").await?;
    reporter.comment(&format!("His kinlog says: {}", read.stderr.trim())).await
}

/// Starts a person's node on a free port, and waits until it is ready.
async fn watch(sandbox: &mut Sandbox, person: &str, flags: &[&str]) -> Outcome<Watcher> {
    let mut process = sandbox.start(person, &[&["watch", "--listen", LOOPBACK], flags].concat())?;
    let ready = process.next_object().await?;
    Ok(Watcher { id: string(&ready["id"]), address: string(&ready["address"]), process })
}

/// Polls a condition, and returns whether it came true before the timeout.
async fn eventually(mut holds: impl AsyncFnMut() -> Outcome<bool>) -> Outcome<bool> {
    let deadline = Instant::now() + CLAIM_TIMEOUT;
    while Instant::now() < deadline {
        if holds().await? {
            return Ok(true);
        }
        sleep(POLL).await;
    }
    Ok(false)
}

async fn all_read(sandbox: &mut Sandbox, people: &[&str], expected: &[&str]) -> Outcome<bool> {
    for person in people {
        let reads =
            async || Ok(texts(&sandbox.run(person, &["read", CLUB]).await?.objects) == expected);
        if !eventually(reads).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether these people eventually all see the same settled group of three.
async fn agree(sandbox: &mut Sandbox, people: &[&str]) -> Outcome<bool> {
    eventually(async || {
        let mut all = Vec::new();
        for person in people {
            all.push(sandbox.ask(person, &["status", CLUB]).await?);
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
async fn after_the_exclusion(sandbox: &mut Sandbox, person: &str) -> Outcome<Option<Vec<Value>>> {
    let mut log = sandbox.run(person, &["log", CLUB]).await?.objects;
    log.retain(|entry| entry["messages"] == 0);
    let exclusion = log.iter().position(|entry| entry["kind"] == "exclude-member");
    Ok(exclusion.map(|at| log.split_off(at + 1)))
}

async fn entry_ids(sandbox: &mut Sandbox, person: &str) -> Outcome<Vec<String>> {
    let log = sandbox.run(person, &["log", CLUB]).await?.objects;
    Ok(log.iter().map(|entry| string(&entry["id"])).collect())
}

fn texts(messages: &[Value]) -> Vec<String> {
    messages.iter().map(|message| string(&message["text"])).collect()
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
