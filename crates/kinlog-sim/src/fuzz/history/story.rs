//! A run over months as data, and its text.

use std::fmt;

use crate::fuzz::story::{MachineNo, field, machine_named, name, parse_steps};
use crate::fuzz::verbs::Argument;

/// The first word of such a story.
pub(crate) const HEADING: &str = "history";

/// The greatest number in a step. As minutes, it is almost two years.
const MAX_NUMBER: u32 = 1_000_000;

/// One random run over months. Within one release, it is always the same run, byte for byte.
///
/// Its text is a heading, and then a step on each line. A step that makes no sense where it stands does
/// nothing, so any lines can be deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HistoryStory {
    pub(super) setup: Setup,
    pub(super) steps: Vec<Step>,
}

/// Machine `a` founds the group, in format 2. The first `admins` machines are its admins, and the first
/// `members` its members. The `replicas` come after the `peers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Setup {
    pub(super) seed: u64,
    pub(super) peers: usize,
    pub(super) members: usize,
    pub(super) admins: usize,
    pub(super) replicas: usize,
    /// The most recipients of a tree node. With 0 there is no tree.
    pub(super) fan_out: usize,
    pub(super) from_join: bool,
    /// The retention with which the group is founded, or 0 for none.
    pub(super) retention_h: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) who: MachineNo,
    pub(super) verb: Verb,
    /// The number or the other machine, if the verb takes one.
    pub(super) argument: u32,
}

macro_rules! verbs {
    ($($(#[$doc:meta])* $verb:ident $word:literal $argument:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Verb {
            $($(#[$doc])* $verb,)*
        }

        const VERBS: &[(Verb, &str, Argument)] = &[$((Verb::$verb, $word, Argument::$argument),)*];
    };
}

verbs! {
    /// Publishes this many messages in one entry.
    Publish "publishes" Number,
    PublishLarge "publishes-kb" Number,
    /// With 0, turns retention off.
    SetRetention "sets-retention-hours" Number,
    /// With 0, keeps everything.
    Keep "keeps-hours" Number,
    /// Erases one of the messages that it shows and may erase, counted from the newest, which is 0.
    Erase "erases" Number,
    EraseFrom "erases-all-of" Machine,
    EraseWithdrawn "erases-withdrawn" Nothing,
    Add "adds" Machine,
    /// Makes a token, with which the other joins through it.
    Admit "admits" Machine,
    Exclude "excludes" Machine,
    Heal "heals" Nothing,
    Rotate "rotates" Nothing,
    Compact "compacts" Nothing,
    /// Checks that a node which is started from its log alone reports the same, and then rebuilds its index.
    Rebuild "rebuilds" Nothing,
    /// Its consumer reads up to this many events, and acknowledges them.
    Read "reads-events" Number,
    /// The same, with no acknowledgement.
    Peek "peeks-at-events" Number,
    /// Syncs once.
    Meet "meets" Machine,
    SendBundle "hands-all-to" Machine,
    /// All who are not away link to each other, until nothing more is written.
    Gather "gathers" Nothing,
    /// They gather once a period, and must fall silent.
    Idle "idles" Nothing,
    Wait "waits-minutes" Number,
    /// Keeps running, and meets nobody.
    GoAway "goes-away" Nothing,
    SwitchOff "is-switched-off" Nothing,
    /// Ends either of those.
    Return "returns" Nothing,
    /// Sets its clock this many minutes ahead of the true time. With 0, it is right again.
    ClockAhead "has-its-clock-ahead" Number,
    ClockBehind "has-its-clock-behind" Number,
    /// Completes this many more writes and syncs, loses power during the next, and starts again.
    DieAt "dies-at-operation" Number,
    /// The same, counted from the start of its next compaction.
    DieCompacting "dies-compacting" Number,
    Restart "loses-power" Nothing,
    /// Is closed, which saves its index, and is opened again.
    Reopen "reopens" Nothing,
    Backup "backs-up" Nothing,
    /// Restarts from the log and the file `keys` of its last backup.
    Restore "restores" Nothing,
    RestoreLog "restores-its-log" Nothing,
    RestoreKeys "restores-its-keys" Nothing,
    /// Restarts with a bit flipped in that file, this many bytes from its start. The count wraps round.
    DamageKeys "has-its-keys-damaged" Number,
    /// A thief copies its folder.
    Rob "is-robbed" Nothing,
}

impl Setup {
    pub(super) fn machines(&self) -> usize {
        self.peers + self.replicas
    }

    fn parse(words: &[&str]) -> Result<Self, String> {
        let peers = field(words, "peers", 1, 20)?;
        let members = field(words, "members", 1, peers)?;
        Ok(Self {
            seed: field(words, "seed", 0, u64::MAX)?,
            peers,
            members,
            admins: field(words, "admins", 1, members)?,
            replicas: field(words, "replicas", 0, 3)?,
            fan_out: field(words, "fan-out", 0, 256)?,
            from_join: field(words, "from-join", 0, 1)? == 1,
            retention_h: field(words, "retention-hours", 0, 10_000)?,
        })
    }
}

impl Step {
    pub(super) fn other(self) -> MachineNo {
        self.argument as MachineNo
    }

    fn parse(words: &[&str], machines: usize) -> Option<Self> {
        let machine = |word| machine_named(word, machines);
        let [who, word, rest @ ..] = words else { return None };
        let &(verb, _, kind) = VERBS.iter().find(|known| known.1 == *word)?;
        let argument = match (kind, rest) {
            (Argument::Nothing, []) => 0,
            (Argument::Machine, [other]) => machine(other)? as u32,
            (Argument::Number, [number]) => number.parse().ok().filter(|&it| it <= MAX_NUMBER)?,
            _ => return None,
        };
        Some(Self { who: machine(who)?, verb, argument })
    }
}

impl HistoryStory {
    /// Parses a heading and its steps, which are numbered lines that have been split into words. An error
    /// gives the line's number and what is wrong with it.
    pub(crate) fn parse(
        (first, heading): &(usize, Vec<&str>),
        steps: &[(usize, Vec<&str>)],
    ) -> Result<Self, (usize, String)> {
        let setup = Setup::parse(heading).map_err(|what| (*first, what))?;
        let steps = parse_steps(steps, |words| Step::parse(words, setup.machines()))?;
        Ok(Self { setup, steps })
    }
}

impl fmt::Display for HistoryStory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Setup { seed, peers, members, admins, replicas, fan_out, retention_h, .. } = self.setup;
        let from_join = u8::from(self.setup.from_join);
        write!(f, "{HEADING} seed={seed} peers={peers} members={members} admins={admins}")?;
        write!(f, " replicas={replicas} fan-out={fan_out} from-join={from_join}")?;
        writeln!(f, " retention-hours={retention_h}")?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, word, kind) = VERBS[self.verb as usize];
        write!(f, "{} {word}", name(self.who))?;
        match kind {
            Argument::Nothing => Ok(()),
            Argument::Machine => write!(f, " {}", name(self.other())),
            Argument::Number => write!(f, " {}", self.argument),
        }
    }
}
