//! The operating system's requests to stop and to reload. Each is caught from the moment that its
//! listener is made.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;

use crate::failure::Failure;

fn unheard(error: io::Error) -> Failure {
    Failure::Unmet(format!("cannot listen for signals: {error}"))
}

pub(super) fn stop_signal() -> Result<impl Future<Output = ()>, Failure> {
    #[cfg(unix)]
    let (interrupt, terminate) = (signal(SignalKind::interrupt()), signal(SignalKind::terminate()));
    #[cfg(windows)]
    let (interrupt, terminate) =
        (tokio::signal::windows::ctrl_c(), tokio::signal::windows::ctrl_close());
    let (mut interrupt, mut terminate) = (interrupt.map_err(unheard)?, terminate.map_err(unheard)?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => info!("stopping on SIGINT"),
            _ = terminate.recv() => info!("stopping on SIGTERM"),
        }
    })
}

/// SIGHUP, which Windows lacks.
pub(super) struct Hangups {
    #[cfg(unix)]
    signal: Signal,
}

impl Hangups {
    pub(super) fn listen() -> Result<Self, Failure> {
        Ok(Self {
            #[cfg(unix)]
            signal: signal(SignalKind::hangup()).map_err(unheard)?,
        })
    }

    pub(super) async fn next(&mut self) {
        #[cfg(unix)]
        if self.signal.recv().await.is_some() {
            return;
        }
        std::future::pending().await
    }
}
