//! A limit on log lines that a peer can cause.

use std::time::Duration;

use tokio::time::Instant;

/// Logs at `$level` if `$allowed`. Otherwise only the dashboard's count of that event hears of it.
macro_rules! throttled {
    ($allowed:expr, $level:ident, $($message:tt)+) => {
        if $allowed {
            tracing::$level!($($message)+)
        } else {
            tracing::trace!(target: "throttled", $($message)+)
        }
    };
}
pub(crate) use throttled;

/// Lets `BURST` log lines through at once and then one in ten seconds, so that none can flood.
#[derive(Default)]
pub(crate) struct Throttle<const BURST: u32> {
    clear_at: Option<Instant>,
}

impl<const BURST: u32> Throttle<BURST> {
    const GAP: Duration = Duration::from_secs(10);

    pub(crate) fn allows(&mut self, now: Instant) -> bool {
        let clear_at = self.clear_at.map_or(now, |at| at.max(now));
        let allowed = clear_at + Self::GAP <= now + BURST * Self::GAP;
        if allowed {
            self.clear_at = Some(clear_at + Self::GAP);
        }
        allowed
    }
}
