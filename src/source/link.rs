//! The tie between the failover list and the task that serves one of its upstreams.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tracing::info;

use super::disconnect::Disconnect;
use super::settings::UpstreamSettings;
use super::status::Scoreboard;
use crate::work::{Catalog, Job, Switch, UpstreamId};

const MAX_WIRE_CHARS: usize = 4096;

/// What an upstream tells the failover list.
#[derive(Debug)]
pub(super) enum Update {
    /// It is logged in and this is its work.
    Job(Arc<Job>, Switch),
    /// A connection or login failed, or was lost. It counts towards the retry limit.
    Down(Disconnect),
    /// It is following a redirect, which is no failure.
    Moving,
}

/// An upstream's end of the tie. The engine's reports on its jobs come on a channel beside it.
/// When they end, the upstream sends the hits in hand, counts each, and returns within a second.
pub(super) struct Link {
    pub id: UpstreamId,
    pub updates: mpsc::Sender<(UpstreamId, Update)>,
    pub scoreboard: Scoreboard,
    /// A reload changes these two without a new connection.
    pub catalog: watch::Receiver<Catalog>,
    pub log_wire: watch::Receiver<bool>,
}

impl Link {
    pub(super) async fn update(&self, update: Update) {
        // A list that is closing wants no more.
        let _ = self.updates.send((self.id, update)).await;
    }

    /// Logs a message under `-P`. `arrow` is `>` for one sent and `<` for one received.
    pub(super) fn log_wire<P>(&self, upstream: &UpstreamSettings<P>, arrow: char, message: &str) {
        if *self.log_wire.borrow() {
            let shown = upstream.secrets().quote(message, MAX_WIRE_CHARS);
            info!(target: "wire", "{upstream} {arrow} {shown}");
        }
    }
}
