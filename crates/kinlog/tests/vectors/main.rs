//! Checks the code against the vectors and context strings in `spec/`, and against the files of
//! earlier releases in `tests/fixtures/`.
//!
//! `KINLOG_WRITE_VECTORS=1` rewrites the vectors from fixed seeds before they are read.
//! `KINLOG_WRITE_FIXTURE=1` rewrites the fixtures of format 2, which is not frozen.

mod beacons;
mod bundles;
mod clock;
mod contexts;
mod device;
mod entries;
mod files;
mod fixtures;
mod format_2;
mod keys;
mod stories;
mod wire;
