//! What the pool counts: each worker's rate and shares, and the blocks that they find.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::refusal::{Refusal, Verdict};
use crate::runtime::unix_time;
use crate::secret::Secrets;

/// Past this many, the worker that left first is forgotten. If none has, a new one is not listed.
const MAX_LISTED_WORKERS: usize = 8192;
/// Room for an address and a rig's name.
const MAX_NAME_CHARS: usize = 128;
/// A worker that has left is listed for this long, so that a dead rig shows.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(86_400);
/// A share's weight in a rate falls to 1/e in this many seconds.
const RATE_SECONDS: f64 = 120.0;
const KEPT_BLOCKS: usize = 10;

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Tally {
    pub accepted: u64,
    pub rejected: u64,
    pub stale: u64,
}

impl Tally {
    pub(super) fn count(&mut self, verdict: Verdict) {
        match verdict {
            Ok(_) => self.accepted += 1,
            Err(Refusal::STALE) => self.stale += 1,
            Err(_) => self.rejected += 1,
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} accepted, {} rejected, {} stale", self.accepted, self.rejected, self.stale)
    }
}

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct WorkerStatus {
    pub name: Arc<str>,
    pub connections: usize,
    /// By its accepted shares of the last few minutes.
    pub hashes_per_second: f64,
    pub shares: Tally,
    /// The hashes that the accepted shares stand for.
    pub accepted_hashes: f64,
    /// Its shares that met the network's target.
    pub blocks: u64,
    /// Of its latest login or share, in seconds since 1970.
    pub last_contact: f64,
}

/// A share that met the network's target.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct FoundBlock {
    /// In seconds since 1970.
    pub time: f64,
    pub height: u32,
    /// In display order.
    pub id: String,
    pub worker: Arc<str>,
}

/// One login name. Each of its connections holds it, and so does the list.
#[derive(Clone)]
pub(super) struct Worker(Arc<Mutex<Record>>);

struct Record {
    status: WorkerStatus,
    /// Since when it has been connected.
    joined: Instant,
    last_contact: Instant,
    /// The weighted hashes, as they stood at the last contact.
    recent_hashes: f64,
}

impl Record {
    fn recent_hashes(&self, now: Instant) -> f64 {
        self.recent_hashes * (-(now - self.last_contact).as_secs_f64() / RATE_SECONDS).exp()
    }

    fn note_contact(&mut self, hashes: f64, now: Instant) {
        self.recent_hashes = self.recent_hashes(now) + hashes;
        self.last_contact = self.last_contact.max(now);
    }
}

