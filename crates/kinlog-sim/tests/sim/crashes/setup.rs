//! The small group, and the calls that are interrupted in it.

use std::io::Cursor;

use kinlog::{
    Address, Error, ExcludeOptions, ExportOptions, Group, HistoryPolicy, Identity, IdentityId, Node,
};
use kinlog_sim::world::{VirtualDisk, World};

/// The founder, who makes the call.
pub(super) const WRITER: u8 = 0;
/// A plain member, who must finish the work alone if the writer never comes back.
pub(super) const SURVIVOR: u8 = 1;
/// A plain member, who is promoted or excluded.
pub(super) const TARGET: u8 = 2;
const ADMIN: u8 = 3;
const BYSTANDER: u8 = 4;
pub(super) const NEWCOMERS: [u8; 2] = [5, 6];
const REPLICA: u8 = 7;

/// Each phase of a case has its own seed. Otherwise a recovery would generate the same key that the
/// crash had lost.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    SetUp,
    Call,
    Recovery,
    Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Call {
    Create,
    Add,
    Promote,
    Demote,
    Exclude,
    Leave,
    Rotate,
    Repair,
    Publish,
    PublishWhileDangling,
    PublishOnce,
    SetReplicas,
}

/// The state of the group before the call.
pub(super) struct Setup {
    pub(super) call: Call,
    pub(super) history: HistoryPolicy,
    /// The logs of the writer, the survivor and the target. All are empty before `create`.
    pub(super) logs: [Vec<u8>; 3],
    pub(super) epochs: usize,
}

impl Setup {
    pub(super) fn new(call: Call, history: HistoryPolicy) -> Self {
        if call == Call::Create {
            return Self { call, history, logs: Default::default(), epochs: 0 };
        }
        let setup = World::run(Phase::SetUp as u64, async |world| {
            for who in WRITER..=ADMIN {
                let settings = Node::builder("").watcher(false);
                world.start_on(VirtualDisk::default(), seed(who), settings).await?;
            }
            let node = |who: u8| world.node(who.into());
            let group = node(WRITER)
                .create_group_with("club", kinlog::GroupOptions::new().history(history))
                .await?;
            group.add_admins([id(ADMIN)]).await?;
            group.add([SURVIVOR, TARGET, BYSTANDER].map(id)).await?;
            group.publish("before").await?;
            for who in [SURVIVOR, TARGET, ADMIN] {
                node(who).import(Cursor::new(export(&group).await?)).await?;
            }
            if matches!(call, Call::Repair | Call::PublishWhileDangling) {
                let admins = node(ADMIN).group(group.id()).await?;
                admins.exclude_with([id(TARGET)], ExcludeOptions::new().defer(true)).await?;
                for who in [WRITER, SURVIVOR] {
                    node(who).import(Cursor::new(export(&admins).await?)).await?;
                }
            }
            let logs = std::array::from_fn(|at| world.machines[at].disk.written());
            Ok::<_, Error>(Self { call, history, logs, epochs: group.status().await?.epochs })
        });
        setup.expect("the setup has no faults")
    }

    pub(super) async fn call(&self, writer: &Node) -> Result<(), Error> {
        let Some(group) = writer.groups().await?.pop() else {
            return writer
                .create_group_with("club", kinlog::GroupOptions::new().history(self.history))
                .await
                .map(drop);
        };
        match self.call {
            Call::Create => unreachable!("there is no group before it"),
            Call::Add => group.add(NEWCOMERS.map(id)).await,
            Call::Promote => group.promote([TARGET, BYSTANDER].map(id)).await,
            Call::Demote => group.demote([id(ADMIN)]).await,
            Call::Exclude => group.exclude([id(TARGET)]).await,
            Call::Leave => group.leave().await,
            Call::Rotate => group.rotate().await,
            Call::Repair => group.repair().await.map(drop),
            Call::Publish | Call::PublishWhileDangling => group.publish("during").await.map(drop),
            Call::PublishOnce => group.publish_once("key", "during").await.map(drop),
            Call::SetReplicas => {
                group.set_replicas([Address::new(id(REPLICA), "replica.invalid:1")?], 1).await
            }
        }
    }
}

pub(super) fn seed(who: u8) -> [u8; 32] {
    [who; 32]
}

pub(super) fn id(who: u8) -> IdentityId {
    Identity::from_seed(seed(who)).id()
}

pub(super) async fn export(group: &Group) -> Result<Vec<u8>, Error> {
    Ok(group.export(Vec::new(), ExportOptions::new()).await?.0)
}
