//! A picture for a terminal, oldest first, so that the present is next to the prompt.

use renderdag::{Ancestor, GraphRowRenderer, Renderer};

use super::picture::{Look, Picture};

pub(super) fn draw(picture: &Picture) -> Vec<String> {
    let mut lanes = GraphRowRenderer::new().output().with_min_row_height(1).build_box_drawing();
    let mut lines = Vec::new();
    for (place, step) in picture.steps.iter().enumerate() {
        // The renderer's "parents" are whatever it draws further down.
        let below = step.children.iter().copied().map(Ancestor::Parent).collect();
        // The marks come before any name, which could otherwise pose as one.
        let marks = step.marks.as_ref().map_or_else(String::new, |marks| format!("{marks} "));
        let words = format!("{}  {marks}{}", step.id, step.words);
        let row = lanes.next_row(place, below, glyph(step.look).to_owned(), words);
        lines.extend(row.lines().map(str::to_owned));
    }
    lines.extend([String::new(), picture.caption.clone()]);
    lines
}

fn glyph(look: Look) -> &'static str {
    match look {
        Look::Plain => "○",
        Look::Epoch => "◇",
        Look::Preferred => "◆",
        Look::Void => "×",
        Look::Dangling => "!",
    }
}
