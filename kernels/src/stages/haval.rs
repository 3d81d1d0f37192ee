//! HAVAL (Zheng, Pieprzyk and Seberry), with 256 bits and five passes.

use super::constants::PI;
use super::{Definition, Shape, fixed_shape, one_name, padded};
use crate::word::{Word, first, gate, unroll};

/// The order in which each pass but the first takes the block's words.
#[rustfmt::skip]
const ORDERS: [[usize; 32]; 4] = [
    [5, 14, 26, 18, 11, 28, 7, 16, 0, 23, 20, 22, 1, 10, 4, 8, 30, 3, 21, 9, 17, 24, 29, 6, 19, 12, 15, 13, 2, 25, 31, 27],
    [19, 9, 4, 20, 28, 17, 8, 22, 29, 14, 25, 12, 24, 30, 16, 26, 31, 15, 7, 3, 1, 0, 18, 27, 13, 6, 21, 10, 23, 11, 5, 2],
    [24, 4, 0, 14, 2, 7, 28, 23, 26, 6, 30, 20, 18, 25, 19, 3, 22, 11, 31, 21, 8, 27, 12, 9, 1, 29, 5, 15, 17, 10, 16, 13],
    [27, 3, 21, 26, 17, 11, 20, 29, 19, 0, 12, 7, 13, 8, 31, 10, 5, 9, 14, 30, 18, 6, 28, 24, 2, 23, 16, 22, 4, 1, 25, 15],
];

/// The padding has the version, the passes and the digest's bits.
const PARAMETERS: u16 = 1 | 5 << 3 | 256 << 6;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Haval;

impl Shape for Haval {
    fixed_shape!(block_bytes: 128, digest_bytes: 32, uses_64_bit_words: false);

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(
            self,
            length,
            1,
            &[&PARAMETERS.to_le_bytes()[..], &length.wrapping_mul(8).to_le_bytes()].concat(),
        )
    }

    fn init(&self) -> Vec<u32> {
        PI[..8].into()
    }
}

impl Definition for Haval {
    one_name!("haval-256-5");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        let mut x: [W; 8] = first(state);
        unroll!(pass in [0 1 2 3 4] {
            for i in 0..32 {
                let word = match pass.checked_sub(1) {
                    None => block[i],
                    Some(later) => block[ORDERS[later][i]] + x[0].constant(PI[8 + 32 * later + i]),
                };
                let next = boolean(pass, x).rotate_right(7) + x[7].rotate_right(11) + word;
                x = [next, x[0], x[1], x[2], x[3], x[4], x[5], x[6]];
            }
        });
        for i in 0..8 {
            state[i] = state[i] + x[i];
        }
    }
}

/// A pass's function F, after its permutation φ of the seven words.
#[inline(always)]
fn boolean<W: Word>(pass: usize, x: [W; 8]) -> W {
    let [x6, x5, x4, x3, x2, x1, x0] = match pass {
        0 => [x[3], x[4], x[1], x[0], x[5], x[2], x[6]],
        1 => [x[6], x[2], x[1], x[0], x[3], x[4], x[5]],
        2 => [x[2], x[6], x[0], x[4], x[3], x[1], x[5]],
        3 => [x[1], x[5], x[3], x[2], x[0], x[4], x[6]],
        _ => [x[2], x[5], x[0], x[6], x[4], x[3], x[1]],
    };
    match pass {
        0 => plus(plus(gate!(x0, x1, x4 => x0 ^ (x1 & (x0 ^ x4))), x2, x5), x3, x6),
        1 => {
            let factor = plus(gate!(x1, x3, x6 => (x1 & !x3) ^ x6), x4, x5) ^ x0;
            plus(plus(gate!(x1, x4, x5 => x4 & (x1 ^ x5)) ^ x0, x3, x5), x2, factor)
        }
        2 => plus(plus(plus(x0, x1, x4), x2, x5), x3, plus(x6 ^ x0, x1, x2)),
        3 => {
            let of_x3 = plus(gate!(x4, x5, x6 => (x4 | x6) ^ x5), x1, x2);
            let of_x4 = gate!(x1, x2, x5 => (!x2 & x5) ^ x1) ^ x6 ^ x0;
            plus(plus(plus(x0, x2, x6), x3, of_x3), x4, of_x4)
        }
        _ => {
            let all = gate!(x1, x2, x3 => x1 & x2 & x3);
            plus(plus(plus(gate!(x0, x5, all => x0 & !(all ^ x5)), x1, x4), x2, x5), x3, x6)
        }
    }
}

/// A sum of bits plus a product.
#[inline(always)]
fn plus<W: Word>(sum: W, a: W, b: W) -> W {
    gate!(sum, a, b => sum ^ (a & b))
}
