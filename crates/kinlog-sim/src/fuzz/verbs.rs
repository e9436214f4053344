//! What a step of a story can say.

/// What follows a verb in a step.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Argument {
    Nothing,
    Machine,
    Number,
}

macro_rules! verbs {
    ($($in_group:literal { $($(#[$doc:meta])* $verb:ident $word:literal $argument:ident,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Verb {
            $($($(#[$doc])* $verb,)*)*
        }

        const VERBS: &[(Verb, &str, Argument, bool)] =
            &[$($((Verb::$verb, $word, Argument::$argument, $in_group),)*)*];
    };
}

// The verbs of the first list are about one group, which a step names as in `a exclude b in 2`.
verbs! {
    true {
        /// Founds the group, unless it has been founded.
        Found "founds" Nothing,
        FoundFromJoin "founds-from-join" Nothing,
        FoundOld "founds-in-format-1" Nothing,
        FoundOldFromJoin "founds-in-format-1-from-join" Nothing,
        Add "add" Machine,
        AddAdmin "add-admin" Machine,
        Promote "promote" Machine,
        Demote "demote" Machine,
        Exclude "exclude" Machine,
        ExcludeKeeping "exclude-keeping-messages" Machine,
        /// Writes the `exclude-member` entry, and leaves the new epoch to a later repair.
        ExcludeDeferred "exclude-deferred" Machine,
        /// Lets a backlog get under way, and then excludes. Each member that it has a sound link to must
        /// hold the exclusion within 5 s.
        ExcludeInTime "exclude-behind-a-backlog" Machine,
        Leave "leave" Nothing,
        Rotate "rotate" Nothing,
        Heal "heals" Nothing,
        /// Writes the reset, and leaves the new epoch to a later repair.
        HealDeferred "heals-deferred" Nothing,
        Repair "repair" Nothing,
        Publish "publish" Nothing,
        /// Publishes one message of this many kB.
        PublishLarge "publish-kb" Number,
        PublishAsAdmin "publish-as-admin" Nothing,
        /// Adds the other with its card, if it has an account.
        AddCard "add-card" Machine,
        AddReader "add-reader" Machine,
        PromoteToMember "promote-to-member" Machine,
        DemoteToReader "demote-to-reader" Machine,
        ExcludeKeepingInvitations "exclude-keeping-invitations" Machine,
        /// Removes a device from this group alone.
        RemoveDevice "remove-device" Machine,
        RestoreMessages "restore-messages" Machine,
        Rename "rename" Nothing,
        Upgrade "upgrade" Nothing,
        NameReplicas "names-replicas" Nothing,
        /// Makes a token with this many uses.
        Invite "invites" Number,
        InviteReaders "invites-readers" Number,
        /// Revokes the group's latest token.
        Revoke "revokes" Nothing,
        /// Joins with the group's latest token, and asks the other besides the peers that it names.
        Join "joins-through" Machine,
        /// Gives the other a bundle of all that it holds.
        SendBundle "hands-all-to" Machine,
        /// Restarts from its log as it was when it last believed that it was a member. What it then
        /// writes is backdated to before its exclusion.
        Rewind "rewinds" Nothing,
    }
    false {
        MakeAccount "makes-account" Nothing,
        /// Has the other make a token that links a device, and uses it.
        Link "links-to" Machine,
        /// Uses the latest such token of the other's.
        ReuseLink "uses-link-of" Machine,
        /// Removes the other from the account, and so from every group.
        Unlink "unlinks" Machine,
        UnlinkWithPhrase "unlinks-with-phrase" Machine,
        /// Recovers the other's account, from all the remaining machines that run.
        Recover "recovers" Machine,
        NameAccountReplicas "names-account-replicas" Nothing,
        /// If a fault has interrupted its last call on an account, or to join, this ends the faults that
        /// are in its way and makes it again. It must then complete.
        Retry "retries" Nothing,
        /// From now on, the keys that it seals for the other machine, in its calls and in the repairs
        /// that it owes before a `waits`, are damaged.
        Garble "garbles" Machine,
        /// The same for the keys that it seals to the tree nodes above the other machine.
        GarbleAbove "garbles-above" Machine,
        HealAll "heals-everywhere" Nothing,
        /// Lets this many milliseconds pass.
        Wait "waits" Number,
        /// Dials the other machine, and dials again whenever the link is lost.
        Dial "dials" Machine,
        HangUp "hangs-up-on" Machine,
        /// Nothing that it sends reaches the other.
        BlockRoute "is-not-heard-by" Machine,
        Isolate "is-cut-off" Nothing,
        /// The two reach each other, and nobody else.
        AloneWith "is-alone-with" Machine,
        /// Frames to and from it are lost, repeated and cut short, each at this rate per thousand.
        Lossy "has-lossy-links" Number,
        /// Its routes carry 256 kbit/s, behind a queue of 1 MB.
        Slow "has-slow-links" Nothing,
        /// For this many milliseconds its routes hold every frame back, and no dial is answered.
        Outage "has-an-outage" Number,
        /// Its new links speak version 1 of the sync protocol.
        OldRelease "speaks-version-1" Nothing,
        /// Calls `network_changed`.
        Roam "changes-network" Nothing,
        /// All its routes work again.
        Reconnect "is-reconnected" Nothing,
        /// Its clock is set to this many hours after a year ago, so it may be behind or ahead.
        Skew "has-its-clock-set" Number,
        /// Completes this many more writes and syncs, and dies during the next.
        DieAt "dies-at-operation" Number,
        /// Dies once this many more entries are durable.
        DieAfter "dies-after-entries" Number,
        FailSyncs "has-syncs-fail" Nothing,
        /// Its disk has room for only this many more bytes.
        LimitRoom "has-room-for" Number,
        UnlimitRoom "has-room-again" Nothing,
        Kill "is-killed" Nothing,
        /// Is killed if it runs, and starts from all that it wrote.
        Restart "restarts" Nothing,
        /// Is killed if it runs, and starts from what a power cut leaves on its disk.
        PowerCut "restarts-after-power-cut" Nothing,
        Backup "backs-up" Nothing,
        /// Restarts from the log and the file `keys` of its last backup.
        Restore "restores" Nothing,
        /// Restarts with one of those two files put back, and the other as it is.
        RestoreLog "restores-its-log" Nothing,
        RestoreKeys "restores-its-keys" Nothing,
        /// Restarts without its file `keys`.
        LoseKeys "loses-its-keys" Nothing,
        /// Restarts with a bit flipped in that file, this many bytes from its start. The count wraps round.
        DamageKeys "has-its-keys-damaged" Number,
        /// Stays down when the others are healed.
        NeverReturn "never-returns" Nothing,
    }
}

impl Verb {
    pub(super) fn of_word(word: &str) -> Option<Self> {
        VERBS.iter().find(|known| known.1 == word).map(|known| known.0)
    }

    pub(super) fn word(self) -> &'static str {
        VERBS[self as usize].1
    }

    pub(super) fn argument_kind(self) -> Argument {
        VERBS[self as usize].2
    }

    pub(super) fn is_about_a_group(self) -> bool {
        VERBS[self as usize].3
    }
}
