//! The async runtime, and a wait that several tasks need.

use std::io;

use tokio::time::{Instant, sleep_until};

/// Runs `work` on this thread. One is plenty, since devices hash on threads of their own.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A driver, a sensor or a name look-up may be blocked for ever.
    runtime.shutdown_background();
    Ok(outcome)
}

/// Waits for the deadline, or for ever if there is none.
pub(crate) async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
