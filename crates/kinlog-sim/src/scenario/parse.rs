//! Parses the scenario language, which `spec/scenarios/README.md` describes.

use kinlog::{Format, HistoryPolicy, Role};

use crate::fuzz::history::{self, HistoryStory};
use crate::fuzz::story::{HEADING, Story};

/// The limit on peers. Each is a whole node, and every pair of them syncs, so more would be slow.
const MAX_PEERS: usize = 64;

/// Words that cannot name a peer, because a line would then be ambiguous.
const RESERVED: [&str; 22] = [
    "peers",
    "readd-size",
    "sync",
    "wait",
    "expect",
    "refused",
    "as",
    "admin",
    "keep-messages",
    "stop-after",
    "garble",
    "membership-only",
    "members",
    "admins",
    "settled",
    "unsettled",
    "epochs",
    "re-adds",
    "excluded",
    "reads",
    "hides",
    "cannot-read",
];

/// A peer's place in the `peers` line.
pub(super) type Peer = usize;

#[derive(Clone, Debug)]
pub(super) enum Script {
    /// Each command, with the number of its line.
    Commands(Vec<(usize, Command)>),
    /// The story of a random run, with the line numbers of its heading and of each step.
    Story(Story, Vec<usize>),
    /// The same, for a run over months.
    History(HistoryStory, Vec<usize>),
}

#[derive(Clone, Debug)]
pub(super) enum Command {
    Peers(Vec<String>),
    ReaddSize(usize),
    FanOut(usize),
    Format(Format),
    /// These peers have cards of one account from here on.
    Account(Vec<Peer>),
    Call(Call),
    Restart(Peer),
    Backup(Peer),
    Restore(Peer),
    Sync(Vec<Peer>, Scope),
    Wait(Vec<Peer>),
    Expect(Vec<Peer>, Claim),
}

/// Which entries a `sync` line moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Everything,
    /// No message travels, but peers still learn the tips of each other's message logs.
    MembershipOnly,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub(super) by: Peer,
    pub(super) action: Action,
    pub(super) refused: bool,
    pub(super) stop_after: Option<usize>,
    pub(super) garble: Option<Peer>,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Create(HistoryPolicy),
    Add(Vec<Peer>, Role),
    Promote(Vec<Peer>, Role),
    Demote(Vec<Peer>, Role),
    Exclude { who: Vec<Peer>, keep_messages: bool, keep_invitations: bool },
    Leave,
    Rotate,
    Heal,
    Repair,
    Publish { label: String, as_admin: bool },
    Upgrade,
    AddDevices(Vec<Peer>),
    RemoveDevices { who: Vec<Peer>, with_phrase: bool },
    Recover { via: Peer },
    Invite { name: String, uses: u32, role: Role },
    Revoke(String),
    Join { invitation: String, via: Peer },
    RestoreMessages(Vec<Peer>),
}

#[derive(Clone, Debug)]
pub(super) enum Claim {
    Members(Vec<Peer>),
    Admins(Vec<Peer>),
    Readers(Vec<Peer>),
    Settled,
    Unsettled,
    Epochs(usize),
    Readds(usize),
    Excluded,
    Reads(Vec<String>),
    Hides(Vec<String>),
    CannotRead(Vec<String>),
    BackupCannotRead(Vec<String>),
}

