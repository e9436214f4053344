//! A diagram for a terminal, oldest first, so that the present is next to the prompt.

use renderdag::{Ancestor, GraphRowRenderer, Renderer};

use super::diagram::{Appearance, Diagram};

pub(super) fn draw(diagram: &Diagram) -> Vec<String> {
    let mut lanes = GraphRowRenderer::new().output().with_min_row_height(1).build_box_drawing();
    let mut lines = Vec::new();
    for (place, step) in diagram.steps.iter().enumerate() {
        // The renderer's "parents" are whatever it draws further down.
        let below = step.children.iter().copied().map(Ancestor::Parent).collect();
        // The marks come before any name, so that a name cannot be made to look like a mark.
        let marks = step.marks.as_ref().map_or_else(String::new, |marks| format!("{marks} "));
        let words = format!("{}  {marks}{}", step.id, step.words);
        let row = lanes.next_row(place, below, glyph(step.appearance).to_owned(), words);
        lines.extend(row.lines().map(str::to_owned));
    }
    lines.extend([String::new(), diagram.caption.clone()]);
    lines
}

fn glyph(appearance: Appearance) -> &'static str {
    match appearance {
        Appearance::Plain => "○",
        Appearance::Epoch => "◇",
        Appearance::Preferred => "◆",
        Appearance::Void => "×",
        Appearance::Dangling => "!",
    }
}
