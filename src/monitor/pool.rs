//! What the operator of the built-in pool sees: its status line, page, metrics and health.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::events::Events;
use super::health::errors_of;
use super::history::{History, Sample};
use super::metrics::{self, Page};
use super::report::{rate, rough_time, share_outcomes, uptime};
use super::{STALLED_AFTER, api, mined, with_past};
use crate::clock::time_asleep;
use crate::net::http::{self, Request, Response};
use crate::pool::{FoundBlock, Mode, Pool, Tally, WorkerStatus};
use crate::runtime::unix_time;
use crate::source::status::{NextBlock, ShareCounts, UpstreamStatus};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);

/// The pool at one moment, as `/api/status` gives it.
#[derive(Serialize)]
pub(crate) struct PoolStatus {
    version: &'static str,
    /// In seconds since 1970.
    time: f64,
    uptime_seconds: f64,
    healthy: bool,
    /// Why it is not healthy.
    problem: Option<String>,
    listen: String,
    algorithm: Arc<str>,
    mode: Mode,
    /// Connections.
    miners: usize,
    /// The sum of the workers'.
    hashes_per_second: f64,
    shares: Tally,
    accepted_hashes: f64,
    next_block: Option<NextBlock>,
    blocks: Blocks,
    nodes: Vec<UpstreamStatus>,
    workers: Vec<WorkerStatus>,
}

/// The shares that met the network's target, and what the nodes have made of them.
#[derive(Serialize)]
struct Blocks {
    found: u64,
    accepted: u64,
    rejected: u64,
    stale: u64,
    /// Newest first.
    recent: Vec<FoundBlock>,
    #[serde(skip)]
    outcomes: ShareCounts,
}

struct Notes {
    history: History,
    status_interval: Duration,
}

#[derive(Clone)]
pub(crate) struct PoolMonitor {
    pub pool: Pool,
    events: Events,
    notes: Arc<Mutex<Notes>>,
}

impl PoolMonitor {
    pub(crate) fn new(pool: Pool, status_interval: Duration) -> Self {
        let history = History::new(Instant::now(), time_asleep(), unix_time());
        let notes = Arc::new(Mutex::new(Notes { history, status_interval }));
        Self { pool, events: Events::of_the_log(), notes }
    }

    pub(crate) fn set_status_interval(&self, interval: Duration) {
        self.notes.lock().status_interval = interval;
    }

    /// Takes samples and logs the status line. A healthy pool that nobody uses has none.
    pub(crate) async fn run(&self) -> Infallible {
        let (mut last_line, mut has_warned) = (Instant::now(), false);
        loop {
            sleep(SAMPLE_INTERVAL).await;
            let status = self.status();
            let share_hashes = self.pool.setup().fixed_difficulty.map(|it| it * 2f64.powi(32));
            if !has_warned && status.next_block.is_some_and(|it| share_hashes > Some(it.hashes)) {
                has_warned = true;
                warn!(
                    "the fixed difficulty is above the network's, so miners keep back some of \
                     their blocks; lower it, or leave it out"
                );
            }
            let Notes { history, status_interval } = &mut *self.notes.lock();
            let (at, earlier) = (Instant::now(), history.latest);
            let more = status.hashes_per_second * (at - earlier.at).as_secs_f64();
            let (hashes, accepted_hashes) =
                (earlier.hashes.wrapping_add(more as u64), status.accepted_hashes);
            let sample =
                Sample { at, asleep: time_asleep(), time: status.time, hashes, accepted_hashes };
            history.record(sample, Some(&status.algorithm));
            let is_due = !status_interval.is_zero() && at - last_line >= *status_interval;
            if is_due && (status.miners > 0 || !status.healthy) {
                last_line = at;
                status.log_line();
            }
        }
    }

    pub(crate) fn status(&self) -> PoolStatus {
        let (setup, totals, workers) = (self.pool.setup(), self.pool.totals(), self.pool.workers());
        let list = self.pool.source().map(|source| source.failover());
        let (nodes, outcomes) = list.map(|it| (it.status(), it.totals())).unwrap_or_default();
        let mined = mined(&nodes);
        let (started, sampled) = {
            let history = &self.notes.lock().history;
            (history.started, history.latest.at)
        };
        // Miners have no say, since any stranger can send bad shares.
        let problem = match mined {
            _ if sampled.elapsed() > STALLED_AFTER => Some("the pool has stalled".into()),
            Some(node) if node.unpaid => {
                Some(format!("most blocks are lost on {}", errors_of(std::slice::from_ref(node))))
            }
            None if setup.mode != Mode::Test => Some(format!(
                "no node gives work, so miners are turned away: {}",
                errors_of(&nodes)
            )),
            _ => None,
        };
        let ShareCounts { accepted, rejected, stale, .. } = outcomes;
        let (found, recent) = (totals.blocks, totals.recent_blocks.into());
        PoolStatus {
            version: env!("HASHLOOM_VERSION"),
            time: unix_time(),
            uptime_seconds: started.elapsed().as_secs_f64(),
            healthy: problem.is_none(),
            problem,
            listen: self.pool.url().to_string(),
            algorithm: setup.algorithm.name.clone(),
            mode: setup.mode,
            miners: self.pool.miners(),
            hashes_per_second: workers.iter().fold(0.0, |sum, it| sum + it.hashes_per_second),
            shares: totals.shares,
            accepted_hashes: totals.accepted_hashes,
            next_block: mined.and_then(|node| node.next_block),
            blocks: Blocks { found, accepted, rejected, stale, recent, outcomes },
            nodes,
            workers,
        }
    }

