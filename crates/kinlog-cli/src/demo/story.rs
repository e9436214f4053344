//! What happens in the demo, and what must be true after each step.

use serde_json::Value;

use super::stage::Stage;
use crate::console::Console;
use crate::failure::{Failure, Outcome};

const ALICE: &str = "alice";
const BOB: &str = "bob";
const CAROL: &str = "carol";
const DAVE: &str = "dave";
const CLUB: &str = "book club";
const BEFORE: &str = "Welcome, all four of us.";
const AFTER: &str = "We meet at my place from now on.";

/// Tells the story as it happens, and stops it at the first claim that is false.
pub(super) struct Narrator<'a> {
    console: &'a mut Console,
    claims: usize,
}

/// The ids that later scenes need.
struct Cast {
    group: String,
    bob: String,
    dave: String,
}

pub(super) async fn tell(stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome {
    voice.say("Four people, four temporary folders. Each step is a real kinlog process.").await?;
    let cast = a_group_forms(stage, voice).await?;
    the_admin_dies(&cast, stage, voice).await?;
    a_member_finishes(&cast, stage, voice).await?;
    the_rest_read_on(stage, voice).await?;
    the_excluded_cannot(stage, voice).await?;
    voice.say("").await
}

async fn a_group_forms(stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome<Cast> {
    voice.scene("1. Alice founds a book club, adds Bob, Carol and Dave, and greets them.").await?;
    let bob = word(&stage.ask(BOB, &["init"]).await?["id"]);
    let carol = word(&stage.ask(CAROL, &["init"]).await?["id"]);
    let dave = word(&stage.ask(DAVE, &["init"]).await?["id"]);
    let group = word(&stage.ask(ALICE, &["create", CLUB]).await?["group"]);
    stage.run(ALICE, &["add", CLUB, &bob, &carol, &dave]).await?;
    stage.run(ALICE, &["publish", CLUB, BEFORE]).await?;
    carry(stage, ALICE, &[BOB, CAROL, DAVE]).await?;
    let all_read = all_read(stage, &[BOB, CAROL, DAVE], &[BEFORE]).await?;
    voice.claim(all_read, &format!("Bob, Carol and Dave read \"{BEFORE}\"")).await?;
    Ok(Cast { group, bob, dave })
}

async fn the_admin_dies(cast: &Cast, stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome {
    voice.scene("2. Alice, the only admin, excludes Dave, and is killed halfway.").await?;
    let mut admin = stage.start(ALICE, &["demo-admin", &cast.group, &cast.dave])?;
    admin.next_object().await?;
    let pid = admin.pid;
    voice.aside("Her process has made `exclude-member` durable. The demo holds it there,").await?;
    voice.aside("before the new key, so that the signal is sure to land in the gap.").await?;
    voice.claim(stage.kill(admin).await?, &format!("Process {pid} died of SIGKILL.")).await?;
    let log = after_the_exclusion(stage, ALICE).await?;
    let dangles = log.is_some_and(|entries| entries.is_empty());
    voice.claim(dangles, "Her log has the `exclude-member`, and no `epoch-init` after it.").await
}

async fn a_member_finishes(cast: &Cast, stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome {
    voice.scene("3. A bundle from Alice's disk reaches Bob. His watcher finishes the job.").await?;
    carry(stage, ALICE, &[BOB]).await?;
    let status = stage.ask(BOB, &["status", CLUB]).await?;
    voice.claim(status["role"] == "member", "Bob is a plain member.").await?;
    let dangles = status["settled"] == false && status["epoch"].is_null();
    voice.claim(dangles, "The group is not settled: it has no key that Dave lacks.").await?;

    let watch = ["watch", "--timeout-low", "500ms", "--timeout-high", "1500ms"];
    voice.aside(&format!("Bob runs `kinlog {}`.", watch.join(" "))).await?;
    let mut watcher = stage.start(BOB, &watch)?;
    watcher.next_object().await?;
    let seen = watcher.logs("dangling exclusion seen").await?;
    voice.claim(seen.contains(&cast.dave), "It notices that Dave's exclusion dangles.").await?;
    let armed = watcher.logs("repair timer armed").await?;
    let wait = armed.rsplit('=').next().unwrap_or_default();
    voice.aside(&format!("It waits a random {wait} ms, in case someone else is at work.")).await?;
    watcher.logs("repair made").await?;
    stage.stop(watcher).await?;

    let log = after_the_exclusion(stage, BOB).await?.unwrap_or_default();
    let by_bob = |kind: &str| log.iter().any(|e| e["kind"] == kind && e["author"] == *cast.bob);
    let wrote = by_bob("epoch-init") && by_bob("re-add");
    voice.claim(wrote, "It writes the `epoch-init` and the `re-add`, signed by Bob.").await?;
    let mut listed = log.iter().filter_map(|entry| entry["listed"].as_array()).flatten();
    voice.claim(listed.all(|id| *id != *cast.dave), "The new key is not sealed for Dave.").await?;
    let status = stage.ask(BOB, &["status", CLUB]).await?;
    let settled = status["settled"] == true && status["members"] == 3;
    voice.claim(settled, "The group is settled, with three members.").await
}

async fn the_rest_read_on(stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome {
    voice.scene("4. Bob publishes. Carol hears from him, and so does Alice, once back.").await?;
    stage.run(BOB, &["publish", CLUB, AFTER]).await?;
    carry(stage, BOB, &[ALICE, CAROL]).await?;
    let all_read = all_read(stage, &[ALICE, BOB, CAROL], &[BEFORE, AFTER]).await?;
    voice.claim(all_read, &format!("Alice, Bob and Carol read \"{AFTER}\"")).await?;
    let mut digests = Vec::new();
    for person in [ALICE, BOB, CAROL] {
        digests.push(word(&stage.ask(person, &["status", CLUB]).await?["digest"]));
    }
    let agree = digests.iter().all(|digest| !digest.is_empty() && *digest == digests[0]);
    voice.claim(agree, "They agree on the roster and on the key.").await
}

async fn the_excluded_cannot(stage: &mut Stage, voice: &mut Narrator<'_>) -> Outcome {
    voice.scene("5. Dave is handed a full export: every entry that Bob holds.").await?;
    carry(stage, BOB, &[DAVE]).await?;
    let holds_all = entry_ids(stage, DAVE).await? == entry_ids(stage, BOB).await?;
    voice.claim(holds_all, "Dave holds them all, the new message included.").await?;
    let read = stage.run(DAVE, &["read", CLUB]).await?;
    let shut_out = texts(&read.objects) == [BEFORE] && read.notes.contains("cannot be read");
    voice.claim(shut_out, "He reads the old greeting, and cannot read the new message.").await?;
    voice.aside(&format!("His kinlog says: {}", read.notes.trim())).await?;
    let refused = stage.attempt(DAVE, &["publish", CLUB, "Hello?"]).await?.status.code() == Some(1);
    voice.claim(refused, "He cannot publish either.").await
}

/// Brings all that one person holds to others.
async fn carry(stage: &mut Stage, from: &str, to: &[&str]) -> Outcome {
    stage.run(from, &["export", CLUB, "club.bundle"]).await?;
    for person in to {
        stage.run(person, &["import", "club.bundle"]).await?;
    }
    Ok(())
}

async fn all_read(stage: &mut Stage, people: &[&str], expected: &[&str]) -> Outcome<bool> {
    for person in people {
        if texts(&stage.run(person, &["read", CLUB]).await?.objects) != expected {
            return Ok(false);
        }
    }
    Ok(true)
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
    let mut ids: Vec<String> = log.iter().map(|entry| word(&entry["id"])).collect();
    ids.sort();
    Ok(ids)
}

fn texts(messages: &[Value]) -> Vec<String> {
    messages.iter().map(|message| word(&message["text"])).collect()
}

fn word(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl<'a> Narrator<'a> {
    pub(super) fn new(console: &'a mut Console) -> Self {
        Self { console, claims: 0 }
    }

    /// How many claims have held.
    pub(super) fn claims(&self) -> usize {
        self.claims
    }

    async fn scene(&mut self, title: &str) -> Outcome {
        self.say("").await?;
        self.say(title).await
    }

    async fn aside(&mut self, words: &str) -> Outcome {
        self.say(&format!("       {words}")).await
    }

    async fn claim(&mut self, holds: bool, words: &str) -> Outcome {
        if !holds {
            let what = "a claim of the demo is false: please report this as a bug".to_owned();
            return Err(Failure::Failed { what, details: vec![words.to_owned()] });
        }
        self.claims += 1;
        self.say(&format!("   ok  {words}")).await
    }

    async fn say(&mut self, line: &str) -> Outcome {
        if self.console.is_json() {
            self.console.note(line).await;
            return Ok(());
        }
        self.console.line(line).await?;
        self.console.flush().await
    }
}
