//! Prints the figures, and judges them against the targets.

/// One row of the table.
pub(crate) struct Figure {
    what: String,
    measured: f64,
    unit: &'static str,
    /// The most that it may be.
    target: Option<f64>,
}

impl Figure {
    pub(crate) fn new(what: impl ToString, measured: f64, unit: &'static str) -> Self {
        Self { what: what.to_string(), measured, unit, target: None }
    }

    pub(crate) fn at_most(self, target: f64) -> Self {
        Self { target: Some(target), ..self }
    }

    pub(crate) fn is_met(&self) -> bool {
        self.target.is_none_or(|target| self.measured <= target)
    }
}

pub(crate) fn print(figures: &[Figure]) {
    println!("| What | Measured | Target |\n|---|--:|--:|");
    for figure @ Figure { what, measured, unit, target } in figures {
        let bold = if figure.is_met() { "" } else { "**" };
        let decimals = usize::from(*measured < 100.0) + usize::from(*measured < 2.0);
        let target = target.map(|target| format!("{target} {unit}")).unwrap_or_default();
        println!("| {what} | {bold}{measured:.decimals$} {unit}{bold} | {target} |");
    }
    println!();
}
