//! What an upstream shows of itself: its state, and how its shares have ended.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::Instant;

use super::earnings::Earnings;
use crate::work::{Hit, Target};

/// Keeps a pool from growing the status, and the metrics' labels, without end.
const MAX_REJECT_REASONS: usize = 16;
/// Figures are kept for this many algorithms, and then start anew. A pool's jobs may name any.
pub(crate) const MAX_ALGORITHMS: usize = 64;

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
    /// Never sent, since its session was lost, or it had been sent before.
    Dropped,
    /// Never sent, since shares come faster than the pool takes them. It counts as dropped.
    OverLimit,
    /// A further hit on a parent for which a node has, or is about to get, a block of ours.
    Surplus,
}

/// What the counts need to know of a hit.
#[derive(Debug, Clone, Copy)]
pub(super) struct Credit {
    pub device: usize,
    /// What it stands for: the mean number that its target takes.
    pub hashes: f64,
    /// The same for the hardest target that it would have met.
    pub reached_hashes: f64,
    /// It meets the network's target too.
    pub is_block: bool,
}

impl Credit {
    pub(super) fn of(hit: &Hit) -> Self {
        let rule = hit.job.algorithm().rule();
        Self {
            device: hit.device,
            hashes: hit.job.target.expected_hashes(rule),
            reached_hashes: Target::reached_by(rule, &hit.digest).expected_hashes(rule),
            is_block: false,
        }
    }
}

/// How the hits of one device were judged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub(crate) struct DeviceShares {
    pub accepted: u64,
    pub rejected: u64,
    pub stale: u64,
}

/// The part of [`ShareCounts`] that means nothing across algorithms.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct AlgorithmShares {
    pub accepted_hashes: f64,
    pub best_difficulty: f64,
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
    /// The highest that an accepted share of the latest algorithm would have met, on its pool's
    /// scale.
    pub best_difficulty: Option<f64>,
    /// The accepted shares that met the network's target.
    pub blocks: u64,
    /// By the device's place in the engine's list.
    #[serde(skip)]
    pub by_device: BTreeMap<usize, DeviceShares>,
    #[serde(skip)]
    pub by_algorithm: BTreeMap<Arc<str>, AlgorithmShares>,
}

impl ShareCounts {
    pub(super) fn add(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Accepted => self.accepted += 1,
            Outcome::Rejected(reason) => {
                let reasons = &mut self.reject_reasons;
                let fits = reasons.len() < MAX_REJECT_REASONS || reasons.contains_key(reason);
                *reasons.entry(if fits { reason } else { "other" }.to_owned()).or_default() += 1;
                self.rejected += 1;
            }
            Outcome::Stale => self.stale += 1,
            Outcome::Unanswered => self.unanswered += 1,
            Outcome::Dropped | Outcome::OverLimit => self.dropped += 1,
            Outcome::Surplus => self.surplus += 1,
        }
    }

    /// `reached` is the hit's own difficulty.
    fn credit(&mut self, outcome: &Outcome, credit: Credit, reached: f64, algorithm: &Arc<str>) {
        let device = self.by_device.entry(credit.device).or_default();
        match outcome {
            Outcome::Accepted => {
                device.accepted += 1;
                self.accepted_hashes += credit.hashes;
                if self.by_algorithm.len() > MAX_ALGORITHMS {
                    self.by_algorithm.clear();
                }
                let own = self.by_algorithm.entry(algorithm.clone()).or_default();
                own.accepted_hashes += credit.hashes;
                own.best_difficulty = own.best_difficulty.max(reached);
                self.best_difficulty = Some(own.best_difficulty);
                self.blocks += u64::from(credit.is_block);
            }
            Outcome::Rejected(_) => device.rejected += 1,
            Outcome::Stale => device.stale += 1,
            Outcome::Unanswered | Outcome::Dropped | Outcome::OverLimit | Outcome::Surplus => {}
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
    /// The coins that it pays the miner, where the node tells.
    pub reward: Option<f64>,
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
    pub algorithm: Arc<str>,
    pub state: UpstreamState,
    /// What is wrong with it now.
    pub last_error: Option<String>,
    /// In seconds since 1970.
    pub down_since: Option<u64>,
    /// How much of the recent work it has accepted.
    pub accepted_ratio: Option<f64>,
    /// That fell under half, and has not recovered.
    pub unpaid: bool,
    pub difficulty: Option<f64>,
    /// The mean number that a share takes at that difficulty.
    pub share_hashes: Option<f64>,
    #[serde(skip)]
    pub shares_are_blocks: bool,
    /// The mean number that a block takes, if a pool tells.
    #[serde(skip)]
    pub block_hashes: Option<f64>,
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
    pub earnings: Arc<Mutex<Earnings>>,
    pub difficulty_multiplier: f64,
}

impl Scoreboard {
    /// That of a target which takes this many hashes: on the pool's scale, and to the six digits
    /// that a pool would print.
    pub(super) fn difficulty(&self, hashes: f64) -> f64 {
        let hashes_at_one = 2f64.powi(48) / 65535.0;
        let exact = hashes / hashes_at_one * self.difficulty_multiplier;
        format!("{exact:.5e}").parse().unwrap_or(exact)
    }

    /// Holds a block that the node will not take against it. The block is counted when it ends.
    pub(super) fn note_undelivered(&self, reason: &str) {
        self.earnings.lock().note_undelivered(reason, Instant::now());
    }

    /// A hit that is dropped or surplus needs no `credit`.
    pub(super) fn count(
        &self,
        outcome: &Outcome,
        credit: Option<Credit>,
        round_trip: Option<Duration>,
    ) {
        self.earnings.lock().note(outcome, credit.map(|it| it.hashes), Instant::now());
        let status = &mut *self.status.lock();
        status.latency_seconds =
            round_trip.map(|time| time.as_secs_f64()).or(status.latency_seconds);
        let credit = credit.map(|credit| (credit, self.difficulty(credit.reached_hashes)));
        let add = |counts: &mut ShareCounts| {
            counts.add(outcome);
            if let Some((credit, reached)) = credit {
                counts.credit(outcome, credit, reached, &status.algorithm);
            }
        };
        add(&mut status.shares);
        self.totals.send_modify(add);
    }
}
