//! The parts of a `mining.notify` job, from which a miner builds a header.

use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use serde_json::json;

use super::{Call, EXTRANONCE2_BYTES, Refusal, Share, field, noise};

const BITS: u32 = 0x1a00_ffff;
/// As far ahead as Bitcoin lets a block's time lie.
const MAX_ROLLED_SECONDS: u64 = 7200;
/// A coinbase transaction up to its height, and from the end of its script. Miners read these.
const COINBASE_START: &str =
    "01000000010000000000000000000000000000000000000000000000000000000000000000ffffffff0c03";
const COINBASE_END: &str = "ffffffff010000000000000000016a00000000";

pub(super) struct Block {
    /// As it lies in the header.
    pub previous: [u8; 32],
    /// The extranonces go between this and the next.
    pub coinbase_start: Bytes,
    pub coinbase_end: Bytes,
    pub branch: Arc<[[u8; 32]]>,
    pub bits: u32,
    pub time: u32,
}

impl Block {
    pub(super) fn random(time: u32, random: &mut Rng) -> Self {
        let [start, end] =
            [COINBASE_START, COINBASE_END].map(|part| hex::decode(part).expect("it is hex"));
        let hash = |random: &mut Rng| std::array::from_fn(|_| random.u8(..));
        Self {
            previous: hash(random),
            coinbase_start: [start, noise(3, random)].concat().into(),
            coinbase_end: end.into(),
            branch: (0..random.usize(..4)).map(|_| hash(random)).collect(),
            bits: BITS,
            time,
        }
    }

    /// `spelled` is the previous hash, the version and the time, as the dialect sends them.
    pub(super) fn notify(&self, id: &str, spelled: [&[u8]; 3], clean: bool) -> Call {
        let [previous, version, time] = spelled.map(hex::encode);
        let [start, end, bits] =
            [&self.coinbase_start[..], &self.coinbase_end, &self.bits.to_be_bytes()]
                .map(hex::encode);
        let branch: Vec<String> = self.branch.iter().map(hex::encode).collect();
        let params = json!([id, previous, start, end, branch, version, bits, time, clean]);
        ("mining.notify", params)
    }

    pub(super) fn coinbase(&self, share: &Share, extranonce2: &str) -> Result<Vec<u8>, Refusal> {
        let extranonce2: [u8; EXTRANONCE2_BYTES] =
            field(extranonce2, "extranonce2 takes 8 hex digits")?;
        Ok([&self.coinbase_start[..], share.extranonce1, &extranonce2, &self.coinbase_end].concat())
    }
}

pub(super) fn check_time(time: u64, of_job: u32) -> Result<(), Refusal> {
    match time.checked_sub(of_job.into()) {
        Some(..=MAX_ROLLED_SECONDS) => Ok(()),
        _ => Err(Refusal::other("ntime out of range")),
    }
}
