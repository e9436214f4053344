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

        pub(super) const NAMES: &[&str] = &[$($name,)*];
    };
}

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
}

/// Which branches one run has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reached(u64);

impl Reached {
    /// Notes that the run has reached a branch, if `reached` is true.
    pub(super) fn mark(&mut self, branch: RareBranch, reached: bool) {
        self.0 |= u64::from(reached) << branch as u8;
    }

    pub(super) fn contains(self, branch: usize) -> bool {
        self.0 >> branch & 1 == 1
    }
}
