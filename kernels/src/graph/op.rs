//! The operations of a graph, and what each one computes.

use std::num::Wrapping;

use crate::table::Page;
use crate::word::{Word, joined};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Constant(u32),
    /// A constant that reaches the kernel as a parameter, so that the assembler cannot see it.
    Opaque(u32),
    /// An input that is the same for a whole launch.
    Fixed(u32),
    /// An input that differs between threads.
    Varying(u32),

    /// Of any number of terms.
    Sum,
    /// Of any number of terms.
    Xor,
    /// Of three arguments. Bit `4a + 2b + c` of the table is the result.
    Gate(u8),
    ShiftLeft(u32),
    ShiftRight(u32),
    /// The low word of `args[1]:args[0]`, shifted right.
    Funnel(u32),
    SwapBytes,
    /// Of two arguments, as in [`Word::pick_bytes`]. A digit with its top bit set fills the byte with
    /// the top bit of the one that it names.
    PickBytes(u16),
    /// As in [`Word::double_bytes_xor`].
    DoubleBytesXor,
    /// The entry that this byte of the argument names. It has a part for each word.
    LookUp(Page, u8),
    /// The loop of this number. The arguments are its first state, and the parts its last.
    Repeat(u32),

    /// Of any number of (low, high) pairs. Two parts.
    Sum64,
    /// Two parts.
    WideningMul,
    /// The first half of the arguments less the second, as limbs. The parts are the limbs, then a
    /// word of all ones if that borrowed.
    Subtract,
    /// One word of the result of an operation that has parts.
    Part(u32),

    /// `a × b + c`. This and the rest run on the GPU's FMA pipe.
    MulAdd,
    /// `a × b - c`.
    MulSubtract,
    /// The four bytes of `a`, weighted by the signed ones of `b`, and `c`.
    DotSignedBytes,
    /// The two halves of `a`, weighted by the two low bytes of `b`.
    DotHalves,
    /// The four bytes of `a`, weighted by those of `b`.
    DotBytes,
    /// Shifts a number below 2^16 right, by scaling it as a subnormal float and truncating.
    FloatShift(u32),
}

impl Op {
    /// How many [`Op::Part`]s the result has; zero if it is a single word.
    pub(crate) fn parts(self, arguments: usize) -> usize {
        match self {
            Self::Sum64 | Self::WideningMul => 2,
            Self::Subtract => arguments / 2 + 1,
            Self::LookUp(page, _) => page.table.entry_words,
            Self::Repeat(_) => arguments,
            _ => 0,
        }
    }

    /// Word `part` of the result. Inputs, parts and loops are for the caller to resolve.
    pub(super) fn apply(self, args: &[u32], part: usize) -> u32 {
        let weight = |byte: usize| args[1] >> (8 * byte) & 0xff;
        match self {
            Self::Fixed(_) | Self::Varying(_) | Self::Part(_) | Self::Repeat(_) => {
                unreachable!("{self:?} computes nothing")
            }
            Self::Constant(value) | Self::Opaque(value) => value,
            Self::Sum => args.iter().fold(0, |sum, &term| sum.wrapping_add(term)),
            Self::Xor => args.iter().fold(0, |sum, &term| sum ^ term),
            Self::Gate(table) => gate(table, [args[0], args[1], args[2]]),
            Self::ShiftLeft(bits) => args[0] << bits,
            Self::ShiftRight(bits) => args[0] >> bits,
            Self::Funnel(bits) => (joined(args) >> bits) as u32,
            Self::SwapBytes => args[0].swap_bytes(),
            Self::PickBytes(order) => u32::from_le_bytes([0, 4, 8, 12].map(|place| {
                let byte = joined(args).to_le_bytes()[usize::from(order >> place & 7)];
                if order >> place & 8 == 0 { byte } else { (byte >> 7) * u8::MAX }
            })),
            Self::DoubleBytesXor => Wrapping(args[0]).double_bytes_xor(Wrapping(args[1])).0,
            Self::LookUp(page, byte) => page.entry(args[0], byte.into())[part],
            Self::Sum64 => {
                (args.chunks(2).map(joined).fold(0, u64::wrapping_add) >> (32 * part)) as u32
            }
            Self::WideningMul => ((u64::from(args[0]) * u64::from(args[1])) >> (32 * part)) as u32,
            Self::Subtract => {
                let (minuend, subtrahend) = args.split_at(args.len() / 2);
                let limb = |limbs: &[u32], i: usize| i64::from(limbs.get(i).copied().unwrap_or(0));
                (0..=part)
                    .fold(0, |below, i| limb(minuend, i) - limb(subtrahend, i) + (below >> 32))
                    as u32
            }
            Self::MulAdd => args[0].wrapping_mul(args[1]).wrapping_add(args[2]),
            Self::MulSubtract => args[0].wrapping_mul(args[1]).wrapping_sub(args[2]),
            Self::DotSignedBytes => {
                let weights = args[1].to_le_bytes().map(u8::cast_signed);
                Wrapping(args[0]).dot_bytes(weights, Wrapping(args[2])).0
            }
            Self::DotHalves => (args[0] & 0xffff) * weight(0) + (args[0] >> 16) * weight(1),
            Self::DotBytes => {
                (0..4).map(|byte| (args[0] >> (8 * byte) & 0xff) * weight(byte)).sum()
            }
            Self::FloatShift(bits) => {
                let exact =
                    f64::from(f32::from_bits(args[0])) * f64::from(Self::float_shift_factor(bits));
                (exact / f64::from(f32::from_bits(1))) as u32
            }
        }
    }

    /// 2 to the power of `-bits`.
    pub(crate) fn float_shift_factor(bits: u32) -> f32 {
        f32::from_bits((127 - bits) << 23)
    }

    /// A gate's formula over these three gives its table.
    pub(crate) const GATE_INPUTS: [u8; 3] = [0xf0, 0xcc, 0xaa];
}

pub(super) fn gate(table: u8, [a, b, c]: [u32; 3]) -> u32 {
    let literal = |word: u32, wanted: u8| if wanted != 0 { word } else { !word };
    let rows = (0..8).filter(|row| table >> row & 1 == 1);
    rows.fold(0, |result, row| {
        result | literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1)
    })
}
