//! What an upstream shows of itself: its state, and how its shares have ended.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;

/// Keeps a pool from growing the status, and the metrics' labels, without end.
const MAX_REJECT_REASONS: usize = 16;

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
    /// A further hit on a parent for which a node has, or is about to get, a block of ours.
    Surplus,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct ShareCounts {
    pub accepted: u64,
    pub rejected: u64,
    pub stale: u64,
    pub unanswered: u64,
    pub dropped: u64,
    pub surplus: u64,
    /// The hashes that the accepted shares stand for, on average.
    pub accepted_hashes: f64,
    /// A bounded number of them; the rest count as "other".
    pub reject_reasons: BTreeMap<String, u64>,
}

impl ShareCounts {
    /// `hashes` is what the share stands for.
    pub(super) fn add(&mut self, outcome: &Outcome, hashes: f64) {
        match outcome {
            Outcome::Accepted => {
                self.accepted += 1;
                self.accepted_hashes += hashes;
            }
            Outcome::Rejected(reason) => {
                let reasons = &mut self.reject_reasons;
                let fits = reasons.len() < MAX_REJECT_REASONS || reasons.contains_key(reason);
                *reasons.entry(if fits { reason } else { "other" }.to_owned()).or_default() += 1;
                self.rejected += 1;
            }
            Outcome::Stale => self.stale += 1,
            Outcome::Unanswered => self.unanswered += 1,
            Outcome::Dropped => self.dropped += 1,
            Outcome::Surplus => self.surplus += 1,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum UpstreamState {
    #[default]
    Connecting,
    /// Logged in and holding a job, but another is being mined.
    Standby,
    Mining,
    Down,
}

/// The block that a node's latest template is for.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct NextBlock {
    pub height: u32,
    /// The mean number that it takes.
    pub hashes: f64,
}

impl fmt::Display for NextBlock {
    /// The difficulty is on Bitcoin's scale, where 1 is the target 1d00ffff.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let difficulty = self.hashes * f64::from(0xffff) / 2f64.powi(48);
        write!(f, "height {}, network difficulty ", self.height)?;
        match difficulty {
            0.1..1e6 => write!(f, "{difficulty:.3}"),
            _ => write!(f, "{difficulty:.3e}"),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct UpstreamStatus {
    /// Free of secrets.
    pub url: String,
    pub user: String,
    pub algorithm: String,
    pub state: UpstreamState,
    pub last_error: Option<String>,
    pub difficulty: Option<f64>,
    /// Only a node has one.
    pub next_block: Option<NextBlock>,
    /// The round trip of the latest share.
    pub latency_seconds: Option<f64>,
    pub shares: ShareCounts,
}

/// Where one upstream's shares are counted: in its own status, and in the list's totals.
#[derive(Clone)]
pub(super) struct Scoreboard {
    pub status: Arc<Mutex<UpstreamStatus>>,
    pub totals: watch::Sender<ShareCounts>,
}

impl Scoreboard {
    pub(super) fn count(&self, outcome: &Outcome, hashes: f64, round_trip: Option<Duration>) {
        let status = &mut *self.status.lock();
        status.latency_seconds =
            round_trip.map(|time| time.as_secs_f64()).or(status.latency_seconds);
        status.shares.add(outcome, hashes);
        self.totals.send_modify(|totals| totals.add(outcome, hashes));
    }
}
