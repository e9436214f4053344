//! What the program prints. Whatever another device has written goes through `escape_controls`.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::IsTerminal;

use kinlog::{Change, Confirmed, EventKind, IdentityId, Member, Message, MessageId, Phrase, Role};
use kinlog_examples::notebook::{Note, Notebook, Record, Roster};
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};

use crate::terminal::{Result, escape_controls};

/// Prints things under the names that people have at one moment.
pub(crate) struct Screen<'a> {
    notebook: &'a Notebook,
    roster: Roster,
}

impl<'a> Screen<'a> {
    pub(crate) async fn of(notebook: &'a Notebook) -> Result<Self> {
        Ok(Self { notebook, roster: notebook.team().roster().await? })
    }

    pub(crate) fn greet(&self) {
        let node = self.notebook.node();
        let title = escape_controls(self.notebook.group().name());
        println!("* you are {} in {title}", self.device(node.id()));
        for address in node.addresses() {
            println!("* listening at {address}");
        }
        println!("* the notebook's id is {}", self.notebook.group().id());
        println!("* type a note, /name NAME to say who you are, or /help");
        self.list_people();
    }

    pub(crate) async fn show_event(&self, event: EventKind) -> Result<()> {
        let notes = self.notebook.notes();
        match event {
            EventKind::Message(message) => self.show_message(&message),
            EventKind::MessageRestored { id, .. } => {
                notes.get(id).await?.inspect(|note| println!("{} (restored)", self.line(note)));
            }
            EventKind::MessageWithdrawn { id, .. } => println!("{} withdrawn", tag(id)),
            EventKind::MessageErased { id, .. } => println!("{} erased", tag(id)),
            EventKind::Confirmed(Confirmed::Message(id)) => {
                notes.get(id).await?.inspect(|_| println!("{} sent", tag(id)));
            }
            EventKind::MemberAdded { who, .. } => println!("* {} joined", self.device(who)),
            EventKind::MemberExcluded { who, .. } if who == self.notebook.node().id() => {
                println!("* this device is out");
            }
            EventKind::MemberExcluded { who, .. } => println!("* {} is out", self.device(who)),
            EventKind::ExclusionOverturned { who, .. } => {
                println!("* {} is back", self.device(who))
            }
            EventKind::RoleChanged { who, role, .. } => {
                println!("* {} now has the role {}", self.device(who), role_name(role));
            }
            EventKind::Renamed { name, .. } => println!("* the title is {}", escape_controls(name)),
            EventKind::RetentionChanged { retention: Some(time), .. } => {
                println!("* new notes last for {}", humantime::format_duration(time));
            }
            EventKind::RetentionChanged { .. } => println!("* new notes last for good"),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn show_change(&self, change: Change) {
        match change {
            Change::Presence { group, who, online, .. } if group == self.notebook.group().id() => {
                println!("* {} is {}", self.device(who), presence(online));
            }
            Change::Missed => self.list_people(),
            _ => {}
        }
    }

    pub(crate) fn list_people(&self) {
        let present = || self.roster.devices.iter().filter(|device| device.role != Role::Former);
        let mut listed = BTreeSet::new();
        for &Member { person, role, .. } in present().filter(|it| listed.insert(it.person)) {
            let devices = present().filter(|device| device.person == person);
            let devices = devices.map(|it| format!("{} {}", short(it.id), presence(it.online)));
            let name = self.roster.names.get(&person).map_or("(no name)".into(), escape_controls);
            let (role, devices) = (role_name(role), Vec::from_iter(devices).join(", "));
            println!("| {} {name}, {role}, on {devices}", short(person));
        }
    }

    pub(crate) async fn list_notes(&self) -> Result<()> {
        let notes = self.notebook.notes();
        notes.pinned().await?.inspect(|note| println!("| pinned: {}", self.line(note)));
        notes.list().await?.iter().for_each(|note| println!("| {}", self.line(note)));
        println!("* end of notes");
        Ok(())
    }

    pub(crate) async fn show_delivery(&self, note: &Note) -> Result<()> {
        let people = self.notebook.notes().delivered_to(note).await?;
        let names = Vec::from_iter(people.into_iter().map(|person| self.name(person))).join(", ");
        let names = if names.is_empty() { "nobody yet" } else { &names };
        println!("{} delivered to {names}", tag(note.id));
        Ok(())
    }

    /// The one person who has this name or this short id.
    pub(crate) fn person(&self, who: &str) -> Result<IdentityId> {
        match self.answering_to(who)[..] {
            [person] => Ok(person),
            _ => Err(format!("\"{who}\" does not name one person: use an id from /who").into()),
        }
    }

    fn show_message(&self, message: &Message) {
        if let Some(note) = Note::of(message) {
            println!("{}", self.line(&note));
        } else if let Some(Record::Pin { note }) = Record::of(message) {
            println!("{} {} pinned {}", tag(message.id), self.name(message.person), tag(note));
        } else if let Some(Record::Name { person, name }) = Record::of(message) {
            println!("{} {} is called {}", tag(message.id), short(person), escape_controls(name));
        }
    }

    fn line(&self, note: &Note) -> String {
        let photo = if note.photo.is_some() { " with a photo" } else { "" };
        let (author, text) = (self.name(note.author), escape_controls(&note.text));
        format!("{} {author}{photo}: {text}", tag(note.id))
    }

    fn device(&self, device: IdentityId) -> String {
        format!(
            "{} on {}",
            self.name(self.roster.person_of(device).unwrap_or(device)),
            short(device)
        )
    }

    /// Anyone can take any name, so one that is shared comes with the id.
    fn name(&self, person: IdentityId) -> String {
        match self.roster.names.get(&person) {
            // Outside ASCII, two names can look alike and still differ.
            Some(name) if name.is_ascii() && self.answering_to(name) == [person] => {
                escape_controls(name)
            }
            Some(name) => format!("{} ({})", escape_controls(name), short(person)),
            None => short(person),
        }
    }

    fn answering_to(&self, who: &str) -> Vec<IdentityId> {
        let mut people = BTreeSet::from_iter(self.roster.called(who));
        people
            .extend(self.roster.devices.iter().map(|it| it.person).filter(|&it| short(it) == who));
        Vec::from_iter(people)
    }
}

pub(crate) fn show_phrase(phrase: &Phrase) {
    println!("* write these words on paper, for when a device is lost. They are shown only once.");
    print!("* your phrase:");
    phrase.expose_words().for_each(|word| print!(" {word}"));
    println!();
}

/// Prints a token as a QR code, and as text. A token reads the same in upper case, which makes a smaller code.
pub(crate) fn show_token(token: &str) {
    if let Ok(code) = QrCode::with_error_correction_level(token.to_ascii_uppercase(), EcLevel::L) {
        // A scanner needs black on white, whatever the terminal's own colours are.
        let (on, off) =
            if std::io::stdout().is_terminal() { ("\x1b[30;107m", "\x1b[0m") } else { ("", "") };
        code.render::<Dense1x2>().build().lines().for_each(|line| println!("{on}{line}{off}"));
    }
    println!("* show this code, or send this privately: {token}");
}

/// The end of an id, which is enough for people to tell a few apart.
pub(crate) fn short(id: impl Display) -> String {
    let mut text = id.to_string();
    text.split_off(text.len() - 8)
}

fn tag(id: MessageId) -> String {
    format!("[{}]", short(id))
}

fn presence(online: bool) -> &'static str {
    if online { "online" } else { "offline" }
}

fn role_name(role: Role) -> String {
    format!("{role:?}").to_lowercase()
}
