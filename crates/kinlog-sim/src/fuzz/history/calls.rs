//! The steps that are one call on one node's group, and what must be true when each has returned.

use std::collections::BTreeSet;
use std::time::Duration;

use kinlog::{Error, Group, MessageId, Role};

use super::bounds;
use super::rare::RareBranch;
use super::run::Run;
use super::story::{Step, Verb};
use crate::fuzz::story::{MachineNo, name};
use crate::fuzz::{Broken, Outcome};

/// A number of hours, or nothing for 0.
pub(super) fn hours(count: u32) -> Option<Duration> {
    (count > 0).then(|| Duration::from_hours(count.min(80_000).into()))
}

pub(super) async fn make(run: &mut Run, step: Step) -> Outcome {
    let Step { who, verb, argument } = step;
    let Some(group) = run.group_on(who).await else { return Ok(()) };
    let other = || [run.world.id(step.other())];
    let outcome = match verb {
        Verb::Publish => return publish(run, who, argument.clamp(1, 100) as usize, 20).await,
        Verb::PublishLarge => return publish(run, who, 1, argument.min(500) as usize * 1000).await,
        Verb::Erase | Verb::EraseFrom | Verb::EraseWithdrawn => {
            return erase(run, &group, step).await;
        }
        Verb::Keep => {
            let device = &mut run.devices[who];
            device.stored.clear();
            device.consumer.keep_changed();
            run.may_lack_entries = true;
            let kept = group.history().keep(hours(argument)).await;
            return run.tolerate(who, kept).map(drop);
        }
        Verb::SetRetention => group.history().set_retention(hours(argument)).await,
        Verb::Add => group.add(other()).await,
        Verb::Exclude => group.exclude(other()).await,
        Verb::Heal => group.heal().await,
        Verb::Rotate => group.rotate().await,
        _ => unreachable!("`{step}` is no call"),
    };
    bounds::disturb(run);
    run.tolerate(who, outcome).map(drop)
}

/// Publishes an entry of messages that each have at least `bytes`. Its author must then show them.
pub(super) async fn publish(run: &mut Run, who: MachineNo, count: usize, bytes: usize) -> Outcome {
    let Some(group) = run.group_on(who).await else { return Ok(()) };
    let body = |at| format!("{} {}", run.bodies.len() + at, ".".repeat(bytes));
    let bodies = Vec::from_iter((0..count).map(body));
    let published = group.publish_batch(bodies.clone()).await;
    for (id, body) in run.tolerate(who, published)?.into_iter().flatten().zip(bodies) {
        run.bodies.insert(id, blake3::hash(body.as_bytes()).into());
        run.devices[who].readable.insert(id);
    }
    Ok(())
}

/// Erases, and checks that this hides all the messages that were meant, and no other.
async fn erase(run: &mut Run, group: &Group, step: Step) -> Outcome {
    let (who, me) = (step.who, run.world.id(step.who));
    let erased = async {
        let is_admin = group.status().await?.role == Some(Role::Admin);
        let (before, withdrawn) = (list(group, false).await?, list(group, true).await?);
        let author = |id: &MessageId| run.recording.entry(id.entry()).header().author;
        let all = &before | &withdrawn;
        let mut meant = BTreeSet::new();
        match step.verb {
            Verb::Erase => {
                let allowed = before.iter().rev().filter(|id| is_admin || author(id) == me);
                meant.extend(allowed.cycle().nth(step.argument as usize));
                group.history().erase(meant.clone()).await?
            }
            Verb::EraseFrom => {
                let other = run.world.id(step.other());
                meant.extend(all.iter().filter(|id| author(id) == other));
                group.history().erase_from([other]).await?
            }
            _ => {
                meant.extend(&withdrawn);
                group.history().erase_withdrawn().await?
            }
        };
        let after = &list(group, false).await? | &list(group, true).await?;
        let has_own = meant.iter().any(|id| author(id) == me);
        let has_others = meant.iter().any(|id| author(id) != me);
        run.reached.mark(RareBranch::ErasedByAuthor, has_own && !is_admin);
        run.reached.mark(RareBranch::ErasedByAdmin, has_others);
        run.reached.mark(RareBranch::WithdrawnErased, !meant.is_disjoint(&withdrawn));
        Ok(after == &all - &meant)
    };
    let erased = erased.await;
    if run.tolerate(who, erased)? == Some(false) {
        let what = format!("{} has erased other messages than it was told to", name(who));
        return Err(Broken::new("erasing", what));
    }
    Ok(())
}

/// The readable messages that show, or those that are withdrawn.
async fn list(group: &Group, withdrawn: bool) -> Result<BTreeSet<MessageId>, Error> {
    let mut walk = if withdrawn { group.messages().withdrawn() } else { group.messages() };
    let mut ids = BTreeSet::new();
    while let Some(message) = walk.next().await? {
        ids.insert(message.id);
    }
    Ok(ids)
}
