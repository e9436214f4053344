//! A season in the field, on the simulator. No device is introduced to any other, so they meet only as real
//! ones do: by tokens, at the replica and by discovery.

use std::collections::BTreeSet;
use std::time::Duration;

use kinlog::{Error as KinlogError, IdentityId, MessageId, Node, Phrase, PublishOptions, Role};
use kinlog_examples::notebook::{Error, Notebook, Record, configure, sign_up};
use kinlog_sim::{PeerOptions, Sim};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const DAY: Duration = Duration::from_hours(24);

/// Ann's notebook, with a replica.
struct Field {
    sim: Sim,
    replica: Node,
    ann: Notebook,
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_scans_a_code_and_joins_through_the_replica_while_the_inviter_is_away() -> Outcome
{
    let mut field = Field::new().await?;
    let (ann, bob) = (field.ann.clone(), field.join("Bob", Role::Member).await?);
    let camp = ann.notes().write("Camp is by the ford.").await?;
    // A QR code holds the token in upper case.
    let scanned = ann.invite(Role::Member).await?.expose().to_ascii_uppercase().parse()?;
    field.sim.settle().await?;
    field.sim.crash_after(ann.node(), 0).await?;

    let phone = field.device().await?;
    sign_up(&phone, phrase_of("Cat"), |_| ()).await?;
    field.sim.partition([&phone, &field.replica])?;
    let (on_waiting, waiting) = tokio::sync::oneshot::channel();
    let bob_comes_by = async {
        waiting.await?;
        field.sim.partition([bob.node(), &field.replica])?;
        field.sim.settle().await?;
        assert!(Notebook::open(&phone).await?.is_none());
        field.at_the_replica(&phone).await
    };
    let (cat, came_by) =
        tokio::join!(Notebook::join(&phone, &scanned, || _ = on_waiting.send(())), bob_comes_by);
    came_by?;
    assert_eq!(read(&cat?).await?, ["Ann: Camp is by the ford."]);

    // Ann comes back, and learns from the replica that someone whom she has never met has her note.
    let anns_phone = field.sim.restart(ann.node()).await?;
    field.at_the_replica(&anns_phone).await?;
    let ann = Notebook::open(&anns_phone).await?.unwrap();
    let camp = ann.notes().get(camp).await?.unwrap();
    assert_eq!(ann.notes().delivered_to(&camp).await?, [person("Bob"), person("Cat")].into());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_writer_learns_whom_a_note_has_reached_through_the_replica() -> Outcome {
    let mut field = Field::new().await?;
    let (ann, bob) = (field.ann.clone(), field.join("Bob", Role::Member).await?);
    let cat = field.join("Cat", Role::Reader).await?;
    field.at_the_replica(ann.node()).await?;
    // Ann's direct links time out.
    field.sim.pass(Duration::from_secs(20)).await;
    let id = ann.notes().write("The bridge is down.").await?;
    let note = ann.notes().get(id).await?.unwrap();
    ann.group().confirmed().await?;
    assert!(ann.notes().delivered_to(&note).await?.is_empty(), "only the replica has it");

    // Ann is never online together with either.
    let mut reached = BTreeSet::new();
    for visitor in [&bob, &cat] {
        field.at_the_replica(visitor.node()).await?;
        field.at_the_replica(ann.node()).await?;
        reached.insert(visitor.team().me().await?);
        assert_eq!(ann.notes().delivered_to(&note).await?, reached);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_reader_reads_and_is_named_by_an_admin_and_nobody_names_another() -> Outcome {
    let mut field = Field::new().await?;
    let (ann, bob) = (field.ann.clone(), field.join("Bob", Role::Member).await?);
    let cat = field.join("Cat", Role::Reader).await?;
    assert!(is_refused(cat.notes().write("Hello?").await));
    assert!(matches!(bob.team().set_name(person("Bob"), "Bob: forged").await, Err(Error::BadName)));
    assert!(is_refused(bob.team().set_name(person("Cat"), "Kitten").await));

    // Bob's own program would not send these.
    let note = bob.notes().write("Two otters.").await?;
    let name = Record::Name { person: person("Ann"), name: "Nobody".to_owned() };
    let topic = |topic: &str| PublishOptions::new().topic(topic);
    bob.group().publish_with(serde_json::to_vec(&name)?, topic("name")).await?;
    bob.group().publish_with(serde_json::to_vec(&Record::Pin { note })?, topic("pin")).await?;
    bob.group().publish_with(b"\xff not JSON", topic("note")).await?;
    bob.team().set_name(person("Bob"), "Rob").await?;
    field.sim.settle().await?;
    assert_eq!(names(&cat).await?, ["Ann", "Cat", "Rob"]);
    assert_eq!((read(&cat).await?, pinned(&cat).await?), (vec!["Rob: Two otters.".into()], None));

    ann.team().set_role(person("Cat"), Role::Member).await?;
    field.sim.settle().await?;
    cat.notes().write("Three.").await?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_admin_moderates_and_what_one_did_after_being_demoted_is_undone() -> Outcome {
    let mut field = Field::new().await?;
    let (ann, bob) = (field.ann.clone(), field.join("Bob", Role::Member).await?);
    let cat = field.join("Cat", Role::Member).await?;
    let rules = ann.notes().write("Sign out before you go.").await?;
    let nest = cat.notes().write("The nest is at 51.2, -3.1.").await?;
    let party = cat.notes().write("Party tonight.").await?;
    field.sim.settle().await?;
    assert!(is_refused(bob.notes().erase(nest).await) && is_refused(bob.notes().pin(party).await));
    ann.notes().erase(nest).await?;
    ann.notes().pin(rules).await?;
    ann.group().rename("Otter survey").await?;
    ann.team().set_role(person("Bob"), Role::Admin).await?;
    field.sim.settle().await?;

    // Ann demotes Bob while he and Cat are out of her reach.
    field.sim.partition([bob.node(), cat.node()])?;
    ann.team().set_role(person("Bob"), Role::Member).await?;
    bob.notes().pin(party).await?;
    bob.team().set_name(person("Ann"), "Spoilsport").await?;
    bob.group().rename("Bob's survey").await?;
    field.sim.settle().await?;
    assert_eq!((pinned(&cat).await?, title(&cat).await?), (Some(party), "Bob's survey".into()));
    assert_eq!(names(&cat).await?, ["Bob", "Cat", "Spoilsport"]);

    field.sim.heal();
    field.sim.settle().await?;
    for device in [&ann, &bob, &cat] {
        assert_eq!(
            (pinned(device).await?, title(device).await?),
            (Some(rules), "Otter survey".into())
        );
        let mut notes = read(device).await?;
        notes.sort();
        assert_eq!(notes, ["Ann: Sign out before you go.", "Cat: Party tonight."]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn notes_expire_and_names_stay() -> Outcome {
    let mut field = Field::new().await?;
    let ann = field.ann.clone();
    ann.group().history().set_retention(Some(30 * DAY)).await?;
    let bob = field.join("Bob", Role::Member).await?;
    let cat = field.join("Cat", Role::Reader).await?;
    ann.notes().pin(ann.notes().write("First week.").await?).await?;
    field.sim.settle().await?;

    field.sim.skip(20 * DAY).await;
    field.sim.settle().await?;
    bob.notes().write("Third week.").await?;
    for device in [&ann, &bob, &cat] {
        device.team().renew_names(field.sim.now()).await?;
    }
    field.sim.settle().await?;
    assert_eq!(read(&cat).await?, ["Ann: First week.", "Bob: Third week."]);

    field.sim.skip(11 * DAY).await;
    field.sim.settle().await?;
    let dan = field.join("Dan", Role::Member).await?;
    for device in [&ann, &bob, &cat, &dan] {
        assert_eq!(
            (read(device).await?, pinned(device).await?),
            (vec!["Bob: Third week.".into()], None)
        );
        assert_eq!(names(device).await?, ["Ann", "Bob", "Cat", "Dan"]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lost_phone_is_cut_off_and_the_phrase_replaces_a_lost_laptop() -> Outcome {
    let mut field = Field::new().await?;
    let (ann, phone) = (field.ann.clone(), field.join("Bob", Role::Member).await?);
    let token = phone.devices().await?.invite().await?;
    let laptop = Notebook::link(&field.device().await?, &token).await?;
    phone.notes().write("From the phone.").await?;
    field.sim.settle().await?;
    laptop.notes().write("From the laptop.").await?;
    field.sim.settle().await?;
    let honest = ["Bob: From the phone.", "Bob: From the laptop."];
    assert_eq!(read(&ann).await?, honest);

    // The thief reaches Ann, while Bob's laptop can reach only the replica.
    field.sim.partition([phone.node(), ann.node()])?;
    let forged = phone.notes().write("Send money.").await?;
    laptop.devices().await?.remove(phone.node().id(), phrase_of("Bob")).await?;
    field.sim.settle().await?;
    ann.notes().pin(forged).await?;
    assert_eq!(pinned(&ann).await?, Some(forged));
    field.sim.heal();
    field.sim.settle().await?;
    ann.notes().write("New codes.").await?;
    field.sim.settle().await?;
    let all = [honest[0], honest[1], "Ann: New codes."];
    assert_eq!((read(&ann).await?, pinned(&ann).await?), (all.map(String::from).into(), None));
    assert_eq!(read(&laptop).await?, all);
    assert!(!read(&phone).await?.contains(&all[2].to_owned()));
    assert!(is_refused(phone.notes().write("Let me in.").await));

    field.sim.crash_after(laptop.node(), 0).await?;
    let (tablet, replica) = (field.device().await?, field.replica.addresses().remove(0));
    let tablet = Notebook::recover(&tablet, &phrase_of("Bob"), replica).await?;
    field.sim.settle().await?;
    assert_eq!(read(&tablet).await?, all);
    assert_eq!(ann.group().people().await?[1].devices, [tablet.node().id()]);
    Ok(())
}

impl Field {
    async fn new() -> Outcome<Self> {
        let mut sim = Sim::new(7)?;
        let phone = sim.peer(new_device()).await?;
        let replica = PeerOptions::new().settings(|node| node.replica_for([phone.id()]));
        let replica = sim.peer(replica).await?;
        sign_up(&phone, phrase_of("Ann"), |_| ()).await?;
        let ann = Notebook::create(&phone, "Survey").await?;
        ann.team().set_name(person("Ann"), "Ann").await?;
        ann.group().set_replicas(replica.addresses(), 1).await?;
        Ok(Self { sim, replica, ann })
    }

    async fn device(&mut self) -> Outcome<Node> {
        Ok(self.sim.peer(new_device()).await?)
    }

    /// Ann invites someone, who then gets a name.
    async fn join(&mut self, name: &str, role: Role) -> Outcome<Notebook> {
        let phone = self.device().await?;
        sign_up(&phone, phrase_of(name), |_| ()).await?;
        let notebook = Notebook::join(&phone, &self.ann.invite(role).await?, || ()).await?;
        let namer = if role == Role::Reader { &self.ann } else { &notebook };
        namer.team().set_name(person(name), name).await?;
        self.sim.settle().await?;
        Ok(notebook)
    }

    /// Has one device catch up with the replica, while nobody else can reach either.
    async fn at_the_replica(&mut self, device: &Node) -> Outcome {
        self.sim.partition([device, &self.replica])?;
        Ok(self.sim.settle().await?)
    }
}

fn new_device() -> PeerOptions {
    PeerOptions::new().settings(configure).introduced(false)
}

/// A run repeats only if nothing in it is random, so these phrases follow from the names.
fn phrase_of(name: &str) -> Phrase {
    Phrase::from_entropy([name.as_bytes()[0]; 16])
}

fn person(name: &str) -> IdentityId {
    phrase_of(name).account()
}

/// The notes, as `NAME: TEXT`.
async fn read(device: &Notebook) -> Outcome<Vec<String>> {
    let names = device.team().roster().await?.names;
    let notes = device.notes().list().await?.into_iter();
    Ok(notes.map(|note| format!("{}: {}", names[&note.author], note.text)).collect())
}

async fn names(device: &Notebook) -> Outcome<Vec<String>> {
    let mut names = Vec::from_iter(device.team().roster().await?.names.into_values());
    names.sort();
    Ok(names)
}

async fn pinned(device: &Notebook) -> Outcome<Option<MessageId>> {
    Ok(device.notes().pinned().await?.map(|note| note.id))
}

async fn title(device: &Notebook) -> Outcome<String> {
    Ok(device.group().status().await?.name)
}

fn is_refused<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Kinlog(KinlogError::Refused(_))))
}
