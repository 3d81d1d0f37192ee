//! What the failover list needs from each of its entries, be it a pool or a node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::engine::{Report, Switch};
use crate::work::{Hit, Job};

/// How a hit ended. Each ends in exactly one way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Outcome {
    Accepted,
    /// With the pool's reason.
    Rejected(String),
    /// Its job was void, whether the pool said so or it was never sent.
    Stale,
    /// Sent, but no reply came.
    Unanswered,
    /// Never sent: over a limit, or its session was lost.
    Dropped,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct ShareCounts {
    pub accepted: u64,
    pub rejected: u64,
    pub stale: u64,
    pub unanswered: u64,
    pub dropped: u64,
    /// The hashes that the accepted shares stand for, on average.
    pub accepted_hashes: f64,
    /// A bounded number of them; the rest count as "other".
    pub reject_reasons: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum UpstreamState {
    Connecting,
    /// Logged in and holding a job, but another is being mined.
    Standby,
    Mining,
    Down,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct UpstreamStatus {
    /// Free of secrets.
    pub url: String,
    pub user: String,
    pub algorithm: String,
    pub state: UpstreamState,
    pub last_error: Option<String>,
    pub difficulty: Option<f64>,
    /// The round trip of the latest share.
    pub latency_seconds: Option<f64>,
    pub shares: ShareCounts,
}

/// What an upstream tells the failover list.
#[derive(Debug)]
pub(super) enum Update {
    /// It is logged in and this is its work.
    Job(Arc<Job>, Switch),
    /// A connection or login failed, or was lost.
    Down(String),
}

/// An upstream's end of its tie to the failover list.
pub(super) struct Link {
    /// The engine's reports on this upstream's jobs. When they end, the upstream sends the hits
    /// in hand, counts every one, and returns within a second.
    pub reports: mpsc::Receiver<Report>,
    updates: mpsc::Sender<Update>,
    status: Arc<Mutex<UpstreamStatus>>,
}

impl Link {
    pub(super) async fn offer(&self, job: Arc<Job>, switch: Switch) {
        let _ = self.updates.send(Update::Job(job, switch)).await;
    }

    /// Counts towards the retry limit. The list logs the reason.
    pub(super) async fn down(&self, reason: String) {
        let _ = self.updates.send(Update::Down(reason)).await;
    }

    pub(super) fn count(&self, hit: &Hit, outcome: Outcome, round_trip: Option<Duration>) {
        let status = &mut *self.status.lock();
        status.latency_seconds =
            round_trip.map(|time| time.as_secs_f64()).or(status.latency_seconds);
        let shares = &mut status.shares;
        match outcome {
            Outcome::Accepted => {
                shares.accepted += 1;
                shares.accepted_hashes +=
                    hit.job.target.expected_hashes(hit.job.algorithm().rule());
            }
            Outcome::Rejected(_) => shares.rejected += 1,
            Outcome::Stale => shares.stale += 1,
            Outcome::Unanswered => shares.unanswered += 1,
            Outcome::Dropped => shares.dropped += 1,
        }
    }
}
