//! The arguments of the commands that write or read bundles and backups.

use std::path::PathBuf;

use clap::Args;

use super::GROUP;

#[derive(Debug, Args)]
pub(crate) struct Export {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// Where the bundle goes; `-` is standard output
    pub(crate) file: PathBuf,
    /// Put in only what WHO may be served, in place of all that is held
    #[arg(long = "for", value_name = "WHO")]
    pub(crate) peer: Option<String>,
    /// Leave out what the exporter of this bundle held. Import it first, if it is a peer's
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
