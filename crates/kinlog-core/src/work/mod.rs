//! Counts the steps that the rules take, so that tests can bound a cost without timing it.
//!
//! A step is one visit to an entry, epoch, seat, device or branch, or to a part of a set. Outside
//! this crate's unit tests nothing is counted.

#[cfg(test)]
mod tests;

#[inline]
pub(crate) fn step() {
    #[cfg(test)]
    tests::STEPS.set(tests::STEPS.get() + 1);
}
