//! The progress of a served node's long work, for the clients that wait for it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use kinlog::{Progress, Task};
use tokio::time::sleep;

use super::frame::Kind;
use super::remote::{Calls, call};
use crate::progress::{self, Reading};

/// The latest reading of each kind of task. Two tasks of one kind share a place.
#[derive(Clone, Default)]
pub(super) struct Board(Arc<Mutex<HashMap<Task, Option<Reading>>>>);

impl Board {
    pub(super) fn post(&self, report: Progress) {
        // The server's own terminal shows only what keeps it from serving.
        if report.task == Task::Rebuild {
            progress::report(report.clone());
        }
        self.readings().insert(report.task, Reading::of(report));
    }

    /// Keeps a client told of its own task, and of a rebuild, for which every command waits.
    pub(super) async fn forward(&self, task: Option<Task>, calls: &Calls) -> Infallible {
        let mut sent = None;
        loop {
            sleep(progress::REDRAW).await;
            let mut tasks = task.into_iter().chain([Task::Rebuild]);
            let reading = tasks.find_map(|task| self.readings().get(&task)?.clone());
            if reading != sent {
                let body = serde_json::to_vec(&reading).expect("it has no map, and no float");
                let _ = call(calls, Kind::Progress, body).await;
                sent = reading;
            }
        }
    }

    fn readings(&self) -> MutexGuard<'_, HashMap<Task, Option<Reading>>> {
        self.0.lock().expect("nothing panics while it holds this")
    }
}