impl Worker {
    fn connections(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    fn status(&self, now: Instant, unix_time: f64) -> WorkerStatus {
        let (connections, record) = (self.connections(), self.0.lock());
        // The weights add up to less while the worker is new.
        let age = (now - record.joined).as_secs_f64().max(1.0);
        let seconds = RATE_SECONDS * (1.0 - (-age / RATE_SECONDS).exp());
        WorkerStatus {
            connections,
            hashes_per_second: if connections > 0 {
                record.recent_hashes(now) / seconds
            } else {
                0.0
            },
            last_contact: unix_time - (now - record.last_contact).as_secs_f64(),
            ..record.status.clone()
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Totals {
    pub shares: Tally,
    pub accepted_hashes: f64,
    pub blocks: u64,
    /// Newest first.
    pub recent_blocks: VecDeque<FoundBlock>,
}

#[derive(Default)]
pub(crate) struct Scores {
    workers: Mutex<BTreeMap<Arc<str>, Worker>>,
    totals: Mutex<Totals>,
}

impl Scores {
    /// The worker counts as connected until this handle is dropped.
    pub(super) fn log_in(&self, login: &str, now: Instant) -> Worker {
        let name: Arc<str> = Secrets::default().quote(login, MAX_NAME_CHARS).into();
        let workers = &mut *self.workers.lock();
        if let Some(known) = workers.get(&name) {
            let record = &mut *known.0.lock();
            if known.connections() == 0 {
                (record.joined, record.recent_hashes) = (now, 0.0);
            }
            record.note_contact(0.0, now);
            return known.clone();
        }
        if workers.len() == MAX_LISTED_WORKERS {
            let gone = workers.iter().filter(|(_, worker)| worker.connections() == 0);
            let first = gone.min_by_key(|(_, worker)| worker.0.lock().last_contact);
            if let Some(name) = first.map(|(name, _)| name.clone()) {
                workers.remove(&name);
            }
        }
        let status = WorkerStatus { name: name.clone(), ..WorkerStatus::default() };
        let record = Record { status, joined: now, last_contact: now, recent_hashes: 0.0 };
        let worker = Worker(Arc::new(Mutex::new(record)));
        if workers.len() < MAX_LISTED_WORKERS {
            workers.insert(name, worker.clone());
        }
        worker
    }

    /// A share may name no worker that has logged in.
    pub(super) fn count_share(&self, worker: Option<&Worker>, verdict: Verdict, now: Instant) {
        let hashes = verdict.unwrap_or(0.0);
        if let Some(worker) = worker {
            let record = &mut *worker.0.lock();
            record.status.shares.count(verdict);
            record.status.accepted_hashes += hashes;
            record.note_contact(hashes, now);
        }
        let totals = &mut *self.totals.lock();
        totals.shares.count(verdict);
        totals.accepted_hashes += hashes;
    }

    pub(super) fn count_block(&self, worker: &Worker, height: u32, id: String) -> FoundBlock {
        let status = &mut worker.0.lock().status;
        status.blocks += 1;
        let block = FoundBlock { time: unix_time(), height, id, worker: status.name.clone() };
        let totals = &mut *self.totals.lock();
        totals.blocks += 1;
        totals.recent_blocks.truncate(KEPT_BLOCKS - 1);
        totals.recent_blocks.push_front(block.clone());
        block
    }

    pub(super) fn totals(&self) -> Totals {
        self.totals.lock().clone()
    }

    /// In order of name.
    pub(super) fn workers(&self, now: Instant) -> Vec<WorkerStatus> {
        let (workers, unix_time) = (&mut *self.workers.lock(), unix_time());
        workers.retain(|_, it| {
            it.connections() > 0 || now - it.0.lock().last_contact < FORGOTTEN_AFTER
        });
        workers.values().map(|worker| worker.status(now, unix_time)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_right_from_the_start_follows_a_change_and_ends_with_the_connection() {
        let (scores, mut now) = (Scores::default(), Instant::now());
        let worker = scores.log_in("rig", now);
        for (rate, seconds) in [(1e9, 10), (1e9, 600), (3e9, 600)] {
            for _ in 0..seconds {
                now += Duration::from_secs(1);
                scores.count_share(Some(&worker), Ok(rate), now);
            }
            let ratio = scores.workers(now)[0].hashes_per_second / rate;
            assert!((0.98..1.02).contains(&ratio), "{ratio}");
        }
        drop(worker);
        let [gone] = scores.workers(now).try_into().unwrap();
        assert_eq!(
            (gone.connections, gone.hashes_per_second, gone.shares.accepted),
            (0, 0.0, 1210)
        );
        assert!(scores.workers(now + FORGOTTEN_AFTER).is_empty());
    }

    #[test]
    fn passing_names_push_out_only_workers_that_have_left() {
        let (scores, now) = (Scores::default(), Instant::now());
        let _stays = scores.log_in(&format!("\n{}", "é".repeat(999)), now);
        (0..MAX_LISTED_WORKERS + 9).for_each(|name| drop(scores.log_in(&name.to_string(), now)));
        let workers = scores.workers(now);
        assert_eq!(workers.len(), MAX_LISTED_WORKERS);
        assert_eq!(*workers[workers.len() - 1].name, format!("\\n{}...", "é".repeat(127)));
    }
}
