//! The vectors in `spec/vectors/format-2/`, and the fixtures of format 2.
//!
//! Each test of a file of vectors also requires it to be what the generator gives today. So they hold the
//! writer to the released bytes, as well as the reader.

mod accounts;
mod bundles;
mod cast;
mod devices;
mod draft;
mod entries;
mod fixture;
mod history;
mod keys;
mod stories;
mod story;
mod wire;
