//! The hashes that name a coinbase and a block, as Bitcoin and its kin have them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use hashloom_kernels::Chain;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::parse_chain;

/// The usual coinbase hashes, by the names that people know them by.
const NAMES: [(&str, &str); 2] = [("sha256d", "sha256+sha256"), ("sha3d", "sha3-256+sha3-256")];

/// How the coinbase becomes the merkle tree's first leaf: a chain that takes any length and gives
/// 32 bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CoinbaseHash(Arc<Chain>);

impl CoinbaseHash {
    pub(crate) fn txid(&self, coinbase: &[u8]) -> [u8; 32] {
        let digest = self.0.digest(coinbase).expect("it takes any length");
        digest.try_into().expect("it gives 32 bytes")
    }

    /// `branch` holds the hashes that the leaf is joined with on its way to the root.
    pub(crate) fn merkle_root(&self, coinbase: &[u8], branch: &[[u8; 32]]) -> [u8; 32] {
        branch.iter().fold(self.txid(coinbase), merkle_join)
    }
}

impl Default for CoinbaseHash {
    fn default() -> Self {
        "sha256d".parse().expect("it is a chain of 32 bytes")
    }
}

impl FromStr for CoinbaseHash {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        let chain = parse_chain(named.map_or(text, |(_, stages)| stages))
            .map_err(|error| format!("expected a chain of 32 bytes, such as sha256d: {error}"))?;
        if chain.check_input(0).is_err() {
            return Err("expected a chain that takes a coinbase of any length".into());
        }
        match chain.digest_bytes() {
            32 => Ok(Self(chain.into())),
            bytes => Err(format!("expected a chain of 32 bytes, but this one gives {bytes}")),
        }
    }
}

impl fmt::Display for CoinbaseHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        let named = NAMES.iter().find(|(_, stages)| *stages == text);
        f.write_str(named.map_or(&text, |(name, _)| name))
    }
}

crate::input::keys::as_text!(CoinbaseHash);

/// Which hash of its header a chain knows a block by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum BlockId {
    /// SHA-256 twice, whatever the proof of work is, as on Litecoin
    #[default]
    Sha256d,
    /// The proof of work, as on Dash
    Pow,
}

impl BlockId {
    /// The id in display order, from a header and the digest of its proof of work.
    pub(crate) fn of(self, header: &[u8], pow_digest: &[u8]) -> String {
        match self {
            Self::Sha256d => display_order(&Sha256::digest(Sha256::digest(header))),
            Self::Pow => display_order(pow_digest),
        }
    }
}

pub(crate) fn merkle_join(left: [u8; 32], right: &[u8; 32]) -> [u8; 32] {
    Sha256::digest(Sha256::digest([left, *right].as_flattened())).into()
}

/// A hash as nodes print it: backwards. Of a longer digest, they keep the first 32 bytes.
pub(crate) fn display_order(digest: &[u8]) -> String {
    hex::encode(digest.iter().take(32).rev().copied().collect::<Vec<u8>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coinbase_hash_is_any_chain_of_32_bytes() {
        let read = |text: &str| text.parse::<CoinbaseHash>();
        assert_eq!(read(" SHA256 + sha256"), Ok(CoinbaseHash::default()));
        assert_eq!(read("SHA3D").unwrap().to_string(), "sha3d");
        let expected = sha2::Sha512_256::digest(sha2::Sha512_256::digest(b"coinbase"));
        assert_eq!(read("radiant").unwrap().txid(b"coinbase"), *expected);
        for (text, cause) in [
            ("sha512", "gives 64"),
            ("bls12-381-reduce+sha256", "any length"),
            ("md5", "unknown stage"),
        ] {
            assert!(read(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
