//! Measures kinlog beside OpenMLS, p2panda and the bare primitives. `README.md` has the method.

mod floor;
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

use crate::measure::{Bench, Row, Sample, Side, Work};
use crate::report::Results;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// Measures kinlog beside OpenMLS, p2panda and the bare primitives, and prints Markdown.
#[derive(Parser)]
struct Args {
    /// The sides to run [default: all]
    #[arg(long, value_delimiter = ',', value_name = "SIDES")]
    only: Vec<Side>,
    /// The sizes of the group
    #[arg(long, value_delimiter = ',', default_value = "1000,10000")]
    members: Vec<usize>,
    /// The rows to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,
    /// How many runs each median is taken from
    #[arg(long, default_value_t = 5)]
    runs: usize,
    /// Draws a chart of the largest size into this SVG file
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
    if args.runs == 0 || args.members.iter().any(|&members| members < args.runs + 3) {
        return Err("each run excludes someone: give one run or more, and 3 more members".into());
    }
    if args.only.is_empty() {
        let built = |side: &Side| cfg!(feature = "peers") || *side <= Side::KinlogDisk;
        args.only = Side::value_variants().iter().copied().filter(built).collect();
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

    let mut results = Results::new(args.members.clone());
    for &side in &args.only {
        let sizes = if side == Side::Floor { &args.members[..1] } else { &args.members[..] };
        for &members in sizes {
            results.add(side, members, in_child(&args, side, members, &dir)?);
        }
    }
    print!("{}", results.markdown(args.runs));
    if let Some(path) = &args.chart {
        fs::write(path, results.chart()).map_err(|e| format!("{}: {e}", path.display()))?;
    }
    Ok(())
}

/// A process for each side and size keeps their heaps, threads and peaks of memory apart.
fn in_child(args: &Args, side: Side, members: usize, dir: &Path) -> Result<Vec<(Work, Sample)>> {
    let rows: Vec<_> = args.rows.iter().map(flag_value).collect();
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
        side @ (Side::P2panda | Side::P2pandaUnchecked) => panda::run(&mut bench, side)?,
        #[cfg(not(feature = "peers"))]
        _ => return Err("this build has no `peers` feature".into()),
    }
    println!("{}", serde_json::to_string(&bench.medians())?);
    Ok(())
}

fn flag_value(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("none is skipped").get_name().to_owned()
}
