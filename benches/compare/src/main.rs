//! Measures kinlog beside OpenMLS, BeeKEM, p2panda and the bare primitives. `README.md` has the
//! method.

#[cfg(feature = "peers")]
mod bee;
mod floor;
#[cfg(feature = "peers")]
mod leaves;
mod measure;
#[cfg(feature = "peers")]
mod mls;
mod node;
#[cfg(feature = "peers")]
mod panda;
mod report;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;
use std::{env, fs};

use clap::{Parser, ValueEnum};

use crate::measure::{Bench, Row, Side, Summary, Work};
use crate::report::Results;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// In a larger group, only kinlog runs, and only [`LARGE_ROWS`].
const COMPARED_UP_TO: usize = 10_000;
const LARGE_ROWS: [Row; 2] = [Row::ExcludeWarm, Row::ReceiveExclusion];
/// These count bytes, which do not depend on the storage. So they run once, in memory.
const PARTITION_ROWS: [Row; 2] = [Row::Partition, Row::PartitionAllRepair];
/// Enough for ten admins and those whom they exclude, in a group of half the size too.
const FEWEST_MEMBERS: usize = 50;

/// Measures kinlog beside OpenMLS, BeeKEM, p2panda and the bare primitives, and prints Markdown.
#[derive(Parser)]
struct Args {
    /// The sides to run [default: all, or with --load only kinlog's]
    #[arg(long, value_delimiter = ',', value_name = "SIDES")]
    only: Vec<Side>,
    /// The sizes of the group. Above 10,000, only kinlog's warm exclusions are measured
    #[arg(long, value_delimiter = ',', default_value = "1000,10000,100000")]
    members: Vec<usize>,
    /// The rows to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,
    /// How many runs each median is taken from
    #[arg(long, default_value_t = 5)]
    runs: usize,
    /// Writes the results to this file, for --load
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Takes the results of the sides that do not run from this file
    #[arg(long, value_name = "FILE")]
    load: Option<PathBuf>,
    /// Draws a chart of the largest size that the peers run into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// A folder on the disk to measure [default: beside this program]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// OpenMLS's provider and cipher
    #[arg(long, default_value = "rust-crypto-aes", value_name = "SETUP")]
    openmls: MlsSetup,
    /// Measures the first side at the first size in this process, and prints JSON.
    #[arg(long, hide = true)]
    child: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum MlsSetup {
    RustCryptoAes,
    RustCryptoChacha,
    LibcruxAes,
    LibcruxChacha,
}

/// What one child process measures.
struct Job {
    side: Side,
    members: usize,
    rows: Vec<Row>,
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(mut args: Args) -> Result<()> {
    let fewest = FEWEST_MEMBERS.max(4 * args.runs);
    if !args.child && (args.runs == 0 || args.members.iter().any(|&members| members < fewest)) {
        return Err(format!("give one run or more, and at least {fewest} members").into());
    }
    if args.only.is_empty() {
        let usual = |side: &Side| match args.load {
            Some(_) => side.is_kinlog(),
            None => cfg!(feature = "peers") || *side <= Side::KinlogDisk,
        };
        args.only = Side::value_variants().iter().copied().filter(usual).collect();
    }
    if args.rows.is_empty() {
        args.rows = Row::value_variants().to_vec();
    }
    args.members.sort_unstable();
    args.members.dedup();
    // The system's temporary folder is often in memory, where a sync costs nothing.
    let dir = args.dir.clone().unwrap_or(env::current_exe()?.with_file_name("compare-data"));
    fs::create_dir_all(&dir)?;
    if args.child {
        return measure(&args, dir);
    }

    let mut results = Results::default();
    if let Some(path) = &args.load {
        let saved = fs::read(path).map_err(|e| format!("{}: {e}", path.display()))?;
        results = Results::load(&saved, &args.only)
            .map_err(|e| format!("{} was not written by --save: {e}", path.display()))?;
    }
    let compared = args.members.iter().copied().rfind(|&members| members <= COMPARED_UP_TO);
    for job in jobs(&args, compared) {
        results.add(job.side, job.members, args.runs, in_child(&args, &job, &dir)?);
        // Saving after each job keeps the earlier ones, if a later one fails.
        if let Some(path) = &args.save {
            write(path, &results.save()?)?;
        }
    }
    print!("{}", results.markdown(&args.members));
    if let Some(path) = &args.chart {
        write(path, &results.chart(compared.unwrap_or(args.members[0])))?;
    }
    Ok(())
}

/// `compared` is the largest size that the peers run. The partition has that many members, and the
/// newcomer's group half as many.
fn jobs(args: &Args, compared: Option<usize>) -> Vec<Job> {
    let mut jobs = Vec::new();
    let mut plan = |side, members, fits: &dyn Fn(&Row) -> bool| {
        let rows = Vec::from_iter(args.rows.iter().copied().filter(fits));
        if !rows.is_empty() {
            jobs.push(Job { side, members, rows });
        }
    };
    for &side in &args.only {
        let sizes = if side == Side::Floor { &args.members[..1] } else { &args.members[..] };
        for &members in sizes {
            if members <= COMPARED_UP_TO || side == Side::Floor {
                plan(side, members, &|row| *row != Row::Newcomer && !PARTITION_ROWS.contains(row));
            } else if side.is_kinlog() {
                plan(side, members, &|row| LARGE_ROWS.contains(row));
            }
        }
        if let (Side::KinlogMemory, Some(members)) = (side, compared) {
            plan(side, members / 2, &|row| *row == Row::Newcomer);
            plan(side, members, &|row| PARTITION_ROWS.contains(row));
        }
    }
    jobs
}

/// A process for each side and size keeps their heaps, threads and peaks of memory apart.
fn in_child(args: &Args, job: &Job, dir: &Path) -> Result<Vec<(Work, Summary)>> {
    let Job { side, members, ref rows } = *job;
    let rows: Vec<_> = rows.iter().map(flag_value).collect();
    let start = Instant::now();
    let output = Command::new(env::current_exe()?)
        .args(["--child", "--only", &flag_value(&side), "--rows", &rows.join(",")])
        .args(["--members", &members.to_string(), "--runs", &args.runs.to_string(), "--dir"])
        .arg(dir)
        .args(["--openmls", &flag_value(&args.openmls)])
        .stderr(Stdio::inherit())
        .output()?;
    let what = match side {
        Side::Floor => side.label().to_owned(),
        _ => format!("{} at {members} members", side.label()),
    };
    if !output.status.success() {
        return Err(format!("{what}: {}", output.status).into());
    }
    eprintln!("measured {what} in {:.1?}", start.elapsed());
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn measure(args: &Args, dir: PathBuf) -> Result<()> {
    let mut bench = Bench::new(args.members[0], args.runs, args.rows.clone(), dir);
    match args.only[0] {
        Side::Floor => floor::run(&mut bench)?,
        Side::KinlogMemory => node::run(&mut bench, false)?,
        Side::KinlogDisk => node::run(&mut bench, true)?,
        #[cfg(feature = "peers")]
        Side::Openmls => mls::run(&mut bench, args.openmls)?,
        #[cfg(feature = "peers")]
        Side::Beekem => bee::run(&mut bench)?,
        #[cfg(feature = "peers")]
        side @ (Side::P2panda | Side::P2pandaUnchecked) => panda::run(&mut bench, side)?,
        #[cfg(not(feature = "peers"))]
        _ => return Err("this build has no `peers` feature".into()),
    }
    println!("{}", serde_json::to_string(&bench.summaries())?);
    Ok(())
}

fn write(path: &Path, text: &str) -> Result<()> {
    Ok(fs::write(path, text).map_err(|e| format!("{}: {e}", path.display()))?)
}

fn flag_value(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("none is skipped").get_name().to_owned()
}
