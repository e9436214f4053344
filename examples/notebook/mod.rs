//! A field team's notebook: the core of an application, with no user interface.
//!
//! It takes an open [`Node`], so the same code runs on a real folder and on the simulator. It keeps no
//! state of its own. Every answer is read from the group, so nothing has to be undone when a message is
//! withdrawn, erased or expires, and nothing has to be recovered after a crash.
//!
//! What kinlog does in one call, such as renaming or excluding, is left to [`Notebook::group`].

mod devices;
mod error;
mod notes;
#[cfg(feature = "photos")]
pub mod photos;
mod record;
mod team;

use kinlog::{Address, Builder, DeviceLinkToken, Group, InviteOptions, Node, Phrase, Role, Token};

pub use devices::Devices;
pub use error::{Error, Result};
pub use notes::{Note, Notes};
pub use record::{Photo, Record};
pub use team::{Roster, Team};

/// One device's copy of the notebook. A device has one notebook, which is one group.
#[derive(Clone, Debug)]
pub struct Notebook {
    node: Node,
    group: Group,
}

impl Notebook {
    /// The notebook that this device already has, if any.
    pub async fn open(node: &Node) -> Result<Option<Self>> {
        Ok(node.groups().await?.pop().map(|group| Self::new(node, group)))
    }

    /// Starts a notebook, with this device's person as its admin. [Sign up](sign_up) first.
    pub async fn create(node: &Node, title: &str) -> Result<Self> {
        Ok(Self::new(node, node.create_group(title).await?))
    }

    /// Joins with an invitation. [Sign up](sign_up) first. If the call is interrupted, repeat it.
    ///
    /// If only a replica answers, it calls `on_waiting`, and waits until a member has come by there.
    pub async fn join(node: &Node, token: &Token, on_waiting: impl FnOnce()) -> Result<Self> {
        let group = match node.join(token).await {
            Err(kinlog::Error::JoinPending { group, .. }) => {
                on_waiting();
                node.joined(group).await?
            }
            other => other?,
        };
        Ok(Self::new(node, group))
    }

    /// Makes this a further device of the person whose device made the token.
    pub async fn link(node: &Node, token: &DeviceLinkToken) -> Result<Self> {
        node.join_account(token).await?;
        Self::open(node).await?.ok_or(Error::NoNotebook)
    }

    /// Replaces all of a person's devices with this one, through any member or replica.
    pub async fn recover(node: &Node, phrase: &Phrase, peer: Address) -> Result<Self> {
        let recovered =
            node.recover(phrase, [peer]).await?.groups.pop().ok_or(Error::NoNotebook)?;
        recovered.outcome?;
        Ok(Self::new(node, recovered.group))
    }

    /// This device's node.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// The notebook's group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Writing, reading and moderating notes.
    pub fn notes(&self) -> Notes<'_> {
        Notes::new(&self.group)
    }

    /// The people, with their names and roles.
    pub fn team(&self) -> Team<'_> {
        Team::new(&self.group)
    }

    /// The devices of this device's person.
    pub async fn devices(&self) -> Result<Devices> {
        self.node.account().await?.map(Devices::new).ok_or(Error::NoAccount)
    }

    /// Makes a token that admits one person, as a member or a reader. Only an admin may.
    ///
    /// It works while this device is away, once a replica or another member has heard of it.
    pub async fn invite(&self, role: Role) -> Result<Token> {
        Ok(self.group.invite(InviteOptions::new().role(role)).await?)
    }

    fn new(node: &Node, group: Group) -> Self {
        Self { node: node.clone(), group }
    }
}

/// The settings that the notebook needs of its node.
pub fn configure(node: Builder) -> Builder {
    // A writer then learns that this device has a note, even if they only ever meet at the replica.
    node.receipts(true)
}

/// Gives a new person an account, unless this device has one. `show` must have them write the phrase down,
/// because it is stored nowhere.
///
/// This comes before joining anything. Only then does the phrase have the last word against a thief.
pub async fn sign_up(node: &Node, phrase: Phrase, show: impl FnOnce(&Phrase)) -> Result<()> {
    if node.account().await?.is_none() {
        show(&phrase);
        node.create_account(&phrase).await?;
    }
    Ok(())
}
