//! The store, on a disk in memory that can fail, and on real files with sled.

mod damage;
mod failures;
mod files;
mod replacing;
mod rows;
mod size;
mod support;
mod watermark;
