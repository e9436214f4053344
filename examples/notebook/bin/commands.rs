//! What the user can type.

use kinlog::{IdentityId, Role};
use kinlog_examples::notebook::{Note, Notebook};

use crate::network::Network;
use crate::screen::{Screen, short, show_token};
use crate::terminal::Result;

const HELP: &str = "\
Type a note, or a command. TAG is the [tag] of a note, and WHO is a name or an id from /who.
  /notes, /who, /delivered TAG, /erase TAG, /name NAME, /connect ADDRESS, /quit
  /photo FILE TEXT, /save TAG FILE
  /link, /lost DEVICE TWELVE WORDS
An admin can also:
  /invite, /invite reader, /role WHO reader|member|admin, /exclude WHO, /name NAME WHO
  /pin TAG, /rename TITLE, /retention 30d|off, /replica ADDRESS";

pub(crate) struct Commands<'a> {
    notebook: &'a Notebook,
    network: &'a Network,
}

impl<'a> Commands<'a> {
    pub(crate) fn new(notebook: &'a Notebook, network: &'a Network) -> Self {
        Self { notebook, network }
    }

    /// Does what a line says. Most of what follows from it is printed when its event comes, as for anyone else.
    pub(crate) async fn run(&self, line: &str) -> Result<()> {
        let Self { notebook, network } = self;
        let (group, notes, team) = (notebook.group(), notebook.notes(), notebook.team());
        let screen = Screen::of(notebook).await?;
        match Vec::from_iter(line.split_whitespace())[..] {
            _ if !line.starts_with('/') => _ = notes.write(line).await?,
            ["/help"] => println!("{HELP}"),
            ["/notes"] => screen.list_notes().await?,
            ["/delivered", tag] => screen.show_delivery(&self.note(tag).await?).await?,
            ["/erase", tag] => notes.erase(self.note(tag).await?.id).await?,
            ["/pin", tag] => notes.pin(self.note(tag).await?.id).await?,
            ["/photo", file, ref text @ ..] => network.add_photo(file, &text.join(" ")).await?,
            ["/save", tag, file] => network.save_photo(self.note(tag).await?.id, file)?,

            ["/who"] => screen.list_people(),
            ["/name", name] => team.set_name(team.me().await?, name).await?,
            ["/name", name, who] => team.set_name(screen.person(who)?, name).await?,
            ["/invite"] => show_token(&notebook.invite(Role::Member).await?.expose()),
            ["/invite", "reader"] => show_token(&notebook.invite(Role::Reader).await?.expose()),
            ["/role", who, name] => team.set_role(screen.person(who)?, role(name)?).await?,
            ["/exclude", who] => group.exclude([screen.person(who)?]).await?,

            ["/link"] => show_token(&notebook.devices().await?.invite().await?.expose()),
            ["/lost", device, ref words @ ..] => {
                let (lost, phrase) = (self.own_device(device).await?, words.join(" ").parse()?);
                notebook.devices().await?.remove(lost, phrase).await?;
            }

            ["/rename", ref title @ ..] => group.rename(&title.join(" ")).await?,
            ["/retention", "off"] => group.history().set_retention(None).await?,
            ["/retention", time] => {
                let time = humantime::parse_duration(time).or(Err("give a time, such as 30d"))?;
                group.history().set_retention(Some(time)).await?;
            }
            ["/replica", address] => {
                group.set_replicas([address.parse()?], 1).await?;
                println!("* the notebook will be kept at that replica");
            }
            ["/connect", address] => _ = notebook.node().connect(address.parse()?).await?,
            _ => return Err("that is not a command, or not its form: see /help".into()),
        }
        Ok(())
    }

    /// The one note with this tag.
    async fn note(&self, tag: &str) -> Result<Note> {
        let mut notes = self.notebook.notes().list().await?;
        notes.retain(|note| short(note.id) == tag.trim_matches(['[', ']']));
        let [note] = notes.try_into().or(Err("that is not the tag of one note: see /notes"))?;
        Ok(note)
    }

    /// The other device of this person's that has this short id.
    async fn own_device(&self, id: &str) -> Result<IdentityId> {
        let devices = self.notebook.devices().await?.list().await?;
        let found = devices.iter().find(|device| !device.is_this && short(device.id) == id);
        Ok(found.ok_or("that is not another device of yours: see /who")?.id)
    }
}

fn role(name: &str) -> Result<Role> {
    match name {
        "reader" => Ok(Role::Reader),
        "member" => Ok(Role::Member),
        "admin" => Ok(Role::Admin),
        _ => Err("a role is reader, member or admin".into()),
    }
}
