//! The arguments of `sim`.

use std::path::PathBuf;

use clap::Subcommand;

use super::help::example;

#[derive(Debug, Subcommand)]
pub(crate) enum Sim {
    /// Run scenario files on simulated nodes, in virtual time
    #[command(after_help = example("sim run story.txt --seed 7"))]
    Run {
        /// The scenarios
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Determines every key and every random wait
        #[arg(long, value_name = "N", default_value_t = 0)]
        seed: u64,
    },
    /// Try random mixes of crashes, partitions and other faults, checking the guarantees at each
    /// step
    #[command(after_help = example("sim fuzz --runs 1000"))]
    Fuzz {
        /// The first run's seed; each further run takes the next
        #[arg(long, value_name = "N", default_value_t = 0)]
        seed: u64,
        /// How many runs
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
        runs: u64,
        /// How many runs at a time [default: one for each core]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
        jobs: Option<u16>,
        /// Play months of retention, erasing and compaction instead, with wrong clocks and long absences
        #[arg(long)]
        history: bool,
    },
    /// Print throw-away identities, one a line, for trying large groups
    #[command(after_help = example("sim ids 1000 | kinlog add 'book club' --from-file -"))]
    Ids {
        /// How many
        #[arg(value_name = "N")]
        count: u64,
    },
}
