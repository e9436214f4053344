//! A limit on the lines that peers can make the node log.

use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(60);
const LINES: u32 = 60;

/// Allows 60 lines a minute.
#[derive(Default)]
pub(crate) struct LogBudget {
    period_ends: Duration,
    lines: u32,
}

impl LogBudget {
    /// Counts a line, and says whether it may be logged.
    pub(crate) fn allows(&mut self, now: Duration) -> bool {
        if now >= self.period_ends {
            *self = Self { period_ends: now + PERIOD, lines: 0 };
        }
        self.lines = self.lines.saturating_add(1);
        self.lines <= LINES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_minute_has_its_own_lines() {
        let mut budget = LogBudget::default();
        let allowed = [0, 59, 60]
            .map(|second| (0..100).filter(|_| budget.allows(Duration::from_secs(second))).count());
        assert_eq!(allowed, [60, 0, 60]);
    }
}
