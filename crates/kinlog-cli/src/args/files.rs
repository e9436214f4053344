//! The arguments of the commands that write or read bundles and backups.

use std::path::PathBuf;

use clap::Args;

use super::help::GROUP;

#[derive(Debug, Args)]
pub(crate) struct Export {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// Where the bundle goes; `-` is standard output
    pub(crate) file: PathBuf,
    /// Include only the entries that WHO is allowed to receive, instead of all
    #[arg(long = "for", value_name = "WHO")]
    pub(crate) peer: Option<String>,
    /// Leave out the entries that BUNDLE's exporter already had. If a peer made BUNDLE, import it
    /// first
    #[arg(long, value_name = "BUNDLE")]
    pub(crate) since: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Import {
    /// A bundle that `export` wrote; `-` is standard input
    pub(crate) file: PathBuf,
}

#[derive(Debug, Args)]
pub(crate) struct Backup {
    /// A new or empty folder
    #[arg(value_name = "DIR")]
    pub(crate) to: PathBuf,
}
