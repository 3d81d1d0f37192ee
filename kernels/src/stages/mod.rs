//! One file per hash, and the table that lists them.

mod blake;
pub(crate) mod blake2b;
mod blake3;
mod blocks;
mod bls12_381;
mod bmw;
mod constants;
mod cubehash;
mod echo;
mod fugue;
mod groestl;
mod hamsi;
mod haval;
mod jh;
pub(crate) mod keccak;
mod luffa;
pub(crate) mod sha256;
pub(crate) mod sha512;
mod shabal;
mod shavite;
mod simd;
mod skein;
mod stage;
mod tiger;
mod whirlpool;

use std::num::Wrapping;
use std::ops::{Deref, Range};

pub(crate) use blocks::Blocks;
use fastrand::Rng;
pub(crate) use stage::Stage;

use crate::host::Incremental;
use crate::word::{Word, constants, halves, low_bytes_mask};

/// The longest digest of any stage, in words.
pub(crate) const MAX_DIGEST_WORDS: usize = 16;
/// Enough for BLAKE2b's 64-bit counter and its flag.
pub(crate) const TWEAK_WORDS: usize = 3;

/// How a function of bytes takes its input: it absorbs `key block ‖ input ‖ padding` a block at a
/// time. This is the part of a [`Definition`] that is not generic, and so can be called through `dyn`.
pub(crate) trait Shape {
    /// Its name in a chain, with any secret hidden.
    fn name(&self) -> String;
    /// A multiple of 4.
    fn block_bytes(&self) -> usize;
    fn digest_bytes(&self) -> usize;
    /// Whether it ever makes a 64-bit word of two halves. A CPU runs such a stage twice, on half the lanes.
    fn uses_64_bit_words(&self) -> bool;
    /// What follows `length` bytes of input, up to the end of a block.
    fn padding(&self, length: u64) -> Vec<u8>;
    /// The state before the first block.
    fn init(&self) -> Vec<u32>;

    /// The only message length that the stage takes, if it is particular.
    fn exact_input(&self) -> Option<usize> {
        None
    }

    /// The longest input that a kernel hashes. Past one chunk, BLAKE3 is a tree, which only the host
    /// builds.
    fn longest_device_input(&self) -> usize {
        usize::MAX
    }

    /// A longer block with which it compresses alike, if zeros follow its own and it has no tweak.
    /// Sponges of several rates then share one printed C function.
    fn widest_block_bytes(&self) -> usize {
        self.block_bytes()
    }

    /// Whole blocks of secret that go before the message. They reach a GPU as launch values.
    fn key_block(&self) -> Vec<u8> {
        Vec::new()
    }

    /// What a block is told of its place, given which bytes of the unpadded input it holds.
    fn tweak(&self, _bytes: Range<u64>, _is_last: bool) -> [u32; TWEAK_WORDS] {
        [0; TWEAK_WORDS]
    }

    /// The registers that a GPU's thread needs for it: 64, 80, 128 or 168. A multiprocessor then
    /// holds 1,024, 768, 512 or 384 threads.
    fn registers(&self) -> u32 {
        64
    }

    /// About how many microseconds the host takes to hash 64 bytes, and at least 1.
    fn host_cost(&self) -> usize {
        1
    }

    /// Someone else's implementation, with which the host confirms hits.
    fn independent(&self) -> Option<Box<dyn Incremental>> {
        None
    }
}

/// A function of bytes. Blocks and digests are little-endian words, so a big-endian hash swaps them
/// itself.
pub(crate) trait Definition: Shape + Sized {
    /// How the stage is spelled, for error messages.
    const NAMES: &str;

    /// `None` if the name belongs to another stage; an error if its size is wrong.
    fn parse(name: &str) -> Option<Result<Self, String>>;
    /// One of its names in a chain, for self-tests.
    fn random_name(random: &mut Rng) -> String;
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], tweak: &[W]);

    /// Fills `digest`, which is shorter than the whole when only its start is wanted.
    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        digest.copy_from_slice(&state[..digest.len()]);
    }
}

/// The name and sizes of a [`Shape`] that comes in one size.
macro_rules! fixed_shape {
    (block_bytes: $block:expr, digest_bytes: $digest:expr, uses_64_bit_words: $wide:expr) => {
        fn name(&self) -> String {
            Self::NAMES.into()
        }

        fn block_bytes(&self) -> usize {
            $block
        }

        fn digest_bytes(&self) -> usize {
            $digest
        }

        fn uses_64_bit_words(&self) -> bool {
            $wide
        }
    };
}