    pub(crate) fn answer(&self, request: &Request) -> Response {
        api::read_only(request, "the API is read-only\n", |path| match path {
            "/" => Some(api::html(include_str!("dashboard/pool.html"))),
            "/api/status" => {
                let page = with_past(self.status(), &self.events, &self.notes.lock().history);
                Some(http::json_reply(StatusCode::OK, &page))
            }
            "/metrics" => {
                Some(http::reply(StatusCode::OK, metrics::CONTENT_TYPE, self.status().metrics()))
            }
            "/healthz" => Some(api::health(self.status().problem, "ok\n")),
            _ => None,
        })
    }
}

impl PoolStatus {
    pub(crate) fn line(&self) -> String {
        let Blocks { found, accepted, .. } = self.blocks;
        let mut parts = vec![
            format!("{} {}", self.algorithm, rate(self.hashes_per_second)),
            format!("{} connected", self.miners),
            self.shares.to_string(),
        ];
        parts.extend(self.next_block.map(|next| match next.hashes / self.hashes_per_second {
            seconds if seconds.is_finite() => {
                format!("{next}; a block takes {} on average", rough_time(seconds))
            }
            _ => next.to_string(),
        }));
        parts.extend(
            (found + accepted > 0).then(|| format!("blocks: {found} found, {accepted} accepted")),
        );
        parts.push(format!("up {}", uptime(self.uptime_seconds)));
        parts.extend(self.problem.clone());
        parts.join(" | ")
    }

    fn log_line(&self) {
        info!(
            target: "status",
            {
                stats.hashes_per_second = self.hashes_per_second,
                stats.miners = self.miners,
                stats.accepted = self.shares.accepted,
                stats.rejected = self.shares.rejected,
                stats.stale = self.shares.stale,
                stats.blocks = self.blocks.accepted,
            },
            "{}",
            self.line()
        );
    }

    fn metrics(&self) -> String {
        let tally = |labels, Tally { accepted, rejected, stale }| {
            metrics::outcomes(
                &labels,
                [("accepted", accepted), ("rejected", rejected), ("stale", stale)],
            )
        };
        let mut page = Page::starting(self.version, self.healthy, self.uptime_seconds);
        let algorithm = vec![("algorithm", self.algorithm.to_string())];
        page.family("algorithm_info", "The algorithm that is served.", [(algorithm, 1.0)]);
        page.single("hashes_per_second", "The sum of the workers' rates.", self.hashes_per_second);
        page.single("miners", "Connections.", self.miners as f64);
        page.family("shares_total", "Miners' shares, by verdict.", tally(Vec::new(), self.shares));
        let help = "The hashes that the accepted shares stand for.";
        page.single("accepted_hashes_total", help, self.accepted_hashes);
        let help = "Shares that met the network's target.";
        page.single("found_blocks_total", help, self.blocks.found as f64);
        page.single("blocks_total", "Blocks that a node accepted.", self.blocks.accepted as f64);
        let outcomes = metrics::outcomes(&Vec::new(), share_outcomes(&self.blocks.outcomes));
        page.family("block_outcomes_total", "Found blocks, by how they ended.", outcomes);
        metrics::add_pools(&mut page, &self.nodes);

        let label = |worker: &WorkerStatus| vec![("worker", worker.name.to_string())];
        let shares = self.workers.iter().flat_map(|worker| tally(label(worker), worker.shares));
        page.family("worker_shares_total", "The worker's shares, by verdict.", shares);
        let mut add = |name: &str, help: &str, value: fn(&WorkerStatus) -> f64| {
            let samples = self.workers.iter().map(|worker| (label(worker), value(worker)));
            page.family(&format!("worker_{name}"), help, samples);
        };
        add("connections", "0 once it has left.", |it| it.connections as f64);
        add("hashes_per_second", "The rate by its recent shares.", |it| it.hashes_per_second);
        add("found_blocks_total", "Its shares that met the network's target.", |it| {
            it.blocks as f64
        });
        add("last_contact_timestamp_seconds", "Its latest login or share.", |it| it.last_contact);
        page.0
    }
}
