//! A share is `[extranonce2, time, nonce]`, and the version bits if they are rolled.

use fastrand::Rng;
use sha2::{Digest, Sha256};

use super::block::{Block, check_time};
use super::{Algorithm, Call, MinerJob, Refusal, Share, Target, WRONG_FIELDS, Work, field};
use crate::work::CoinbaseHash;

const VERSION: u32 = 0x2000_0000;

pub(super) struct Bitcoin {
    block: Block,
    version: u32,
    coinbase_hash: CoinbaseHash,
}

impl Bitcoin {
    pub(super) fn random(algorithm: &Algorithm, time: u32, random: &mut Rng) -> Self {
        let coinbase_hash = algorithm.conventions.coinbase_hash.clone();
        Self { block: Block::random(time, random), version: VERSION, coinbase_hash }
    }

    /// `mark` goes before the extranonces.
    pub(super) fn of_node(job: &MinerJob, mark: u8) -> Self {
        let block = Block {
            previous: job.parent,
            coinbase_start: [&job.coinbase_start[..], &[mark]].concat().into(),
            coinbase_end: job.coinbase_end.clone(),
            branch: job.branch.clone(),
            bits: job.bits,
            time: job.time,
        };
        Self { block, version: job.version, coinbase_hash: job.coinbase_hash.clone() }
    }
}

impl Work for Bitcoin {
    fn announcement(&self, id: &str, _: Target, clean: bool, _: &Algorithm) -> Call {
        let words = self.block.previous.chunks(4);
        let swapped: Vec<u8> = words.flat_map(|word| word.iter().rev()).copied().collect();
        let [version, time] = [self.version, self.block.time].map(u32::to_be_bytes);
        self.block.notify(id, [&swapped, &version, &time], clean)
    }

    fn header(&self, share: &Share, _: &Algorithm) -> Result<Vec<u8>, Refusal> {
        let word = |digits, rule| field(digits, rule).map(u32::from_be_bytes);
        let (extranonce2, time, nonce, version) = match *share.fields {
            [extranonce2, time, nonce] => (extranonce2, time, nonce, self.version),
            [extranonce2, time, nonce, rolled] => {
                let rolled = word(rolled, "version bits take 8 hex digits")?;
                if rolled & !share.version_mask != 0 {
                    return Err(Refusal::other("version bits lie outside the agreed mask"));
                }
                (extranonce2, time, nonce, self.version & !share.version_mask | rolled)
            }
            _ => return Err(WRONG_FIELDS),
        };
        let time = word(time, "ntime takes 8 hex digits")?;
        check_time(time.into(), self.block.time)?;
        let nonce = word(nonce, "the nonce takes 8 hex digits")?;
        let leaf = self.coinbase_hash.txid(&self.block.coinbase(share, extranonce2)?);
        let join = |left: [u8; 32], right: &[u8; 32]| {
            Sha256::digest(Sha256::new().chain_update(left).chain_update(right).finalize()).into()
        };
        let root = self.block.branch.iter().fold(leaf, join);
        let [version, time, bits, nonce] =
            [version, time, self.block.bits, nonce].map(u32::to_le_bytes);
        Ok([&version[..], &self.block.previous, &root, &time, &bits, &nonce].concat())
    }
}
