//! The jobs in force, and how a new one changes them. The engine, the failover list and a pool's
//! session each keep a queue, and agree on what is left because the jobs' ledgers are shared.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Job;

/// How a new job follows the earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Switch {
    /// Earlier jobs are void: cut their launches short.
    Interrupt,
    /// Move to the new job, but let running launches finish.
    Replace,
    /// Start it when the earlier jobs have no nonces left.
    Append,
}

#[derive(Default)]
pub(crate) struct JobQueue(VecDeque<Arc<Job>>);

impl JobQueue {
    /// Appended jobs beyond this push out the oldest, so that a flood cannot grow the queue.
    pub(crate) const CAPACITY: usize = 64;

    pub(crate) fn push(&mut self, job: Arc<Job>, switch: Switch) {
        let kept = if switch == Switch::Append { Self::CAPACITY - 1 } else { 0 };
        self.0.drain(..self.0.len().saturating_sub(kept));
        self.0.push_back(job);
    }

    /// Oldest first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Job>> {
        self.0.iter()
    }

    /// The oldest job that has nonces to hand out.
    pub(crate) fn open_job(&self) -> Option<&Arc<Job>> {
        self.iter().find(|job| job.space.ledger.available() > 0)
    }

    /// Removes the jobs that have been searched to their end, and returns them.
    pub(crate) fn retire_spent(&mut self) -> Vec<Arc<Job>> {
        let spent;
        (spent, self.0) = self.0.drain(..).partition(|job| job.space.ledger.is_spent());
        spent.into()
    }
}
