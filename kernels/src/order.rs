//! Rules by which a header decides the order of sixteen hashes, as in X16R.

use sha2::{Digest, Sha256};

/// An ordered chain has this many choices, and runs as many.
pub(crate) const CHOICES: usize = 16;
/// The rules read Bitcoin's header.
pub(crate) const HEADER_BYTES: usize = 80;

/// Each rule reads the *digits* of a hash: its bytes 7 down to 0, high half first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// The previous block's digits, repeats and all.
    Previous,
    /// Each choice once. For each of those digits, the entry at that place moves to the front.
    Shuffled,
    /// The digits of the time's double SHA-256, without its low 7 bits.
    Time,
}

impl Order {
    pub(crate) const ALL: [Self; 3] = [Self::Previous, Self::Shuffled, Self::Time];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Previous => "by-previous",
            Self::Shuffled => "shuffled-by-previous",
            Self::Time => "by-time",
        }
    }

    /// The header's bytes that it reads.
    pub(crate) fn field(self) -> std::ops::Range<usize> {
        if self == Self::Time { 68..72 } else { 4..12 }
    }

    /// Makes a header run each choice once.
    pub(crate) fn set_each_once(self, header: &mut [u8]) {
        /// One of the few whose digits are all different.
        const TIME: u32 = 0x6cac_9680;
        header[self.field()].copy_from_slice(&match self {
            Self::Time => TIME.to_le_bytes().to_vec(),
            _ => 0x0123_4567_89ab_cdef_u64.to_le_bytes().to_vec(),
        });
    }

    /// The choices that this header runs, in turn.
    pub(crate) fn choices(self, header: &[u8]) -> Vec<usize> {
        let mut bytes = header[self.field()].to_vec();
        if self == Self::Time {
            bytes[0] &= 0x80;
            bytes = Sha256::digest(Sha256::digest(bytes)).to_vec();
        }
        let digits =
            bytes[..8].iter().rev().flat_map(|byte| [byte >> 4, byte & 15]).map(usize::from);
        if self != Self::Shuffled {
            return digits.collect();
        }
        let mut choices: Vec<usize> = (0..CHOICES).collect();
        digits.for_each(|digit| choices[..=digit].rotate_right(1));
        choices
    }
}
