//! Prints the figures, and judges them against the targets.

use crate::steps::{Row, Scale};

const MEMORY_TARGET_MIB: u64 = 256;

/// One measurement, with its target.
pub(crate) struct Figure {
    pub(crate) what: String,
    pub(crate) measured: String,
    pub(crate) target: String,
    pub(crate) met: bool,
}

impl Figure {
    pub(crate) fn without_target(what: String, measured: String) -> Self {
        Self { what, measured, target: String::new(), met: true }
    }

    pub(crate) fn memory(what: String, peak_bytes: u64) -> Self {
        let mib = peak_bytes.div_ceil(1 << 20);
        let measured = format!("{mib} MiB");
        let target = format!("{MEMORY_TARGET_MIB} MiB");
        Self { what, measured, target, met: mib <= MEMORY_TARGET_MIB }
    }
}

pub(crate) fn megabytes(bytes: u64) -> String {
    format!("{:.2} MB", bytes as f64 / 1e6)
}

/// Prints a table of figures, and says whether every target was met.
pub(crate) fn print_figures(figures: &[Figure]) -> bool {
    println!("| What | Measured | Target |\n|---|--:|--:|");
    for Figure { what, measured, target, met } in figures {
        let bold = if *met { "" } else { "**" };
        println!("| {what} | {bold}{measured}{bold} | {target} |");
    }
    println!();
    figures.iter().all(|figure| figure.met)
}

/// Prints a pair of columns for each scale, and says whether every target was met.
pub(crate) fn print_steps(columns: &[(Scale, Vec<Row>)]) -> bool {
    print!("| Messages | Step |");
    for (Scale { members, messages, .. }, _) in columns {
        print!(" {members} members, {messages} messages | Peak memory |");
    }
    println!("\n|---|---|{}", "--:|--:|".repeat(columns.len()));

    let mut met = true;
    let mut judged = |figure: String, missed: bool| {
        met &= !missed;
        if missed { format!("**{figure}**") } else { figure }
    };
    for (position, Row { history, step, .. }) in columns[0].1.iter().enumerate() {
        print!("| {history} | {step} |");
        for Row { cost, time_target, .. } in columns.iter().map(|(_, rows)| &rows[position]) {
            let slow = time_target.is_some_and(|target| cost.time >= target);
            let time = judged(format!("{:.2} s", cost.time.as_secs_f64()), slow);
            let mib = cost.peak_bytes.div_ceil(1 << 20);
            print!(" {time} | {} |", judged(format!("{mib} MiB"), mib > MEMORY_TARGET_MIB));
        }
        println!();
    }
    println!();
    met
}
