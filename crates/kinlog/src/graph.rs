//! A group's membership entries as a graph, for drawing.

use std::sync::Arc;

use crate::{EntryId, EntryInfo, Error, Group, Status};

/// A group's membership entries and how they follow each other, at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Graph {
    /// Every entry but messages, each after its parents. Peers that hold the same entries list
    /// them in the same order.
    pub entries: Vec<GraphEntry>,
    /// The group's state at that moment, which names the preferred epoch and what is owed.
    pub status: Status,
}

/// One entry of a [`Graph`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphEntry {
    /// What it says, and whether it is void.
    pub info: EntryInfo,
    /// The latest entries that its writer held, none of which follows another. Only `create` has none.
    pub parents: Vec<EntryId>,
    /// Whether work that it made due is still owed: it is a change of roster that waits for a new
    /// epoch or for a key to be handed over, or an epoch that is not fully handed over or must be
    /// replaced. Some entry dangles exactly when [`Status::owed`] is set.
    pub dangling: bool,
    /// Whether it starts an epoch that is concurrent with another: neither's writer held the other.
    pub forked: bool,
}

impl Group {
    /// The membership entries as a graph. It needs no key, so a replica has it too.
    ///
    /// The result is true of one moment, whatever is written while it is read. It holds every
    /// identity that each entry lists; [`Group::entries`] gives those a page at a time.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), kinlog::Error> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let bob = kinlog::Identity::from_seed([1; 32]).id();
    /// # let node = kinlog::Node::open(dir.path()).await?;
    /// let group = node.create_group("book club").await?;
    /// group.add([bob]).await?;
    /// let graph = group.graph().await?;
    /// let [create, epoch, ..] = &graph.entries[..] else { panic!() };
    /// assert_eq!(epoch.parents, [create.info.id]);
    /// assert_eq!(epoch.info.epoch, graph.status.epoch);
    /// # Ok(()) }
    /// ```
    pub async fn graph(&self) -> Result<Graph, Error> {
        let id = self.id();
        let (status, marks) = self.handle().ask(move |engine| engine.graph_marks(id)).await?;
        let (mut entries, marks) = (Vec::with_capacity(marks.len()), Arc::new(marks));
        while entries.len() < marks.len() {
            let (marks, from) = (marks.clone(), entries.len());
            let page = self.handle().ask(move |engine| engine.graph_page(id, &marks[from..]));
            entries.extend(page.await?);
        }
        Ok(Graph { entries, status })
    }
}
