//! A set of positions whose copies share their memory.
//!
//! It is a bitmap, stored as a tree. A part that is all zeros or all ones takes no memory, and a
//! union keeps every part that it does not change. So the past of an entry, which is usually its
//! parent's and a little more, costs one path through the tree, however wide the history is.

use std::array;
use std::ops::Range;
use std::sync::Arc;

use crate::index::{Position, ones};
use crate::work;

/// The children of an inner node, and the words of a leaf.
const WIDTH: usize = 8;
const WORD_BITS: usize = u64::BITS as usize;

#[derive(Clone, Debug, Default)]
pub(crate) struct PositionSet {
    /// How many levels lie above the leaves.
    height: u32,
    root: Node,
}

/// A leaf or an inner node always has both zeros and ones below it.
#[derive(Clone, Debug, Default)]
enum Node {
    #[default]
    Empty,
    Full,
    Leaf(Arc<[u64; WIDTH]>),
    Inner(Arc<[Node; WIDTH]>),
}

impl PositionSet {
    pub(crate) fn contains(&self, at: Position) -> bool {
        let (mut node, mut height, at) = (&self.root, self.height, at.index());
        while at < span(self.height) {
            work::step();
            match node {
                Node::Empty => break,
                Node::Full => return true,
                Node::Leaf(words) => return has_bit(words, at),
                Node::Inner(children) => {
                    height -= 1;
                    node = &children[at / span(height) % WIDTH];
                }
            }
        }
        false
    }

    pub(crate) fn insert(&mut self, at: Position) {
        self.insert_range(at..Position::new(at.index() + 1));
    }

    pub(crate) fn insert_range(&mut self, range: Range<Position>) {
        let range = range.start.index()..range.end.index();
        if !range.is_empty() {
            let height = (0..).find(|&height| range.end <= span(height)).expect("spans grow");
            self.union_with(&Self { height, root: Node::of_range(height, 0, &range) });
        }
    }

    pub(crate) fn union_with(&mut self, other: &Self) {
        let height = self.height.max(other.height);
        *self = Self { height, root: self.root_at(height).union(&other.root_at(height)) };
    }

    /// Whether `test` holds for a position that is in both sets. It tries them in ascending order.
    pub(crate) fn any_shared(&self, other: &Self, test: &mut dyn FnMut(Position) -> bool) -> bool {
        let height = self.height.max(other.height);
        any_bit([&self.root_at(height), &other.root_at(height)], false, height, 0, test)
    }

    /// The positions that are not in the set, below `end`, up to `limit` of them.
    pub(crate) fn absent(&self, end: Position, limit: usize) -> Vec<Position> {
        let height = (self.height..).find(|&height| end.index() < span(height));
        let height = height.expect("spans grow");
        let mut absent = Vec::new();
        any_bit([&Node::Full, &self.root_at(height)], true, height, 0, &mut |at| {
            absent.extend((at < end).then_some(at));
            at >= end || absent.len() == limit
        });
        absent
    }

    /// The root of the same set as a tree of a height that is no less.
    fn root_at(&self, height: u32) -> Node {
        (self.height..height).fold(self.root.clone(), |node, _| {
            let mut children: [Node; WIDTH] = Default::default();
            children[0] = node;
            Node::inner(children)
        })
    }
}

impl Node {
    /// The part of a range that falls in the node whose first position is `start`.
    fn of_range(height: u32, start: usize, range: &Range<usize>) -> Self {
        let end = start + span(height);
        if range.end <= start || end <= range.start {
            return Self::Empty;
        }
        if range.start <= start && end <= range.end {
            return Self::Full;
        }
        let Some(below) = height.checked_sub(1) else {
            return Self::leaf(array::from_fn(|word| {
                let bits_below = |at: usize| {
                    let count = at.saturating_sub(start + word * WORD_BITS).min(WORD_BITS);
                    !u64::MAX.unbounded_shl(count as u32)
                };
                bits_below(range.end) & !bits_below(range.start)
            }));
        };
        Self::inner(array::from_fn(|nth| Self::of_range(below, start + nth * span(below), range)))
    }

