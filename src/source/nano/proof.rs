//! Nano's proof of work: what a nonce is worth, and what a request asks for.

use std::fmt;

use crate::work::Algorithm;

/// The hash that work is made for: a block's predecessor, or a new account's public key.
pub(super) type Root = [u8; 32];

/// A proof's value, or the least value that will do. Higher is harder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Difficulty(pub u64);

impl Difficulty {
    /// For send and change blocks, and so good for every block.
    pub(super) const BASE: Self = Self(0xffff_fff8_0000_0000);
    pub(super) const RECEIVE: Self = Self(0xffff_fe00_0000_0000);

    pub(super) fn from_multiplier(multiplier: f64) -> Self {
        let winners = (Self::BASE.winners() / multiplier) as u64;
        // Zero winners would wrap round to the easiest difficulty of all.
        Self(winners.max(1).wrapping_neg())
    }

    /// How many times harder than the base this is.
    pub(super) fn multiplier(self) -> f64 {
        Self::BASE.winners() / self.winners()
    }

    /// How many of the 2^64 values meet it.
    fn winners(self) -> f64 {
        (u128::from(!self.0) + 1) as f64
    }
}

impl fmt::Display for Difficulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Proof {
    pub root: Root,
    pub work: u64,
    pub value: Difficulty,
}

impl Proof {
    /// Hashes `work` on the host.
    pub(super) fn evaluate(nano: &Algorithm, root: Root, work: u64) -> Self {
        let digest = nano.digest(&header(&root, work));
        let value = u64::from_le_bytes(*digest.first_chunk().expect("the digest has 8 bytes"));
        Self { root, work, value: Difficulty(value) }
    }
}

pub(super) fn header(root: &Root, work: u64) -> Vec<u8> {
    [&work.to_le_bytes()[..], root].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::algorithm;

    #[test]
    fn the_published_example_has_its_published_value() {
        let root = "718CC2121C3E641059BC1C2CFC45666C99E8AE922F7A807B7D07B62C995D79E2";
        let root = hex::FromHex::from_hex(root).unwrap();
        let proof = Proof::evaluate(&algorithm("nano"), root, 0x2bf2_9ef0_0786_a6bc);
        assert_eq!(proof.value.to_string(), "ffffffd21c3933f4");
        assert_eq!(proof.value.multiplier().to_string(), "0.17433086091718653");
    }

    #[test]
    fn multipliers_saturate_at_both_ends() {
        assert_eq!(Difficulty::from_multiplier(1.0), Difficulty::BASE);
        assert_eq!(Difficulty::from_multiplier(1.0 / 64.0), Difficulty::RECEIVE);
        assert_eq!(Difficulty::from_multiplier(1e30), Difficulty(u64::MAX));
        assert_eq!(Difficulty::from_multiplier(f64::INFINITY), Difficulty(u64::MAX));
        assert_eq!(Difficulty::from_multiplier(1e-30), Difficulty(1));
        assert!(Difficulty(0).multiplier().is_finite());
    }
}
