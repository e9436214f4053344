//! The vectors and the fixture of device keys and the key tree.

mod entries;
mod fixture;
mod forge;
mod healing;
mod random;
mod secrets;
mod stories;
mod tale;
mod trees;

pub(super) use secrets::key_file;
