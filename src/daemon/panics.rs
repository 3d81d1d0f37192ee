//! Ends the program when any task or thread panics, rather than let it run on with a part missing.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::error;

use crate::device::exit;
use crate::failure::Failure;

/// Long enough for an orderly stop that has a block to write.
const STOP_TIMEOUT: Duration = Duration::from_secs(12);

static PANICKED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// Only the program calls this. A library's caller keeps its own hook.
pub(crate) fn watch() {
    std::panic::set_hook(Box::new(|panic| {
        if !PANICKED.is_cancelled() {
            // The orderly stop may need the very part that is gone.
            let _ = thread::Builder::new().spawn(|| {
                thread::sleep(STOP_TIMEOUT);
                exit::past_drivers(failure().exit_code());
                std::process::abort();
            });
        }
        let trace =
            Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
        error!("{panic}{}", trace.map(|trace| format!("\n{trace}")).unwrap_or_default());
        PANICKED.cancel();
    }));
}

pub(crate) fn failure() -> Failure {
    Failure::Passing("stopped by an internal error, which is a bug in hashloom".into())
}

/// An error if there has been a panic, whatever else came of it.
pub(crate) fn check() -> Result<(), Failure> {
    if PANICKED.is_cancelled() { Err(failure()) } else { Ok(()) }
}

pub(super) async fn first() -> Failure {
    PANICKED.cancelled().await;
    failure()
}
