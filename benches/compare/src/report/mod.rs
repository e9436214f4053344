//! Gathers what the child processes found, and lays it out.

mod chart;
mod tables;
mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use serde::{Deserialize, Serialize};

use crate::measure::{Primitive, Row, Sample, Side, Summary, Work, field, kibibytes};

const KINLOGS: [Side; 2] = [Side::KinlogMemory, Side::KinlogDisk];
const PEERS: [Side; 4] = [Side::Openmls, Side::Beekem, Side::P2panda, Side::P2pandaUnchecked];

/// The results of this run, and any that were loaded from an earlier one.
#[derive(Default)]
pub(crate) struct Results {
    jobs: Vec<Measured>,
}

/// What one child process found.
#[derive(Serialize, Deserialize)]
struct Measured {
    side: Side,
    members: usize,
    runs: usize,
    hardware: String,
    found: Vec<(Work, Summary)>,
    #[serde(skip)]
    is_fresh: bool,
}

impl Results {
    /// Leaves out the sides that are about to run, so that no column mixes two builds.
    pub(crate) fn load(saved: &[u8], except: &[Side]) -> serde_json::Result<Self> {
        let mut jobs: Vec<Measured> = serde_json::from_slice(saved)?;
        jobs.retain(|job| !except.contains(&job.side));
        Ok(Self { jobs })
    }

    pub(crate) fn save(&self) -> serde_json::Result<String> {
        serde_json::to_string(&self.jobs)
    }

    pub(crate) fn add(
        &mut self,
        side: Side,
        members: usize,
        runs: usize,
        found: Vec<(Work, Summary)>,
    ) {
        self.jobs.push(Measured {
            side,
            members,
            runs,
            hardware: hardware(),
            found,
            is_fresh: true,
        });
    }

    /// The tables for groups of these sizes, smallest first.
    pub(crate) fn markdown(&self, sizes: &[usize]) -> String {
        let mut text = tables::floor(self);
        text.extend(sizes.iter().map(|&members| tables::group(self, members)));
        text + &tables::histories(self) + &targets::verdicts(self) + &self.conditions()
    }

    pub(crate) fn chart(&self, members: usize) -> String {
        chart::draw(self, members)
    }

    fn summary(&self, side: Side, members: usize, row: Row) -> Option<Summary> {
        let jobs = self.jobs.iter().filter(|job| job.side == side && job.members == members);
        let mut found = jobs.flat_map(|job| &job.found);
        found.find(|(work, _)| *work == row.into()).map(|&(_, summary)| summary)
    }

    /// The median.
    fn get(&self, side: Side, members: usize, row: Row) -> Option<Sample> {
        Some(self.summary(side, members, row)?.median)
    }

    fn floor(&self) -> BTreeMap<Primitive, Sample> {
        let bare = |(work, summary): &(Work, Summary)| match work {
            Work::Bare(primitive) => Some((*primitive, summary.median)),
            Work::Group(_) => None,
        };
        self.jobs.iter().flat_map(|job| &job.found).filter_map(bare).collect()
    }

    /// The sizes at which kinlog has any result.
    fn sizes(&self) -> BTreeSet<usize> {
        self.jobs.iter().filter(|job| job.side.is_kinlog()).map(|job| job.members).collect()
    }

    /// The sides that have any result at this size, in the order of their columns.
    fn sides(&self, members: usize) -> Vec<Side> {
        let ran = |&side: &Side| {
            let mut jobs = self.jobs.iter().filter(|job| !job.found.is_empty());
            jobs.any(|job| job.side == side && job.members == members)
        };
        KINLOGS.into_iter().chain(PEERS).filter(ran).collect()
    }

    /// Where and when each side was measured.
    fn conditions(&self) -> String {
        let mut settings = BTreeMap::<_, BTreeSet<Side>>::new();
        for job in &self.jobs {
            settings.entry((!job.is_fresh, &job.hardware, job.runs)).or_default().insert(job.side);
        }
        let mut text = String::from("### Hardware\n");
        for ((is_loaded, hardware, runs), sides) in settings {
            let when =
                if is_loaded { "Loaded from an earlier run" } else { "Measured in this run" };
            let sides = Vec::from_iter(sides.into_iter().map(Side::label)).join("; ");
            text += &format!(
                "\n{when}: {sides}. {hardware}. Medians of {runs} runs, or of fewer where a run \
                 takes seconds.\n"
            );
        }
        text
    }
}

fn hardware() -> String {
    let cpu = field("/proc/cpuinfo", "model name").unwrap_or_else(|| "An unknown CPU".into());
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let memory = kibibytes("/proc/meminfo", "MemTotal")
        .map_or_else(String::new, |total| format!(", {:.0} GiB", total / 1024.0 / 1024.0));
    let os = std::env::consts::OS;
    let arch = std::env::consts::ARCH;
    format!("{cpu}, {cores} cores{memory}, {os} on {arch}")
}

/// A titled table whose first `texts` columns are words, and the rest figures. Without any line,
/// it is left out.
fn table(title: &str, head: &[&str], texts: usize, lines: &[Vec<String>]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let rule = "|---".repeat(texts) + &"|--:".repeat(head.len() - texts);
    let body: String = lines.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("### {title}\n\n| {} |\n{rule}|\n{body}\n", head.join(" | "))
}

/// About three significant digits, since the noise is larger than a fourth.
fn figure(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => {
            let step = 10f64.powi(value.log10() as i32 - 2).max(1.0);
            whole((value / step).round() * step)
        }
    }
}

/// A whole number, with its thousands set apart.
fn whole(value: f64) -> String {
    let mut digits = format!("{value:.0}");
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        let shown = [0.256, 9.999, 99.99, 123.4, 1234.0, 1_234_567.0].map(figure);
        assert_eq!(shown, ["0.26", "10.0", "100", "123", "1,230", "1,230,000"]);
    }

    #[test]
    fn loading_leaves_out_the_sides_that_run_again() {
        let mut results = Results::default();
        for side in [Side::KinlogMemory, Side::Beekem] {
            add_cpu(&mut results, side, Row::Exclude, 2.0);
        }
        let saved = results.save().unwrap();
        let loaded = Results::load(saved.as_bytes(), &[Side::KinlogMemory]).unwrap();
        assert_eq!(loaded.sides(1000), [Side::Beekem]);
        assert!(loaded.conditions().contains("Loaded from an earlier run: BeeKEM."));
    }

    #[test]
    fn a_peers_best_case_is_known_only_when_all_have_run() {
        let mut results = Results::default();
        add_cpu(&mut results, Side::KinlogMemory, Row::Exclude, 4.0);
        for side in PEERS {
            add_cpu(&mut results, side, Row::Exclude, 100.0);
        }
        add_cpu(&mut results, Side::Openmls, Row::ExcludeFullTree, 12.0);
        let line = |results: &Results| {
            let text = targets::verdicts(results);
            text.lines().find(|line| line.contains("best case")).map(str::to_owned)
        };
        assert_eq!(line(&results), None);
        add_cpu(&mut results, Side::Beekem, Row::ExcludeFullTree, 2.0);
        assert!(line(&results).unwrap().contains("0.50 **missed**"));
    }

    fn add_cpu(results: &mut Results, side: Side, row: Row, cpu: f64) {
        let sample = Sample { cpu, ..Sample::default() };
        let summary = Summary { first: sample, median: sample, worst: sample };
        results.add(side, 1000, 1, vec![(row.into(), summary)]);
    }
}
