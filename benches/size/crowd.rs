//! One `watch` with many peers, which all catch up at once and then all talk.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use kinlog::{Address, Group, Identity, Node};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::process::{Peer, until};
use crate::table::Figure;
use crate::{Result, history, scratch};

/// The first argument that has this program run [`play`].
pub(crate) const COMMAND: &str = "play-crowd";

const GROUP: &str = "crowd";
/// The messages that the group holds before any peer comes.
const HISTORY: usize = 20_000;
/// The messages that each peer then publishes, one an entry.
const EACH: usize = 5;

pub(crate) fn measure(count: usize) -> Result<Figure> {
    let root = scratch()?;
    let hub = Peer::new(root.path(), "hub");
    let list = root.path().join("list");
    fs::write(&list, String::from_iter((0..count).map(|n| format!("{}\n", identity(n).id()))))?;
    hub.run(&["create", GROUP])?;
    hub.run_on(&["add", GROUP, "--from-file", "-"], File::open(&list)?)?;
    let mut lines = BufWriter::new(File::create(&list)?);
    (0..HISTORY).try_for_each(|n| writeln!(lines, "{}", history::message(n)))?;
    lines.flush()?;
    hub.run_on(&["publish", GROUP, "--lines"], File::open(&list)?)?;

    let watch = hub.watch(&["--listen", "127.0.0.1:0"])?;
    let start = Instant::now();
    let mut command = Command::new(env::current_exe()?);
    command.arg(COMMAND).arg(root.path()).args([&count.to_string(), &watch.address]);
    let mut crowd = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let said = BufReader::new(crowd.stdout.take().expect("it is piped")).lines().next();
    said.ok_or("the crowd failed")??;
    eprintln!("{count} peers are in step: {:.2?}", start.elapsed());
    until("all are online", || Ok(hub.online(GROUP)? == count + 1))?;
    let cost = watch.stop()?;
    crowd.wait()?;
    Ok(Figure::memory(format!("The peak memory of a `watch` with {count} peers"), cost.peak_bytes))
}

/// Runs the peers, as library nodes on folders of their own. It prints a line once each can read
/// every message, and keeps them connected until its input ends.
pub(crate) fn play(root: &Path, count: usize, hub: Address) -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    // With a thread for each peer, the crowd would leave the `watch` next to no share of the cores.
    let runtime = Builder::new_multi_thread().max_blocking_threads(8).enable_all().build()?;
    let _nodes = runtime.block_on(async {
        let mut nodes = Vec::new();
        let mut talks = JoinSet::new();
        for n in 0..count {
            let builder = Node::builder(root.join(n.to_string())).identity(identity(n));
            nodes.push(builder.accept_from([hub.id()]).open().await?);
        }
        for node in &nodes {
            talks.spawn(talk(node.clone(), hub.clone()));
        }
        let talked = timeout(Duration::from_secs(600), talks.join_all()).await?;
        let groups = talked.into_iter().collect::<Result<Vec<_>>>()?;
        // Reading costs far more than syncing, so each peer reads only once, after all have
        // published.
        for node in &nodes {
            node.sync(&hub).await?;
        }
        for (node, group) in nodes.iter().zip(groups) {
            node.sync(&hub).await?;
            if readable(&group).await? != HISTORY + count * EACH {
                return Err("a peer lacks messages".into());
            }
        }
        Result::Ok(nodes)
    })?;
    println!("in step");
    Ok(io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
}

async fn talk(node: Node, hub: Address) -> Result<Group> {
    node.connect(hub).await?;
    let group = loop {
        match node.groups().await?.pop() {
            Some(group) if group.status().await?.has_key => break group,
            _ => sleep(Duration::from_millis(500)).await,
        }
    };
    for n in 0..EACH {
        group.publish(history::message(n)).await?;
    }
    Ok(group)
}

async fn readable(group: &Group) -> Result<usize> {
    let mut pages = group.messages();
    let mut count = 0;
    while let Some(page) = pages.next_page().await? {
        count += page.messages.len();
    }
    Ok(count)
}

fn identity(n: usize) -> Identity {
    let mut seed = [2; 32];
    seed[..8].copy_from_slice(&(n as u64).to_be_bytes());
    Identity::from_seed(seed)
}
