//! Nano's proof of work: what a nonce is worth, and what a request asks for.

use std::fmt;
use std::str::FromStr;

use crate::work::Algorithm;

/// The hash that work is made for: a block's predecessor, or a new account's public key.
pub(super) type Root = [u8; 32];

/// A proof's value, or the least value that will do. Higher is harder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Difficulty(pub u64);

impl Difficulty {
    /// Nano's, for send and change blocks, and so good for every block.
    pub(super) const NANO: Self = Self(0xffff_fff8_0000_0000);
    pub(super) const NANO_RECEIVE: Self = Self(0xffff_fe00_0000_0000);
    pub(super) const BANANO: Self = Self(0xffff_fe00_0000_0000);

    pub(super) fn times(self, multiplier: f64) -> Self {
        let winners = (self.winners() / multiplier) as u64;
        // Zero winners would wrap round to the easiest difficulty of all.
        Self(winners.max(1).wrapping_neg())
    }

    /// How many times harder than `base` this is.
    pub(super) fn multiplier(self, base: Self) -> f64 {
        base.winners() / self.winners()
    }

    /// How many of the 2^64 values meet it.
    fn winners(self) -> f64 {
        (u128::from(!self.0) + 1) as f64
    }
}

impl fmt::Display for Difficulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// As a setting. It needs every digit, since one left out would make all work worthless.
impl FromStr for Difficulty {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().trim_start_matches("0x") {
            "nano" => Ok(Self::NANO),
            "banano" => Ok(Self::BANANO),
            digits => hex::FromHex::from_hex(digits)
                .map(|bytes| Self(u64::from_be_bytes(bytes)))
                .map_err(|_| "expected nano, banano, or 16 hex digits such as fffffff800000000"),
        }
    }
}

crate::input::keys::as_text!(Difficulty);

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
        assert_eq!(proof.value.multiplier(Difficulty::NANO).to_string(), "0.17433086091718653");
    }

    #[test]
    fn multipliers_saturate_at_both_ends() {
        assert_eq!(Difficulty::NANO.times(1.0), Difficulty::NANO);
        assert_eq!(Difficulty::NANO.times(1.0 / 64.0), Difficulty::NANO_RECEIVE);
        assert_eq!(Difficulty::NANO.times(1e30), Difficulty(u64::MAX));
        assert_eq!(Difficulty::NANO.times(f64::INFINITY), Difficulty(u64::MAX));
        assert_eq!(Difficulty::NANO.times(1e-30), Difficulty(1));
        assert!(Difficulty(0).multiplier(Difficulty::NANO).is_finite());
    }
}
