//! The parts of a `mining.notify` job, from which a miner builds a header.

use fastrand::Rng;
use serde_json::json;

use super::{Call, EXTRANONCE2_BYTES, Refusal, Share, field, noise};

pub(super) const BITS: u32 = 0x1a00_ffff;
/// As far ahead as Bitcoin lets a block's time lie.
const MAX_ROLLED_SECONDS: u64 = 7200;
/// A coinbase transaction up to its height, and from the end of its script. Miners read these.
const COINBASE_START: &str =
    "01000000010000000000000000000000000000000000000000000000000000000000000000ffffffff0c03";
const COINBASE_END: &str = "ffffffff010000000000000000016a00000000";

pub(super) struct Block {
    /// As it lies in the header.
    pub previous: Vec<u8>,
    /// In hex.
    coinbase_start: String,
    pub branch: Vec<Vec<u8>>,
    pub time: u32,
}

impl Block {
    pub(super) fn random(time: u32, random: &mut Rng) -> Self {
        let branch = (0..random.usize(..4)).map(|_| noise(32, random)).collect();
        let coinbase_start = format!("{COINBASE_START}{}", hex::encode(noise(3, random)));
        Self { previous: noise(32, random), coinbase_start, branch, time }
    }

    /// `spelled` is the previous hash, the version and the time, as the dialect sends them.
    pub(super) fn notify(&self, id: &str, spelled: [&[u8]; 3], clean: bool) -> Call {
        let [previous, version, time] = spelled.map(hex::encode);
        let (start, bits) = (&self.coinbase_start, hex::encode(BITS.to_be_bytes()));
        let branch: Vec<String> = self.branch.iter().map(hex::encode).collect();
        let params = json!([id, previous, start, COINBASE_END, branch, version, bits, time, clean]);
        ("mining.notify", params)
    }

    pub(super) fn coinbase(&self, share: &Share, extranonce2: &str) -> Result<Vec<u8>, Refusal> {
        let extranonce2: [u8; EXTRANONCE2_BYTES] =
            field(extranonce2, "extranonce2 takes 8 hex digits")?;
        let [start, end] =
            [&self.coinbase_start, COINBASE_END].map(|part| hex::decode(part).expect("it is hex"));
        Ok([&start[..], &share.extranonce1, &extranonce2, &end].concat())
    }
}

pub(super) fn check_time(time: u64, of_job: u32) -> Result<(), Refusal> {
    match time.checked_sub(of_job.into()) {
        Some(..=MAX_ROLLED_SECONDS) => Ok(()),
        _ => Err(Refusal::other("ntime out of range")),
    }
}
