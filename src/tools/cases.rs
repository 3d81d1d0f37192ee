//! Seeded searches and batches whose right answers the host finds by brute force.

use std::sync::Arc;

use fastrand::Rng;
use hashloom_kernels::{Accept, ByteOrder, Chain, ChainError};

use crate::device::Device;
use crate::device::batch::MAX_BATCH_MESSAGE_BYTES;
use crate::standalone::{self, BatchHash, Query};
use crate::work::{Algorithm, AlgorithmSpec, IndexRange, Target};

/// What a case is out to catch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Edge {
    /// A carry into the nonce's upper half.
    AcrossTwoToThe32,
    /// A range that would wrap.
    TopOfTheNonces,
    /// More candidates than a buffer holds.
    EveryNonceWins,
    /// More launch values than fit a kernel's parameters.
    LongestHeader,
}

impl Edge {
    pub(super) const ALL: [Self; 4] =
        [Self::AcrossTwoToThe32, Self::TopOfTheNonces, Self::EveryNonceWins, Self::LongestHeader];
}

fn bytes(random: &mut Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| random.u8(..)).collect()
}

/// A stage of each kind, behind one that gives it the right length if it is particular.
pub(super) fn random_stages(random: &mut Rng) -> Vec<String> {
    let fit = |name: String| match name.parse().and_then(|chain: Chain| chain.check_input(0)) {
        Err(ChainError::InputLength { wanted, .. }) => format!("blake2b-{}+{name}", 8 * wanted),
        _ => name,
    };
    Chain::random_stage_names(random).into_iter().map(fit).collect()
}

pub(super) fn random_chain(random: &mut Rng, stages: usize) -> String {
    let mut stage = || {
        let mut stages = random_stages(random);
        stages.swap_remove(random.usize(..stages.len()))
    };
    (0..stages).map(|_| stage()).collect::<Vec<String>>().join("+")
}

pub(super) fn random_algorithm(random: &mut Rng, chain: String, edge: Edge) -> Arc<Algorithm> {
    let order =
        |random: &mut Rng| Some(if random.bool() { ByteOrder::Little } else { ByteOrder::Big });
    let nonce_bytes = if edge == Edge::AcrossTwoToThe32 || random.bool() { 8 } else { 4 };
    let longest = chain.parse().map_or(0, |chain: Chain| chain.longest_device_input().min(1024));
    let header_bytes =
        if edge == Edge::LongestHeader { longest } else { random.usize(nonce_bytes..=140) };
    let spec = AlgorithmSpec {
        chain,
        header_bytes: Some(header_bytes),
        nonce_offset: Some(if edge == Edge::LongestHeader {
            0
        } else {
            random.usize(..=header_bytes - nonce_bytes)
        }),
        nonce_bytes: Some(nonce_bytes),
        nonce_order: order(random),
        nonce_step: Some([1, 1, 3, 1009, random.u32(1..1 << 20)][random.usize(..5)]),
        compare_bytes: Some([32, random.usize(1..=5), random.usize(1..=32)][random.usize(..3)]),
        compare_order: order(random),
        accept: Some(if random.bool() { Accept::AtMost } else { Accept::AtLeast }),
        ..AlgorithmSpec::default()
    };
    Arc::new(Algorithm::new("a random algorithm", &spec).expect("the parts are in range"))
}

/// Searches an odd number of nonces, for a target that one digest equals exactly.
pub(super) fn check_search(
    device: &Arc<dyn Device>,
    random: &mut Rng,
    algorithm: &Arc<Algorithm>,
    edge: Edge,
) -> Result<(), String> {
    let (layout, rule) = (algorithm.layout(), algorithm.rule());
    let step = u64::from(layout.nonce_step);
    let count = if edge == Edge::EveryNonceWins { 2501 } else { random.u64(100..600) | 1 };
    let centre = match edge {
        // Sometimes it is the nonce that crosses, and sometimes its index.
        Edge::AcrossTwoToThe32 if layout.nonce_bytes == 8 => {
            [1 << 32, step << 32][random.usize(..2)]
        }
        Edge::TopOfTheNonces => layout.max_nonce(),
        _ => random.u64(..layout.max_nonce() / 2),
    };
    let start = centre.saturating_sub(count / 2 * step);
    let header = bytes(random, layout.header_bytes);
    let range = IndexRange::between(layout, start, u64::MAX);
    let digest_at = |offset: u64| {
        let (nonce, mut header) = ((range.first + offset) * step, header.clone());
        layout.place_nonce(&mut header, nonce);
        (nonce, algorithm.digest(&header))
    };
    let mut expected: Vec<(u64, Vec<u8>)> =
        (0..range.count.min(count.into()) as u64).map(digest_at).collect();
    let target = match (edge, rule.accept) {
        (Edge::EveryNonceWins, Accept::AtMost) => Target::MAX.top_bytes(rule),
        (Edge::EveryNonceWins, Accept::AtLeast) => Target(Default::default()),
        _ => Target::reached_by(rule, &expected[random.usize(..expected.len())].1),
    };
    expected.retain(|(_, digest)| target.is_met_by(rule, digest));

    let all = edge == Edge::EveryNonceWins || random.u8(..4) > 0;
    expected.truncate(if all { usize::MAX } else { 1 });
    let query = Query {
        start,
        count: Some(count.into()),
        all,
        ..Query::new(algorithm.clone(), header, target)
    };
    let hits = standalone::Searcher::start(vec![device.clone()])
        .collect(query.clone())
        .map_err(|failure| failure.to_string())?;
    let found: Vec<(u64, Vec<u8>)> = hits.into_iter().map(|hit| (hit.nonce, hit.digest)).collect();
    if found == expected {
        Ok(())
    } else {
        Err(format!("its {} hits are not the host's {}", found.len(), expected.len()))
    }
}

