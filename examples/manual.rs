//! Compiles and runs the programs in the README and the manual, as doctests.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../docs/history.md")]
struct History;

#[cfg(doctest)]
#[doc = include_str!("../docs/people.md")]
struct People;
