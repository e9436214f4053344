//! A diagram in Graphviz's DOT.

use super::diagram::{Appearance, Diagram};

pub(super) fn draw(diagram: &Diagram) -> Vec<String> {
    let mut lines = vec![
        "digraph kinlog {".to_owned(),
        format!("  graph [fontname=\"sans-serif\", label=\"{}\"];", escape(&diagram.caption)),
        "  node [fontname=\"sans-serif\", shape=box];".to_owned(),
    ];
    for (place, step) in diagram.steps.iter().enumerate() {
        let label = Vec::from_iter(step.lines().map(escape)).join("\\n");
        lines.push(format!("  n{place} [label=\"{label}\"{}];", style(step.appearance)));
        lines.extend(step.children.iter().map(|child| format!("  n{place} -> n{child};")));
    }
    lines.push("}".to_owned());
    lines
}

fn style(appearance: Appearance) -> &'static str {
    match appearance {
        Appearance::Plain => "",
        Appearance::Epoch => r##", style="rounded,filled", fillcolor="#dbeafe""##,
        Appearance::Preferred => r##", style="rounded,filled", fillcolor="#bbf7d0", penwidth=3"##,
        Appearance::Void => r##", style=dashed, color="#6b7280", fontcolor="#6b7280""##,
        Appearance::Dangling => {
            r##", style=filled, fillcolor="#fecaca", color="#b91c1c", penwidth=3"##
        }
    }
}

/// Graphviz expands `\N` and the like in a label, and also HTML's entities.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
