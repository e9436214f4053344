//! Scenario files, and the stories that random runs leave. An input is the file.

use std::fs;
use std::path::Path;

use kinlog_sim::{Scenario, Story};

use crate::Target;

/// Parses each file, and plays the shortest scenarios.
pub const TARGET: Target = Target { name: "scenario", goal: "the file parsed", run, seeds };

/// Running a scenario costs thousands of times as much as parsing it, and more with more peers.
const PLAYED_BYTES: usize = 64;

const SHORT: [&str; 4] = [
    "peers a b\na create\na add b\nsync\nb leave\nwait\n",
    "readd-size 1\npeers a\na backup\na create stop-after 1\na restore\n",
    "peers a\nrefused a rotate\nexpect a epochs 0\na restart\n",
    "peers a\na create from-join\na publish x\nexpect a reads x\n",
];

fn run(input: &[u8]) -> bool {
    let scenario = Scenario::parse("input", input);
    match &scenario {
        Ok(scenario) if input.len() <= PLAYED_BYTES => drop(scenario.run(0)),
        Ok(_) => {}
        Err(failure) => assert!((1..=input.len() + 1).contains(&failure.line()), "{failure}"),
    }
    scenario.is_ok()
}

fn seeds() -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../spec/scenarios");
    let mut paths: Vec<_> =
        fs::read_dir(folder).expect("it is there").flatten().map(|file| file.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "scn"));
    paths.sort();
    let utf16 = format!("\u{feff}{}", SHORT[0]).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = paths.iter().map(|path| fs::read(path).expect("it can be read"));
    let stories = (0..3).map(|seed| Story::draw(seed).to_string().into());
    files.chain(stories).chain(SHORT.map(Vec::from)).chain([utf16]).collect()
}
