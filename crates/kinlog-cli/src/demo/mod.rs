//! `demo`: an exclusion that outlives its writer, told with real processes.
//!
//! [`story`] says what happens and what must then be true. [`stage`] runs the processes.

mod stage;
mod story;

use std::path::PathBuf;

use kinlog::{ExcludeOptions, GroupId, IdentityId, Node};
use serde_json::json;
use tokio::time::{Duration, Instant, sleep};

use self::stage::Stage;
use self::story::Narrator;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::front;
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

/// Does the first half of an exclusion, says so, and waits to be killed. A real `exclude` spends
/// too little time between its halves for a signal to be sure of landing there.
pub(crate) async fn doomed_admin(
    dir: Option<PathBuf>,
    group: GroupId,
    who: IdentityId,
    console: &mut Console,
) -> Outcome {
    let node = front::open(Node::builder(front::folder(dir)?).watcher(false)).await?;
    let outcome = async {
        node.group(group).await?.exclude_with([who], ExcludeOptions::new().defer(true)).await?;
        console.object(&json!({ "durable": true })).await?;
        console.flush().await?;
        // The input ends if the demo itself dies first.
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
        Ok(())
    };
    let outcome = outcome.await;
    node.close().await;
    outcome
}
