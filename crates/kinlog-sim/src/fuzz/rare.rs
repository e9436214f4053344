//! The rare branches that random runs must reach.
//!
//! A promise that holds only because no run gets near it has not been tested. So each run notes
//! which of these it reached, and a test fails if some branch, such as a rejected key, is reached
//! by none.

macro_rules! rare {
    ($($branch:ident $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum RareBranch {
            $($branch,)*
        }

        impl From<RareBranch> for u8 {
            fn from(branch: RareBranch) -> u8 {
                branch as u8
            }
        }

        pub(super) const NAMES: &[&str] = &[$($name,)*];
    };
}
pub(super) use rare;

rare! {
    Dangling "dangling exclusion finished by one member alone",
    Secret "message written while holding an exclusion",
    WatcherRepair "repair made by a watcher",
    CalledOff "repair called off",
    ForkedEpochs "two safe epochs at once",
    Duel "duel",
    Overturned "overturned exclusion",
    VoidSeat "void seat",
    ReadAfterOverturning "message read after its exclusion was overturned",
    ReadAfterReadmission "message read after being added again",
    RejectedKey "rejected key",
    LateKey "message held before its key",
    Withdrawn "withdrawn message",
    Restored "restored message",
    ForkedLog "forked log",
    Backdated "backdated entry taken",
    TurnedAway "entry turned away, or waiting for its past",
    Confirmed "confirmation",
    EventsAgain "unacked events seen again",
    DiedInCall "death in the middle of a call",
    TornTail "torn tail",
    FailedSync "node stopped by a failed sync",
    FullDisk "call refused by a full disk",
    Mishap "frame lost, repeated or cut short",
    Overtaking "exclusion that overtook a backlog",
    Resumed "large entry resumed on a new link",
    Discovered "link to a member that was found by its address record",
    ReplicaUnhealthy "replica found unhealthy",
    SettledTogether "two or more healed members settled together",
    LinkedInChain "device linked by a linked device",
    BroughtGroups "device added to a group that a new device brought",
    TakenUnasked "group taken because a device of the account seated this one",
    ThiefsGroupLeft "group of a removed device not taken",
    AdditionFinished "adding a device finished by a watcher",
    RemovalFinished "removing a device finished by a watcher",
    RemovalBeforeMessage "removing a device finished in order to publish",
    AdditionWithheld "device not added, because of its removal in another group",
    PuppetRemoved "device removed because of who linked it",
    CannotRemove "removed device that only an admin can exclude",
    BindingRemoval "removal with the phrase",
    VoidRemoval "void removal of a device",
    AdminsRemoval "device removed by another person",
    Recovered "recovery",
    RecoveredBareId "recovery of someone who joined with a bare id",
    LinkRepeated "interrupted link repeated",
    RemovalRepeated "interrupted removal repeated",
    RecoveryRepeated "interrupted recovery repeated",
    JoinRepeated "interrupted join repeated",
    LinkSpent "second use of a link refused",
    AdmittedByOther "invitation redeemed by another member than its issuer",
    HeldAndAdmitted "request held by a replica, and admitted",
    Overused "overused invitation",
    VoidAdmission "void admission",
    RevokedToken "revoked token refused",
    VoidUpgrade "void upgrade",
    ConcurrentUpgrades "two standing upgrades",
    UpgradedAgain "upgrade written again by a watcher",
    ReaderRefused "reader refused a message",
    AdminsMessageWithdrawn "admin's message withdrawn by a demotion",
    MessagesRestored "message shown by restore-messages",
    Renamed "renaming",
    TreeBuilt "tree nodes made",
    TreeAfterExclusion "key handed over through a tree after an exclusion",
    NodesOfAnother "key handed over through nodes that another member made",
    RejectedNode "rejected tree node",
    Reset "reset of a device key",
    UnaskedReset "reset written because a secret was lost",
    ConcurrentResets "two resets of one device at once",
    HealingFinished "healing finished by another member",
    Healed "message written while holding a reset",
    ReadAgain "message read again after its key was lost",
}

/// Which branches one run has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reached(u128);

impl Reached {
    /// Notes that the run has reached a branch, if `reached` is true.
    pub(super) fn mark(&mut self, branch: impl Into<u8>, reached: bool) {
        self.0 |= u128::from(reached) << branch.into();
    }

    pub(super) fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub(super) fn contains(self, branch: usize) -> bool {
        self.0 >> branch & 1 == 1
    }
}
