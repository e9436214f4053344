//! The public types through which an application talks to a node. Each is in one file, with all its
//! methods. A call that takes several turns has its steps in a module of its own, such as `transfer`.

mod account;
mod builder;
mod changes;
mod contacts;
mod dial;
mod events;
mod exclude;
mod folder;
mod group;
mod heal;
mod history;
mod holders;
mod identity_source;
mod join;
mod node;
mod pages;
pub(crate) mod removal;
mod replay;
mod shared;
mod sync_first;
mod transfer;
mod upkeep;

pub use account::Account;
pub use builder::{Builder, Seams};
pub use changes::Changes;
pub use dial::Dial;
pub use events::Events;
pub use group::Group;
pub use heal::Healing;
pub use history::History;
pub use holders::Holders;
pub use node::{Exclusion, Node};
pub use pages::{Entries, Messages};
pub use removal::{DeviceRemoval, Recovered};
pub use replay::Replay;
pub use transfer::{ExportOptions, Inventory};
