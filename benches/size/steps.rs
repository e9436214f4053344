//! The steps that are measured. A new kind of row is a function here, called from [`measure`].

use std::env;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::process::{Cost, Peer};
use crate::table::Figure;
use crate::{Result, history, newcomer, scratch};

/// The first argument that has this program run [`history::write`].
pub(crate) const COMMAND: &str = "write-history";
pub(crate) const GROUP: &str = "large";
const EXCLUSION_TARGET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct Scale {
    pub(crate) members: usize,
    pub(crate) messages: usize,
    /// How often a newcomer takes each history both by file and over the network.
    pub(crate) races: usize,
}

pub(crate) struct Row {
    /// The messages that the group holds.
    pub(crate) history: &'static str,
    pub(crate) step: &'static str,
    pub(crate) cost: Cost,
    pub(crate) time_target: Option<Duration>,
}

/// An admin, a plain member, and the files that pass between them.
struct World {
    scale: Scale,
    admin: Peer,
    member: Peer,
    /// The member who is excluded.
    target: String,
    bundle: String,
    history: &'static str,
    rows: Vec<Row>,
}

pub(crate) fn measure(scale: Scale) -> Result<(Vec<Row>, Vec<Figure>)> {
    let root = scratch()?;
    let mut batched = World::found(root.path(), scale)?;
    let mut single = batched.fork("one an entry")?;

    batched.publish_lines(root.path())?;
    let mut figures = batched.use_history()?;

    write_history(&single.admin.dir, scale.messages)?;
    figures.extend(single.use_history()?);
    Ok((batched.rows.into_iter().chain(single.rows).collect(), figures))
}

impl World {
    /// Makes the group, and has the member join it.
    fn found(root: &Path, scale: Scale) -> Result<Self> {
        let [admin, member, target] = ["admin", "member", "target"].map(|n| Peer::new(root, n));
        let path = |name: &str| root.join(name).to_string_lossy().into_owned();
        let list = path("ids");
        let bundle = path("bundle");
        let target = target.id()?;
        admin.run(&["sim", "ids", &(scale.members - 3).to_string()])?;
        fs::rename(&admin.output, &list)?;
        writeln!(File::options().append(true).open(&list)?, "{target}\n{}", member.id()?)?;
        history::plant_identity(&admin.dir)?;
        admin.run(&["create", GROUP])?;

        let mut world =
            Self { scale, admin, member, target, bundle, history: "none", rows: Vec::new() };
        world.note("add everyone", world.admin.run(&["add", GROUP, "--from-file", &list])?);
        world.admin.run(&["export", GROUP, &world.bundle])?;
        world.note("join", world.member.run(&["import", &world.bundle])?);
        world.member.run(&["--json", "members", GROUP])?;
        world.member.printed(scale.members)?;
        Ok(world)
    }

    /// The same group in other folders, for another history.
    fn fork(&self, history: &'static str) -> Result<Self> {
        let admin = self.admin.copy(&format!("admin, {history}"))?;
        let member = self.member.copy(&format!("member, {history}"))?;
        // Each builds its index.
        admin.run(&["status", GROUP])?;
        member.run(&["status", GROUP])?;
        let target = self.target.clone();
        let bundle = self.bundle.clone();
        Ok(Self { scale: self.scale, admin, member, target, bundle, history, rows: Vec::new() })
    }

    fn publish_lines(&mut self, root: &Path) -> Result<()> {
        let path = root.join("lines");
        let mut lines = BufWriter::new(File::create(&path)?);
        (0..self.scale.messages).try_for_each(|n| writeln!(lines, "{}", history::message(n)))?;
        lines.flush()?;
        self.history = "batched";
        let args = ["--json", "publish", GROUP, "--lines"];
        self.note("publish them all", self.admin.run_on(&args, File::open(path)?)?);
        self.admin.printed(self.scale.messages)
    }

    /// What is done in a group once it has its messages.
    fn use_history(&mut self) -> Result<Vec<Figure>> {
        fs::remove_dir_all(self.admin.dir.join("index"))?;
        self.note("rebuild the index", self.admin.run(&["status", GROUP])?);
        self.note("status", self.admin.run(&["status", GROUP, "--check"])?);
        self.note("read the last 20", self.admin.run(&["--json", "read", GROUP, "--last", "20"])?);
        self.admin.printed(20)?;
        self.note("publish one", self.admin.run(&["publish", GROUP, "one more"])?);

        let cost = self.admin.run(&["exclude", GROUP, &self.target])?;
        self.note("exclude one", cost).time_target = Some(EXCLUSION_TARGET);
        self.admin.run(&["status", GROUP, "--check"])?;

        let newcomer = self.admin.neighbour(&format!("newcomer, {}", self.history));
        self.note("add one", self.admin.run(&["add", GROUP, &newcomer.id()?])?);
        self.note("export", self.admin.run(&["export", GROUP, &self.bundle])?);
        self.note("import", self.member.run(&["import", &self.bundle])?);
        self.member.run(&["--json", "read", GROUP])?;
        self.member.printed(self.scale.messages + 1)?;
        self.note("join", newcomer.run(&["import", &self.bundle])?);
        self.note("read all", newcomer.run(&["--json", "read", GROUP])?);
        newcomer.printed(self.scale.messages + 1)?;
        newcomer::race(&self.admin, &newcomer, &self.bundle, self.history, self.scale)
    }

    fn note(&mut self, step: &'static str, cost: Cost) -> &mut Row {
        eprintln!("{} members, {}: {step}: {:.2?}", self.scale.members, self.history, cost.time);
        self.rows.push(Row { history: self.history, step, cost, time_target: None });
        self.rows.last_mut().expect("it was just pushed")
    }
}

/// Runs [`history::write`] in another process, whose memory no measured one inherits.
pub(crate) fn write_history(dir: &Path, count: usize) -> Result<()> {
    let status =
        Command::new(env::current_exe()?).arg(COMMAND).arg(dir).arg(count.to_string()).status()?;
    if status.success() { Ok(()) } else { Err(format!("writing the history: {status}").into()) }
}
