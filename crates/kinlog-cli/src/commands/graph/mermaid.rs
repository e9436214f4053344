//! A diagram as a Mermaid flowchart.

use super::diagram::{Appearance, Diagram};

const CLASSES: [(Appearance, &str, &str); 4] = [
    (Appearance::Epoch, "epoch", "fill:#dbeafe,color:#000"),
    (Appearance::Preferred, "preferred", "fill:#bbf7d0,color:#000,stroke-width:3px"),
    (Appearance::Void, "void", "fill:none,color:#6b7280,stroke:#6b7280,stroke-dasharray:4"),
    (Appearance::Dangling, "dangling", "fill:#fecaca,color:#000,stroke:#b91c1c,stroke-width:3px"),
];

pub(super) fn draw(diagram: &Diagram) -> Vec<String> {
    let mut lines = vec!["flowchart TD".to_owned()];
    lines.extend(CLASSES.map(|(_, class, style)| format!("  classDef {class} {style}")));
    for (place, step) in diagram.steps.iter().enumerate() {
        let label = Vec::from_iter(step.lines().map(escape)).join("<br>");
        lines.push(format!("  n{place}[\"{label}\"]"));
        let class = CLASSES.iter().find(|(appearance, ..)| *appearance == step.appearance);
        lines.extend(class.map(|(_, class, _)| format!("  class n{place} {class}")));
        lines.extend(step.children.iter().map(|child| format!("  n{place} --> n{child}")));
    }
    lines.push(format!("  caption>\"{}\"]", escape(&diagram.caption)));
    lines
}

/// A label passes through directives, comments, Markdown, icons, mathematics and HTML, even between
/// quotes. So all but letters, digits and a few harmless signs are written as entities.
fn escape(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        // Mermaid takes any line with "direction TB" in it for that statement.
        let is_safe_space = c == ' ' && !out.ends_with("direction");
        if c.is_alphanumeric() || is_safe_space || "-,…×".contains(c) {
            out.push(c);
        } else {
            out += &format!("#{};", u32::from(c));
        }
    }
    out
}
