//! Every size and count that the protocol bounds.

/// Bytes in one encoded entry.
pub const ENTRY_BYTES: usize = 8 << 20;
/// Bytes in one encoded header.
pub const HEADER_BYTES: usize = 16 << 10;
/// Bytes in one message.
pub const MESSAGE_BYTES: usize = 1 << 20;
/// Messages in one entry.
pub const BATCH_MESSAGES: usize = 1024;
/// A writer starts a new entry when the messages in one would exceed this many bytes. A reader
/// decrypts whole entries, so this bounds the cost of reading one small message.
pub const BATCH_BYTES: usize = 256 << 10;
/// Bytes in a message's topic.
pub const TOPIC_BYTES: usize = 64;
/// Bytes in a group's name.
pub const NAME_BYTES: usize = 256;
/// Identities that one `add-member`, `demote`, `exclude-member` or `remove-device` lists.
pub const LISTED: usize = 100_000;
/// Devices on one card: its holder, and those through which that was linked.
pub const CARD_DEVICES: usize = 16;
/// Places in one `add-device`.
pub const ADDED_DEVICES: usize = 256;
/// Devices that a writer lists in one `remove-device`, and devices of one person to which it gives cuts.
/// With full cuts they fit in an entry, so no number of devices keeps a person from being excluded.
pub const CUT_DEVICES: usize = 4096;
/// Recipients of one `re-add`, or of one tree node.
pub const READD_MEMBERS: usize = 256;
/// Nodes in one `tree-nodes`.
pub const TREE_NODES: usize = 1024;
/// Earlier keys that a writer wraps in one `epoch-init`. At 87 bytes each they fit in an entry, with
/// the largest header.
pub const WRAPPED_KEYS: usize = 96_000;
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
/// Entries of one group that wait in the inbox, for their past or for a change in the roster.
pub const WAITING_ENTRIES: usize = 32_768;
/// Bytes in those entries.
pub const WAITING_BYTES: usize = 32 << 20;
/// Bytes in waiting entries, in all groups together.
pub const ALL_WAITING_BYTES: usize = 64 << 20;

/// Bytes in one frame of the sync protocol.
pub const FRAME_BYTES: usize = 9 << 20;
/// Entries in one frame.
pub const BATCH_ENTRIES: usize = 2048;
/// Logs that one request (a `Want` frame) asks for.
pub const WANT_LOGS: usize = 1024;
/// The largest window of one link, in unacknowledged bytes. One more frame may go past it.
pub const WINDOW_BYTES: usize = 2 << 20;
/// Large entries that one link sends in parts at a time, of membership entries and of messages each.
pub const SPLIT_ENTRIES: usize = 4;
/// A link begins no further large entry of a kind once those under way have this many bytes.
pub const SPLIT_BYTES: usize = 4 << 20;
/// Bytes of partly received entries that are kept for the peers' next links.
pub const RESUMABLE_BYTES: usize = 32 << 20;
/// The smallest window of one link, however many links there are.
pub const LEAST_WINDOW_BYTES: usize = 64 << 10;
/// Unacknowledged bytes on all links together.
pub const WINDOWS_BYTES: usize = 32 << 20;
/// Links of one node.
pub const LINKS: usize = 1024;
/// Links that strangers have opened. A stranger is in none of this node's groups.
pub const STRANGER_LINKS: usize = 128;
/// Groups that the peer on one link may name.
pub const LINK_GROUPS: usize = 16_384;
/// Groups that a stranger may name.
pub const STRANGER_GROUPS: usize = 1024;
/// Tips and online members that the peer on one link may announce.
pub const LINK_TIPS: usize = 500_000;
/// Tips and online members that a stranger may announce.
pub const STRANGER_TIPS: usize = 20_000;
/// The greatest distance, in links, at which a member still counts as online.
pub const PRESENCE_HOPS: u8 = 16;
/// Hosts in one address record.
pub const RECORD_HOSTS: usize = 8;
/// Other members' address records that one link is told of.
pub const LINK_RECORDS: usize = 64;
/// How many of those may be of one group.
pub const GROUP_RECORDS: usize = 16;
/// Receipts in one frame.
pub const FRAME_RECEIPTS: usize = 16;
/// Member devices in a group that has receipts. A replica may have to keep one for each pair of them.
pub const RECEIPT_DEVICES: usize = 256;
/// Receipts that a replica keeps for their authors, in all groups together.
pub const CARRIED_RECEIPTS: usize = 65_536;
