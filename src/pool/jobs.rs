//! The jobs that one miner has been given, and what its shares for them come to.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use tracing::debug;

use super::dialect::{Share, Work};
use super::fingerprints::Fingerprints;
use super::refusal::{Refusal, Verdict};
use crate::source::solo::MinerJob;
use crate::work::{Algorithm, Hashed, Target};

/// More than a miner of the test pool queues.
const KEPT_JOBS: usize = 128;
/// Fewer, since each keeps a template's transactions, though all miners share those.
const KEPT_NODE_JOBS: usize = 32;
/// Shares are remembered to catch duplicates. Past this many, the oldest jobs become stale.
const KEPT_SHARES: usize = 16_384;

pub(super) struct Job {
    pub work: Box<dyn Work>,
    /// On Bitcoin's scale.
    pub difficulty: f64,
    pub target: Target,
    /// What a block is built from, unless the job is a random one.
    pub of_node: Option<MinerJob>,
}

struct OpenJob {
    number: u64,
    job: Job,
    /// The chain has moved on, so only a block is worth a look: it may still win.
    is_stale: bool,
    /// Fingerprints of the headers that have counted.
    shares: Fingerprints,
}

/// A share that meets the network's target.
pub(super) struct Solution {
    pub job: MinerJob,
    pub extranonce: [u8; 8],
    pub hashed: Hashed,
}

pub(super) struct Judgement {
    pub verdict: Verdict,
    /// Its job's difficulty, if it met that, stale or not, and so tells of the miner's speed.
    pub counted: Option<f64>,
    pub solution: Option<Solution>,
}

#[derive(Default)]
pub(super) struct Jobs {
    /// Oldest first.
    open: VecDeque<OpenJob>,
    issued: u64,
    fingerprints: RandomState,
}

impl Jobs {
    /// The number that the next job will have. Its id is that in hex.
    pub(super) fn next_number(&self) -> u64 {
        self.issued + 1
    }

    pub(super) fn newest(&self) -> Option<&Job> {
        self.open.back().map(|open| &open.job)
    }

    /// A busy job is replaced long before it has to become stale.
    pub(super) fn is_newest_full(&self) -> bool {
        self.open.back().is_some_and(|open| open.shares.len() >= KEPT_SHARES / 4)
    }

    pub(super) fn push(&mut self, job: Job) {
        if self.open.len() >= if job.of_node.is_some() { KEPT_NODE_JOBS } else { KEPT_JOBS } {
            self.open.pop_front();
        }
        self.issued += 1;
        let shares = Fingerprints::default();
        self.open.push_back(OpenJob { number: self.issued, job, is_stale: false, shares });
    }

    /// There is a new block, so every job so far is stale.
    pub(super) fn void(&mut self) {
        self.open.retain(|open| open.job.of_node.is_some() && !open.is_stale);
        self.open.iter_mut().for_each(|open| open.is_stale = true);
    }

    /// An error means that it was not even hashed.
    pub(super) fn judge(
        &mut self,
        job_id: &str,
        share: &Share,
        algorithm: &Algorithm,
    ) -> Result<Judgement, Refusal> {
        let number = u64::from_str_radix(job_id, 16).ok();
        let open = self.open.iter_mut().rev().find(|open| Some(open.number) == number);
        let OpenJob { job, is_stale, shares, .. } = open.ok_or(Refusal::STALE)?;
        let header = job.work.header(share, algorithm)?;
        let hashed = Hashed { digest: algorithm.digest(&header), header };
        let meets = |target: Target| target.is_met_by(algorithm.rule(), &hashed.digest);
        // On an easy chain, a block may be too weak for a share.
        let solved = job.of_node.as_ref().filter(|of_node| meets(of_node.target));
        let reached = Some(job.target).filter(|&it| meets(it)).or(solved.map(|it| it.target));
        let is_new = reached.is_some() && shares.insert(self.fingerprints.hash_one(&hashed.header));
        let verdict = match reached {
            _ if *is_stale => Err(Refusal::STALE),
            None => Err(Refusal::WEAK),
            Some(_) if !is_new => Err(Refusal::DUPLICATE),
            Some(target) => Ok(target.expected_hashes(algorithm.rule())),
        };
        if let Err(Refusal(_, why)) = verdict {
            debug!("rejected the share with {hashed}: {why}; its target is {}", job.target);
        }
        let solution = solved.filter(|_| is_new).map(|of_node| {
            let extranonce = super::dialect::node_extranonce(number.unwrap_or(0), share);
            Solution { job: of_node.clone(), extranonce, hashed }
        });
        let counted = Some(job.difficulty).filter(|_| is_new && reached == Some(job.target));
        while self.open.iter().map(|open| open.shares.len()).sum::<usize>() > KEPT_SHARES {
            self.open.pop_front();
        }
        Ok(Judgement { verdict, counted, solution })
    }
}
