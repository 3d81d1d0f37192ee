//! The host's checks on a device: every candidate is hashed again, and nonces are planted.

use std::sync::Arc;

use hashloom_kernels::ProofOfWork;

use crate::device::{Fault, Launch, Searched};
use crate::work::{Hit, IndexRange, Job, Lease, Target};

/// Few enough for the host to hash in well under a millisecond.
const PLANTED_NONCES: u32 = 64;

/// The nonce at `index`, its header, and the host's digest of that.
fn hash_at(pow: &ProofOfWork, template: &[u8], index: u64) -> (u64, Vec<u8>, Vec<u8>) {
    let nonce = index * u64::from(pow.layout().nonce_step);
    let mut header = template.to_vec();
    pow.layout().place_nonce(&mut header, nonce);
    let digest = pow.digest(&header);
    (nonce, header, digest)
}

/// The candidates that meet the whole target. One wrong candidate discredits the launch, whose
/// nonces are then searched again.
pub(super) fn hits(job: &Arc<Job>, lease: &Lease, searched: &Searched) -> Result<Vec<Hit>, Fault> {
    let in_order = searched.candidates.iter().chain([&searched.count]).is_sorted_by(|a, b| a < b);
    if !in_order || searched.count > lease.count {
        return Err(Fault::Passing("reported a nonce twice, or one outside its range".into()));
    }
    let (pow, rule) = (job.algorithm(), job.algorithm().rule());
    let mut hits = Vec::new();
    for &offset in &searched.candidates {
        let (nonce, header, digest) =
            hash_at(pow, &lease.header, lease.first_index + u64::from(offset));
        if job.target.is_met_by(rule, &digest) {
            hits.push(Hit { job: job.clone(), template: lease.template, nonce, header, digest });
        } else if Target::reached_by(rule, &digest).rank(rule) > job.target.rank(rule) {
            let problem = format!("reported nonce {nonce:#x}, which fails the host's check");
            return Err(Fault::Passing(problem));
        }
    }
    Ok(hits)
}

/// A random launch, and the only right answer to it.
pub(super) fn plant(pow: &ProofOfWork, random: &mut fastrand::Rng) -> (Launch, Searched) {
    let (layout, rule) = (pow.layout(), pow.rule());
    let header: Arc<[u8]> = (0..layout.header_bytes).map(|_| random.u8(..)).collect();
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
    let launch = Launch { first_index, count, rank_limit, ..Launch::trial(header) };
    (launch, Searched { count, candidates, overflowed: false })
}
