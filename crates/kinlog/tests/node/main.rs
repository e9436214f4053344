//! The library as an application sees it: on real folders, and on a disk and an index that fail.

mod bundles;
mod durability;
mod flips;
mod folders;
mod index;
mod interruptions;
mod machine;
mod paging;
mod replay;
mod salvage;
mod specimen;
mod strangers;
mod support;
mod tampering;
mod watcher;
