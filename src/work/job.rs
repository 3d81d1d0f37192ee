//! What a source hands out, and what comes back.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hashloom_kernels::Accept;
use tokio::time::Instant;

use super::{Algorithm, IndexRange, Ledger, Space, Target};

/// Unique within the process, and rising. A pool's own job name stays with its source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JobId(u64);

/// Tells the entries of the failover list apart, across reloads too.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UpstreamId(pub u64);

/// Whose job it is. A hit holds its job, so nobody needs a table to look that up in.
#[derive(Debug)]
pub(crate) struct Origin {
    pub upstream: UpstreamId,
    /// The job's target is the network's, as on a node or a proxy for solo mining.
    pub shares_are_blocks: bool,
    /// What turns a hit into a share or a block. Only that upstream knows its type.
    pub submit_info: Arc<dyn Any + Send + Sync>,
}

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
    /// Absent where there is no failover list.
    pub origin: Option<Origin>,
}

impl Job {
    pub(crate) fn new(space: Arc<Space>, target: Target) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = JobId(NEXT.fetch_add(1, Ordering::Relaxed));
        Self { id, space, target, first_hit_wins: false, arrived: Instant::now(), origin: None }
    }

    /// For measuring: random headers, since zeros draw less power, and a target that next to
    /// nothing meets.
    pub(crate) fn endless(algorithm: Arc<Algorithm>) -> Self {
        let (layout, rule) = (*algorithm.layout(), algorithm.rule());
        let pow = algorithm.clone();
        let header = move |number: u64| pow.typical_header(&mut fastrand::Rng::with_seed(number));
        let target = match rule.accept {
            Accept::AtMost => Target(Default::default()),
            Accept::AtLeast => Target::MAX.top_bytes(rule),
        };
        let ledger = Ledger::new(u64::MAX, IndexRange::full(&layout));
        Self::new(Space::new(algorithm, ledger, header), target)
    }

    pub(crate) fn algorithm(&self) -> &Arc<Algorithm> {
        &self.space.algorithm
    }

    pub(crate) fn submit_info<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.origin.as_ref()?.submit_info.clone().downcast().ok()
    }
}

/// A nonce that meets its job's target, confirmed on the host.
#[derive(Debug, Clone)]
pub(crate) struct Hit {
    pub job: Arc<Job>,
    /// The one that found it, by its place in the engine's list.
    pub device: usize,
    /// The template's number in the job's space.
    pub template: u64,
    pub nonce: u64,
    /// With the nonce in place.
    pub header: Vec<u8>,
    pub digest: Vec<u8>,
}

/// What one side computed for a share. Miner and pool print it alike, so that logs can be compared.
pub(crate) struct Hashed {
    pub header: Vec<u8>,
    pub digest: Vec<u8>,
}

impl fmt::Display for Hashed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "header {}, digest {}", hex::encode(&self.header), hex::encode(&self.digest))
    }
}

/// What the engine tells the source.
#[derive(Debug)]
pub(crate) enum Report {
    /// It may belong to a job that has since been replaced.
    Hit(Hit),
    /// The queue's nonces will run out within about two seconds. Sent once for its newest job.
    RunningLow(Arc<Job>),
    /// The job has been searched to its end, and all of its hits have been reported.
    Spent(Arc<Job>),
}
