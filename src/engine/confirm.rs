//! The host's checks on a device: every candidate is hashed again, and nonces are planted.

use std::sync::Arc;

use hashloom_kernels::ProofOfWork;

use crate::device::{Launch, Searched};
use crate::runtime::off_thread;
use crate::work::{Algorithm, Hit, IndexRange, Job, Lease, Target};

/// The size of the launch in which a nonce is planted. The host hashes all of it.
const PLANTED_NONCES: u32 = 64;
/// The size of a long trial: several of the largest thread blocks, and part of one more.
const LONG_TRIAL_NONCES: u32 = 100_000;
/// The most [`host_cost`] that is spent on the runtime's thread: a fraction of a millisecond, which
/// is not worth waking another.
const MAX_INLINE_COST: usize = 256;

/// What one digest costs the host, roughly, in microseconds.
pub(super) fn host_cost(pow: &ProofOfWork) -> usize {
    pow.chain().host_cost() + pow.layout().header_bytes / 128
}

/// Does hashing of this cost, off the runtime's thread unless it is brief.
async fn on_host<T: Send + 'static>(cost: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if cost <= MAX_INLINE_COST { work() } else { off_thread(work).await }
}

/// The nonce at `index`, its header, and the host's digest of that.
fn hash_at(pow: &ProofOfWork, template: &[u8], index: u64) -> (u64, Vec<u8>, Vec<u8>) {
    let nonce = index * u64::from(pow.layout().nonce_step);
    let mut header = template.to_vec();
    pow.layout().place_nonce(&mut header, nonce);
    let digest = pow.digest(&header);
    (nonce, header, digest)
}

/// The candidates that meet the whole target. One whose rank is above `limit` discredits the
/// launch, whose nonces are then searched again.
pub(super) async fn hits(
    device: usize,
    job: &Arc<Job>,
    lease: &Lease,
    limit: u32,
    searched: &Searched,
) -> Result<Vec<Hit>, String> {
    let in_order = searched.candidates.iter().chain([&searched.count]).is_sorted_by(|a, b| a < b);
    if !in_order || searched.count > lease.count {
        return Err("reported a nonce twice, or one outside its range".into());
    }
    let (job, offsets) = (job.clone(), searched.candidates.clone());
    let (template, blank, first_index) = (lease.template, lease.header.clone(), lease.first_index);
    on_host(offsets.len() * host_cost(job.algorithm()), move || {
        let (pow, rule) = (job.algorithm(), job.algorithm().rule());
        let mut hits = Vec::new();
        for offset in offsets {
            let (nonce, header, digest) = hash_at(pow, &blank, first_index + u64::from(offset));
            if job.target.is_met_by(rule, &digest) {
                hits.push(Hit { job: job.clone(), device, template, nonce, header, digest });
            } else if Target::reached_by(rule, &digest).rank(rule) > limit {
                return Err(format!("reported nonce {nonce:#x}, which fails the host's check"));
            }
        }
        Ok(hits)
    })
    .await
}

/// A launch of random nonces of this header, and its candidates.
pub(super) async fn plant(algorithm: Arc<Algorithm>, header: Vec<u8>) -> (Launch, Vec<u32>) {
    let (cost, mut random) =
        (PLANTED_NONCES as usize * host_cost(&algorithm), fastrand::Rng::new());
    on_host(cost, move || random_launch(&algorithm, header.into(), &mut random)).await
}

/// A launch too long for the host to check, with some fifty candidates, on which two kernels
/// have to agree.
pub(super) fn long_trial(pow: &ProofOfWork, header: Arc<[u8]>) -> Launch {
    let count = IndexRange::full(pow.layout()).count.min(LONG_TRIAL_NONCES.into()) as u32;
    Launch { count, rank_limit: u32::MAX / LONG_TRIAL_NONCES * 50, ..Launch::trial(header) }
}

fn random_launch(
    pow: &ProofOfWork,
    header: Arc<[u8]>,
    random: &mut fastrand::Rng,
) -> (Launch, Vec<u32>) {
    let (layout, rule) = (pow.layout(), pow.rule());
    let indices = IndexRange::full(layout).count;
    let count = indices.min(PLANTED_NONCES.into()) as u32;
    // Aligned, so that the upper 32 bits stay the same.
    let first_index = random.u128(..indices / u128::from(count)) as u64 * u64::from(count);
    let rank = |offset: u32| {
        rule.rank(&rule.value(&hash_at(pow, &header, first_index + u64::from(offset)).2))
    };
    let ranks: Vec<u32> = (0..count).map(rank).collect();
    let rank_limit = ranks.iter().copied().fold(u32::MAX, u32::min);
    let candidates = (0..count).filter(|&offset| ranks[offset as usize] == rank_limit).collect();
    (Launch { first_index, count, rank_limit, ..Launch::trial(header) }, candidates)
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::device::MAX_CANDIDATES;
    use crate::work::algorithm;

    #[tokio::test]
    async fn a_flood_of_candidates_is_confirmed_off_the_runtimes_thread() {
        for (candidates, is_here) in [(45, true), (MAX_CANDIDATES, false)] {
            let cost = candidates * host_cost(&algorithm("sha256d"));
            let there = on_host(cost, || thread::current().id()).await;
            assert_eq!(there == thread::current().id(), is_here);
        }
    }
}
