//! What a search kernel is compiled from: a chain, where the nonce lies, and how a digest is judged.

use std::collections::HashSet;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::chain::{Chain, ChainError};
use crate::host;
use crate::order::{CHOICES, Order};
use crate::word::{Word, low_bytes_mask};

const MAX_HEADER_BYTES: usize = 1024;
const MAX_COMPARE_BYTES: usize = 32;

/// How bytes are read as a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ByteOrder {
    /// Least significant byte first.
    Little,
    /// Most significant byte first.
    Big,
}

/// Which side of the target wins. The target itself always does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Accept {
    /// Low numbers win.
    AtMost,
    /// High numbers win.
    AtLeast,
}

/// Where the nonce lies in a header, and which values it takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Layout {
    /// The header's length.
    pub header_bytes: usize,
    /// The nonce's first byte.
    pub nonce_offset: usize,
    /// 4 or 8; in between only after [`ProofOfWork::without_low_nonce_bytes`].
    pub nonce_bytes: usize,
    /// How the nonce is written.
    pub nonce_order: ByteOrder,
    /// Searches count indices, and nonce = index × step.
    pub nonce_step: u32,
}

impl Layout {
    /// 80 bytes that end with a 4-byte little-endian nonce.
    pub const BITCOIN: Self = Self {
        header_bytes: 80,
        nonce_offset: 76,
        nonce_bytes: 4,
        nonce_order: ByteOrder::Little,
        nonce_step: 1,
    };

    /// The highest value that the nonce's bytes hold.
    pub fn max_nonce(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.nonce_bytes)
    }

    /// Writes `nonce` into a header of the right length.
    pub fn place_nonce(&self, header: &mut [u8], nonce: u64) {
        let field = &mut header[self.nonce_offset..][..self.nonce_bytes];
        field.copy_from_slice(&nonce.to_le_bytes()[..self.nonce_bytes]);
        if self.nonce_order == ByteOrder::Big {
            field.reverse();
        }
    }

    /// The nonce in a header of the right length.
    pub fn nonce(&self, header: &[u8]) -> u64 {
        let field = header[self.nonce_offset..][..self.nonce_bytes].iter();
        let append = |nonce: u64, &byte: &u8| nonce << 8 | u64::from(byte);
        match self.nonce_order {
            ByteOrder::Little => field.rfold(0, append),
            ByteOrder::Big => field.fold(0, append),
        }
    }

    /// A header with zeros in the nonce's place.
    pub(crate) fn without_nonce(&self, header: &[u8]) -> Vec<u8> {
        let mut blank = header.to_vec();
        self.place_nonce(&mut blank, 0);
        blank
    }

    /// The bytes that a header holds for the nonce that lies `offset` steps after `first`.
    #[inline(always)]
    pub(crate) fn nonce_field<W: Word>(&self, first: [W; 2], offset: W) -> [W; 2] {
        let [low, high] = match self.nonce_step {
            1 => [first[0] + offset, first[1]],
            step => W::split(first[0].join(first[1]) + offset.widening_mul(offset.constant(step))),
        };
        match (self.nonce_order, self.nonce_bytes) {
            (ByteOrder::Little, _) => [low, high],
            (ByteOrder::Big, 4) => [low.swap_bytes(), high],
            (ByteOrder::Big, _) => [high.swap_bytes(), low.swap_bytes()],
        }
    }
}

/// How a digest becomes a number and is compared with a target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Rule {
    /// The leading digest bytes that form the number.
    pub compare_bytes: usize,
    /// How they are read.
    pub compare_order: ByteOrder,
    /// Which side wins.
    pub accept: Accept,
}

impl Rule {
    /// The number that `digest` stands for, as 32 big-endian bytes.
    pub fn value(&self, digest: &[u8]) -> [u8; 32] {
        let mut value = [0; 32];
        let number = &mut value[32 - self.compare_bytes..];
        number.copy_from_slice(&digest[..self.compare_bytes]);
        if self.compare_order == ByteOrder::Little {
            number.reverse();
        }
        value
    }

    /// All that a kernel compares: the most significant 32 bits of a value or target, turned so
    /// that lower is better. A value can only meet a target whose rank is at least its own.
    pub fn rank(&self, value: &[u8; 32]) -> u32 {
        let number = &value[32 - self.compare_bytes..];
        let top = u32::from_be_bytes(std::array::from_fn(|i| number.get(i).copied().unwrap_or(0)));
        match self.accept {
            Accept::AtMost => top,
            Accept::AtLeast => !top,
        }
    }

    /// How many leading digest words [`Self::rank_of_words`] reads.
    pub(crate) fn words_needed(&self) -> usize {
        match self.compare_order {
            ByteOrder::Little => self.compare_bytes.div_ceil(4),
            ByteOrder::Big => 1,
        }
    }

    /// [`Self::rank`], straight from digest words.
    #[inline(always)]
    pub(crate) fn rank_of_words<W: Word>(&self, digest: &[W]) -> W {
        let (whole, extra) = (self.compare_bytes / 4, 8 * (self.compare_bytes % 4) as u32);
        let top = match (self.compare_order, whole, extra) {
            (ByteOrder::Big, ..) => (digest[0]
                & digest[0].constant(low_bytes_mask(self.compare_bytes.min(4))))
            .swap_bytes(),
            (ByteOrder::Little, 0, _) => digest[0].shift_left(32 - extra),
            (ByteOrder::Little, _, 0) => digest[whole - 1],
            (ByteOrder::Little, ..) => digest[whole - 1].funnel_right(digest[whole], extra),
        };
        match self.accept {
            Accept::AtMost => top,
            Accept::AtLeast => !top,
        }
    }
}

