//! The async runtime, and the waits that several tasks need.

use std::io;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

/// Runs `work` on this thread. One is plenty, since devices hash on threads of their own.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A driver, a sensor or a name look-up may be blocked for ever.
    runtime.shutdown_background();
    Ok(outcome)
}

/// Gives the tasks this long to end, and then cancels the rest.
pub(crate) async fn join_within(grace: Duration, mut tasks: JoinSet<()>) {
    let _ = timeout(grace, async { while tasks.join_next().await.is_some() {} }).await;
    tasks.shutdown().await;
}

/// Waits for the deadline, or for ever if there is none.
pub(crate) async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
