//! Passes the progress of a served node's long tasks on to the clients that wait for them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use kinlog::{Progress, Task};
use tokio::time::sleep;

use super::protocol::Kind;
use super::remote_console::RemoteClient;
use crate::progress::{self, ProgressState};

/// The latest progress of each kind of task. Two tasks of the same kind overwrite each other's.
#[derive(Clone, Default)]
pub(super) struct ProgressRelay(Arc<Mutex<HashMap<Task, Option<ProgressState>>>>);

impl ProgressRelay {
    pub(super) fn record(&self, report: Progress) {
        // The server's own terminal shows only a rebuild of the index, which holds up all commands.
        if report.task == Task::Rebuild {
            progress::report(report.clone());
        }
        self.latest().insert(report.task, ProgressState::of(report));
    }

    /// Sends a client the progress of its own task, or else of a rebuild, whenever that changes.
    pub(super) async fn forward(&self, task: Option<Task>, client: &RemoteClient) -> Infallible {
        let mut sent = None;
        loop {
            sleep(progress::REDRAW_INTERVAL).await;
            let mut tasks = task.into_iter().chain([Task::Rebuild]);
            let state = tasks.find_map(|task| self.latest().get(&task)?.clone());
            if state != sent {
                let body = serde_json::to_vec(&state).expect("strings and integers always encode");
                let _ = client.call(Kind::Progress, body).await;
                sent = state;
            }
        }
    }

    fn latest(&self) -> MutexGuard<'_, HashMap<Task, Option<ProgressState>>> {
        self.0.lock().expect("nothing panics while it holds this")
    }
}