    /// Returns one of the two nodes if that has all the positions, so that it stays shared.
    fn union(&self, other: &Self) -> Self {
        match (self, other) {
            _ if self.is(other) => self.clone(),
            (Self::Leaf(ours), Self::Leaf(theirs)) => {
                work::step();
                match array::from_fn(|word| ours[word] | theirs[word]) {
                    words if words == **ours => self.clone(),
                    words if words == **theirs => other.clone(),
                    words => Self::leaf(words),
                }
            }
            (Self::Inner(ours), Self::Inner(theirs)) => {
                work::step();
                let children = array::from_fn(|nth| ours[nth].union(&theirs[nth]));
                let are = |old: &[Self; WIDTH]| old.iter().zip(&children).all(|(a, b)| a.is(b));
                match (are(ours), are(theirs)) {
                    (true, _) => self.clone(),
                    (_, true) => other.clone(),
                    _ => Self::inner(children),
                }
            }
            (Self::Full, _) | (_, Self::Empty) => self.clone(),
            _ => other.clone(),
        }
    }

    /// Whether two nodes are known to be equal without a look inside them.
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Empty, Self::Empty) | (Self::Full, Self::Full) => true,
            (Self::Leaf(ours), Self::Leaf(theirs)) => Arc::ptr_eq(ours, theirs),
            (Self::Inner(ours), Self::Inner(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }

    /// `words` must not be all zeros.
    fn leaf(words: [u64; WIDTH]) -> Self {
        if words == [u64::MAX; WIDTH] { Self::Full } else { Self::Leaf(Arc::new(words)) }
    }

    fn inner(children: [Self; WIDTH]) -> Self {
        let is_all = |uniform: &Self| children.iter().all(|child| child.is(uniform));
        let uniform = [Self::Empty, Self::Full].into_iter().find(is_all);
        uniform.unwrap_or_else(|| Self::Inner(Arc::new(children)))
    }

    fn child(&self, nth: usize) -> &Self {
        if let Self::Inner(children) = self { &children[nth] } else { self }
    }

    fn word(&self, nth: usize) -> u64 {
        match self {
            Self::Leaf(words) => words[nth],
            Self::Full => u64::MAX,
            _ => 0,
        }
    }
}

/// Whether `test` holds for a position that is in `first`, and also in `second` or, if `inverted`,
/// not in it. `start` is the first position of both nodes.
fn any_bit(
    [first, second]: [&Node; 2],
    inverted: bool,
    height: u32,
    start: usize,
    test: &mut dyn FnMut(Position) -> bool,
) -> bool {
    if first.is(&Node::Empty) || second.is(if inverted { &Node::Full } else { &Node::Empty }) {
        return false;
    }
    work::step();
    (0..WIDTH).any(|nth| match height.checked_sub(1) {
        Some(below) => {
            let children = [first.child(nth), second.child(nth)];
            any_bit(children, inverted, below, start + nth * span(below), test)
        }
        None => {
            let word =
                first.word(nth) & if inverted { !second.word(nth) } else { second.word(nth) };
            ones(word).any(|bit| test(Position::new(start + nth * WORD_BITS + bit)))
        }
    })
}

/// How many positions a node of this height covers.
fn span(height: u32) -> usize {
    (WORD_BITS * WIDTH) << (height * WIDTH.ilog2())
}

fn has_bit(words: &[u64; WIDTH], at: usize) -> bool {
    words[at / WORD_BITS % WIDTH] >> (at % WORD_BITS) & 1 == 1
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    type Plain = BTreeSet<Position>;

    /// Some ranges, which often start or end at the edge of a word or of a node.
    fn random_set(rng: &mut ChaCha8Rng) -> (PositionSet, Plain) {
        let (mut set, mut plain) = (PositionSet::default(), Plain::new());
        for _ in 0..rng.random_range(0..6) {
            let unit = [1, 64, 512, 4096][rng.random_range(0..4)];
            let start = rng.random_range(0..3) * unit + rng.random_range(0..3) / 2;
            let end = start + rng.random_range(0..3) * unit + rng.random_range(0..3) / 2;
            set.insert_range(Position::new(start)..Position::new(end));
            plain.extend((start..end).map(Position::new));
        }
        (set, plain)
    }

    #[test]
    fn it_agrees_with_a_plain_set() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..200 {
            let (mut set, mut plain) = random_set(&mut rng);
            let (other, other_plain) = random_set(&mut rng);
            let mut shared = Vec::new();
            set.any_shared(&other, &mut |at| {
                shared.push(at);
                false
            });
            assert!(shared.iter().eq(plain.intersection(&other_plain)));

            set.union_with(&other);
            plain.extend(other_plain);
            let end = rng.random_range(0..20_000);
            let all = || (0..end).map(Position::new);
            assert!(all().all(|at| set.contains(at) == plain.contains(&at)));
            for limit in [1, usize::MAX] {
                let absent = all().filter(|at| !plain.contains(at)).take(limit);
                assert!(absent.eq(set.absent(Position::new(end), limit)));
            }
        }
    }
}
