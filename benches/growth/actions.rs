//! What the steps do, through real nodes in real folders.
//!
//! Each action checks its result, because one that skipped its work would look fast.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kinlog::{ExportOptions, Group, HistoryPolicy, Identity, IdentityId, Node};
use kinlog_core::crypto;
use kinlog_core::model::Flood;
use rustix::time::{ClockId, clock_gettime};

use crate::common::{Result, history};
use crate::floods;
use crate::people::{self, PeopleStep};

/// The members who stay while others come and go, besides the founder.
const STAYERS: usize = 8;
/// The number of admins in a partitioned group, however few of them act. Each seals a key for every
/// member, so a group that grew with the number of branches would measure two kinds of growth at
/// once.
const ADMINS: usize = 100;
/// The size of the group from which many are excluded.
const CROWD: usize = 10_000;
const BATCH: usize = 1_000;
/// A link stays open after it has brought everything, so the receiver is asked this often.
const POLL: Duration = Duration::from_millis(20);
const MOST_POLLS: usize = 3_000;

/// What one process does. `n` is the size that is grown.
#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// Lists `n` identities that have no node.
    MakeStrangers,
    /// Lists [`CROWD`] of them, or fewer if `n` is only large enough to see that the steps work.
    MakeCrowd,
    /// The founder makes a small group.
    Found(HistoryPolicy),
    /// It makes `n` small groups, with a message in each.
    FoundMany,
    /// It adds the strangers in one call.
    AddAll,
    /// It adds them in a call each.
    AddEach,
    /// It adds each and excludes it again, so that every exclusion seals as many keys.
    AddAndExcludeEach,
    ExcludeOne,
    /// It excludes `n` of the strangers, at even distances, in a call each.
    ExcludeSpread,
    /// `n` admins, who hear nothing of each other, each add a member and exclude another.
    ActApart,
    /// The founder takes what they wrote, and settles the group.
    Merge,
    PublishBatches,
    PublishEach,
    /// The founder adds the newcomer to every group, and exports them.
    Admit,
    /// The newcomer imports them.
    Import,
    /// The newcomer opens its folder.
    Open,
    Status,
    ReadLast,
    /// A plain member signs a flood of entries, and a second member is given the group without them.
    SignFlood(Flood),
    /// The founder imports the flood.
    ImportFlood,
    /// The founder opens its folder, and asks for the group's status.
    Inspect,
    /// It exports the group, for itself and for the flood's author, lists it, and takes its graph.
    ReadAll,
    /// The second member fetches the flood from it over a link. Both nodes' work counts.
    SyncFlood,
    Repair,
    ExcludeFlooder,
    People(PeopleStep),
}

/// Identities are made from a kind and a number.
#[derive(Clone, Copy)]
enum Kind {
    Stranger,
    Stayer,
    Admin,
    Excluded,
    Newcomer,
}

/// Does an action in a folder, and returns the CPU time of all threads.
///
/// The time to open the node counts only when opening is what is measured, since a fixed cost would
/// make a ratio look better. The time to close it counts after writing, since that is when the
/// index is saved.
pub(crate) fn perform(action: Action, root: &Path, n: usize) -> Result<Duration> {
    let founder = root.join("founder");
    if !founder.exists() {
        history::plant_identity(&founder)?;
    }
    if let Action::PublishEach = action {
        let start = cpu_time();
        return history::write(&founder, n).map(|()| cpu_time() - start);
    }
    tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(async {
        let strangers = strangers(root);
        // Reading a card checks its signatures, which is not what is measured.
        let cards = match action {
            Action::People(PeopleStep::AddAll) => people::first_cards(n)?,
            _ => Vec::new(),
        };
        let before_opening = cpu_time();
        let node = match action {
            Action::Import | Action::Open | Action::Status | Action::ReadLast => {
                open_as(root.join("newcomer"), identity(Kind::Newcomer, 0)).await?
            }
            _ => Node::builder(founder).watcher(false).open().await?,
        };
        let before_acting = cpu_time();
        match action {
            Action::People(step) => step.run(&node, root, n, cards).await?,
            _ => action.run(&node, root, n, strangers).await?,
        }
        let reading = cpu_time() - before_opening;
        node.close().await;
        Ok(if action.only_reads() { reading } else { cpu_time() - before_acting })
    })
}

impl Action {
    pub(crate) fn only_reads(self) -> bool {
        matches!(self, Self::Open | Self::Status | Self::ReadLast | Self::Inspect)
    }

