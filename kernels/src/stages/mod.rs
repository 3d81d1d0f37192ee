//! One file per hash, and the table that lists them.

mod framing;

pub(crate) use framing::{Framing, Position};

use crate::stream::Incremental;
use crate::word::{Word, low_bytes_mask};

/// The longest digest of any stage, in words.
pub(crate) const MAX_DIGEST_WORDS: usize = 16;

/// A function of bytes. It absorbs `prefix ‖ message ‖ padding` a block at a time. Blocks and
/// digests are little-endian words, so a big-endian hash swaps them itself.
pub(crate) trait Definition: Sized {
    /// How the stage is spelled, for error messages.
    const NAMES: &str;
    /// A multiple of 4.
    const BLOCK_BYTES: usize;
    /// The only message length that the stage takes, if it is particular.
    const EXACT_INPUT: Option<usize> = None;

    /// `None` if the name belongs to another stage; an error if its arguments are wrong.
    fn parse(name: &str) -> Option<Result<Self, String>>;
    /// The name that [`Self::parse`] takes, with any secret hidden.
    fn name(&self) -> String;
    fn digest_bytes(&self) -> usize;

    /// Whole blocks that go before the message. They reach a GPU as launch parameters.
    fn prefix(&self) -> Vec<u8> {
        Vec::new()
    }

    /// What follows `length` bytes of prefix and message, up to the end of a block.
    fn padding(&self, length: u64) -> Vec<u8>;
    fn init(&self) -> Vec<u32>;
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], position: Position<W>);

    /// Fills `digest`, which is shorter than the whole when only its start is wanted.
    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        digest.copy_from_slice(&state[..digest.len()]);
    }

    /// Someone else's implementation, with which the host confirms hits.
    fn independent(&self) -> Option<Box<dyn Incremental>> {
        None
    }
}

macro_rules! stage_table {
    ($($module:ident :: $stage:ident,)*) => {
        $(pub(crate) mod $module;)*

        /// Any stage. An enum, because generic methods rule out a trait object.
        #[derive(Clone, PartialEq, Eq)]
        pub(crate) enum Stage {
            $($stage($module::$stage),)*
        }

        impl Stage {
            pub(crate) const NAMES: &[&str] = &[$($module::$stage::NAMES),*];

            pub(crate) fn parse(name: &str) -> Option<Result<Self, String>> {
                None$(.or_else(|| Some($module::$stage::parse(name)?.map(Self::$stage))))*
            }

            pub(crate) fn block_bytes(&self) -> usize {
                match self { $(Self::$stage(_) => $module::$stage::BLOCK_BYTES,)* }
            }

            pub(crate) fn exact_input(&self) -> Option<usize> {
                match self { $(Self::$stage(_) => $module::$stage::EXACT_INPUT,)* }
            }

            pub(crate) fn name(&self) -> String {
                match self { $(Self::$stage(stage) => stage.name(),)* }
            }

            pub(crate) fn digest_bytes(&self) -> usize {
                match self { $(Self::$stage(stage) => stage.digest_bytes(),)* }
            }

            pub(crate) fn prefix(&self) -> Vec<u8> {
                match self { $(Self::$stage(stage) => stage.prefix(),)* }
            }

            pub(crate) fn padding(&self, length: u64) -> Vec<u8> {
                match self { $(Self::$stage(stage) => stage.padding(length),)* }
            }

            pub(crate) fn init(&self) -> Vec<u32> {
                match self { $(Self::$stage(stage) => stage.init(),)* }
            }

            pub(crate) fn independent(&self) -> Option<Box<dyn Incremental>> {
                match self { $(Self::$stage(stage) => stage.independent(),)* }
            }

            #[inline(always)]
            pub(crate) fn compress<W: Word>(&self, state: &mut [W], block: &[W], at: Position<W>) {
                match self { $(Self::$stage(stage) => stage.compress(state, block, at),)* }
            }

            /// Fills `digest`. Bytes past the digest's end are zero.
            #[inline(always)]
            pub(crate) fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
                match self { $(Self::$stage(stage) => stage.finish(state, digest),)* }
                let length = self.digest_bytes();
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
    bls12_381::Reduce,
}

impl Stage {
    pub(crate) fn digest_words(&self) -> usize {
        self.digest_bytes().div_ceil(4)
    }
}

/// The number in a name such as `luffa-512`, written plainly.
fn parse_bits(digits: &str) -> Option<usize> {
    let bits: usize = digits.parse().ok()?;
    (bits.to_string() == digits).then_some(bits)
}
