//! Who does what in the binary trees of OpenMLS and BeeKEM, by the numbers of their leaves.
//!
//! The founder has leaf 0 and makes every removal. It encrypts to the subtrees beside its path,
//! which hold leaf 1, leaves 2 to 3, 4 to 7, and so on. In a new tree their roots are blank, so it
//! encrypts to each leaf. Once each root has a key, a removal does the same work as in a full tree.

use std::iter;

/// More than either library writes for one level of a path, or for one further encryption.
const BYTES_A_LEVEL: usize = 512;

pub(crate) struct Leaves {
    /// The member who receives. It is the furthest from the founder, and so derives the fewest keys.
    pub(crate) reader: usize,
    /// One member of each subtree beside the founder's path, except the reader's. Their updates are
    /// cheapest in this order, which is from the largest subtree to the smallest.
    pub(crate) fillers: Vec<usize>,
    /// Those who are removed from the new tree, one in each run.
    pub(crate) far: Vec<usize>,
    /// Those who are removed from the full tree. The nearest need the fewest encryptions.
    pub(crate) near: Vec<usize>,
}

impl Leaves {
    pub(crate) fn new(members: usize, runs: usize) -> Self {
        let reader = members - 1;
        let ends = iter::successors(Some(3), |end| Some(2 * end + 1));
        let mut fillers = Vec::from_iter(ends.take_while(|&end| end < reader));
        fillers.reverse();
        let far = (0..reader).rev().filter(|leaf| !fillers.contains(leaf)).take(runs).collect();
        Self { reader, fillers, far, near: (1..=runs).collect() }
    }

    /// Fails if a removal was too large to have come from a full tree.
    pub(crate) fn check_full(&self, bytes: usize) {
        let levels = self.fillers.len() + 2;
        assert!(bytes <= BYTES_A_LEVEL * (levels + self.near.len()), "the tree is not full");
    }
}
