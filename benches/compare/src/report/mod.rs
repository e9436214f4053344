//! Gathers what the child processes found, and lays it out.

mod chart;
mod tables;
mod targets;

use std::collections::BTreeMap;
use std::thread;

use crate::measure::{Primitive, Row, Sample, Side, Work, field, kibibytes};

const KINLOGS: [Side; 2] = [Side::KinlogMemory, Side::KinlogDisk];
const PEERS: [Side; 3] = [Side::Openmls, Side::P2panda, Side::P2pandaUnchecked];

/// The medians of one whole run.
pub(crate) struct Results {
    /// The sizes of the group, smallest first.
    sizes: Vec<usize>,
    rows: BTreeMap<(Side, usize, Row), Sample>,
    floor: BTreeMap<Primitive, Sample>,
}

impl Results {
    pub(crate) fn new(sizes: Vec<usize>) -> Self {
        Self { sizes, rows: BTreeMap::new(), floor: BTreeMap::new() }
    }

    pub(crate) fn add(&mut self, side: Side, members: usize, medians: Vec<(Work, Sample)>) {
        for (work, sample) in medians {
            match work {
                Work::Group(row) => self.rows.insert((side, members, row), sample),
                Work::Bare(primitive) => self.floor.insert(primitive, sample),
            };
        }
    }

    pub(crate) fn markdown(&self, runs: usize) -> String {
        let mut text = tables::floor(self);
        text.extend(self.sizes.iter().map(|&members| tables::group(self, members)));
        text + &targets::verdicts(self) + &hardware(runs)
    }

    pub(crate) fn chart(&self) -> String {
        chart::draw(self, *self.sizes.last().expect("the flag needs a value"))
    }

    fn get(&self, side: Side, members: usize, row: Row) -> Option<Sample> {
        self.rows.get(&(side, members, row)).copied()
    }

    /// The sides that have any result, in the order of their columns.
    fn sides(&self) -> Vec<Side> {
        let ran = |side: &Side| self.rows.keys().any(|(found, ..)| found == side);
        KINLOGS.into_iter().chain(PEERS).filter(ran).collect()
    }
}

fn hardware(runs: usize) -> String {
    let cpu = field("/proc/cpuinfo", "model name").unwrap_or_else(|| "An unknown CPU".into());
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let memory = kibibytes("/proc/meminfo", "MemTotal")
        .map_or_else(String::new, |total| format!(", {:.0} GiB", total / 1024.0 / 1024.0));
    let os = std::env::consts::OS;
    let arch = std::env::consts::ARCH;
    format!(
        "### Hardware\n\n{cpu}, {cores} cores{memory}, {os} on {arch}. Medians of {runs} runs, or of \
         fewer where a run takes seconds.\n"
    )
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
}
