//! The calls of several steps, which a fault can interrupt between any two. Each must complete when
//! it is made again.
//!
//! For example, the issuer of a link dies after it has written the new device into the account's group,
//! and before it has added it to any other. Once the issuer is back, the same token finishes the job.

use std::time::Duration;

use kinlog::Error;

use super::rare::RareBranch;
use super::run::Run;
use super::story::{MachineNo, Step, name};
use super::verbs::Verb;
use super::{Broken, Outcome};

/// A repeated call may first meet a link to a peer's earlier process, or a disk that still counts as full.
const ATTEMPTS: usize = 4;
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(5);

/// How a call that broke no promise ended.
pub(super) enum Ending {
    /// It succeeded, or the rules refused it.
    Answered,
    /// A fault stopped it.
    Interrupted(Error),
}

pub(super) type Attempt = Result<Ending, Broken>;

impl Verb {
    pub(super) fn can_be_retried(self) -> bool {
        use Verb::{Join, Link, MakeAccount, Recover, ReuseLink, Unlink, UnlinkWithPhrase};
        matches!(self, MakeAccount | Link | ReuseLink | Unlink | UnlinkWithPhrase | Recover | Join)
    }
}

impl Run {
    /// Makes such a call, and remembers it if it is interrupted.
    pub(super) async fn attempt(&mut self, step: Step) -> Attempt {
        if step.who >= self.setup.peers {
            return Ok(Ending::Answered);
        }
        self.read_disks();
        self.interrupted.insert(step.who, step);
        let ending = match step.verb {
            Verb::MakeAccount => self.make_account(step.who).await,
            Verb::Link | Verb::ReuseLink => self.link(step).await,
            Verb::Recover => self.recover(step).await,
            Verb::Join => self.join(step).await,
            _ => self.unlink(step).await,
        };
        if matches!(ending, Ok(Ending::Answered)) {
            self.interrupted.remove(&step.who);
        }
        ending
    }

    pub(super) async fn retry(&mut self, who: MachineNo) -> Outcome {
        // A link to an old release carries none of these calls.
        let interrupted = self.interrupted.get(&who).filter(|_| self.old_releases.is_empty());
        let Some(&step) = interrupted else { return Ok(()) };
        self.oracle.step = Some(step);
        let (branch, needs_other) = match step.verb {
            Verb::Link | Verb::ReuseLink => (Some(RareBranch::LinkRepeated), true),
            Verb::Join => (Some(RareBranch::JoinRepeated), true),
            Verb::Recover => (Some(RareBranch::RecoveryRepeated), false),
            Verb::MakeAccount => (None, false),
            _ => (Some(RareBranch::RemovalRepeated), false),
        };
        let issuer = self.issuer_of(step);
        let needed = [Some(who), needs_other.then_some(step.other), issuer];
        for machine in 0..self.setup.machines() {
            self.world.net.set_both(who, machine, |faults| *faults = self.setup.healthy_route());
            let disk = self.world.machines[machine].disk.clone();
            if !disk.has_failed() {
                disk.cancel_faults();
            } else if needed.contains(&Some(machine)) {
                self.restart(machine, Verb::PowerCut).await?;
            }
        }
        self.check().await?;
        let mut attempts = 1;
        while let Ending::Interrupted(error) = self.attempt(self.interrupted[&who]).await? {
            if attempts == ATTEMPTS {
                return Err(Broken::new("retry", format!("`{step}` cannot be completed: {error}")));
            }
            attempts += 1;
            self.world.pass(BETWEEN_ATTEMPTS).await;
        }
        branch.into_iter().for_each(|branch| self.oracle.reached.mark(branch, true));
        Ok(())
    }

    /// Sorts a call's error. A refusal must have a cause, by the rules or in a fault of a peer.
    /// The first of the `ends` is the caller.
    pub(super) fn ending(&mut self, ends: &[MachineNo], error: Error, has_cause: bool) -> Attempt {
        let disk = |who: MachineNo| &self.world.machines[who].disk;
        let has_fault = !self.old_releases.is_empty()
            || ends[1..]
                .iter()
                .any(|&peer| disk(peer).has_failed() || disk(peer).has_faults_ahead());
        match error {
            Error::Link(_) => {}
            Error::Storage(_) | Error::Closed => {
                _ = self.tolerate(ends[0], Err::<(), _>(error.clone()))?
            }
            _ if has_cause => return Ok(Ending::Answered),
            Error::Refused(_) | Error::Token(_) | Error::Account(_) if has_fault => {}
            _ => {
                let what = format!("{} was refused for no reason: {error}", name(ends[0]));
                return Err(Broken::new("refusal", what));
            }
        }
        Ok(Ending::Interrupted(error))
    }
}
