//! Checks the code against the vectors and context strings in `spec/`, and against the files of
//! earlier releases in `tests/fixtures/`.
//!
//! `KINLOG_WRITE_VECTORS=1` and `KINLOG_WRITE_FIXTURE=1` write the files that do not exist yet. Nothing
//! rewrites one that does, and [`frozen`] fails if one changes.

mod beacons;
mod bundles;
mod clock;
mod contexts;
mod device;
mod entries;
mod files;
mod fixtures;
mod format_2;
mod frozen;
mod keys;
mod stories;
mod wire;
