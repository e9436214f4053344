//! The vectors in `spec/vectors/format-2/`, and the fixtures of format 2.
//!
//! The format may still change, so all of them can be rewritten. Each test also requires its file to be
//! what the generator gives today.

mod accounts;
mod bundles;
mod cast;
mod draft;
mod entries;
mod fixture;
mod history;
mod keys;
mod stories;
mod story;
mod wire;
