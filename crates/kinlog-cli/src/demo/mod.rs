//! `demo`: an exclusion that outlives its writer, told with real processes on loopback.
//!
//! [`story`] says what happens and what must then be true. [`stage`] runs the processes.

mod narrator;
mod stage;
mod story;

use serde_json::json;
use tokio::time::{Duration, Instant, sleep};

use self::narrator::Narrator;
use self::stage::Stage;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::unix::StopSignals;

/// Far more than the story needs on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// Tells the story. However it ends, no process and no file is left behind.
pub(crate) async fn run(console: &mut Console) -> Outcome {
    let (started, mut signals) = (Instant::now(), StopSignals::listen()?);
    let mut stage = Stage::new()?;
    let mut narrator = Narrator::new(console);
    let told = tokio::select! {
        biased;
        () = signals.received() => Err(Failure::new("the demo was interrupted")),
        told = story::tell(&mut stage, &mut narrator) => told,
        () = sleep(PATIENCE) => Err(Failure::new("the demo is stuck: try it on a quieter machine")),
    };
    told.and(stage.clear().await)?;
    let (claims, seconds) = (narrator.claims(), started.elapsed().as_secs_f64());
    let line =
        format!("All {claims} claims held, in {seconds:.1} s. The temporary folder is gone.");
    console.report(json!({ "ok": true, "claims": claims }), line).await
}
