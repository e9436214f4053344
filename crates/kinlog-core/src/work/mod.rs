//! Counts the steps that the rules take, so that tests can bound a cost without timing it.
//!
//! A step is one visit to an entry, epoch, seat, device or branch, or to a part of a set. Outside
//! this crate's unit tests nothing is counted.

#[cfg(test)]
mod tests;

/// Runs some work, and returns its result and its steps.
#[cfg(test)]
pub(crate) fn count<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let before = tests::STEPS.get();
    (work(), tests::STEPS.get() - before)
}

#[inline]
pub(crate) fn step() {
    #[cfg(test)]
    tests::STEPS.set(tests::STEPS.get() + 1);
}
