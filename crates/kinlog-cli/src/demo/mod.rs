//! `demo`: an admin is killed halfway through an exclusion, and the members finish it.
//!
//! [`story`] says what happens and what must then be true. [`sandbox`] runs the real `kinlog`
//! processes, on loopback, and [`reporter`] prints each step.

mod reporter;
mod sandbox;
mod story;

use serde_json::json;
use tokio::time::{Duration, Instant, sleep};

use self::reporter::Reporter;
use self::sandbox::Sandbox;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::platform::StopSignals;

/// Far more than the story needs on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Runs the demo. However it ends, no process and no file is left behind.
pub(crate) async fn run(console: &mut Console) -> Outcome {
    let started = Instant::now();
    let mut signals = StopSignals::listen()?;
    let mut sandbox = Sandbox::new()?;
    let mut reporter = Reporter::new(console);
    let outcome = tokio::select! {
        biased;
        () = signals.received() => Err(Failure::new("the demo was interrupted")),
        outcome = story::run(&mut sandbox, &mut reporter) => outcome,
        () = sleep(TIMEOUT) => Err(Failure::new("the demo is stuck: try it on a quieter machine")),
    };
    outcome.and(sandbox.clear().await)?;
    let claims = reporter.claims();
    let seconds = started.elapsed().as_secs_f64();
    let line =
        format!("All {claims} claims held, in {seconds:.1} s. The temporary folder is gone.");
    console.report(json!({ "ok": true, "claims": claims }), line).await
}
