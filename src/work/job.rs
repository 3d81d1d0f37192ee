//! What a source hands out, and what comes back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::time::Instant;

use super::{Algorithm, Space, Target};

/// Unique within the process, and rising. A pool's own job name stays with its source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JobId(u64);

/// A space to search and the target to search it for.
///
/// The space remembers what has been handed out. So a job may be published again, and a job with
/// a new target may share an earlier one's space, and no nonce is tried twice.
#[derive(Debug)]
pub(crate) struct Job {
    pub id: JobId,
    pub space: Arc<Space>,
    /// As wide as the algorithm's rule compares; see [`Target::top_bytes`].
    pub target: Target,
    /// One hit is all that the source wants, so a launch may end at its first.
    pub first_hit_wins: bool,
    pub arrived: Instant,
}

impl Job {
    pub(crate) fn new(space: Arc<Space>, target: Target) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = JobId(NEXT.fetch_add(1, Ordering::Relaxed));
        Self { id, space, target, first_hit_wins: false, arrived: Instant::now() }
    }

    pub(crate) fn algorithm(&self) -> &Arc<Algorithm> {
        self.space.algorithm()
    }
}

/// A nonce that meets its job's target, confirmed on the host.
#[derive(Debug, Clone)]
pub(crate) struct Hit {
    pub job: Arc<Job>,
    /// The template's number in the job's space.
    pub template: u64,
    pub nonce: u64,
    /// With the nonce in place.
    pub header: Vec<u8>,
    pub digest: Vec<u8>,
}
