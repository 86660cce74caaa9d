//! Runs tasks in parallel, each after those that it depends on. It knows nothing of nodes.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::base::pool::locked;
use crate::base::process;

struct Board {
    /// How many unfinished dependencies each task has.
    waiting: Vec<usize>,
    ready: BTreeSet<usize>,
    running: usize,
    stopped: bool,
}

/// Calls `work` for each task whose dependencies all succeeded, the lowest number first. `work` says whether it succeeded.
/// After a failure, tasks that are under way finish, and others start only with `keep_going`.
pub fn schedule(dependencies: &[Vec<usize>], workers: usize, keep_going: bool, work: impl Fn(usize) -> bool + Sync) {
    let mut dependents = vec![Vec::new(); dependencies.len()];
    for (task, needed) in dependencies.iter().enumerate() {
        needed.iter().for_each(|needed| dependents[*needed].push(task));
    }
    let waiting: Vec<usize> = dependencies.iter().map(Vec::len).collect();
    let ready = (0..waiting.len()).filter(|task| waiting[*task] == 0).collect();
    let (board, changed) = (Mutex::new(Board { waiting, ready, running: 0, stopped: false }), Condvar::new());
    let worker = || {
        loop {
            let mut open = changed
                .wait_while(locked(&board), |board| board.ready.is_empty() && board.running > 0)
                .unwrap_or_else(PoisonError::into_inner);
            let Some(task) = open.ready.pop_first().filter(|_| !open.stopped && !process::interrupted()) else {
                return;
            };
            open.running += 1;
            drop(open);
            let result = catch_unwind(AssertUnwindSafe(|| work(task)));
            let mut open = locked(&board);
            open.running -= 1;
            if matches!(result, Ok(true)) {
                for dependent in &dependents[task] {
                    open.waiting[*dependent] -= 1;
                    if open.waiting[*dependent] == 0 {
                        open.ready.insert(*dependent);
                    }
                }
            } else {
                open.stopped |= !keep_going;
            }
            drop(open);
            changed.notify_all();
            result.map_or_else(|panic| resume_unwind(panic), drop);
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..workers.min(dependencies.len()) {
            scope.spawn(worker);
        }
        worker();
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn exactly_the_tasks_with_successful_dependencies_run_and_in_order(
            tasks in prop::collection::vec((prop::collection::vec(any::<usize>(), 0..4), prop::bool::weighted(0.9)), 1..40),
            workers in 1_usize..6,
        ) {
            let edges = |(task, (picks, _)): (usize, &(Vec<usize>, bool))| picks.iter().filter_map(|pick| pick.checked_rem(task)).collect();
            let dependencies: Vec<Vec<usize>> = tasks.iter().enumerate().map(edges).collect();
            let finished = Mutex::new(Vec::new());
            schedule(&dependencies, workers, true, |task| {
                let mut finished = locked(&finished);
                assert!(dependencies[task].iter().all(|needed| finished.contains(needed)));
                finished.push(task);
                tasks[task].1
            });
            let mut expected: Vec<usize> = Vec::new();
            for (task, needed) in dependencies.iter().enumerate() {
                if needed.iter().all(|needed| expected.contains(needed) && tasks[*needed].1) {
                    expected.push(task);
                }
            }
            let mut finished = finished.into_inner().unwrap();
            finished.sort_unstable();
            prop_assert_eq!(finished, expected);
        }
    }
}