/// Why a description of a proof of work was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct DescriptionError {
    /// The field at fault, as the config file spells it.
    pub key: &'static str,
    /// What is wrong, and the way out.
    pub problem: String,
}

/// A chain, a layout and a rule that fit together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProofOfWork {
    chain: Chain,
    layout: Layout,
    rule: Rule,
}

impl ProofOfWork {
    /// Checks the parts. A digest shorter than `compare_bytes` is compared whole.
    pub fn new(chain: Chain, layout: Layout, mut rule: Rule) -> Result<Self, DescriptionError> {
        let refuse = |key: &'static str, problem: String| Err(DescriptionError { key, problem });
        let Layout { header_bytes, nonce_offset, nonce_bytes, .. } = layout;
        if ![4, 8].contains(&nonce_bytes) {
            return refuse("nonce_bytes", format!("a nonce has 4 or 8 bytes, not {nonce_bytes}"));
        }
        if !(nonce_bytes..=MAX_HEADER_BYTES).contains(&header_bytes) {
            let problem = format!(
                "a header has {nonce_bytes} to {MAX_HEADER_BYTES} bytes, not {header_bytes}"
            );
            return refuse("header_bytes", problem);
        }
        let last_offset = header_bytes - nonce_bytes;
        if nonce_offset > last_offset {
            let problem = format!(
                "the nonce would end past the {header_bytes}-byte header; use at most {last_offset}"
            );
            return refuse("nonce_offset", problem);
        }
        if layout.nonce_step == 0 {
            return refuse("nonce_step", "the step is at least 1".into());
        }
        if !(1..=MAX_COMPARE_BYTES).contains(&rule.compare_bytes) {
            let problem =
                format!("1 to {MAX_COMPARE_BYTES} bytes are compared, not {}", rule.compare_bytes);
            return refuse("compare_bytes", problem);
        }
        match chain.check_input(header_bytes as u64) {
            Err(error @ ChainError::InputLength { wanted, .. }) => {
                return refuse("chain", format!("{error}, or set header_bytes = {wanted}"));
            }
            Err(error) => return refuse("header_bytes", error.to_string()),
            Ok(()) => {}
        }
        if let Some(field) = chain.order().map(Order::field)
            && field.start < nonce_offset + nonce_bytes
            && nonce_offset < field.end
        {
            let (first, last) = (field.start, field.end - 1);
            let problem =
                format!("bytes {first} to {last} decide the order, so the nonce cannot lie there");
            return refuse("nonce_offset", problem);
        }
        let longest = chain.longest_device_input();
        if header_bytes > longest {
            let problem = format!(
                "beside its prefix and suffix, the first stage has room for {longest} bytes of \
                 header, not {header_bytes}"
            );
            return refuse("header_bytes", problem);
        }
        rule.compare_bytes = rule.compare_bytes.min(chain.digest_bytes());
        Ok(Self { chain, layout, rule })
    }

    /// The same work with the nonce's lowest `bytes` left to the header, for a pool that fixes them.
    /// `None` unless the nonce is little-endian, has no step, and keeps at least 4 bytes.
    pub fn without_low_nonce_bytes(&self, bytes: usize) -> Option<Self> {
        let Layout { nonce_offset, nonce_bytes, nonce_order, nonce_step, .. } = self.layout;
        let nonce_bytes = nonce_bytes.checked_sub(bytes).filter(|&left| left >= 4)?;
        let layout = Layout { nonce_offset: nonce_offset + bytes, nonce_bytes, ..self.layout };
        (nonce_order == ByteOrder::Little && nonce_step == 1)
            .then(|| Self { layout, ..self.clone() })
    }

    /// The chain.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// The header's layout.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The rule, with `compare_bytes` no longer than the digest.
    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    /// Whether every [rank](Rule::rank) that the rule allows is as likely as the next. That takes
    /// a hash, and no input to a stage so short that the same digests keep coming.
    pub fn has_even_ranks(&self) -> bool {
        let stages: Vec<_> = self.chain.all_stages().collect();
        let fed = stages.len() - usize::from(!self.chain.is_ordered());
        let inner = stages[..fed].iter().map(|stage| stage.function.digest_bytes());
        let has_hash = stages.iter().any(|stage| stage.function.exact_input().is_none());
        has_hash && inner.chain([self.layout.header_bytes]).all(|bytes| bytes >= 8)
    }

    /// A random header of average cost: an ordered chain runs each of its choices once.
    pub fn typical_header(&self, random: &mut Rng) -> Vec<u8> {
        let mut header = self.random_header(random);
        self.chain.order().inspect(|order| order.set_each_once(&mut header));
        header
    }

    /// Random headers that between them run every pass: one, unless the chain is ordered.
    pub fn covering_headers(&self, random: &mut Rng) -> Vec<Vec<u8>> {
        let wanted = if self.chain.is_ordered() { 2 * CHOICES } else { 1 };
        let (mut headers, mut seen) = (Vec::new(), HashSet::new());
        while seen.len() < wanted {
            let (header, before) = (self.random_header(random), seen.len());
            let parts = self.chain.part_numbers(&header).into_iter().enumerate();
            seen.extend(parts.map(|(place, part)| (place == 0, part)));
            headers.extend((seen.len() > before).then_some(header));
        }
        headers
    }

    fn random_header(&self, random: &mut Rng) -> Vec<u8> {
        (0..self.layout.header_bytes).map(|_| random.u8(..)).collect()
    }

    /// The host's digest of a header of the layout's length.
    pub fn digest(&self, header: &[u8]) -> Vec<u8> {
        host::digest(self.chain.stages_for(header), header)
    }
}
