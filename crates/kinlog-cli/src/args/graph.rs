//! The arguments of `graph`.

use clap::{Args, ValueEnum};

use super::help::GROUP;

#[derive(Debug, Args)]
pub(crate) struct Graph {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// How to draw it. With --json, the entries are listed instead
    #[arg(long, value_enum, default_value_t = GraphFormat::Text)]
    pub(crate) format: GraphFormat,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum GraphFormat {
    /// Text for a terminal, like `git log --graph`, but oldest first
    Text,
    /// A Mermaid flowchart
    Mermaid,
    /// Graphviz's DOT
    Dot,
}
