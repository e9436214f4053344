//! A random run as data: its setup and its steps. It can be written as text, so that a failing run
//! can be kept as a test.

use std::fmt;
use std::str::FromStr;

use kinlog::Format;

use super::verbs::{Argument, Verb};

/// The first word of a story, which distinguishes it from a scenario.
pub(crate) const HEADING: &str = "story";

/// A machine's number. In text it is a letter.
pub(super) type MachineNo = usize;

/// A group's number, counted from 1. A step that names none is about the first.
pub(super) type GroupNo = usize;

/// The most groups in a story, without those of accounts.
pub(super) const MAX_GROUPS: usize = 4;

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

/// What is set up before the first step. Machine `a` founds group 1. The first `admins` machines
/// are its admins, and the first `members` are its members. The `replicas` come after the `peers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Setup {
    pub(super) seed: u64,
    pub(super) peers: usize,
    pub(super) members: usize,
    pub(super) admins: usize,
    pub(super) replicas: usize,
    pub(super) readd_size: usize,
    /// The most recipients of a tree node. With 0 it is the default, at which no story has a tree.
    pub(super) fan_out: usize,
    pub(super) from_join: bool,
    pub(super) delay_ms: u64,
    /// Whether members share their addresses, and dial each other unasked.
    pub(super) discovery: bool,
    pub(super) low_power: bool,
    /// The format of group 1.
    pub(super) format: Format,
    /// How many of the first members have an account before group 1 is founded.
    pub(super) accounts: usize,
    /// How many of the last peers accept groups from nobody. The others accept them from every peer.
    pub(super) wary: usize,
    /// For how long nothing may be written at the end.
    pub(super) rest_s: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) who: MachineNo,
    pub(super) verb: Verb,
    /// The other machine, if the verb takes one.
    pub(super) other: MachineNo,
    /// The number, if the verb takes one.
    pub(super) number: u32,
    pub(super) group: GroupNo,
}

pub(super) fn name(who: MachineNo) -> char {
    char::from(b'a' + who as u8)
}

impl Setup {
    pub(super) fn machines(&self) -> usize {
        self.peers + self.replicas
    }

    pub(super) fn is_wary(&self, who: MachineNo) -> bool {
        (self.peers - self.wary..self.peers).contains(&who)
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
        write!(f, " discovery={discovery} low-power={low_power}")?;
        let Setup { accounts, wary, rest_s, fan_out, .. } = self.setup;
        let format = if self.setup.format == Format::V1 { 1 } else { 2 };
        write!(f, " format={format} accounts={accounts} wary={wary} rest-s={rest_s}")?;
        writeln!(f, " fan-out={fan_out}")?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", name(self.who), self.verb.word())?;
        match self.verb.argument_kind() {
            Argument::Nothing => {}
            Argument::Machine => write!(f, " {}", name(self.other))?,
            Argument::Number => write!(f, " {}", self.number)?,
        }
        if self.group == 1 { Ok(()) } else { write!(f, " in {}", self.group) }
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
        let steps = parse_steps(steps, |words| Step::parse(words, setup.machines()))?;
        Ok(Self { setup, steps })
    }
}

/// Parses a step from each numbered line. An error gives the number of the first line that has none.
pub(super) fn parse_steps<S>(
    lines: &[(usize, Vec<&str>)],
    parse: impl Fn(&[&str]) -> Option<S>,
) -> Result<Vec<S>, (usize, String)> {
    let step = |(line, words): &(usize, Vec<&str>)| {
        parse(words).ok_or_else(|| (*line, format!("expected a step, found {:?}", words.join(" "))))
    };
    lines.iter().map(step).collect()
}

/// Which of so many machines has this name.
pub(super) fn machine_named(word: &str, machines: usize) -> Option<MachineNo> {
    (0..machines).find(|&who| word.chars().eq([name(who)]))
}

/// The value of `key=` among the words of a heading.
pub(super) fn field<T: FromStr + PartialOrd + fmt::Display>(
    words: &[&str],
    key: &str,
    least: T,
    most: T,
) -> Result<T, String> {
    let value =
        words.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('=')?.parse().ok());
    value
        .filter(|value| *value >= least && *value <= most)
        .ok_or_else(|| format!("expected {key}=N, from {least} to {most}"))
}

impl Setup {
    fn parse(words: &[&str]) -> Result<Self, String> {
        // A story may leave these out, and each then has its least value.
        let optional = |key: &str, least: usize, most| {
            let is_given = words.iter().any(|word| word.starts_with(key));
            if is_given { field(words, key, least, most) } else { Ok(least) }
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
            fan_out: optional("fan-out", 0, 256)?,
            from_join: field(words, "from-join", 0, 1)? == 1,
            delay_ms: field(words, "delay-ms", 0, 500)?,
            discovery: optional("discovery", 0, 1)? == 1,
            low_power: optional("low-power", 0, 1)? == 1,
            format: if optional("format", 1, 2)? == 1 { Format::V1 } else { Format::V2 },
            accounts: optional("accounts", 0, members)?,
            wary: optional("wary", 0, peers - members)?,
            rest_s: optional("rest-s", 2, 3600)? as u64,
        })
    }
}

impl Step {
    fn parse(words: &[&str], machines: usize) -> Option<Self> {
        let machine = |word| machine_named(word, machines);
        let [who, word, rest @ ..] = words else { return None };
        let verb = Verb::of_word(word)?;
        let (rest, group) = match rest {
            [rest @ .., "in", group] if verb.is_about_a_group() => {
                (rest, group.parse().ok().filter(|group| (1..=MAX_GROUPS).contains(group))?)
            }
            _ => (rest, 1),
        };
        let step = Self { who: machine(who)?, verb, other: 0, number: 0, group };
        match (verb.argument_kind(), rest) {
            (Argument::Nothing, []) => Some(step),
            (Argument::Machine, [other]) => Some(Self { other: machine(other)?, ..step }),
            (Argument::Number, [number]) => {
                Some(Self { number: number.parse().ok().filter(|&n| n <= 100_000)?, ..step })
            }
            _ => None,
        }
    }
}
