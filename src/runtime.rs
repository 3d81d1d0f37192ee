//! The async runtime, and the waits that several tasks need.

use std::time::{Duration, SystemTime};
use std::{io, panic};

use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout};

/// Runs `work` on this thread. One is plenty, since devices hash on threads of their own.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A driver, a sensor or a name look-up may be blocked for ever.
    runtime.shutdown_background();
    Ok(outcome)
}

/// In seconds since 1970. Where a test drives tokio's clock, this moves with it.
pub(crate) fn unix_time() -> f64 {
    let (ours, real) = (Instant::now().into_std(), std::time::Instant::now());
    let ahead = (ours - real.min(ours)).as_secs_f64() - (real - real.min(ours)).as_secs_f64();
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() + ahead
}

/// Does `work`, which blocks or takes long, on another thread.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(cause)) => panic::resume_unwind(cause),
        // The runtime is ending.
        Err(Err(_)) => std::future::pending().await,
    }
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
