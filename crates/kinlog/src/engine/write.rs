//! This identity's own membership entries: those of calls, and the planner's.

use kinlog_core::entry::HistoryPolicy;
use kinlog_core::{
    Announced, Author, Command, Entry, GroupId, IdentityId, LogTip, Proposal, Refusal, Step, plan,
};

use super::rows::GroupShelf;
use super::{Engine, Held, Table};
use crate::Error;

impl Engine {
    /// Stages the `create` of a new group.
    pub(crate) fn create(&mut self, name: &str, history: HistoryPolicy) -> Result<GroupId, Error> {
        let (rng, time, tuning) = (&mut *self.rng, self.host.unix_millis(), &*self.host);
        let entry =
            Author { secrets: &mut self.secrets, rng, time, tuning }.create(name, history)?;
        self.take_own(&entry)?;
        Ok(entry.group())
    }

    /// Stages a call's own entry, if it has one.
    pub(crate) fn call(&mut self, id: GroupId, call: &Command) -> Result<(), Error> {
        let announced = match call {
            Command::Exclude(_) | Command::Leave => self.announced(id)?,
            _ => Announced::new(),
        };
        match call.proposal(&self.held(id)?.group, self.me(), &announced)? {
            Some(intent) => self.write(id, intent)?,
            None => return Ok(()),
        }
        self.rejudge_waiting(id)
    }

    /// Takes the planner's steps for as long as there is one and it is allowed. Returns how many
    /// entries that staged.
    pub(crate) fn repair(
        &mut self,
        id: GroupId,
        allowed: impl Fn(&Step) -> bool,
    ) -> Result<u64, Error> {
        let before = self.store.last_number();
        while let Some(step) = self.next_step(id)?.filter(&allowed) {
            if let Step::ReAdd(_, members) = &step {
                self.secrets.warm(members);
            }
            for intent in step.proposals(&*self.host) {
                self.write(id, intent)?;
            }
        }
        Ok(self.store.last_number() - before)
    }

    pub(super) fn next_step(&self, id: GroupId) -> Result<Option<Step>, Error> {
        let held = self.held(id)?;
        Ok(plan(&held.group, &held.keys, self.me()))
    }

    /// Lends what composing an entry needs.
    pub(super) fn compose<T>(
        &mut self,
        id: GroupId,
        compose: impl FnOnce(&mut Author<'_>, &Held) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        let held = self.groups.get(&id).ok_or(Error::UnknownGroup(id))?;
        let (rng, time, tuning) = (&mut *self.rng, self.host.unix_millis(), &*self.host);
        Ok(compose(&mut Author { secrets: &mut self.secrets, rng, time, tuning }, held)?)
    }

    /// Each own entry is a batch to itself: any prefix of a call's entries is a state from which
    /// the planner goes on.
    pub(super) fn take_own(&mut self, entry: &Entry) -> Result<(), Error> {
        self.store.end_batch();
        self.take(entry, true)?
            .expect("an entry composed from the group's own state is well formed");
        Ok(())
    }

    fn write(&mut self, id: GroupId, intent: Proposal) -> Result<(), Error> {
        while let Some(merge) = self.compose(id, |author, held| author.merge(&held.group))? {
            self.take_own(&merge)?;
        }
        let entry =
            self.compose(id, |author, held| author.write(&held.group, &held.keys, intent))?;
        self.take_own(&entry)
    }

    /// The message tips that peers have announced, and that have still not arrived.
    fn announced(&self, id: GroupId) -> Result<Announced, Error> {
        let held = self.held(id)?;
        let shelf = GroupShelf::new(&self.store, held.number);
        let mut announced = Announced::new();
        for (peer, tips) in self.locals_by_id::<_, Vec<LogTip>, _>(
            Table::Announcements,
            id.as_bytes(),
            IdentityId::from_bytes,
        )? {
            announced.insert(peer, held.group.unheld(&tips, &shelf)?);
        }
        let linked = self.links.exchange.peers(&self.holdings(), id)?;
        announced
            .extend(linked.into_iter().filter_map(|(peer, _, view)| Some((peer, view?.unheld))));
        Ok(announced)
    }
}
