//! A story about keys, which states along the way who is missing and what each device would write next.

use kinlog_core::crypto::{EpochKey, Identity, KeyPair};
use kinlog_core::entry::{Body, EpochInit, HistoryPolicy, Kind};
use kinlog_core::{Command, Entry, EntryId, EpochId, Format, IdentityId, Role, Shape, Step, plan};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde_json::{Value, json};

use super::forge::{NONCE, Sealer, To, epoch_of, sealing_key, to};
use crate::device::Device;
use crate::files::hex;
use crate::format_2::cast::*;
use crate::format_2::draft::Draft;
use crate::format_2::story::{Outcome, Story};

pub(super) struct Tale {
    pub(super) story: Story,
    pub(super) moments: Vec<Value>,
    /// Where the code has not done as the story says.
    pub(super) surprises: Vec<String>,
    /// The devices as which the bundle is read.
    pub(super) readers: Vec<Viewer>,
    shape: Shape,
}

/// An identity, with the secrets of some device keys.
#[derive(Clone, Copy, Debug)]
pub(super) enum Viewer {
    /// With all that its device has.
    Own(Who),
    /// With none, like a thief or a backup from before the device's first reset.
    Bare(Who),
}

/// Whether a viewer holds the epoch that was started last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Last {
    Holds,
    Lacks,
}

/// The members that are missing from the preferred epoch, if there is one.
pub(super) type Missing<'a> = Option<&'a [Who]>;
pub(super) const SETTLED: Missing<'static> = Some(&[]);
pub(super) const NO_EPOCH: Missing<'static> = None;
/// The name for having no step.
pub(super) const RESTS: &str = "none";

impl Tale {
    /// Alice has added some admins, and has started no epoch. Her writers make no tree.
    pub(super) fn new(history: HistoryPolicy, format: Format, admins: &[Who]) -> Self {
        let mut story = Story::founded(history, format);
        story.openly(ALICE, Command::add_admins(ids(admins)));
        let (moments, surprises, readers) = Default::default();
        Self { story, moments, surprises, readers, shape: Shape::default() }
    }

    pub(super) fn shared(admins: &[Who]) -> Self {
        Self::new(HistoryPolicy::Shared, Format::V2, admins)
    }

    pub(super) fn with_fan_out(self, fan_out: usize) -> Self {
        Self { shape: self.shape.with_fan_out(fan_out), ..self }
    }

    /// A device that has heard of everything acts. Returns what it wrote.
    pub(super) fn act(&mut self, who: Who, act: impl FnOnce(&mut Device)) -> Vec<Entry> {
        self.story.meet();
        self.act_alone(who, act)
    }

    /// The same, without hearing of anything new.
    pub(super) fn act_alone(&mut self, who: Who, act: impl FnOnce(&mut Device)) -> Vec<Entry> {
        self.story.device(who).shape = self.shape;
        self.story.record(who, act)
    }

    /// Writes a call's own entry, and no more.
    pub(super) fn begin(&mut self, who: Who, call: Command) -> Entry {
        self.story.openly(who, call)
    }

    pub(super) fn step(&mut self, who: Who) -> Entry {
        self.act(who, |device| assert!(device.step())).remove(0)
    }

    pub(super) fn repair(&mut self, who: Who) -> Vec<Entry> {
        self.act(who, |device| device.call(Command::Repair))
    }

    pub(super) fn says(&mut self, who: Who, text: &str) {
        self.story.meet();
        self.story.shows(who, Role::Member, text);
    }

    /// A device's identity, named by the first place that lists it.
    pub(super) fn seat(&self, who: Who) -> To {
        let (entry, index) = self.place(who);
        to(&entry, index, who)
    }

    pub(super) fn sealer(&self, who: Who) -> Sealer {
        Sealer::new(self.story.create().group(), who)
    }

    /// An entry that follows all that its author has heard of.
    pub(super) fn draft(&mut self, who: Who, body: Body) -> Draft {
        let (entry, index) = self.place(who);
        self.story.draft(who, (&entry, index), body)
    }

    /// Writes any body, after all the entries so far.
    pub(super) fn writes(&mut self, who: Who, body: Body) -> Entry {
        self.story.meet();
        let draft = self.draft(who, body);
        self.story.forge(Outcome::Counts, draft)
    }

    /// Writes nodes that are sealed from an identity.
    pub(super) fn builds(&mut self, who: Who, nodes: &[(Who, &[To])]) -> Entry {
        self.writes(who, self.sealer(who).nodes(nodes))
    }

    /// A `re-add-by-key` of an epoch that a device holds.
    pub(super) fn re_add(&mut self, who: Who, sealer: Sealer, init: &Entry, to: &[To]) -> Body {
        let Device { group, keys, .. } = self.story.hears(who);
        sealer.re_add(epoch_of(init), keys.key(group, epoch_of(init)).unwrap(), to)
    }

    /// Writes one that is sealed from the device's identity.
    pub(super) fn hands(&mut self, who: Who, init: &Entry, recipients: &[To]) -> Entry {
        let body = self.re_add(who, self.sealer(who), init, recipients);
        self.writes(who, body)
    }

