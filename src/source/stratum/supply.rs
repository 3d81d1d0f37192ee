//! How much work the engine has left from this pool, and when to ask for more.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::work::{Job, JobQueue, Switch};

/// Small ranges always leave the engine low. No more are asked for with this many queued.
const ENOUGH_QUEUED: usize = 16;
/// The wait after a request that brought nothing new.
const ASK_AGAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Supply {
    queued: JobQueue,
    is_low: bool,
    asked_in_vain: Option<Instant>,
}

impl Supply {
    pub(super) fn offered(&mut self, job: &Arc<Job>, switch: Switch) {
        self.queued.push(job.clone(), switch);
        // The engine says nothing of a standby's job, which may be one that is spent already.
        self.is_low = self.queued.open_job().is_none();
        self.asked_in_vain.take_if(|_| job.space.ledger.available() > 0);
    }

    pub(super) fn running_low(&mut self, job: &Job) {
        self.is_low |= self.queued.iter().next_back().is_some_and(|newest| newest.id == job.id);
    }

    /// Returns whether that was the last of the work.
    pub(super) fn retire_spent(&mut self) -> bool {
        let was_last = !self.queued.retire_spent().is_empty() && self.queued.iter().count() == 0;
        self.is_low |= was_last;
        was_last
    }

    pub(super) fn next_request(&self, now: Instant) -> Option<Instant> {
        let due = self.asked_in_vain.map_or(now, |asked| asked + ASK_AGAIN);
        (self.is_low && self.queued.iter().count() < ENOUGH_QUEUED).then_some(due)
    }

    pub(super) fn requested(&mut self, now: Instant) {
        self.asked_in_vain = Some(now);
    }
}
