//! A random run as data: its setup and its steps. It can be written as text, so that a failing run
//! can be kept as a test.

use std::fmt;
use std::str::FromStr;

/// The first word of a story, which distinguishes it from a scenario.
pub(crate) const HEADING: &str = "story";

/// A machine's number. In text it is a letter.
pub(super) type MachineNo = usize;

/// The most machines in a story: 20 peers and 3 replicas.
pub(super) const MAX_MACHINES: usize = 23;

/// One random run. Within one release, a story always gives the same run, byte for byte.
///
/// Its text is a heading, and then a step on each line. A step that makes no sense where it stands,
/// such as a call by a machine that is down, does nothing, so any lines can be deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Story {
    pub(super) setup: Setup,
    pub(super) steps: Vec<Step>,
}

/// What is set up before the first step. Machine `a` founds the group. The first `admins` machines
/// are its admins, and the first `members` are its members. The `replicas` come after the `peers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Setup {
    pub(super) seed: u64,
    pub(super) peers: usize,
    pub(super) members: usize,
    pub(super) admins: usize,
    pub(super) replicas: usize,
    pub(super) readd_size: usize,
    pub(super) from_join: bool,
    pub(super) delay_ms: u64,
    /// Whether members share their addresses, and dial each other unasked.
    pub(super) discovery: bool,
    pub(super) low_power: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) who: MachineNo,
    pub(super) verb: Verb,
    /// The other machine, if the verb takes one.
    pub(super) other: MachineNo,
    /// The number, if the verb takes one.
    pub(super) number: u32,
}

/// What follows a verb in a step.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Argument {
    Nothing,
    Machine,
    Number,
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
    Repair "repair" Nothing,
    Publish "publish" Nothing,
    /// Publishes one message of this many kB.
    PublishLarge "publish-kb" Number,
    /// From now on, the keys that it seals for the other machine, in its calls and in the repairs
    /// that it owes before a `waits`, are damaged.
    Garble "garbles" Machine,
    /// Lets this many milliseconds pass.
    Wait "waits" Number,
    /// Dials the other machine, and dials again whenever the link is lost.
    Dial "dials" Machine,
    HangUp "hangs-up-on" Machine,
    /// Gives the other a bundle of all that it holds.
    SendBundle "hands-all-to" Machine,
    /// Nothing that it sends reaches the other.
    BlockRoute "is-not-heard-by" Machine,
    Isolate "is-cut-off" Nothing,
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
    Restore "restores" Nothing,
    /// Restarts from its log as it was when it last believed that it was a member. What it then
    /// writes is backdated to before its exclusion.
    Rewind "rewinds" Nothing,
    /// Stays down when the others are healed.
    NeverReturn "never-returns" Nothing,
}

impl Verb {
    pub(super) fn argument_kind(self) -> Argument {
        VERBS[self as usize].2
    }
}

pub(super) fn name(who: MachineNo) -> char {
    char::from(b'a' + who as u8)
}

impl Setup {
    pub(super) fn machines(&self) -> usize {
        self.peers + self.replicas
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Setup { seed, peers, members, admins, replicas, readd_size, delay_ms, .. } = self.setup;
        let [from_join, discovery, low_power] =
            [self.setup.from_join, self.setup.discovery, self.setup.low_power].map(u8::from);
        write!(
            f,
            "{HEADING} seed={seed} peers={peers} members={members} admins={admins} replicas={replicas}"
        )?;
        write!(f, " readd-size={readd_size} from-join={from_join} delay-ms={delay_ms}")?;
        writeln!(f, " discovery={discovery} low-power={low_power}")?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", name(self.who), VERBS[self.verb as usize].1)?;
        match self.verb.argument_kind() {
            Argument::Nothing => Ok(()),
            Argument::Machine => write!(f, " {}", name(self.other)),
            Argument::Number => write!(f, " {}", self.number),
        }
    }
}

impl Story {
    /// Parses numbered lines that have been split into words. An error gives the line's number and
    /// what is wrong with it.
    pub(crate) fn parse(lines: &[(usize, Vec<&str>)]) -> Result<Self, (usize, String)> {
        let [(first, heading), steps @ ..] = lines else {
            return Err((1, "expected a story, found nothing".into()));
        };
        let setup = Setup::parse(heading).map_err(|what| (*first, what))?;
        let step = |(line, words): &(usize, Vec<&str>)| {
            Step::parse(words, setup.machines())
                .ok_or_else(|| (*line, format!("expected a step, found {:?}", words.join(" "))))
        };
        Ok(Self { setup, steps: steps.iter().map(step).collect::<Result<_, _>>()? })
    }
}

impl Setup {
    fn parse(words: &[&str]) -> Result<Self, String> {
        fn field<T: FromStr + PartialOrd + fmt::Display>(
            words: &[&str],
            key: &str,
            least: T,
            most: T,
        ) -> Result<T, String> {
            let value = words
                .iter()
                .find_map(|word| word.strip_prefix(key)?.strip_prefix('=')?.parse().ok());
            value
                .filter(|value| *value >= least && *value <= most)
                .ok_or_else(|| format!("expected {key}=N, from {least} to {most}"))
        }
        // A story may leave these out, and they are then off.
        let switch = |key: &str| match words.iter().any(|word| word.starts_with(key)) {
            true => field(words, key, 0, 1).map(|value| value == 1),
            false => Ok(false),
        };
        let peers = field(words, "peers", 1, 20)?;
        let members = field(words, "members", 1, peers)?;
        Ok(Self {
            seed: field(words, "seed", 0, u64::MAX)?,
            peers,
            members,
            admins: field(words, "admins", 1, members)?,
            replicas: field(words, "replicas", 0, MAX_MACHINES - 20)?,
            readd_size: field(words, "readd-size", 1, 256)?,
            from_join: field(words, "from-join", 0, 1)? == 1,
            delay_ms: field(words, "delay-ms", 0, 500)?,
            discovery: switch("discovery")?,
            low_power: switch("low-power")?,
        })
    }
}

impl Step {
    fn parse(words: &[&str], machines: usize) -> Option<Self> {
        let machine = |word: &str| (0..machines).find(|&who| word.chars().eq([name(who)]));
        let [who, word, rest @ ..] = words else { return None };
        let &(verb, _, argument_kind) = VERBS.iter().find(|(_, known, _)| known == word)?;
        let step = Self { who: machine(who)?, verb, other: 0, number: 0 };
        match (argument_kind, rest) {
            (Argument::Nothing, []) => Some(step),
            (Argument::Machine, [other]) => Some(Self { other: machine(other)?, ..step }),
            (Argument::Number, [number]) => {
                Some(Self { number: number.parse().ok().filter(|&n| n <= 100_000)?, ..step })
            }
            _ => None,
        }
    }
}
