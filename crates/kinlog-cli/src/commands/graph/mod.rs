//! `graph`: a diagram of a group's membership entries.

mod diagram;
mod dot;
mod lanes;
mod mermaid;

use kinlog::{GraphEntry, Node, Status};
use serde_json::{Value, json};

use self::diagram::{Diagram, is_preferred};
use crate::args::{Graph, GraphFormat};
use crate::commands::audit;
use crate::console::Console;
use crate::failure::Outcome;
use crate::names::{Names, find_group};

pub(super) async fn graph(node: &Node, args: Graph, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let graph = group.graph().await?;
    if console.is_json() {
        for entry in &graph.entries {
            console.object(&object(entry, &graph.status)).await?;
        }
        return Ok(());
    }
    let diagram = Diagram::new(&graph, &Names::of(node).await?);
    let drawing = match args.format {
        GraphFormat::Text => lanes::draw(&diagram),
        GraphFormat::Mermaid => mermaid::draw(&diagram),
        GraphFormat::Dot => dot::draw(&diagram),
    };
    for line in &drawing {
        console.line(line).await?;
    }
    Ok(())
}

fn object(entry: &GraphEntry, status: &Status) -> Value {
    let mut object = audit::object(&entry.info);
    object["parents"] = json!(entry.parents);
    object["dangling"] = entry.dangling.into();
    object["forked"] = entry.forked.into();
    object["preferred"] = is_preferred(entry, status).into();
    object
}
