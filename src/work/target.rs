//! The number that a digest has to reach.

use std::fmt;

use hashloom_kernels::{Accept, Rule};
use ruint::aliases::{U256, U512};

/// A threshold for the number that a [`Rule`] reads from a digest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target(pub U256);

impl Target {
    pub(crate) const MAX: Self = Self(U256::MAX);

    /// A big-endian number of up to 64 hex digits, with or without `0x`.
    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("0x").unwrap_or(text);
        let plain = (1..=64).contains(&digits.len())
            && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        U256::from_str_radix(digits, 16).ok().filter(|_| plain).map(Self)
    }

    /// The same, in any spelling that people paste.
    pub(crate) fn from_pasted(text: &str) -> Option<Self> {
        Self::from_hex(&crate::input::hex::digits(text).ok()?)
    }

    /// Bitcoin's compact form. `None` if it is negative or overflows.
    pub(crate) fn from_compact(bits: u32) -> Option<Self> {
        let (length, mantissa) = ((bits >> 24) as usize, U256::from(bits & 0x007f_ffff));
        let value = match length.checked_sub(3) {
            Some(bytes) => mantissa.checked_shl(8 * bytes)?,
            None => mantissa >> (8 * (3 - length)),
        };
        (bits & 0x0080_0000 == 0).then_some(Self(value))
    }

    /// Met by every number whose top 64 bits are at most `word`.
    pub(crate) fn from_top_word(word: u64) -> Self {
        Self(U256::from(word) << 192 | U256::MAX >> 64)
    }

    /// `floor(0xffff × 2^208 / difficulty)`, exactly, saturating at the top. `None` unless the
    /// difficulty is positive and finite.
    pub(crate) fn from_difficulty(difficulty: f64) -> Option<Self> {
        if !(difficulty > 0.0 && difficulty.is_finite()) {
            return None;
        }
        // Beyond these bounds the result is the highest target, or zero.
        let bits = difficulty.clamp(1e-11, 1e70).to_bits();
        let (mantissa, exponent) = (bits & ((1 << 52) - 1) | 1 << 52, (bits >> 52) as i32 - 1075);
        let scaled = U512::from(0xffff) << (208 - exponent) as usize;
        Some(Self(U256::saturating_from(scaled / U512::from(mantissa))))
    }

    /// Narrows a 256-bit target to the bytes that `rule` compares, keeping the top ones.
    pub(crate) fn top_bytes(self, rule: &Rule) -> Self {
        Self(self.0 >> (256 - 8 * rule.compare_bytes))
    }

    /// Whether the target is no wider than the number that it is compared with.
    pub(crate) fn fits(self, rule: &Rule) -> bool {
        self.0.byte_len() <= rule.compare_bytes
    }

    /// The hardest target that `digest` meets: its own value.
    pub(crate) fn reached_by(rule: &Rule, digest: &[u8]) -> Self {
        Self(U256::from_be_bytes(rule.value(digest)))
    }

    pub(crate) fn is_met_by(self, rule: &Rule, digest: &[u8]) -> bool {
        let value = Self::reached_by(rule, digest);
        match rule.accept {
            Accept::AtMost => value <= self,
            Accept::AtLeast => value >= self,
        }
    }

    /// What a kernel compares with; see [`Rule::rank`].
    pub(crate) fn rank(self, rule: &Rule) -> u32 {
        rule.rank(&self.min(Self::MAX.top_bytes(rule)).0.to_be_bytes())
    }

    /// The mean number of nonces tried for each hit.
    pub(crate) fn expected_hashes(self, rule: &Rule) -> f64 {
        let highest = Self::MAX.top_bytes(rule).0;
        let winners = match rule.accept {
            Accept::AtMost => self.0.min(highest),
            Accept::AtLeast => highest.saturating_sub(self.0),
        };
        (f64::from(highest) + 1.0) / (f64::from(winners) + 1.0)
    }
}

impl fmt::Display for Target {
    /// 64 hex digits.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0.to_be_bytes::<32>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::algorithm;

    fn target(prefix: &str) -> Option<Target> {
        Target::from_hex(&format!("{prefix:0<64}"))
    }

    #[test]
    fn difficulties_give_exact_targets() {
        assert_eq!(Target::from_difficulty(1.0), target("00000000ffff"));
        assert_eq!(Target::from_difficulty(0.25), target("00000003fffc"));
        assert_eq!(
            Target::from_difficulty(3.5),
            Target::from_hex(&format!("4924{}", &"492".repeat(18)[..52]))
        );
        assert_eq!(Target::from_difficulty(1e-10), Some(Target::MAX));
        assert_eq!(Target::from_difficulty(f64::MIN_POSITIVE), Some(Target::MAX));
        assert_eq!(Target::from_difficulty(f64::MAX), target("0"));
        for refused in [0.0, -1.0, f64::NAN, f64::INFINITY] {
            assert_eq!(Target::from_difficulty(refused), None);
        }
    }

    #[test]
    fn compact_targets_decode_or_are_refused() {
        assert_eq!(Target::from_compact(0x1d00ffff), target("00000000ffff"));
        assert_eq!(Target::from_compact(0x02123456), Target::from_hex("1234"));
        assert_eq!(Target::from_compact(0x04923456), None);
        assert_eq!(Target::from_compact(0xff123456), None);
    }

    #[test]
    fn expected_hashes_follow_the_rule() {
        let send = Target::from_hex("fffffff800000000").unwrap();
        assert_eq!(send.expected_hashes(algorithm("nano").rule()), 2f64.powi(29));
        assert_eq!(Target::MAX.expected_hashes(algorithm("bsl").rule()), 1.0);
    }
}
