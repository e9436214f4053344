//! Random runs over months of virtual time, for retention, erasing, `keep` and compaction.
//!
//! Idle links cost heartbeats, so these nodes have none. They keep running with their watchers on, meet for a
//! moment, and are then alone for hours or weeks. For example, a member may be away for 50 days while the
//! others talk, and must then read all that has not expired. A thief who copies its folder two periods
//! later must open nothing old.
//!
//! | Module | Checks that |
//! |---|---|
//! | [`theft`] | old messages cannot be decrypted |
//! | [`messages`] | a message shows for as long as it should, and no longer |
//! | [`logs`] | a log drops what it should, and nothing else |
//! | [`bounds`] | few entries are written, and none in an idle group |
//! | [`consumer`] | a consumer misses no event, and a rebuild changes nothing |

mod bounds;
mod calls;
mod consumer;
mod device;
mod ending;
mod generate;
mod logs;
mod meetings;
mod messages;
mod rare;
mod recording;
mod rules;
mod run;
pub(crate) mod story;
mod theft;

use std::time::Duration;

pub use story::HistoryStory;

use super::{Broken, Coverage, Played, RandomRun, play_guarded, shrink_steps};
use run::Run;

/// Times are in milliseconds.
const MINUTE: u64 = 60_000;
/// A step fails, rather than hang, once this much virtual time has passed.
const LONGEST_STEP: Duration = Duration::from_secs(2 * 365 * 24 * 3600);

impl RandomRun for HistoryStory {
    fn draw(seed: u64) -> Self {
        generate::draw(seed)
    }

    fn play(&self) -> Result<Played, Broken> {
        play_guarded(self.play_steps(true))
    }

    fn shrink(&self) -> Self {
        let with = |steps| Self { setup: self.setup, steps };
        // The ending is most of the cost of a short story.
        let needs_ending = self.play().is_err_and(|broken| broken.step.is_none());
        with(shrink_steps(&self.steps, |steps| play_guarded(with(steps).play_steps(needs_ending))))
    }

    fn coverage() -> Coverage {
        Coverage::of(rare::NAMES)
    }
}

impl HistoryStory {
    async fn play_steps(&self, has_ending: bool) -> Result<Played, Broken> {
        let mut run = Run::new(self.setup).await?;
        run.check().await?;
        for (number, &step) in (1..).zip(&self.steps) {
            let played = async {
                let ended = tokio::time::timeout(LONGEST_STEP, run.play(step)).await;
                ended.map_err(|_| Broken::new("hang", format!("`{step}` never returns")))??;
                run.check().await
            };
            played.await.map_err(|broken| Broken { step: Some(number), ..broken })?;
        }
        if has_ending {
            ending::play(&mut run).await?;
        }
        Ok(Played::of(&run.world, run.reached))
    }
}
