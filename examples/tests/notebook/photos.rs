//! Photos, between real iroh endpoints that are bound to loopback and have no relay.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use kinlog::{Identity, MessageId, Node, Role};
use kinlog_examples::notebook::photos::{MAX_PHOTO_BYTES, Photos, Server, fetch};
use kinlog_examples::notebook::{Error, Notebook};
use kinlog_iroh::iroh::Endpoint;
use kinlog_iroh::iroh::endpoint::{Connection, ConnectionError};
use kinlog_iroh::iroh::protocol::Router;
use kinlog_iroh::{Iroh, Options};
use tempfile::{TempDir, tempdir};

struct Device {
    notebook: Notebook,
    photos: Photos,
    router: Router,
    dir: TempDir,
}

#[tokio::test(flavor = "multi_thread")]
async fn a_photo_is_stored_encrypted_and_any_member_who_has_it_serves_it() {
    let ann = Device::start(None).await;
    let bob = Device::start(Some(&ann)).await;
    let picture = picture(5 << 20);
    let note = ann.photos.add("A holt.", &picture).await.unwrap();
    bob.sync_with(&ann).await;
    assert!(bob.photos.get(note).await.unwrap() == picture);
    for device in [&ann, &bob] {
        let stored = fs::read(&device.files()[0]).unwrap();
        assert!(stored.len() > picture.len() && !stored.windows(16).any(|it| it == &picture[..16]));
    }

    // Cat joins later, and Ann's own copy is damaged.
    let cat = Device::start(Some(&ann)).await;
    cat.sync_with(&bob).await;
    fs::write(&ann.files()[0], "cut short").unwrap();
    assert!(cat.photos.get(note).await.unwrap() == picture);

    let too_large = ann.photos.add("", &vec![0; MAX_PHOTO_BYTES + 1]).await;
    assert!(matches!(too_large, Err(Error::PhotoTooLarge)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stranger_and_an_excluded_member_are_refused_though_they_know_the_hash() {
    let ann = Device::start(None).await;
    let bob = Device::start(Some(&ann)).await;
    let note = ann.photos.add("A holt.", &picture(100_000)).await.unwrap();
    let hash = ann.hash_of(note).await;
    let stranger = endpoint(&Identity::generate()).await;
    assert_refused(ann.dial_from(&stranger).await, hash, "not a member").await;
    fetch(ann.dial_from(bob.router.endpoint()).await, hash).await.unwrap();

    let held_open = ann.dial_from(bob.router.endpoint()).await;
    // By the end of this exchange, Ann has taken that connection for a member's.
    bob.sync_with(&ann).await;
    ann.notebook.group().exclude([bob.notebook.node().id()]).await.unwrap();
    assert_refused(held_open, hash, "not a member").await;
    assert_refused(ann.dial_from(bob.router.endpoint()).await, hash, "not a member").await;

    // Even with the file in hand, he has no key for a later photo.
    let later = ann.photos.add("The new holt.", &picture(100)).await.unwrap();
    let later = ann.notebook.notes().get(later).await.unwrap().unwrap().photo.unwrap();
    assert!(bob.notebook.group().read_key(later.epoch, "notebook photos").await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erased_notes_photo_is_not_served_and_is_swept_away() {
    let ann = Device::start(None).await;
    let bob = Device::start(Some(&ann)).await;
    let kept = ann.photos.add("A holt.", &picture(100)).await.unwrap();
    let erased = ann.photos.add("The nest.", &picture(200)).await.unwrap();
    let hash = ann.hash_of(erased).await;
    ann.notebook.notes().erase(erased).await.unwrap();
    assert_refused(ann.dial_from(bob.router.endpoint()).await, hash, "no such photo").await;
    assert!(matches!(ann.photos.get(erased).await, Err(Error::NoPhoto)));

    assert_eq!(ann.files().len(), 2);
    ann.photos.sweep().await.unwrap();
    assert_eq!(ann.files().len(), 1);
    assert_eq!(ann.photos.get(kept).await.unwrap(), picture(100));
}

/// The shortest retention is a minute, so this node is on the simulator's clock. Its endpoint is not used.
#[tokio::test]
async fn a_photo_goes_when_its_note_expires_and_stays_while_it_is_withdrawn() {
    let (dir, endpoint) = (tempdir().unwrap(), endpoint(&Identity::generate()).await);
    endpoint.close().await;
    tokio::time::pause();
    let mut sim = kinlog_sim::Sim::new(7).unwrap();
    let [anns, bobs] = sim.peers().await.unwrap();
    let ann = Notebook::create(&anns, "Survey").await.unwrap();
    ann.group().history().set_retention(Some(Duration::from_hours(1))).await.unwrap();
    let bob = Notebook::join(&bobs, &ann.invite(Role::Member).await.unwrap(), || ()).await.unwrap();
    sim.settle().await.unwrap();
    let photos = Photos::open(bob, endpoint, dir.path()).unwrap();
    let files_after_a_sweep = async || {
        photos.sweep().await.unwrap();
        fs::read_dir(&dir).unwrap().count()
    };

    sim.partition([&bobs]).unwrap();
    let note = photos.add("A holt.", &picture(100)).await.unwrap();
    ann.group().demote_to([bobs.id()], Role::Reader).await.unwrap();
    sim.heal();
    sim.settle().await.unwrap();
    assert!(matches!(photos.get(note).await, Err(Error::NoPhoto)));
    assert_eq!(files_after_a_sweep().await, 1);
    ann.group().restore_messages([bobs.id()]).await.unwrap();
    sim.settle().await.unwrap();
    assert_eq!(photos.get(note).await.unwrap(), picture(100));

    sim.skip(Duration::from_hours(2)).await;
    assert!(matches!(photos.get(note).await, Err(Error::NoPhoto)));
    assert_eq!(files_after_a_sweep().await, 0);
}

impl Device {
    /// Starts a notebook, or joins another device's.
    async fn start(inviter: Option<&Self>) -> Self {
        let dir = tempdir().unwrap();
        let builder = Node::builder(&dir);
        let endpoint = endpoint(&builder.load_identity().await.unwrap()).await;
        let (iroh, server) = (Iroh::shared(endpoint.clone()), Server::default());
        let router = Router::builder(endpoint.clone()).accept(kinlog_iroh::ALPN, iroh.clone());
        let router = router.accept(iroh_blobs::ALPN, server.clone()).spawn();
        let node = iroh.attach(builder).open().await.unwrap();
        let notebook = match inviter {
            Some(inviter) => {
                let token = inviter.notebook.invite(Role::Member).await.unwrap();
                Notebook::join(&node, &token, || ()).await.unwrap()
            }
            None => Notebook::create(&node, "Survey").await.unwrap(),
        };
        let photos = Photos::open(notebook.clone(), endpoint, &dir.path().join("photos")).unwrap();
        server.start(photos.clone());
        Self { notebook, photos, router, dir }
    }

    async fn sync_with(&self, other: &Self) {
        let address = other.notebook.node().addresses().remove(0);
        self.notebook.node().connect(address.clone()).await.unwrap();
        self.notebook.node().sync(&address).await.unwrap();
    }

    async fn dial_from(&self, caller: &Endpoint) -> Connection {
        caller.connect(self.router.endpoint().addr(), iroh_blobs::ALPN).await.unwrap()
    }

    async fn hash_of(&self, note: MessageId) -> iroh_blobs::Hash {
        self.notebook.notes().get(note).await.unwrap().unwrap().photo.unwrap().hash.into()
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.dir.path().join("photos")).unwrap().map(|it| it.unwrap().path()).collect()
    }
}

pub(crate) fn picture(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at % 251) as u8).collect()
}

async fn endpoint(identity: &Identity) -> Endpoint {
    let loopback = Options::new().bind("127.0.0.1:0".parse().unwrap());
    loopback.endpoint_builder(identity).bind().await.unwrap()
}

async fn assert_refused(connection: Connection, hash: iroh_blobs::Hash, reason: &str) {
    assert!(fetch(connection.clone(), hash).await.is_err(), "it was served");
    let ConnectionError::ApplicationClosed(close) = connection.closed().await else { panic!() };
    assert_eq!(close.reason, reason);
}
