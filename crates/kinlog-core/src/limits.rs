//! Every size and count that the protocol bounds.

/// Bytes in one encoded entry.
pub const ENTRY_BYTES: usize = 8 << 20;
/// Bytes in one encoded header.
pub const HEADER_BYTES: usize = 16 << 10;
/// Bytes in one message.
pub const MESSAGE_BYTES: usize = 1 << 20;
/// Messages in one entry.
pub const BATCH_MESSAGES: usize = 1024;
/// A writer ends an entry rather than take its messages past this many bytes. A reader decrypts
/// whole entries, so this bounds the cost of reading one small message.
pub const BATCH_BYTES: usize = 256 << 10;
/// Bytes in a group's name.
pub const NAME_BYTES: usize = 256;
/// Identities that one `add-member`, `demote` or `exclude-member` lists.
pub const LISTED: usize = 100_000;
/// Members that one `re-add` serves.
pub const READD_MEMBERS: usize = 256;
/// Tips that one membership entry names.
pub const DEPENDENCIES: usize = 256;
/// Tips in one cut.
pub const CUT_TIPS: usize = 16;
/// Replicas in a pool.
pub const REPLICAS: usize = 64;
/// Bytes in a `HOST:PORT`.
pub const HOST_BYTES: usize = 300;
/// A writer does not follow Lamport clocks across a gap wider than this.
pub const CLOCK_GAP: u64 = 1 << 32;
/// Nesting of arrays and maps in any CBOR value.
pub const CBOR_DEPTH: usize = 12;
/// Entries of one group that wait for their past, or for a change of roster.
pub const WAITING_ENTRIES: usize = 32_768;
/// Bytes in those entries.
pub const WAITING_BYTES: usize = 32 << 20;
/// Bytes in such entries, in all groups together.
pub const ALL_WAITING_BYTES: usize = 64 << 20;