/// Parses a file. An error gives the number of the first bad line, and what is wrong with it.
pub(super) fn script(bytes: &[u8]) -> Result<Script, (usize, String)> {
    // This follows a byte order mark, so it also reads the UTF-16 that some Windows tools write.
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\u{feff}', "");
    let words = text
        .split(['\n', '\r'])
        .map(|line| line.split('#').next().unwrap_or_default().split_whitespace().collect());
    let lines: Vec<(usize, Vec<&str>)> =
        (1..).zip(words).filter(|(_, words): &(_, Vec<_>)| !words.is_empty()).collect();
    // Bytes from a legacy code page do no harm in a comment, but elsewhere they could make two
    // different names equal.
    let has_bad_bytes = |word: &&str| word.contains(char::REPLACEMENT_CHARACTER);
    if let Some((number, _)) = lines.iter().find(|(_, words)| words.iter().any(has_bad_bytes)) {
        return Err((*number, "expected UTF-8 text, found other bytes".to_owned()));
    }
    match lines.first() {
        None => Err((1, "expected a `peers` line, found no command at all".to_owned())),
        Some((_, words)) if words[0] == HEADING => Ok(Script::Story(
            Story::parse(&lines)?,
            lines.iter().map(|(number, _)| *number).collect(),
        )),
        Some(heading) if heading.1[0] == history::story::HEADING => Ok(Script::History(
            HistoryStory::parse(heading, &lines[1..])?,
            lines.iter().map(|(number, _)| *number).collect(),
        )),
        Some(_) => {
            let mut parser = Parser::default();
            let command = |(number, words): &(usize, Vec<&str>)| {
                Ok((*number, parser.command(words).map_err(|what| (*number, what))?))
            };
            lines.iter().map(command).collect::<Result<_, _>>().map(Script::Commands)
        }
    }
}

#[derive(Default)]
struct Parser {
    names: Vec<String>,
    published: Vec<String>,
    invitations: Vec<String>,
    /// The peers that an `account` line has named.
    with_accounts: Vec<Peer>,
}

impl Parser {
    fn command(&mut self, words: &[&str]) -> Result<Command, String> {
        Ok(match words {
            ["peers", names @ ..] => self.declare(names)?,
            ["readd-size", size] => match number(size)? {
                size @ 1..=256 => Command::ReaddSize(size),
                size => return Err(format!("expected a size from 1 to 256, found {size}")),
            },
            ["fan-out", size] if self.peer("fan-out").is_err() => match number(size)? {
                size @ 2..=256 => Command::FanOut(size),
                size => return Err(format!("expected a fan-out from 2 to 256, found {size}")),
            },
            ["format", "1"] if self.peer("format").is_err() => Command::Format(Format::V1),
            ["format", "2"] if self.peer("format").is_err() => Command::Format(Format::V2),
            ["account", peers @ ..] if self.peer("account").is_err() => self.account(peers)?,
            ["sync", peers @ .., "membership-only"] => {
                Command::Sync(self.peers_or_all(peers)?, Scope::MembershipOnly)
            }
            ["sync", peers @ ..] => Command::Sync(self.peers_or_all(peers)?, Scope::Everything),
            ["wait", peers @ ..] => Command::Wait(self.peers_or_all(peers)?),
            ["expect", rest @ ..] => {
                let named = rest.iter().take_while(|word| self.peer(word).is_ok()).count();
                let (peers, claim) = rest.split_at(named.max(1).min(rest.len()));
                Command::Expect(self.at_least_one(peers)?, self.claim(claim)?)
            }
            ["refused", call @ ..] => Command::Call(Call { refused: true, ..self.call(call)? }),
            [peer, "restart"] => Command::Restart(self.peer(peer)?),
            [peer, "backup"] => Command::Backup(self.peer(peer)?),
            [peer, "restore"] => Command::Restore(self.peer(peer)?),
            call => Command::Call(self.call(call)?),
        })
    }

    fn declare(&mut self, names: &[&str]) -> Result<Command, String> {
        if !self.names.is_empty() || !(1..=MAX_PEERS).contains(&names.len()) {
            return Err(format!("expected one `peers` line, with 1 to {MAX_PEERS} names"));
        }
        for &name in names {
            if RESERVED.contains(&name) || self.peer(name).is_ok() {
                return Err(format!("expected a name that is not yet taken, found {name:?}"));
            }
            self.names.push(name.to_owned());
        }
        Ok(Command::Peers(self.names.clone()))
    }

