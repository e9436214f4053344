//! The arguments of `verify` and `replay`.

use std::path::PathBuf;

use clap::Args;
use kinlog::Salvaged;

#[derive(Debug, Args)]
pub(crate) struct Verify {
    /// If the log is damaged, first rewrite it with all that can be kept. The old file stays beside
    /// it
    #[arg(long)]
    pub(crate) salvage: bool,
    /// If the log has lost entries that no peer can bring back, give up on them, so that the node
    /// writes again. One of them may have been an exclusion
    #[arg(long)]
    pub(crate) accept_loss: bool,
    /// The result of the salvage, which runs before the command. It is `None` if another process
    /// serves the folder, since the log cannot be rewritten then.
    #[arg(skip)]
    pub(crate) salvaged: Option<Salvaged>,
}

#[derive(Debug, Args)]
pub(crate) struct Replay {
    /// A bundle, a node's file `log`, or its folder; `-` is standard input
    pub(crate) file: PathBuf,
    /// Stop after N entries
    #[arg(long, value_name = "N")]
    pub(crate) until: Option<u64>,
    /// Print each entry as `log` does, in place of the status
    #[arg(long)]
    pub(crate) log: bool,
}
