//! A share is `[extranonce2, time, nonce]`, each as it lies in the header.

use std::sync::LazyLock;

use hashloom_kernels::Chain;

use super::block::{Block, check_time};
use super::{Algorithm, Call, Refusal, Share, Target, WRONG_FIELDS, Work, check_step, field};

pub(super) struct Sia(pub Block);

impl Work for Sia {
    fn announcement(&self, id: &str, _: Target, clean: bool, _: &Algorithm) -> Call {
        self.0.notify(id, [&self.0.previous, &[], &u64::from(self.0.time).to_le_bytes()], clean)
    }

    fn header(&self, share: &Share, algorithm: &Algorithm) -> Result<Vec<u8>, Refusal> {
        static BLAKE2B: LazyLock<Chain> = LazyLock::new(|| "blake2b-256".parse().expect("a stage"));
        let [extranonce2, time, nonce] = *share.fields else { return Err(WRONG_FIELDS) };
        let time = field(time, "ntime takes 16 hex digits")?;
        check_time(u64::from_le_bytes(time), self.0.time)?;
        let hash = |parts: &[&[u8]]| BLAKE2B.digest(&parts.concat()).expect("it takes any length");
        let leaf = hash(&[&[0], &self.0.coinbase(share, extranonce2)?]);
        let root = self.0.branch.iter().fold(leaf, |root, left| hash(&[&[1], left, &root]));
        let nonce: [u8; 8] = field(nonce, "the nonce takes 16 hex digits")?;
        check_step(&nonce, algorithm)?;
        Ok([&self.0.previous[..], &nonce, &time, &root].concat())
    }
}