    /// An `epoch-init` that wraps nothing, whose own copy is sealed from and to some key.
    pub(super) fn epoch_init(&mut self, who: Who, own_key: Who) -> Draft {
        self.story.meet();
        let all = &self.story.all;
        let prev = all.iter().rfind(|it| it.header().author == id(who) && !it.is_message());
        let key = EpochKey::random(&mut ChaCha8Rng::seed_from_u64(all.len() as u64));
        let commitment = key.commit(all[0].group(), id(who), prev.map(Entry::id));
        let own = sealing_key(all[0].group(), &commitment.0, own_key, own_key);
        let (own, wrapped_keys) = (own.encrypt(&NONCE, &key), Vec::new());
        self.draft(who, Body::EpochInit(EpochInit { commitment, nonce: NONCE, own, wrapped_keys }))
    }

    /// Gives a device the secret of a key that it is about to publish.
    pub(super) fn keeps(&mut self, who: Who, key: Who) {
        self.story.device(who).secrets.insert(KeyPair::new(identity(key)));
    }

    pub(super) fn secrets(&mut self, viewer: Viewer) -> (Who, Vec<[u8; 32]>) {
        match viewer {
            Viewer::Bare(who) => (who, Vec::new()),
            Viewer::Own(who) => {
                let keys = self.story.device(who).secrets.device_keys();
                (who, keys.map(|key| *key.secret().expose_seed()).collect())
            }
        }
    }

    /// States how things are once all the entries so far are held.
    pub(super) fn moment(&mut self, name: &str, missing: Missing, views: &[(Viewer, Last, &str)]) {
        let found = self.observe(name, &Vec::from_iter(views.iter().map(|view| view.0)));
        let last = self.story.all.iter().rposition(|it| it.header().kind == Kind::EPOCH_INIT);
        let mut check = |what: String, found: Value, stated: Value| {
            let surprise = || format!("{name}: {what}: found {found}, and not {stated}");
            self.surprises.extend((found != stated).then(surprise));
        };
        check("missing".into(), found["missing"].clone(), json!(missing.map(|it| sorted(ids(it)))));
        for (&(viewer, holds, step), found) in views.iter().zip(found["views"].as_array().unwrap())
        {
            let holds_last = found["holds"].as_array().unwrap().contains(&json!(last));
            let stated = json!([holds == Last::Holds, step]);
            check(format!("{viewer:?}"), json!([holds_last, found["step"]["name"]]), stated);
        }
    }

    /// Records how things are, and states nothing.
    pub(super) fn observe(&mut self, name: &str, viewers: &[Viewer]) -> Value {
        let views = Vec::from_iter(viewers.iter().map(|&viewer| self.view(viewer)));
        let group = &self.story.hears(STRANGER).group;
        let preferred = group.preferred();
        let missing = group.owed().map(|owed| owed.missing).unwrap_or_default();
        let moment = json!({
            "name": name,
            "entries": self.story.all.len(),
            "preferred": preferred.map(|epoch| self.number(epoch.entry())),
            "missing": preferred.map(|_| sorted(missing)),
            "views": views,
        });
        self.moments.push(moment.clone());
        moment
    }

    fn view(&mut self, viewer: Viewer) -> Value {
        let (who, secrets) = self.secrets(viewer);
        let mut device = Device::new(who, self.story.create().group(), 0);
        for seed in &secrets {
            device.secrets.insert(KeyPair::new(Identity::from_seed(seed)));
        }
        device.pull(&self.story.all);
        let Device { group, keys, .. } = &device;
        let is_held = |&at: &usize| keys.key(group, epoch_of(&self.story.all[at])).is_some();
        let holds = Vec::from_iter((0..self.story.all.len()).filter(is_held));
        let number = |epoch: EpochId| self.number(epoch.entry());
        let step = match plan(group, keys, id(who)) {
            None => json!({"name": RESTS}),
            Some(Step::Reset) => json!({"name": "reset"}),
            Some(Step::RejectKey(it)) => {
                let sealer = hex(it.sealer.as_bytes());
                json!({"name": "reject-key", "epoch": number(it.epoch), "sealer": sealer})
            }
            Some(Step::RejectNode(it)) => {
                json!({"name": "reject-node", "entry": self.number(it.entry), "index": it.index})
            }
            Some(Step::StartEpoch) => json!({"name": "start-epoch"}),
            Some(Step::ReAdd(epoch, to)) => {
                json!({"name": "hand-over", "epoch": number(epoch), "to": sorted(to.ids(group))})
            }
            Some(Step::ReplaceEpoch) => json!({"name": "replace-epoch"}),
            Some(Step::PublishKey) => json!({"name": "publish-key"}),
        };
        let secrets = Vec::from_iter(secrets.iter().map(hex));
        json!({"seed": hex([who; 32]), "secrets": secrets, "holds": holds, "step": step})
    }

    fn number(&self, id: EntryId) -> usize {
        self.story.all.iter().position(|entry| entry.id() == id).unwrap()
    }

    fn place(&self, who: Who) -> (Entry, u32) {
        let place = |entry: &Entry| {
            let index = match entry.body() {
                Body::Create(_) => (entry.header().author == id(who)).then_some(0),
                Body::AddMember(seats) => seats.iter().position(|seat| seat.identity == id(who)),
                _ => None,
            };
            Some((entry.clone(), index? as u32))
        };
        self.story.all.iter().find_map(place).unwrap()
    }
}

fn sorted(mut ids: Vec<IdentityId>) -> Vec<String> {
    ids.sort();
    ids.iter().map(|id| hex(id.as_bytes())).collect()
}
