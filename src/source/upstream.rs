//! What the failover list needs from each of its entries, be it a pool or a node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tracing::info;

use super::settings::{FailoverSettings, PoolSettings};
use crate::engine::{Report, Switch};
use crate::work::{Hit, Job};

/// Keeps a pool from growing the status, and the metrics' labels, without end.
const MAX_REJECT_REASONS: usize = 16;
const MAX_QUOTED_CHARS: usize = 200;
const MAX_WIRE_CHARS: usize = 4096;
/// A shorter password, such as the customary `x`, would match all over ordinary text.
const SHORTEST_SECRET: usize = 4;
pub(super) const HIDDEN: &str = "[hidden]";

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
        }
    }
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
    /// It is following a redirect, which is no failure.
    Moving,
    /// It turns down nearly every share.
    Rejecting,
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

/// An upstream's end of its tie to the failover list.
pub(super) struct Link {
    /// The engine's reports on this upstream's jobs. When they end, the upstream sends the hits
    /// in hand, counts every one, and returns within a second.
    pub reports: mpsc::Receiver<Report>,
    /// Tells this upstream's updates from the others'.
    pub number: u64,
    pub updates: mpsc::Sender<(u64, Update)>,
    pub scoreboard: Scoreboard,
    /// As of the latest reload.
    pub list: watch::Receiver<FailoverSettings>,
}

impl Link {
    pub(super) async fn update(&self, update: Update) {
        // A list that is closing wants no more.
        let _ = self.updates.send((self.number, update)).await;
    }

    pub(super) async fn offer(&self, job: Arc<Job>, switch: Switch) {
        self.update(Update::Job(job, switch)).await;
    }

    /// Counts towards the retry limit. The list logs the reason, so [`quote`] the server's part.
    pub(super) async fn down(&self, reason: String) {
        self.update(Update::Down(reason)).await;
    }

    pub(super) fn count(&self, hit: &Hit, outcome: Outcome, round_trip: Option<Duration>) {
        let hashes = hit.job.target.expected_hashes(hit.job.algorithm().rule());
        self.scoreboard.count(&outcome, hashes, round_trip);
    }

    /// Logs a message under `-P`. `arrow` is `>` for one sent and `<` for one received.
    pub(super) fn log_wire(&self, pool: &PoolSettings, arrow: char, message: &str) {
        if !self.list.borrow().log_wire {
            return;
        }
        // A server may repeat the password with any of JSON's escapes in it.
        let plain = serde_json::from_str(message).map(|message: Value| message.to_string());
        let telling = plain.ok().filter(|plain| hide_password(pool, plain) != *plain);
        let shown = printable(pool, telling.as_deref().unwrap_or(message), MAX_WIRE_CHARS);
        info!(target: "wire", "{} {arrow} {shown}", pool.url);
    }
}

/// A server's words, fit for a log or a status: short, on one line, and without the password,
/// which some servers repeat.
pub(super) fn quote(pool: &PoolSettings, text: &str) -> String {
    printable(pool, text, MAX_QUOTED_CHARS)
}

fn hide_password(pool: &PoolSettings, text: &str) -> String {
    let password = pool.password.0.expose_secret();
    if password.len() < SHORTEST_SECRET {
        return text.to_owned();
    }
    let in_json = Value::from(password).to_string();
    text.replace(&in_json[1..in_json.len() - 1], HIDDEN).replace(password, HIDDEN)
}

fn printable(pool: &PoolSettings, text: &str, most_chars: usize) -> String {
    let mut shown = String::new();
    for (position, character) in hide_password(pool, text).chars().enumerate() {
        match character {
            _ if position == most_chars => return shown + "...",
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}