    fn account(&mut self, names: &[&str]) -> Result<Command, String> {
        let peers = self.at_least_one(names)?;
        for (&peer, name) in peers.iter().zip(names) {
            if self.with_accounts.contains(&peer) {
                return Err(format!("expected a peer with no account yet, found {name:?}"));
            }
            self.with_accounts.push(peer);
        }
        Ok(Command::Account(peers))
    }

    fn call(&mut self, words: &[&str]) -> Result<Call, String> {
        let [by, action @ ..] = words else {
            return Err("expected a call, found the end of the line".to_owned());
        };
        let by = self.peer(by)?;
        let mut action = action;
        let mut stop_after = None;
        let mut garble = None;
        while let [before @ .., option @ ("stop-after" | "garble"), value] = action {
            match *option {
                "garble" => garble = Some(self.peer(value)?),
                _ => stop_after = Some(number(value)?),
            }
            action = before;
        }
        Ok(Call { by, action: self.action(action)?, refused: false, stop_after, garble })
    }

    fn action(&mut self, words: &[&str]) -> Result<Action, String> {
        Ok(match words {
            ["create"] => Action::Create(HistoryPolicy::Shared),
            ["create", "from-join"] => Action::Create(HistoryPolicy::FromJoin),
            ["add", who @ .., "as", role @ ("admin" | "reader")] => {
                Action::Add(self.at_least_one(who)?, role_named(role))
            }
            ["add", who @ ..] => Action::Add(self.at_least_one(who)?, Role::Member),
            ["promote", who @ .., "as", "member"] => {
                Action::Promote(self.at_least_one(who)?, Role::Member)
            }
            ["promote", who @ ..] => Action::Promote(self.at_least_one(who)?, Role::Admin),
            ["demote", who @ .., "as", "reader"] => {
                Action::Demote(self.at_least_one(who)?, Role::Reader)
            }
            ["demote", who @ ..] => Action::Demote(self.at_least_one(who)?, Role::Member),
            ["exclude", rest @ ..] => {
                let [keep_messages, keep_invitations] = ["keep-messages", "keep-invitations"]
                    .map(|option| self.has_option(rest, option));
                let who = &rest
                    [..rest.len() - usize::from(keep_messages) - usize::from(keep_invitations)];
                Action::Exclude { who: self.at_least_one(who)?, keep_messages, keep_invitations }
            }
            ["leave"] => Action::Leave,
            ["rotate"] => Action::Rotate,
            ["heal"] => Action::Heal,
            ["repair"] => Action::Repair,
            ["publish", label, rest @ ..] if matches!(rest, [] | ["as", "admin"]) => {
                self.published.push((*label).to_owned());
                Action::Publish { label: (*label).to_owned(), as_admin: !rest.is_empty() }
            }
            ["upgrade"] => Action::Upgrade,
            ["add-device", who @ ..] => Action::AddDevices(self.at_least_one(who)?),
            ["remove-device", rest @ ..] => {
                let with_phrase = self.has_option(rest, "with-phrase");
                let who = self.at_least_one(&rest[..rest.len() - usize::from(with_phrase)])?;
                Action::RemoveDevices { who, with_phrase }
            }
            ["recover", "via", via] => Action::Recover { via: self.peer(via)? },
            ["invite", name, terms @ ..] => self.invite(name, terms)?,
            ["revoke", name] => Action::Revoke(self.invitation(name)?),
            ["join", name, "via", via] => {
                Action::Join { invitation: self.invitation(name)?, via: self.peer(via)? }
            }
            ["restore-messages", who @ ..] => Action::RestoreMessages(self.at_least_one(who)?),
            other => {
                return Err(format!(
                    "expected a call such as `add` or `publish LABEL`, found {:?}",
                    other.join(" ")
                ));
            }
        })
    }

