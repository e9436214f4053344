//! `graph`: a picture of a group's membership entries.

mod dot;
mod lanes;
mod mermaid;
mod picture;

use kinlog::{GraphEntry, Node, Status};
use serde_json::{Value, json};

use self::picture::{Picture, is_preferred};
use super::audit;
use crate::args::{Graph, GraphFormat};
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
    let picture = Picture::new(&graph, group.name(), &Names::of(node).await?);
    let drawing = match args.format {
        GraphFormat::Text => lanes::draw(&picture),
        GraphFormat::Mermaid => mermaid::draw(&picture),
        GraphFormat::Dot => dot::draw(&picture),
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
