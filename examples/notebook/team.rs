//! The people in a notebook, and their display names.
//!
//! A name is a message, and the newest one about a person counts. It belongs to the person and not to the
//! device, so Bob's laptop needs none of its own. A reader cannot publish, so an admin may name anyone.

use std::collections::BTreeMap;
use std::time::SystemTime;

use kinlog::{Group, IdentityId, Member, Message, Refusal, Role};

use super::record::{NAMES, Record, is_name};
use super::{Error, Result};

/// The calls on a notebook's people.
#[derive(Clone, Copy, Debug)]
pub struct Team<'a> {
    group: &'a Group,
}

/// Who is and was in a notebook, at one moment.
#[derive(Clone, Debug)]
pub struct Roster {
    /// Every device that has had a seat, with its person, its role and whether it is online.
    pub devices: Vec<Member>,
    /// The names that people have, by person. Two may have chosen the same.
    pub names: BTreeMap<IdentityId, String>,
}

impl<'a> Team<'a> {
    pub(super) fn new(group: &'a Group) -> Self {
        Self { group }
    }

    /// The people as they are now.
    pub async fn roster(self) -> Result<Roster> {
        let names = self.names().await?.into_iter().map(|(person, (name, _))| (person, name));
        Ok(Roster { devices: self.group.roster().await?, names: names.collect() })
    }

    /// The person whose device this is.
    pub async fn me(self) -> Result<IdentityId> {
        Ok(self.group.status().await?.person.ok_or(kinlog::Error::Refused(Refusal::NotMember))?)
    }

    /// Names a person. Only an admin may name someone else.
    pub async fn set_name(self, person: IdentityId, name: &str) -> Result<()> {
        if !is_name(name) {
            return Err(Error::BadName);
        }
        let as_admin = person != self.me().await?;
        Record::Name { person, name: name.to_owned() }.publish(self.group, as_admin).await.map(drop)
    }

    /// Publishes again the names that are halfway to expiring, as far as this person may. Under a retention a
    /// name expires like any other message, so call this at each start and then now and then.
    pub async fn renew_names(self, now: SystemTime) -> Result<()> {
        let status = self.group.status().await?;
        let people = self.group.people().await?;
        for (person, (name, message)) in self.names().await? {
            let life = message.expires.and_then(|end| end.duration_since(message.time).ok());
            let is_due = life.is_some_and(|life| now >= message.time + life / 2);
            let may = match Some(person) == status.person {
                true => status.role >= Some(Role::Member),
                // A name that its own person chose is left to that person, who may be changing it.
                false => status.role == Some(Role::Admin) && message.as_admin,
            };
            // The name of someone who has gone is left to expire.
            let is_in = people.iter().any(|it| it.id == person && it.role > Role::Former);
            if is_due && may && is_in {
                self.set_name(person, &name).await?;
            }
        }
        Ok(())
    }

    /// Makes a person a reader, a member or an admin. Only an admin may.
    pub async fn set_role(self, person: IdentityId, role: Role) -> Result<()> {
        let people = self.group.people().await?;
        match people.iter().any(|it| it.id == person && it.role >= role) {
            true if role == Role::Admin => {}
            true => self.group.demote_to([person], role).await?,
            false => self.group.promote_to([person], role).await?,
        }
        Ok(())
    }

    /// Each person's name, with the message that gave it.
    async fn names(self) -> Result<BTreeMap<IdentityId, (String, Message)>> {
        let mut names = BTreeMap::new();
        let mut messages = self.group.messages().topic(NAMES);
        while let Some((record, message)) = Record::next(&mut messages).await? {
            if let Record::Name { person, name } = record {
                names.insert(person, (name, message));
            }
        }
        Ok(names)
    }
}

impl Roster {
    /// The person whose device this is, or was.
    pub fn person_of(&self, device: IdentityId) -> Option<IdentityId> {
        self.devices.iter().find(|it| it.id == device).map(|it| it.person)
    }

    /// The people who go by a name.
    pub fn called(&self, name: &str) -> Vec<IdentityId> {
        let same = self.names.iter().filter(|(_, it)| it.to_lowercase() == name.to_lowercase());
        same.map(|(&person, _)| person).collect()
    }
}
