//! How much work the engine has left from this pool, and when to ask for more.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Switch;
use crate::work::{Job, JobId};

/// Small ranges always leave the engine low. No more are asked for with this many queued.
const ENOUGH_QUEUED: usize = 16;
/// As many as the engine queues.
const MAX_QUEUED: usize = 64;
/// The wait after a request that brought nothing new.
const ASK_AGAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Supply {
    /// Offered and not yet spent, oldest first.
    queued: VecDeque<JobId>,
    is_low: bool,
    asked_in_vain: Option<Instant>,
}

impl Supply {
    pub(super) fn offered(&mut self, job: &Job, switch: Switch) {
        if switch != Switch::Append {
            self.queued.clear();
        } else if self.queued.len() == MAX_QUEUED {
            self.queued.pop_front();
        }
        self.queued.push_back(job.id);
        self.is_low = false;
        if job.space.available() > 0 {
            self.asked_in_vain = None;
        }
    }

    pub(super) fn running_low(&mut self, job: JobId) {
        self.is_low |= self.queued.back() == Some(&job);
    }

    /// Returns whether that was the last of the work.
    pub(super) fn spent(&mut self, job: JobId) -> bool {
        let was_last = self.queued == [job];
        self.queued.retain(|&other| other != job);
        self.is_low |= was_last;
        was_last
    }

    pub(super) fn next_request(&self, now: Instant) -> Option<Instant> {
        let due = self.asked_in_vain.map_or(now, |asked| asked + ASK_AGAIN);
        (self.is_low && self.queued.len() < ENOUGH_QUEUED).then_some(due)
    }

    pub(super) fn requested(&mut self, now: Instant) {
        self.asked_in_vain = Some(now);
    }
}
