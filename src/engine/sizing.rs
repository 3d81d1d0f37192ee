//! The size and limits of a job's next launch on some kernel.

use super::audit::chance;
use super::pace::Pace;
use super::paced_kernel::PacedKernel;
use crate::work::Job;

/// The expected launches from which a search is long: it gains too little by ending one early.
const LONG_SEARCH_LAUNCHES: f64 = 1000.0;
/// The expected launches under which a search is quick: it is over before the host can react.
const QUICK_SEARCH_LAUNCHES: f64 = 2.0;

pub(super) struct Sizing {
    /// The most nonces that the launch should have.
    pub nonces: u32,
    /// The nonces that it would have if it were sized by time alone.
    pub full_size: u32,
    pub rank_limit: u32,
    pub sample_limit: u32,
    pub stop_at_first: bool,
    /// The search is a quick one, so a second launch for it would mostly be wasted.
    pub is_quick: bool,
}

impl Sizing {
    pub(super) fn new(job: &Job, kernel: &PacedKernel, is_practice: bool) -> Self {
        let (rule, pace) = (job.algorithm().rule(), kernel.pace());
        let full_size = if is_practice { pace.practice_size() } else { pace.full_size() };
        let rank_limit = job.target.rank(rule);
        let ends_within = |launches: f64, nonces: u32| {
            job.first_hit_wins && job.target.expected_hashes(rule) < launches * f64::from(nonces)
        };
        let stop_at_first = ends_within(LONG_SEARCH_LAUNCHES, full_size);
        // A sample would end such a launch, so there the audit counts the job's own candidates.
        let audit = kernel.audit.as_ref().filter(|_| !stop_at_first);
        let sample_limit = audit.map_or(0, |audit| audit.lock().sample_limit(pace.full_size()));
        let most = if stop_at_first { Pace::first_hit_size(rank_limit) } else { full_size };
        let uncrowded = pace.uncrowded_size(chance(rule, rank_limit.max(sample_limit)));
        let nonces = full_size.min(most).min(uncrowded);
        let is_quick = ends_within(QUICK_SEARCH_LAUNCHES, nonces);
        Self { nonces, full_size, rank_limit, sample_limit, stop_at_first, is_quick }
    }
}
