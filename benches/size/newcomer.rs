//! A newcomer takes a whole history over loopback, and by file to compare.

use std::fs;
use std::time::Duration;

use crate::Result;
use crate::process::Peer;
use crate::steps::{GROUP, Scale};
use crate::table::Figure;

/// How many times longer than `import` the network may take.
const RATIO_TARGET: f64 = 1.5;

/// Each run is by a fresh folder with the identity of `newcomer`, who has a seat and so costs the
/// admin no entry. The two ways take turns, so that a busy machine slows both.
pub(crate) fn race(
    admin: &Peer,
    newcomer: &Peer,
    bundle: &str,
    history: &str,
    scale: Scale,
) -> Result<Vec<Figure>> {
    if scale.races == 0 {
        return Ok(Vec::new());
    }
    let watch = admin.watch(&["--listen", "127.0.0.1:0"])?;
    let token = admin.field(&["invite", GROUP], "token")?;
    let mut best = [Duration::MAX; 2];
    let mut peak = 0;
    for run in 0..scale.races {
        for (best, args) in best.iter_mut().zip([["import", bundle], ["join", &token]]) {
            let twin = newcomer.twin("twin")?;
            twin.run(&["init"])?;
            let cost = twin.run(&args)?;
            eprintln!("{} members, {history}: {}: {:.2?}", scale.members, args[0], cost.time);
            *best = cost.time.min(*best);
            if args[0] == "join" {
                peak = cost.peak_bytes.max(peak);
            }
            if run == 0 {
                twin.run(&["--json", "read", GROUP])?;
                twin.printed(scale.messages + 1)?;
            }
            fs::remove_dir_all(twin.dir)?;
        }
    }
    let [import, join] = best.map(|time| time.as_secs_f64());
    Ok(vec![
        Figure {
            what: format!("`join` against `import`, {history}"),
            measured: format!("{join:.2} s against {import:.2} s: {:.2} times", join / import),
            target: format!("{RATIO_TARGET} times"),
            met: join / import <= RATIO_TARGET,
        },
        Figure::memory(format!("The newcomer's peak memory, {history}"), peak),
        Figure::memory(format!("The serving `watch`'s, {history}"), watch.stop()?.peak_bytes),
    ])
}