    async fn run(self, node: &Node, root: &Path, n: usize, who: Vec<IdentityId>) -> Result<()> {
        match self {
            Self::MakeStrangers => list_strangers(root, n)?,
            Self::MakeCrowd => list_strangers(root, CROWD.min(100 * n))?,
            Self::Found(policy) => {
                node.create_group_with("grown", kinlog::GroupOptions::new().history(policy))
                    .await?
                    .add(ids(Kind::Stayer, STAYERS))
                    .await?
            }
            Self::FoundMany => {
                let stayers = Vec::from_iter(ids(Kind::Stayer, STAYERS));
                for number in 0..n {
                    let group = node.create_group(&number.to_string()).await?;
                    group.add(stayers.iter().copied()).await?;
                    group.publish(history::message(number)).await?;
                }
            }
            Self::Admit => {
                for (number, group) in node.groups().await?.iter().enumerate() {
                    group.add(ids(Kind::Newcomer, 1)).await?;
                    export(group, &root.join("groups"), number).await?;
                }
            }
            Self::Import => import_all(node, &root.join("groups")).await?,
            Self::ImportFlood => import_all(node, &root.join("flood")).await?,
            Self::Open | Self::PublishEach => {}
            Self::Status => {
                let groups = node.groups().await?;
                require(!groups.is_empty(), "the newcomer holds no group")?;
                for group in groups {
                    let status = group.status().await?;
                    require(status.settled && status.has_key, "the newcomer has no key")?;
                }
            }
            _ => self.run_in(&node.groups().await?.remove(0), node, root, n, who).await?,
        }
        Ok(())
    }

    /// The actions on a node's only group.
    async fn run_in(
        self,
        group: &Group,
        node: &Node,
        root: &Path,
        n: usize,
        strangers: Vec<IdentityId>,
    ) -> Result<()> {
        match self {
            Self::AddAll => group.add(strangers).await?,
            Self::ExcludeOne => group.exclude([strangers[n / 2]]).await?,
            Self::ExcludeSpread => exclude_spread(group, &strangers, n).await?,
            Self::AddEach | Self::AddAndExcludeEach => {
                require(strangers.len() == n, "the strangers are not all listed")?;
                for stranger in strangers {
                    group.add([stranger]).await?;
                    if let Self::AddAndExcludeEach = self {
                        group.exclude([stranger]).await?;
                    }
                }
            }
            Self::ActApart => act_apart(group, root, n).await?,
            Self::Merge => {
                import_all(node, &root.join("branches")).await?;
                require(group.repair().await? > 0, "the branches left nothing to repair")?;
            }
            Self::PublishBatches => {
                for first in (0..n).step_by(BATCH) {
                    group
                        .publish_batch((first..n.min(first + BATCH)).map(history::message))
                        .await?;
                }
            }
            Self::ReadLast => {
                let mut pages = group.messages().newest_first();
                let mut read = Vec::new();
                while read.len() < n.min(20) {
                    read.extend(pages.next_page().await?.ok_or("too few messages")?.messages);
                }
                let last = history::message(n - 1);
                require(read[0].body == last.as_bytes(), "the last message is missing")?;
            }
            Self::SignFlood(flood) => sign_flood(group, root, flood, n).await?,
            Self::Inspect => require(group.status().await?.epochs > 0, "the group has no epoch")?,
            Self::ReadAll => read_all(group, n).await?,
            Self::SyncFlood => sync_flood(node, root).await?,
            Self::Repair => {
                group.repair().await?;
                require(group.status().await?.has_key, "the repair left no key")?;
            }
            Self::ExcludeFlooder => {
                group.exclude(ids(Kind::Stayer, 1)).await?;
                require(group.status().await?.settled, "the exclusion is not finished")?;
            }
            _ => unreachable!("`run` does the rest"),
        }
        Ok(())
    }
}

async fn exclude_spread(group: &Group, strangers: &[IdentityId], n: usize) -> Result<()> {
    for nth in 0..n {
        group.exclude([strangers[nth * strangers.len() / n]]).await?;
    }
    let status = group.status().await?;
    let remaining = 1 + STAYERS + strangers.len() - n;
    require(status.settled && status.members == remaining, "the exclusions are not finished")
}

