//! A job is a header in pieces, and a share is `[extranonce2, time, nonce]`, all as they lie there.

use fastrand::Rng;
use serde_json::json;

use super::block::check_time;
use super::{
    Algorithm, Call, Refusal, Share, Target, WRONG_FIELDS, Work, check_step, field, noise,
};

pub(super) struct Decred {
    /// The version, the previous hash, and on to the time.
    start: Vec<u8>,
    time: u32,
    /// What follows the extranonces.
    end: Vec<u8>,
}

impl Decred {
    pub(super) fn random(time: u32, random: &mut Rng) -> Self {
        Self { start: noise(136, random), time, end: noise(28, random) }
    }
}

impl Work for Decred {
    fn announcement(&self, id: &str, _: Target, clean: bool, _: &Algorithm) -> Call {
        let header = [&self.start[..], &self.time.to_le_bytes(), &[0; 12], &self.end].concat();
        let [version, previous, rest, bits, time] =
            [0..4, 4..36, 36..180, 116..120, 136..140].map(|part| hex::encode(&header[part]));
        ("mining.notify", json!([id, previous, rest, "", [], version, bits, time, clean]))
    }

    fn header(&self, share: &Share, algorithm: &Algorithm) -> Result<Vec<u8>, Refusal> {
        let [extranonce2, time, nonce] = *share.fields else { return Err(WRONG_FIELDS) };
        let extranonce2: [u8; 4] = field(extranonce2, "extranonce2 takes 8 hex digits")?;
        let time = field(time, "ntime takes 8 hex digits")?;
        check_time(u32::from_le_bytes(time).into(), self.time)?;
        let nonce: [u8; 4] = field(nonce, "the nonce takes 8 hex digits")?;
        check_step(&nonce, algorithm)?;
        Ok([&self.start[..], &time, &nonce, share.extranonce1, &extranonce2, &self.end].concat())
    }
}