/// The names of a [`Definition`] that has only one.
macro_rules! one_name {
    ($name:literal) => {
        const NAMES: &str = $name;

        fn parse(name: &str) -> Option<Result<Self, String>> {
            (name == Self::NAMES).then_some(Ok(Self))
        }

        fn random_name(_: &mut fastrand::Rng) -> String {
            Self::NAMES.into()
        }
    };
}

use {fixed_shape, one_name};

macro_rules! stage_table {
    ($($module:ident :: $stage:ident,)*) => {
        /// Any row of the table. An enum, because generic methods rule out a trait object.
        #[derive(Clone, PartialEq, Eq)]
        pub(crate) enum Function {
            $($stage($module::$stage),)*
        }

        impl Deref for Function {
            type Target = dyn Shape;

            #[inline]
            fn deref(&self) -> &Self::Target {
                match self { $(Self::$stage(stage) => stage,)* }
            }
        }

        impl Function {
            pub(crate) const NAMES: &[&str] = &[$($module::$stage::NAMES),*];

            pub(crate) fn parse(name: &str) -> Option<Result<Self, String>> {
                None$(.or_else(|| Some($module::$stage::parse(name)?.map(Self::$stage))))*
            }

            pub(crate) fn random_names(random: &mut Rng) -> Vec<String> {
                vec![$($module::$stage::random_name(random)),*]
            }

            #[inline(always)]
            pub(crate) fn compress<W: Word>(&self, state: &mut [W], block: &[W], tweak: &[W]) {
                match self { $(Self::$stage(stage) => {
                    state[0].out_of_line(#[inline(always)] || stage.compress(state, block, tweak))
                })* }
            }

            /// Fills `digest`. Bytes past the digest's end are zero.
            #[inline(always)]
            pub(crate) fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
                let length = match self { $(Self::$stage(stage) => {
                    state[0].out_of_line(#[inline(always)] || stage.finish(state, digest));
                    stage.digest_bytes()
                })* };
                if let Some(partial) = digest.get_mut(length / 4) {
                    *partial = *partial & partial.constant(low_bytes_mask(length % 4));
                }
            }
        }
    };
}

stage_table! {
    sha256::Sha256,
    blake2b::Blake2b,
    luffa::Luffa,
    blake3::Blake3,
    keccak::Keccak,
    sha512::Sha512,
    bls12_381::Reduce,
    blake::Blake,
    bmw::Bmw,
    groestl::Groestl,
    jh::Jh,
    skein::Skein,
    cubehash::CubeHash,
    shavite::Shavite,
    simd::Simd,
    echo::Echo,
    hamsi::Hamsi,
    fugue::Fugue,
    shabal::Shabal,
    whirlpool::Whirlpool,
    haval::Haval,
    tiger::Tiger,
}

/// The number in a name such as `luffa-512`, written plainly.
fn parse_bits(digits: &str) -> Option<usize> {
    let bits: usize = digits.parse().ok()?;
    (bits.to_string() == digits).then_some(bits)
}

/// The usual padding of `length` bytes: `mark`, then as few zeros as let `trailer` end a block.
fn padded(shape: &dyn Shape, length: u64, mark: u8, trailer: &[u8]) -> Vec<u8> {
    let end = (length + 1 + trailer.len() as u64).next_multiple_of(shape.block_bytes() as u64);
    let mut padding = vec![mark];
    padding.resize((end - length) as usize - trailer.len(), 0);
    padding.extend(trailer);
    padding
}

/// The tweak of HAIFA: the bits of input so far, or zero in a block that is all padding.
fn bit_counter(bytes: Range<u64>) -> [u32; TWEAK_WORDS] {
    let [low, high] = halves(if bytes.is_empty() { 0 } else { bytes.end.wrapping_mul(8) });
    [low, high, 0]
}

/// One compression on plain integers, for a hash whose first state is made that way.
fn compressed(
    stage: &impl Definition,
    state: &[u32],
    block: &[u32],
    tweak: [u32; TWEAK_WORDS],
) -> Vec<u32> {
    let mut state = constants(Wrapping(0), state);
    stage.compress(&mut state, &constants(Wrapping(0), block), &tweak.map(Wrapping));
    state.iter().map(|word| word.0).collect()
}
