//! Long operations report their progress, and report when they have ended.

use std::sync::{Arc, Mutex};

use kinlog::{Progress, Task};

use crate::machine::Machine;
use crate::support::*;

#[tokio::test]
async fn each_task_reports_rising_amounts_and_then_its_end() {
    let (_, _, alices) = alices_club().await;
    alices.publish_batch(vec![vec![0; 300_000]; 16]).await.unwrap();
    let reports = Arc::<Mutex<Vec<Progress>>>::default();
    let sink = reports.clone();
    let bob = Machine::new(BOB);
    let node = bob
        .open_with(|node| node.on_progress(move |report| sink.lock().unwrap().push(report)))
        .await
        .unwrap();
    let group = hand(&alices, &node).await;
    bundle(&group).await;
    node.verify().await.unwrap();
    group.leave().await.unwrap();
    node.forget(group.id()).await.unwrap();

    let reports = reports.lock().unwrap();
    let runs = Vec::from_iter(reports.split_inclusive(|report| report.finished));
    let tasks = Vec::from_iter(runs.iter().map(|run| run[0].task));
    assert_eq!(tasks, [Task::Import, Task::Export, Task::Verify, Task::Rebuild, Task::Forget]);
    for run in runs {
        let (end, steps) = run.split_last().unwrap();
        assert!(end.finished && steps.is_sorted_by_key(|step| step.done), "{run:?}");
        assert!(steps.iter().any(|step| 0 < step.done && step.done < step.total), "{run:?}");
    }
}
