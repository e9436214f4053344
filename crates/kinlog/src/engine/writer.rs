//! Writes this identity's own entries: a command's, the planner's, and messages.
//!
//! A command writes only its own entry, and the planner then works out from the group's state what is
//! still owed. For example, `exclude` writes an `exclude-member`. That makes every epoch unsafe, so
//! [`Writer::repair`] writes an `epoch-init` and then the `re-add`s. The watcher of any other member
//! makes the same call, which is why it does not matter where the first writer died.

use kinlog_core::crypto::Secrets;
use kinlog_core::{
    Announced, Author, Command, Entry, EpochId, Founding, Group, GroupId, Keyring, Labels,
    MessageId, Plan, Proposal, Refusal, Role, Step, limits,
};
use rand::CryptoRng;

use super::account::chores;
use super::db::{self, ANNOUNCEMENTS, Db, PUBLISHED, loss, room};
use super::keys::Keys;
use crate::host::Host;
use crate::types::Error;

/// What writing an entry needs. Every method only stages, and the turn commits. Only the secret of a
/// new device key is made durable at once.
pub(crate) struct Writer<'a> {
    pub(super) db: &'a mut Db,
    pub(super) keys: &'a mut Keys,
    pub(super) rng: &'a mut dyn CryptoRng,
    pub(super) host: &'a dyn Host,
}