/// Hashes messages of mixed lengths, on both sides of every block boundary and of the GPU's limit.
pub(super) fn check_batch(
    device: &dyn Device,
    random: &mut Rng,
    chain: &Chain,
) -> Result<(), String> {
    let lengths =
        [0, 1, 31, 32, 33, 48, 55, 56, 63, 64, 65, 127, 128, 129, 135, 136, 1001].repeat(20);
    let longest = chain.longest_device_input().min(MAX_BATCH_MESSAGE_BYTES);
    let mut lengths: Vec<usize> = lengths
        .into_iter()
        .chain([longest, longest + 1])
        .filter(|&length| chain.check_input(length as u64).is_ok())
        .collect();
    random.shuffle(&mut lengths);
    let messages: Vec<Vec<u8>> = lengths.iter().map(|&length| bytes(random, length)).collect();
    let digests = BatchHash::new(chain, [device])
        .and_then(|batch| batch.digests(&messages))
        .map_err(|failure| failure.to_string())?;
    let wrong = messages
        .iter()
        .zip(digests.chunks(chain.digest_bytes()))
        .find(|(message, digest)| chain.digest(message).as_deref() != Ok(digest));
    wrong.map_or(Ok(()), |(message, _)| {
        Err(format!("wrong digest of a {}-byte message", message.len()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::{DeviceSettings, open};

    fn device(name: &str) -> Arc<dyn Device> {
        let settings =
            DeviceSettings { selectors: vec![name.parse().unwrap()], threads: 3.try_into().ok() };
        open(&settings).unwrap().remove(0)
    }

    fn random_cases_agree_with_brute_force(name: &str, seeds: u64) {
        let device = device(name);
        for seed in 0..seeds {
            let (mut random, edge) = (Rng::with_seed(seed), Edge::ALL[seed as usize % 4]);
            let stages = random.usize(1..=3);
            // As in the self-test: a driver would take minutes to compile the others.
            let too_slow = edge == Edge::LongestHeader && device.as_gpu().is_some();
            let chain = if too_slow { "sha256".into() } else { random_chain(&mut random, stages) };
            let algorithm = random_algorithm(&mut random, chain, edge);
            let checked = check_search(&device, &mut random, &algorithm, edge);
            assert_eq!(checked, Ok(()), "seed {seed}: {algorithm:?}");
            if device.as_gpu().is_some() {
                assert_eq!(
                    check_batch(device.as_ref(), &mut random, algorithm.chain()),
                    Ok(()),
                    "seed {seed}"
                );
            }
        }
    }

    #[test]
    fn the_cpu_finds_exactly_the_hits_of_brute_force() {
        random_cases_agree_with_brute_force("cpu", 200);
    }

    #[test]
    #[ignore = "needs an OpenCL runtime"]
    fn opencl_searches_the_longest_header_which_its_self_test_leaves_out() {
        let (device, mut random) = (device("opencl:0"), Rng::with_seed(0));
        // The hash with the least code for each block, since PoCL takes minutes over the others.
        let algorithm = random_algorithm(&mut random, "blake3".into(), Edge::LongestHeader);
        assert_eq!(algorithm.layout().header_bytes, 1024);
        assert_eq!(check_search(&device, &mut random, &algorithm, Edge::LongestHeader), Ok(()));
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn needs_gpu_cuda_finds_exactly_the_hits_of_brute_force() {
        random_cases_agree_with_brute_force("cuda:0", 24);
    }
}
