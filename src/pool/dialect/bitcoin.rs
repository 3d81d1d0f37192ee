//! A share is `[extranonce2, time, nonce]`, and the version bits if they are rolled.

use std::sync::LazyLock;

use bitcoin::hashes::{Hash, sha256, sha256d};
use hashloom_kernels::Chain;

use super::block::{BITS, Block, check_time};
use super::{Algorithm, Call, Refusal, Share, Target, WRONG_FIELDS, Work, field};
use crate::work::CoinbaseHash;

const VERSION: u32 = 0x2000_0000;
static SHA3D: LazyLock<Chain> = LazyLock::new(|| "sha3-256+sha3-256".parse().expect("stages"));

pub(super) struct Bitcoin(pub Block);

impl Work for Bitcoin {
    fn announcement(&self, id: &str, _: Target, clean: bool, _: &Algorithm) -> Call {
        let words = self.0.previous.chunks(4);
        let swapped: Vec<u8> = words.flat_map(|word| word.iter().rev()).copied().collect();
        self.0.notify(id, [&swapped, &VERSION.to_be_bytes(), &self.0.time.to_be_bytes()], clean)
    }

    fn header(&self, share: &Share, algorithm: &Algorithm) -> Result<Vec<u8>, Refusal> {
        let (extranonce2, time, nonce, rolled) = match *share.fields {
            [extranonce2, time, nonce] => (extranonce2, time, nonce, "00000000"),
            [extranonce2, time, nonce, rolled] => (extranonce2, time, nonce, rolled),
            _ => return Err(WRONG_FIELDS),
        };
        let word = |digits, rule| field(digits, rule).map(u32::from_be_bytes);
        let rolled = word(rolled, "version bits take 8 hex digits")?;
        if rolled & !share.version_mask != 0 {
            return Err(Refusal::other("version bits lie outside the agreed mask"));
        }
        let time = word(time, "ntime takes 8 hex digits")?;
        check_time(time.into(), self.0.time)?;
        let hash = |bytes: &[u8]| sha256d::Hash::hash(bytes).to_byte_array();
        let coinbase = self.0.coinbase(share, extranonce2)?;
        let leaf = match algorithm.conventions.coinbase_hash {
            CoinbaseHash::Sha256d => hash(&coinbase),
            CoinbaseHash::Sha256 => sha256::Hash::hash(&coinbase).to_byte_array(),
            CoinbaseHash::Sha3d => {
                let digest = SHA3D.digest(&coinbase).expect("it takes any length");
                digest.try_into().expect("it gives 32 bytes")
            }
        };
        let root =
            self.0.branch.iter().fold(leaf, |root, right| hash(&[&root, &right[..]].concat()));
        let nonce = word(nonce, "the nonce takes 8 hex digits")?;
        let [version, time, bits, nonce] =
            [VERSION | rolled, time, BITS, nonce].map(u32::to_le_bytes);
        Ok([&version[..], &self.0.previous, &root, &time, &bits, &nonce].concat())
    }
}