    fn invite(&mut self, name: &str, terms: &[&str]) -> Result<Action, String> {
        let (terms, role) = match terms {
            [before @ .., "as", "reader"] => (before, Role::Reader),
            _ => (terms, Role::Member),
        };
        let uses = match terms {
            [] => Some(1),
            ["uses", uses] => uses.parse().ok().filter(|&uses| uses > 0),
            _ => None,
        };
        let found = terms.join(" ");
        let uses =
            uses.ok_or_else(|| format!("expected `uses N` or `as reader`, found {found:?}"))?;
        self.invitations.push(name.to_owned());
        Ok(Action::Invite { name: name.to_owned(), uses, role })
    }

    /// A mistyped name would make a `refused` line hold for no reason.
    fn invitation(&self, name: &str) -> Result<String, String> {
        let known = self.invitations.iter().find(|known| *known == name).cloned();
        known.ok_or_else(|| {
            format!("expected an invitation that an earlier line makes, found {name:?}")
        })
    }

    /// Whether a line has an option. Files from before the option may have a peer of that name.
    fn has_option(&self, words: &[&str], option: &str) -> bool {
        words.contains(&option) && self.peer(option).is_err()
    }

    fn claim(&self, words: &[&str]) -> Result<Claim, String> {
        Ok(match words {
            ["members", who @ ..] => Claim::Members(self.peers(who)?),
            ["admins", who @ ..] => Claim::Admins(self.peers(who)?),
            ["readers", who @ ..] => Claim::Readers(self.peers(who)?),
            ["settled"] => Claim::Settled,
            ["unsettled"] => Claim::Unsettled,
            ["epochs", n] => Claim::Epochs(number(n)?),
            ["re-adds", n] => Claim::Readds(number(n)?),
            ["excluded"] => Claim::Excluded,
            ["reads", labels @ ..] => Claim::Reads(self.labels(labels)?),
            ["hides", labels @ ..] => Claim::Hides(self.labels(labels)?),
            ["cannot-read", labels @ ..] => Claim::CannotRead(self.labels(labels)?),
            ["backup-cannot-read", labels @ ..] => Claim::BackupCannotRead(self.labels(labels)?),
            other => {
                return Err(format!(
                    "expected a peer or a claim such as `settled`, found {:?}",
                    other.join(" ")
                ));
            }
        })
    }

    /// A mistyped label would make `hides` and `cannot-read` hold for no reason.
    fn labels(&self, labels: &[&str]) -> Result<Vec<String>, String> {
        match labels.iter().find(|&&label| !self.published.iter().any(|known| known == label)) {
            Some(label) => {
                Err(format!("expected a label that an earlier line publishes, found {label:?}"))
            }
            None if labels.is_empty() => {
                Err("expected a label, found the end of the line".to_owned())
            }
            None => Ok(labels.iter().map(|&label| label.to_owned()).collect()),
        }
    }

    fn peers_or_all(&self, names: &[&str]) -> Result<Vec<Peer>, String> {
        if names.is_empty() { Ok((0..self.names.len()).collect()) } else { self.peers(names) }
    }

    fn at_least_one(&self, names: &[&str]) -> Result<Vec<Peer>, String> {
        if names.is_empty() {
            Err("expected a peer, found none".to_owned())
        } else {
            self.peers(names)
        }
    }

    fn peers(&self, names: &[&str]) -> Result<Vec<Peer>, String> {
        names.iter().map(|name| self.peer(name)).collect()
    }

    fn peer(&self, name: &str) -> Result<Peer, String> {
        let place = self.names.iter().position(|known| known == name);
        place.ok_or_else(|| {
            format!("expected a command, or a peer from the `peers` line, found {name:?}")
        })
    }
}

fn role_named(word: &str) -> Role {
    if word == "admin" { Role::Admin } else { Role::Reader }
}

fn number(word: &str) -> Result<usize, String> {
    word.parse().map_err(|_| format!("expected a number, found {word:?}"))
}