impl Writer<'_> {
    /// Writes the `create` of a new group.
    pub(crate) fn create(&mut self, name: &str, founding: &Founding) -> Result<GroupId, Error> {
        let mut author = self.keys.author(self.rng, self.host.unix_millis());
        let entry = author.create(name, founding)?;
        self.ingest(&entry)?;
        Ok(entry.group())
    }

    /// Writes a command's own entry, if there is anything for it to do. An exclusion keeps the messages
    /// that peers have `announced`, besides those that are held.
    pub(crate) fn command(
        &mut self,
        id: GroupId,
        command: &Command,
        announced: &Announced,
    ) -> Result<(), Error> {
        let me = self.keys.me();
        let group = loss::complete_group(self.db, id)?;
        let Some(proposal) = command.proposal(group.rules(), me, announced)? else { return Ok(()) };
        self.propose(id, proposal)?;
        // The roster has changed, so entries that were turned away may now be admitted.
        db::receive_waiting(self.db, self.keys, id)
    }

    /// As [`Writer::command`], but a recovery key signs the entry, which starts no batch of its own. Says
    /// whether there was anything to write.
    pub(crate) fn command_as(
        &mut self,
        secrets: &mut Secrets,
        id: GroupId,
        command: &Command,
        announced: &Announced,
    ) -> Result<bool, Error> {
        let group = loss::complete_group(self.db, id)?;
        let mut proposal = command.proposal(&group, secrets.id(), announced)?;
        let writes = proposal.is_some();
        while let Some(own) = proposal.take() {
            let group = self.db.group(id)?;
            let mut author = Author { secrets, rng: self.rng, time: self.host.unix_millis() };
            let entry = match author.merge(&group)? {
                Some(merge) => {
                    proposal = Some(own);
                    merge
                }
                None => author.write(&group, group.keys().keyring(), own)?,
            };
            self.stage(&entry)?;
        }
        Ok(writes)
    }

    /// Writes all that this identity owes a group: its chores, and then the planner's steps. Returns how many entries that took.
    pub(crate) fn repair(&mut self, id: GroupId) -> Result<u64, Error> {
        self.repair_while(id, &|_| true)
    }

    /// As [`Writer::repair`], but it stops at the first step that is not `allowed`.
    pub(crate) fn repair_while(
        &mut self,
        id: GroupId,
        allowed: &dyn Fn(&Step) -> bool,
    ) -> Result<u64, Error> {
        let before = self.db.store().last_number();
        let now = self.host.unix_millis();
        while let Some(chore) = chores::next(self.db, loss::complete_group(self.db, id)?, now)? {
            let announced = self.db.list_in_group(ANNOUNCEMENTS, id)?.into_iter().collect();
            self.command(id, &chore, &announced)?;
        }
        let (mut plan, mut progress) = (Plan::at(now), Progress::default());
        let host = self.host;
        let mut next_step = |db: &Db| {
            plan.set_time(host.unix_millis());
            db.group(id).map(|group| plan.next_step(&group, group.keys().keyring(), db.me()))
        };
        while let Some(step) = next_step(self.db)?.filter(allowed) {
            progress.check(&step);
            for proposal in step.proposals(&*self.db.group(id)?, self.db.me(), self.host.shape()) {
                self.propose(id, proposal)?;
            }
        }
        Ok(self.db.store().last_number() - before)
    }

    /// Writes messages in order, in as few entries as will hold them.
    pub(crate) fn publish(
        &mut self,
        id: GroupId,
        bodies: &[&[u8]],
    ) -> Result<Vec<MessageId>, Error> {
        self.publish_with(id, bodies, &Labels::default())
    }

    /// As [`Writer::publish`], with a role and a topic.
    pub(crate) fn publish_with(
        &mut self,
        id: GroupId,
        bodies: &[&[u8]],
        labels: &Labels,
    ) -> Result<Vec<MessageId>, Error> {
        let as_admin = labels.role == Role::Admin;
        loss::complete_group(self.db, id)?.check_publisher(self.keys.me(), as_admin)?;
        room::check_for_messages(self.db, id, bodies.iter().map(|body| body.len()).sum())?;
        let mut ids = Vec::with_capacity(bodies.len());
        while ids.len() < bodies.len() {
            let epoch = self.writing_epoch(id)?;
            let batch = next_batch(&bodies[ids.len()..]);
            let entry = self.compose(id, |author, group, keyring| {
                author.publish_with(group, keyring, epoch, batch, labels)
            })?;
            self.ingest(&entry)?;
            ids.extend(entry.message_ids());
        }
        Ok(ids)
    }

    /// Writes a message, unless one has been written under the same idempotency key.
    pub(crate) fn publish_once(
        &mut self,
        id: GroupId,
        key: [u8; 32],
        body: &[u8],
        labels: &Labels,
    ) -> Result<MessageId, Error> {
        if let Some(earlier) = self.db.get(PUBLISHED, &(id, key))? {
            return Ok(earlier);
        }
        let message = self.publish_with(id, &[body], labels)?[0];
        // The entry's batch is still open, so a crash keeps both records or neither.
        self.db.set(PUBLISHED, &(id, key), Some(&message))?;
        Ok(message)
    }

    /// A safe epoch whose key is held. This repairs only if there is none, so that publishers do not all
    /// write the same repair while another member's is on its way. It also does so if the account has
    /// removed a device that is still a member, which makes every epoch unsafe.
    pub(crate) fn writing_epoch(&mut self, id: GroupId) -> Result<EpochId, Error> {
        loss::complete_group(self.db, id)?.check_writer(self.keys.me())?;
        let choose = |Self { db, host, .. }: &Self| {
            let group = db.group(id)?;
            Ok::<_, Error>(group.keys().keyring().writing_epoch_at(&group, host.unix_millis()))
        };
        let is_stale = chores::removal(self.db, self.db.group(id)?).is_some();
        if let Some(epoch) = choose(self)?.filter(|_| !is_stale) {
            return Ok(epoch);
        }
        self.repair(id)?;
        // A chore lets in entries that were waiting, and one of those may have ended this device's seat.
        self.db.group(id)?.check_writer(self.keys.me())?;
        // The planner starts no epoch merely because the last has closed, or an idle group would never be silent.
        let mut progress = Progress::default();
        loop {
            if let Some(epoch) = choose(self)? {
                return Ok(epoch);
            }
            progress.check(&Step::StartEpoch);
            self.propose(id, Proposal::EpochInit)?;
            self.repair(id)?;
        }
    }

    /// Writes one membership entry, after as many `merge`s as it needs in order to follow every tip. If it
    /// seals a secret, and this device has no key to seal from, one is published first.
    fn propose(&mut self, id: GroupId, proposal: Proposal) -> Result<(), Error> {
        if proposal.seals() {
            let (group, now) = (self.db.group(id)?, self.host.unix_millis());
            if let Some(first) = group.keys().keyring().before_sealing(&group, self.db.me(), now) {
                self.propose(id, first)?;
            }
        }
        while let Some(merge) = self.compose(id, |author, group, _| author.merge(group))? {
            self.ingest(&merge)?;
        }
        let has_new_secret = proposal.publishes_key();
        let entry =
            self.compose(id, |author, group, keyring| author.write(group, keyring, proposal))?;
        if has_new_secret {
            self.db.save_keys(self.keys, self.rng)?;
        }
        self.ingest(&entry)
    }

    pub(super) fn compose<T>(
        &mut self,
        id: GroupId,
        compose: impl FnOnce(&mut Author<'_>, &Group, &Keyring) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        let group = self.db.group(id)?;
        let mut author = self.keys.author(self.rng, self.host.unix_millis());
        Ok(compose(&mut author, group.rules(), group.keys().keyring())?)
    }

    /// Each own entry starts a batch of its own. A crash may keep any prefix of them, and the planner can
    /// go on from every one.
    pub(super) fn ingest(&mut self, entry: &Entry) -> Result<(), Error> {
        self.db.end_batch();
        self.stage(entry)
    }

    fn stage(&mut self, entry: &Entry) -> Result<(), Error> {
        let ingested = self.db.ingest(self.keys, entry, true)?;
        ingested.expect("an entry composed from the group's own state is well formed");
        Ok(())
    }
}

