//! A run as data: its cast, and its steps. It is written as text, so that a failure can be kept.

use std::fmt;
use std::str::FromStr;

/// The first word of a story, which tells it from a scenario.
pub(crate) const HEADING: &str = "story";

/// A machine's number. In text it is a letter.
pub(super) type Who = usize;

/// The most machines in a story: 20 peers and 3 replicas.
pub(super) const MOST_MACHINES: usize = 23;

/// One random run. Within one release, a story always gives the same run, byte for byte.
///
/// Its text is a heading, and then a step on each line. A step that makes no sense where it stands,
/// such as a call by a machine that is down, does nothing, so any lines can be deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Story {
    pub(super) cast: Cast,
    pub(super) steps: Vec<Step>,
}

/// What is set up before the first step. `a` founds the group, the first `admins` are its admins, the
/// first `members` hold it, and the last `replicas` are its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cast {
    pub(super) seed: u64,
    pub(super) peers: usize,
    pub(super) members: usize,
    pub(super) admins: usize,
    pub(super) replicas: usize,
    pub(super) readd_size: usize,
    pub(super) from_join: bool,
    pub(super) delay_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) who: Who,
    pub(super) verb: Verb,
    /// Meaningless unless the verb takes another machine.
    pub(super) other: Who,
    /// Meaningless unless the verb takes a number.
    pub(super) number: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    Nothing,
    Other,
    Number,
}

macro_rules! verbs {
    ($($(#[$doc:meta])* $verb:ident $word:literal $takes:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Verb {
            $($(#[$doc])* $verb,)*
        }

        const VERBS: &[(Verb, &str, Takes)] = &[$((Verb::$verb, $word, Takes::$takes),)*];
    };
}

verbs! {
    Add "add" Other,
    AddAdmin "add-admin" Other,
    Promote "promote" Other,
    Demote "demote" Other,
    Exclude "exclude" Other,
    ExcludeKeeping "exclude-keeping-messages" Other,
    /// Writes the `exclude-member` and no more.
    ExcludeDeferred "exclude-deferred" Other,
    Leave "leave" Nothing,
    Rotate "rotate" Nothing,
    Repair "repair" Nothing,
    Publish "publish" Nothing,
    /// From now on, damages the keys that it seals for the other.
    Garble "garbles" Other,
    /// Lets this many milliseconds pass.
    Wait "waits" Number,
    /// Keeps a link to the other.
    Dial "dials" Other,
    HangUp "hangs-up-on" Other,
    /// Gives the other a bundle of all that it holds.
    Hand "hands-all-to" Other,
    /// Nothing that it sends reaches the other.
    Mute "is-not-heard-by" Other,
    Isolate "is-cut-off" Nothing,
    /// Frames to and from it are lost, repeated and cut short, so many in a thousand each.
    Lossy "has-lossy-links" Number,
    /// All its routes work again.
    Mend "is-reconnected" Nothing,
    /// Its clock is this many hours ahead, less a year.
    Skew "has-its-clock-set" Number,
    /// Dies in the write or sync after this many more.
    DieAt "dies-at-operation" Number,
    FailSyncs "has-syncs-fail" Nothing,
    /// Its disk has room for only this many more bytes.
    Fill "has-room-for" Number,
    Free "has-room-again" Nothing,
    Kill "is-killed" Nothing,
    /// Is killed if it runs, and starts from all that it wrote.
    Restart "restarts" Nothing,
    /// The same, from what a power cut leaves.
    PowerCut "restarts-after-power-cut" Nothing,
    Backup "backs-up" Nothing,
    Restore "restores" Nothing,
    /// Starts from its log as it was when it last took itself for a member, so what it then writes
    /// is backdated.
    Rewind "rewinds" Nothing,
    /// Stays down when the others are healed.
    Perish "never-returns" Nothing,
}

impl Verb {
    pub(super) fn takes(self) -> Takes {
        VERBS[self as usize].2
    }
}

pub(super) fn name(who: Who) -> char {
    char::from(b'a' + who as u8)
}

impl Cast {
    pub(super) fn machines(&self) -> usize {
        self.peers + self.replicas
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Cast { seed, peers, members, admins, replicas, readd_size, from_join, delay_ms } =
            self.cast;
        write!(
            f,
            "{HEADING} seed={seed} peers={peers} members={members} admins={admins} replicas={replicas}"
        )?;
        writeln!(
            f,
            " readd-size={readd_size} from-join={} delay-ms={delay_ms}",
            u8::from(from_join)
        )?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", name(self.who), VERBS[self.verb as usize].1)?;
        match self.verb.takes() {
            Takes::Nothing => Ok(()),
            Takes::Other => write!(f, " {}", name(self.other)),
            Takes::Number => write!(f, " {}", self.number),
        }
    }
}

impl Story {
    /// Reads lines of words, each with its number. A failure gives the number and what is wrong.
    pub(crate) fn parse(lines: &[(usize, Vec<&str>)]) -> Result<Self, (usize, String)> {
        let [(first, heading), steps @ ..] = lines else {
            return Err((1, "expected a story, found nothing".into()));
        };
        let cast = Cast::parse(heading).map_err(|what| (*first, what))?;
        let step = |(line, words): &(usize, Vec<&str>)| {
            Step::parse(words, cast.machines())
                .ok_or_else(|| (*line, format!("expected a step, found {:?}", words.join(" "))))
        };
        Ok(Self { cast, steps: steps.iter().map(step).collect::<Result<_, _>>()? })
    }
}

impl Cast {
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
        let peers = field(words, "peers", 1, 20)?;
        let members = field(words, "members", 1, peers)?;
        Ok(Self {
            seed: field(words, "seed", 0, u64::MAX)?,
            peers,
            members,
            admins: field(words, "admins", 1, members)?,
            replicas: field(words, "replicas", 0, MOST_MACHINES - 20)?,
            readd_size: field(words, "readd-size", 1, 256)?,
            from_join: field(words, "from-join", 0, 1)? == 1,
            delay_ms: field(words, "delay-ms", 0, 500)?,
        })
    }
}

impl Step {
    fn parse(words: &[&str], machines: usize) -> Option<Self> {
        let machine = |word: &str| (0..machines).find(|&who| word.chars().eq([name(who)]));
        let [who, word, rest @ ..] = words else { return None };
        let &(verb, _, takes) = VERBS.iter().find(|(_, known, _)| known == word)?;
        let step = Self { who: machine(who)?, verb, other: 0, number: 0 };
        match (takes, rest) {
            (Takes::Nothing, []) => Some(step),
            (Takes::Other, [other]) => Some(Self { other: machine(other)?, ..step }),
            (Takes::Number, [number]) => {
                Some(Self { number: number.parse().ok().filter(|&n| n <= 100_000)?, ..step })
            }
            _ => None,
        }
    }
}
