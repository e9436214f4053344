//! The bitmap behind a set. A trie does not know its own height, so its owner passes that in.

use std::array;
use std::ops::Range;
use std::sync::Arc;

use crate::index::ones;
use crate::work;

/// The children of an inner node, and the words of a leaf.
const WIDTH: usize = 8;
const WORD_BITS: usize = u64::BITS as usize;

/// A leaf or an inner node always has both zeros and ones below it.
#[derive(Clone, Default)]
pub(super) enum Trie {
    #[default]
    Empty,
    Full,
    Leaf(Arc<[u64; WIDTH]>),
    Inner(Arc<[Trie; WIDTH]>),
}

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Union,
    Intersection,
    Difference,
}

impl Trie {
    /// The part of a range that falls in the node whose first bit is `start`.
    pub(super) fn of_range(height: u32, start: usize, range: &Range<usize>) -> Self {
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

    /// The same bits, in a trie that is one level higher.
    pub(super) fn raised(self) -> Self {
        let mut children: [Self; WIDTH] = Default::default();
        children[0] = self;
        Self::inner(children)
    }

    /// Whether two nodes are known to be equal without a look inside them.
    pub(super) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Empty, Self::Empty) | (Self::Full, Self::Full) => true,
            (Self::Leaf(ours), Self::Leaf(theirs)) => Arc::ptr_eq(ours, theirs),
            (Self::Inner(ours), Self::Inner(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }

    pub(super) fn contains(&self, mut height: u32, bit: usize) -> bool {
        let mut node = self;
        work::step();
        while let Self::Inner(children) = node {
            work::step();
            height -= 1;
            node = &children[bit / span(height) % WIDTH];
        }
        node.word(bit / WORD_BITS % WIDTH) >> (bit % WORD_BITS) & 1 == 1
    }

    /// Inverts one bit. It copies only those nodes on the way that another set shares.
    pub(super) fn flip(&mut self, height: u32, bit: usize) {
        let uniform = match (&mut *self, height.checked_sub(1)) {
            (Self::Leaf(words), _) => {
                Arc::make_mut(words)[bit / WORD_BITS % WIDTH] ^= 1 << (bit % WORD_BITS);
                uniform_words(words)
            }
            (Self::Inner(children), Some(below)) => {
                Arc::make_mut(children)[bit / span(below) % WIDTH].flip(below, bit);
                uniform_children(children)
            }
            (_, below) => {
                *self = match below {
                    None => Self::Leaf(Arc::new([self.word(0); WIDTH])),
                    Some(_) => Self::Inner(Arc::new(array::from_fn(|_| self.clone()))),
                };
                return self.flip(height, bit);
            }
        };
        if let Some(uniform) = uniform {
            *self = uniform;
        }
    }

    /// Returns one of the two nodes if that is the result, so that it stays shared.
    pub(super) fn combine(&self, other: &Self, operation: Operation) -> Self {
        use Operation::{Difference, Intersection, Union};
        match (operation, self, other) {
            (Union, Self::Full, _)
            | (Union | Difference, _, Self::Empty)
            | (Intersection | Difference, Self::Empty, _)
            | (Intersection, _, Self::Full) => return self.clone(),
            (Union, Self::Empty, _)
            | (Union, _, Self::Full)
            | (Intersection, Self::Full, _)
            | (Intersection, _, Self::Empty) => return other.clone(),
            (Difference, ..) if other.is(self) || other.is(&Self::Full) => return Self::Empty,
            _ if other.is(self) => return self.clone(),
            _ => work::step(),
        }
        let operands = [self, other];
        if matches!(other, Self::Leaf(_)) {
            let words = array::from_fn(|nth| operation.on_words(self.word(nth), other.word(nth)));
            let same = |old: &&Self| matches!(old, Self::Leaf(old) if **old == words);
            return operands.into_iter().find(same).cloned().unwrap_or_else(|| Self::leaf(words));
        }
        let children = array::from_fn(|nth| self.child(nth).combine(other.child(nth), operation));
        let same =
            |old: &&Self| children.iter().enumerate().all(|(nth, new)| new.is(old.child(nth)));
        operands.into_iter().find(same).cloned().unwrap_or_else(|| Self::inner(children))
    }

    /// How many bits are set in both nodes.
    pub(super) fn count_shared(&self, other: &Self, height: u32) -> usize {
        match (self, other, height.checked_sub(1)) {
            (Self::Empty, ..) | (_, Self::Empty, _) => 0,
            (Self::Full, Self::Full, _) => span(height),
            (_, _, below) => {
                work::step();
                let count = |nth| match below {
                    Some(below) => self.child(nth).count_shared(other.child(nth), below),
                    None => (self.word(nth) & other.word(nth)).count_ones() as usize,
                };
                (0..WIDTH).map(count).sum()
            }
        }
    }

    /// The first word from the bit `from` on that is not zero, after the number of its first bit. `start`
    /// is the first bit of this node.
    pub(super) fn first_word(
        &self,
        height: u32,
        start: usize,
        from: usize,
    ) -> Option<(usize, u64)> {
        if self.is(&Self::Empty) {
            return None;
        }
        work::step();
        let part = span(height) / WIDTH;
        (from.saturating_sub(start) / part..WIDTH).find_map(|nth| match height.checked_sub(1) {
            Some(below) => self.child(nth).first_word(below, start + nth * part, from),
            None => (self.word(nth) != 0).then(|| (start + nth * part, self.word(nth))),
        })
    }

    fn leaf(words: [u64; WIDTH]) -> Self {
        uniform_words(&words).unwrap_or_else(|| Self::Leaf(Arc::new(words)))
    }

    fn inner(children: [Self; WIDTH]) -> Self {
        uniform_children(&children).unwrap_or_else(|| Self::Inner(Arc::new(children)))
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

impl Operation {
    fn on_words(self, ours: u64, theirs: u64) -> u64 {
        match self {
            Self::Union => ours | theirs,
            Self::Intersection => ours & theirs,
            Self::Difference => ours & !theirs,
        }
    }
}

/// Whether `test` holds for a bit that is set in `first`, and also in `second` or, if `inverted`, not in
/// it. `start` is the first bit of both nodes.
pub(super) fn any_bit(
    [first, second]: [&Trie; 2],
    inverted: bool,
    height: u32,
    start: usize,
    test: &mut dyn FnMut(usize) -> bool,
) -> bool {
    let hides_all = match inverted {
        true => second.is(&Trie::Full) || second.is(first),
        false => second.is(&Trie::Empty),
    };
    if first.is(&Trie::Empty) || hides_all {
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
            ones(word).any(|bit| test(start + nth * WORD_BITS + bit))
        }
    })
}

/// How many bits a node of this height covers.
pub(super) fn span(height: u32) -> usize {
    (WORD_BITS * WIDTH) << (height * WIDTH.ilog2())
}

fn uniform_words(words: &[u64; WIDTH]) -> Option<Trie> {
    [Trie::Empty, Trie::Full].into_iter().find(|uniform| *words == [uniform.word(0); WIDTH])
}

fn uniform_children(children: &[Trie; WIDTH]) -> Option<Trie> {
    let is_all = |uniform: &Trie| children.iter().all(|child| child.is(uniform));
    [Trie::Empty, Trie::Full].into_iter().find(is_all)
}