async fn act_apart(group: &Group, root: &Path, n: usize) -> Result<()> {
    group.add_admins(ids(Kind::Admin, ADMINS)).await?;
    group.add(ids(Kind::Excluded, ADMINS)).await?;
    export(group, &root.join("trunk"), 0).await?;
    for number in 0..n {
        let folder = root.join(format!("admin {number}"));
        let admin = open_as(folder.clone(), identity(Kind::Admin, number)).await?;
        import_all(&admin, &root.join("trunk")).await?;
        let branch = admin.group(group.id()).await?;
        branch.add([identity(Kind::Stranger, number).id()]).await?;
        branch.exclude([identity(Kind::Excluded, number).id()]).await?;
        export(&branch, &root.join("branches"), number).await?;
        admin.close().await;
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

async fn sign_flood(group: &Group, root: &Path, flood: Flood, n: usize) -> Result<()> {
    export(group, &root.join("trunk"), 0).await?;
    let second = second_member(root).await?;
    import_all(&second, &root.join("trunk")).await?;
    second.close().await;
    let members = [0, 1].map(|number| crypto::Identity::from_seed(&seed(Kind::Stayer, number)));
    let bundle = floods::bundle(&fs::read(root.join("trunk/0"))?, members, flood, n)?;
    fs::create_dir(root.join("flood"))?;
    Ok(fs::write(root.join("flood/0"), bundle)?)
}

async fn read_all(group: &Group, n: usize) -> Result<()> {
    let for_author = ExportOptions::new().for_peer(identity(Kind::Stayer, 0).id());
    group.export(io::sink(), for_author).await?;
    let (_, exported) = group.export(io::sink(), ExportOptions::new()).await?;
    let mut pages = group.entries();
    let mut listed = 0;
    while let Some(page) = pages.next_page().await? {
        listed += page.len() as u64;
    }
    group.graph().await?;
    require(listed == exported.entries && listed > n as u64, "the flood is not all there")
}

async fn sync_flood(founder: &Node, root: &Path) -> Result<()> {
    let second = second_member(root).await?;
    let (near, far) = tokio::io::duplex(1 << 16);
    let fetched = async {
        let size =
            async |node: &Node| node.heights().await.map(|all| all[0].membership + all[0].messages);
        let mut polls = 0;
        while size(&second).await? < size(founder).await? {
            polls += 1;
            require(polls < MOST_POLLS, "the flood was not all fetched")?;
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = fetched => outcome,
        _ = founder.sync_over(near) => Err("the link ended".into()),
        _ = second.sync_over(far) => Err("the link ended".into()),
    };
    second.close().await;
    outcome
}

async fn second_member(root: &Path) -> Result<Node> {
    open_as(root.join("second"), identity(Kind::Stayer, 1)).await
}

/// The watcher is off. It starts to compute secrets after a second, and only runs at the larger
/// size last that long.
async fn open_as(dir: PathBuf, identity: Identity) -> Result<Node> {
    Ok(Node::builder(dir).identity(identity).watcher(false).open().await?)
}

pub(crate) async fn export(group: &Group, folder: &Path, number: usize) -> Result<()> {
    fs::create_dir_all(folder)?;
    let file = BufWriter::new(File::create(folder.join(number.to_string()))?);
    Ok(group.export(file, ExportOptions::new()).await.map(drop)?)
}

pub(crate) async fn import_all(node: &Node, folder: &Path) -> Result<()> {
    for bundle in fs::read_dir(folder)? {
        let got = node.import(BufReader::new(File::open(bundle?.path())?)).await?;
        require(got.taken > 0 && got.turned_away + got.malformed == 0, "a bundle was not taken")?;
    }
    Ok(())
}

fn list_strangers(root: &Path, count: usize) -> Result<()> {
    let list = Vec::from_iter(ids(Kind::Stranger, count).flat_map(|id| *id.as_bytes()));
    Ok(fs::write(root.join("strangers"), list)?)
}

/// Those that [`list_strangers`] listed, if it has run. Making a key costs more than most
/// of what is measured, so it is done beforehand.
fn strangers(root: &Path) -> Vec<IdentityId> {
    let list = fs::read(root.join("strangers")).unwrap_or_default();
    list.as_chunks().0.iter().map(|&bytes| IdentityId::from_bytes(bytes)).collect()
}

fn identity(kind: Kind, number: usize) -> Identity {
    Identity::from_seed(seed(kind, number))
}

fn seed(kind: Kind, number: usize) -> [u8; 32] {
    let mut seed = [kind as u8; 32];
    seed[..8].copy_from_slice(&(number as u64).to_le_bytes());
    seed
}

fn ids(kind: Kind, count: usize) -> impl Iterator<Item = IdentityId> {
    (0..count).map(move |number| identity(kind, number).id())
}

pub(crate) fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
