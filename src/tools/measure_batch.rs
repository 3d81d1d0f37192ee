//! What a caller of the library gets from batch hashing, from and to ordinary memory.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use hashloom_kernels::Chain;
use serde::Serialize;

use crate::device::Device;
use crate::failure::Failure;
use crate::monitor::rate;
use crate::standalone::{BatchHash, Error};

/// The bytes of messages in a call: first, and at most. The most is too much for a processor's caches.
const FIRST_CALL_BYTES: usize = 1 << 20;
const MAX_CALL_BYTES: usize = 256 << 20;
/// A shorter message counts as this long, which bounds the digests' memory too.
const LEAST_COUNTED_BYTES: usize = 64;

#[derive(Serialize)]
pub(super) struct BatchRates {
    message_bytes: usize,
    messages_per_call: usize,
    /// Through `Devices::hash_flat`.
    hashes_per_second: f64,
    /// The same, but only as far as the card, if there is one.
    copied_messages_per_second: Option<f64>,
    /// Through `Devices::hash_batch`, with the freeing of its result.
    hash_batch_per_second: f64,
}

impl BatchRates {
    pub(super) const HEADINGS: &str = "      HASHED  COPIED ALONE    AS VECTORS";

    pub(super) fn columns(&self) -> String {
        let (flat, vectors) = (rate(self.hashes_per_second), rate(self.hash_batch_per_second));
        let copied = self.copied_messages_per_second.map_or("-".into(), rate);
        format!("{flat:>12}  {copied:>12}  {vectors:>12}")
    }
}

/// The library's calls do nothing more than these, once they have read the chain's name.
pub(super) fn measure_batch(
    devices: &[Arc<dyn Device>],
    chain: &Chain,
    message_bytes: usize,
    seconds: f64,
) -> Result<BatchRates, Failure> {
    chain.check_input(message_bytes as u64).map_err(Failure::usage)?;
    let has_gpu = !chain.is_ordered() && devices.iter().any(|device| device.as_gpu().is_some());
    let longest = chain.longest_device_input();
    if has_gpu && message_bytes > longest {
        let problem = format!("a GPU hashes messages of up to {longest} bytes with {chain}");
        return Err(Failure::Usage(problem));
    }
    let batch = BatchHash::new(chain, devices.iter().map(Arc::as_ref))?;
    let share = seconds / if has_gpu { 3.0 } else { 2.0 };

    // Warming up, the calls grow for as long as a few of them fit the time.
    let counted_bytes = message_bytes.max(LEAST_COUNTED_BYTES);
    let mut count = FIRST_CALL_BYTES / counted_bytes;
    let (mut messages, mut digests) = (vec![0; count * message_bytes], Vec::new());
    fastrand::fill(&mut messages);
    loop {
        digests.resize(count * chain.digest_bytes(), 0);
        batch.flat(&messages, message_bytes, &mut digests)?;
        let calls = calls_per_second(0.0, || batch.flat(&messages, message_bytes, &mut digests))?;
        if calls * share < 4.0 || 2 * count * counted_bytes > MAX_CALL_BYTES {
            break;
        }
        messages.extend_from_within(..);
        count *= 2;
    }

    let flat = calls_per_second(share, || batch.flat(&messages, message_bytes, &mut digests))?;
    let upload = || batch.upload(&messages, message_bytes, &mut digests);
    let copied = has_gpu.then(|| calls_per_second(share, upload)).transpose()?;
    let listed: Vec<&[u8]> = messages.chunks(message_bytes).collect();
    let as_vectors = || batch.vectors(&listed).map(|digests| drop(black_box(digests)));
    as_vectors()?;
    Ok(BatchRates {
        message_bytes,
        messages_per_call: count,
        hashes_per_second: flat * count as f64,
        copied_messages_per_second: copied.map(|calls| calls * count as f64),
        hash_batch_per_second: calls_per_second(share, as_vectors)? * count as f64,
    })
}

/// Calls once, and again until `seconds` have passed.
fn calls_per_second(
    seconds: f64,
    mut call: impl FnMut() -> Result<(), Error>,
) -> Result<f64, Error> {
    let (began, mut calls) = (Instant::now(), 0);
    while calls == 0 || began.elapsed().as_secs_f64() < seconds {
        call()?;
        calls += 1;
    }
    Ok(f64::from(calls) / began.elapsed().as_secs_f64())
}
