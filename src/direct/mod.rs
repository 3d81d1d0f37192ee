//! Searching and hashing with no work source: what the tools and the library share.

mod batch;
mod search;

pub(crate) use batch::BatchHash;
pub(crate) use search::{Progress, Query, collect, search};

use crate::failure::Failure;

/// Runs `work` on a runtime and thread of its own, so that the caller may be inside another.
pub(crate) fn block_on<T: Send>(
    work: impl Future<Output = Result<T, Failure>> + Send,
) -> Result<T, Failure> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        runtime.map_err(|error| Failure::Unmet(format!("cannot start: {error}")))?.block_on(work)
    };
    std::thread::scope(|scope| {
        scope.spawn(run).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
