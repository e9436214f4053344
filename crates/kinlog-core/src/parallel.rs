//! Spreads work over all cores, on threads that belong to kinlog alone.
//!
//! rayon's global pool belongs to the application. If all its threads were blocked in calls to a
//! node, work that the node queued there would never run, and those calls would never return.

use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Started by the first piece of work that is large enough. It is `None` if the system refused to
/// start its threads.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().thread_name(|number| format!("kinlog-pool-{number}")).build().ok()
});

/// Below this many entries or keys, waking other threads costs more than it saves.
pub const PARALLEL_FROM: usize = 16;

/// Applies `work` to each item, and returns the results in order. It uses all cores if there are at
/// least `from` items.
pub fn map<T: Send, R: Send>(items: Vec<T>, from: usize, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    // While a thread of another rayon pool waits for this one, it runs that pool's other tasks. One
    // of them could block on the very call that it has interrupted, so such a thread works alone.
    let is_shared = items.len() >= from && rayon::current_thread_index().is_none();
    map_on(is_shared.then(|| POOL.as_ref()).flatten(), items, work)
}

fn map_on<T: Send, R: Send>(
    pool: Option<&ThreadPool>,
    items: Vec<T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    match pool {
        Some(pool) => pool.install(|| items.into_par_iter().map(&work).collect()),
        None => items.into_iter().map(work).collect(),
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn only_enough_work_goes_to_the_private_pool() {
        let in_pool = |()| thread::current().name().is_some_and(|n| n.starts_with("kinlog-pool"));
        assert_eq!(map(vec![(); 3], 4, in_pool), [false; 3]);
        assert_eq!(map(vec![(); 4], 4, in_pool), [true; 4]);
    }

    #[test]
    fn a_thread_of_another_pool_does_the_work_itself() {
        let theirs = ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        theirs.install(|| {
            let caller = thread::current().id();
            assert_eq!(map(vec![(); 4], 1, |()| thread::current().id()), [caller; 4]);
        });
    }

    #[test]
    fn the_caller_does_the_work_if_no_thread_can_be_started() {
        let refuse = |_| Err(std::io::ErrorKind::WouldBlock.into());
        let pool = ThreadPoolBuilder::new().spawn_handler(refuse).build().ok();
        let work = |item| (item, thread::current().id());
        let caller = thread::current().id();
        assert_eq!(map_on(pool.as_ref(), vec![1, 2], work), [(1, caller), (2, caller)]);
    }
}