/// Stops a repair whose entries do not end the step that they were written for. That would be a bug, and must not
/// fill the log.
#[derive(Default)]
struct Progress {
    last: Option<Step>,
    repeats: u32,
    /// How many steps have made a key or an epoch. Those could also come in turns.
    fresh_keys: u32,
}

impl Progress {
    /// A step that hands over a key comes again for each level of a tree, and any may if the clock jumps.
    const MOST_REPEATS: u32 = 64;

    fn check(&mut self, step: &Step) {
        let is_repeated = self.last.replace(step.clone()).as_ref() == Some(step);
        self.repeats = if is_repeated { self.repeats + 1 } else { 0 };
        let is_listed = matches!(step, Step::ReAdd(..) | Step::RejectKey(_) | Step::RejectNode(_));
        self.fresh_keys += u32::from(!is_listed);
        assert!(
            self.repeats.max(self.fresh_keys) <= Self::MOST_REPEATS,
            "the planner keeps giving the step {step:?}"
        );
    }
}

/// Whether one entry should carry this many messages, with this many bytes in all.
pub(crate) fn fits_an_entry(messages: usize, bytes: usize) -> bool {
    messages <= limits::BATCH_MESSAGES && bytes <= limits::BATCH_BYTES
}

/// As many of the first bodies as one entry should carry, and at least one.
fn next_batch<'a>(bodies: &'a [&'a [u8]]) -> &'a [&'a [u8]] {
    let mut bytes = 0;
    let fits = |(count, body): &(usize, &&[u8])| {
        bytes += body.len();
        fits_an_entry(*count, bytes)
    };
    &bodies[..(1..).zip(bodies).take_while(fits).count().max(1)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::{founder, id};
    use crate::types::Settings;

    #[test]
    fn a_batch_ends_at_either_limit_and_is_never_empty() {
        let half = vec![0; limits::BATCH_BYTES / 2];
        let huge = vec![0; limits::BATCH_BYTES + 1];
        assert_eq!(
            next_batch(&[&b""[..]; limits::BATCH_MESSAGES + 1]).len(),
            limits::BATCH_MESSAGES
        );
        assert_eq!(next_batch(&[&half, &half, b"x"]).len(), 2);
        assert_eq!(next_batch(&[&huge, b""]).len(), 1);
    }

    #[test]
    fn publishing_finishes_a_dangling_exclusion_first() {
        let (mut node, group) = founder(&Settings::default(), &[2, 3]);
        let old = node.engine.writer().writing_epoch(group).unwrap();
        node.command(group, Command::exclude(vec![id(3)]));
        node.publish(group, "hello");
        let message = node.entries(group).pop().unwrap().unwrap();
        assert!(node.is_settled(group));
        assert_ne!(message.header().stamp.unwrap().epoch, old);
    }

    #[test]
    fn an_idempotency_key_publishes_only_the_first_message() {
        let (mut node, group) = founder(&Settings::default(), &[2]);
        let mut writer = node.engine.writer();
        let [first, again, other] = [1, 1, 2].map(|key| {
            writer.publish_once(group, [key; 32], b"hello", &Labels::default()).unwrap()
        });
        assert!(first == again && first != other);
        assert_eq!(node.engine.db.group(group).unwrap().message_entry_count(), 2);
    }
}
