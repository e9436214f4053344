//! The append-only log of a kinlog node, and its index.
//!
//! The log is the source of truth: one file of checksummed records, written in atomic batches. The
//! index is an ordered map that the caller derives from those records, and can always rebuild. A
//! [`Store`] keeps the two in step, in a real [`Folder`] or on any [`Disk`] and [`Index`].
//! `spec/log.md` gives the byte format and the recovery rule.
//!
//! ```
//! use kinlog_store::{Folder, Location};
//!
//! # let temporary = tempfile::tempdir()?;
//! # let (path, random_id) = (temporary.path(), [7; 32]);
//! let mut store = Folder::open(path)?.into_store(random_id)?;
//! while let Some(batch) = store.next_unindexed()? {
//!     for record in batch {
//!         store.put(b"latest".to_vec(), record.location.to_bytes().to_vec());
//!     }
//! }
//!
//! let (_number, location) = store.stage(1, b"hello");
//! store.put(b"latest".to_vec(), location.to_bytes().to_vec());
//! store.commit()?; // The record is durable.
//! store.checkpoint()?; // The next process need not replay it.
//!
//! let row = store.get(b"latest")?.expect("it was just put");
//! let location = Location::from_bytes(row.as_slice().try_into()?);
//! assert_eq!(store.read(location)?.data, b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod backup;
mod disk;
mod draft;
mod error;
mod folder;
mod format;
mod index;
mod key_file;
mod log;
mod platform;
mod reaper;
mod rebuild;
mod record;
mod recovery;
mod reserve;
mod scavenge;
mod secret;
mod staging;
mod store;
mod tally;
pub mod varint;
mod watermark;

pub use backup::{Copied, back_up};
pub use disk::{Disk, MemoryDisk};
pub use error::Error;
pub use folder::Folder;
pub use format::{COMMIT_OVERHEAD, looks_like_a_log, records_in};
pub use index::{Changes, Direction, Index, MemoryIndex, Row, Rows};
pub use key_file::{KeyFile, MemoryKeyFile};
pub use rebuild::Rebuild;
pub use record::{Location, MAX_BATCH, MAX_RECORD, Record};
pub use reserve::{RESERVE_BYTES, Reserve};
pub use scavenge::Scavenger;
pub use secret::{create_secret, read_secret};
pub use store::Store;
pub use tally::{MemoryTally, TallyFile};
