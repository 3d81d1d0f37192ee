//! Runs a simulation once for each seed.
//!
//! `HASHLOOM_SEEDS` is a count of seeds, or a range such as `1234..1235`. A seed fixes the faults
//! but not the order in which tokio wakes the workers, so a failure may take a few tries to repeat.
//! A range of one seed prints its log, with no stalls in it.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use fastrand::Rng;
use tokio::runtime::Builder;

use super::slow_log::SlowLog;

pub(super) fn seeds(usual_count: u64) -> Range<u64> {
    let Ok(text) = std::env::var("HASHLOOM_SEEDS") else { return 0..usual_count };
    let number = |text: &str| text.parse().expect("HASHLOOM_SEEDS is COUNT or FIRST..END");
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    number(first)..number(end)
}

pub(super) fn pick<T>(
    random: &mut Rng,
    choices: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
) -> T {
    random.choice(choices).unwrap()
}

/// Each run has a virtual clock of its own. Panics once all have run, if any of them did.
pub(super) fn run_each<T: Send>(
    seeds: Range<u64>,
    simulate: impl AsyncFn(u64, &SlowLog) -> T + Sync,
) -> Vec<T> {
    let run = |seed: u64, log: &SlowLog| {
        let runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let seeded = async {
            let _attached = log.attach();
            fastrand::seed(seed);
            simulate(seed, log).await
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(seeded)));
        log.resume();
        outcome.map_err(|_| seed)
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let runs: Vec<Result<T, u64>> = thread::scope(|scope| {
        let run_from = |first| {
            let log = SlowLog::new(seeds.clone().count() == 1);
            seeds.clone().skip(first).step_by(threads).map(move |seed| run(seed, &log))
        };
        let workers: Vec<_> =
            (0..threads).map(run_from).map(|runs| scope.spawn(|| Vec::from_iter(runs))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let failed = Vec::from_iter(runs.iter().filter_map(|run| run.as_ref().err()));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    runs.into_iter().flatten().collect()
}
