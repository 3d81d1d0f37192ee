//! Tells systemd how the daemon is doing. Without systemd, it does nothing.

use std::convert::Infallible;

#[cfg(unix)]
use sd_notify::NotifyState;

/// How often `systemctl status` gets a new line, unless the unit's watchdog wants word sooner.
#[cfg(unix)]
const STATUS_INTERVAL: std::time::Duration = std::time::Duration::from_secs(5);

#[cfg(unix)]
fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

/// It does not wait for a pool, which may be down for longer than a start may take.
pub(super) fn ready() {
    #[cfg(unix)]
    notify(&[NotifyState::Ready]);
}

pub(super) fn stopping() {
    #[cfg(unix)]
    notify(&[NotifyState::Stopping]);
}

/// Shows that the runtime still turns. Health has no say: a restart does not bring a pool back.
#[cfg(unix)]
pub(super) async fn keep_alive(status_line: impl Fn() -> String) -> Infallible {
    let interval = sd_notify::watchdog_enabled()
        .map_or(STATUS_INTERVAL, |timeout| STATUS_INTERVAL.min(timeout / 3));
    loop {
        let line = crate::monitor::log::one_line(&status_line());
        notify(&[NotifyState::Watchdog, NotifyState::Status(&line)]);
        tokio::time::sleep(interval).await;
    }
}

#[cfg(not(unix))]
pub(super) async fn keep_alive(_: impl Fn() -> String) -> Infallible {
    std::future::pending().await
}
