//! The threads on which miners' lines are read and their shares hashed. They are the pool's own,
//! so that no flood of shares holds up a new job, or takes the threads that save blocks.

use std::num::NonZeroUsize;
use std::{io, thread};

use tokio::sync::oneshot;

/// One runtime thread moves all the bytes, and cannot feed more than this.
const MAX_THREADS: usize = 8;

/// Its queue holds one piece of work for each miner at most, so they take turns.
pub(super) struct Checkers(flume::Sender<Box<dyn FnOnce() + Send>>);

impl Checkers {
    /// The threads end when this is dropped.
    pub(super) fn start() -> io::Result<Self> {
        let (queue, works) = flume::unbounded::<Box<dyn FnOnce() + Send>>();
        // One core is left for the runtime.
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        for works in std::iter::repeat_n(works, (cores - 1).clamp(1, MAX_THREADS)) {
            let thread = thread::Builder::new().name("share checker".into());
            thread.spawn(move || works.into_iter().for_each(|work| work()))?;
        }
        Ok(Self(queue))
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (done, outcome) = oneshot::channel();
        let _ = self.0.send(Box::new(move || drop(done.send(work()))));
        outcome.await.expect("only a panic ends a checker")
    }
}
