//! The Lamport clock of a writer's next message.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::limits::CLOCK_GAP;

/// The Lamport clocks of the messages that are held, as ranges from a first to a last clock. Within
/// a range, no two neighbouring clocks are more than [`CLOCK_GAP`] apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clocks(BTreeMap<u64, u64>);

impl Clocks {
    pub(crate) fn insert(&mut self, clock: u64) {
        let below = self.run_near(clock);
        let (first, mut last) =
            below.map_or((clock, clock), |(first, last)| (first, last.max(clock)));
        let reach = last.saturating_add(CLOCK_GAP);
        if let Some((&above, &end)) = self.0.range(clock..=reach).find(|(above, _)| **above > first)
        {
            self.0.remove(&above);
            last = end;
        }
        self.0.insert(first, last);
    }

    /// The clock for the next message of a writer whose last clock was `own`. It follows the held
    /// clocks up to the first wide gap, so that one absurdly high clock cannot exhaust everybody's.
    pub(crate) fn next(&self, own: u64) -> u64 {
        let reach = own.saturating_add(CLOCK_GAP);
        let last = self.0.range(..=reach).next_back().map_or(own, |(_, &last)| last.max(own));
        last.saturating_add(1)
    }

    /// The run that holds `clock`, or ends close below it.
    fn run_near(&self, clock: u64) -> Option<(u64, u64)> {
        let (&first, &last) = self.0.range(..=clock).next_back()?;
        (clock.saturating_sub(last) <= CLOCK_GAP).then_some((first, last))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_next_clock_stops_at_the_first_wide_gap() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..2000 {
            let mut draw = || rng.random_range(0..12) * (CLOCK_GAP / 2) + rng.random_range(0..2);
            let mut held: Vec<u64> = (0..6).map(|_| draw()).collect();
            let mut clocks = Clocks::default();
            held.iter().for_each(|&clock| clocks.insert(clock));
            held.sort();
            for own in held.iter().copied().chain([0]) {
                let step = |at: u64, &c: &u64| if c > at && c - at <= CLOCK_GAP { c } else { at };
                assert_eq!(
                    clocks.next(own),
                    held.iter().fold(own, step) + 1,
                    "{held:?} from {own}"
                );
            }
        }
    }
}
