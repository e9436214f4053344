//! The library as an application sees it: on real folders, and on a disk and an index that fail.

mod backups;
mod bundles;
mod concurrency;
mod durability;
mod endings;
mod flips;
mod folders;
mod forgetting;
mod forks;
mod index;
mod interruptions;
mod keys;
mod machine;
mod paging;
mod progress;
mod replay;
mod rosters;
mod salvage;
mod specimen;
mod strangers;
mod support;
mod tampering;
mod watcher;
