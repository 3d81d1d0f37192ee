//! From a coinbase transaction to the merkle root, as Bitcoin and its kin have it.

use std::sync::LazyLock;

use hashloom_kernels::Chain;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// How the coinbase becomes the merkle tree's first leaf.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CoinbaseHash {
    #[default]
    Sha256d,
    Sha256,
    Sha3d,
}

impl CoinbaseHash {
    /// `branch` holds the hashes that the leaf is joined with on its way to the root.
    pub(crate) fn merkle_root(self, coinbase: &[u8], branch: &[[u8; 32]]) -> [u8; 32] {
        let leaf = match self {
            Self::Sha256d => Sha256::digest(Sha256::digest(coinbase)).into(),
            Self::Sha256 => Sha256::digest(coinbase).into(),
            Self::Sha3d => sha3d(coinbase),
        };
        branch.iter().fold(leaf, merkle_join)
    }
}

fn sha3d(bytes: &[u8]) -> [u8; 32] {
    static CHAIN: LazyLock<Chain> = LazyLock::new(|| "sha3-256+sha3-256".parse().expect("stages"));
    CHAIN.digest(bytes).expect("SHA-3 takes any length").try_into().expect("it gives 32 bytes")
}

pub(crate) fn merkle_join(left: [u8; 32], right: &[u8; 32]) -> [u8; 32] {
    Sha256::digest(Sha256::digest([left, *right].as_flattened())).into()
}

/// A hash as nodes print it: backwards. Of a longer digest, they keep the first 32 bytes.
pub(crate) fn display_order(digest: &[u8]) -> String {
    hex::encode(digest.iter().take(32).rev().copied().collect::<Vec<u8>>())
}
