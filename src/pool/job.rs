//! Random jobs in each dialect: how one is announced, and which header a share stands for.

use std::sync::LazyLock;

use bitcoin::hashes::{Hash, sha256d};
use hashloom_kernels::{Accept, ByteOrder, Chain};
use serde_json::{Value, json};

use super::Terms;
use crate::source::settings::Dialect;
use crate::work::{Algorithm, Catalog, Target};

pub(super) const EXTRANONCE2_BYTES: usize = 4;
const VERSION: u32 = 0x2000_0000;
const BITS: u32 = 0x1a00_ffff;
/// As far ahead as Bitcoin lets a block's time lie.
const MAX_ROLLED_SECONDS: u64 = 7200;
/// A coinbase transaction up to its height, and from the end of its script. Miners read these.
const COINBASE_START: &str =
    "01000000010000000000000000000000000000000000000000000000000000000000000000ffffffff0c03";
const COINBASE_END: &str = "ffffffff010000000000000000016a00000000";

/// Why a request is refused: Stratum's code, and a reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Refusal(pub u8, pub &'static str);

impl Refusal {
    pub(super) const STALE: Self = Self(21, "job not found");
    pub(super) const DUPLICATE: Self = Self(22, "duplicate share");
    pub(super) const WEAK: Self = Self(23, "low difficulty share");
    pub(super) const UNAUTHORIZED: Self = Self(24, "unauthorized worker");
    pub(super) const NOT_SUBSCRIBED: Self = Self(25, "not subscribed");

    pub(super) fn other(reason: &'static str) -> Self {
        Self(20, reason)
    }
}

pub(super) struct Job {
    pub id: String,
    pub difficulty: f64,
    pub target: Target,
    body: Body,
}

enum Body {
    Bitcoin(Block),
    Sia(Block),
    Template(Vec<u8>),
}

/// The parts from which a miner builds a header.
struct Block {
    /// As it lies in the header.
    previous: Vec<u8>,
    coinbase_start: Vec<u8>,
    branch: Vec<Vec<u8>>,
    time: u32,
}

impl Job {
    pub(super) fn random(
        terms: &Terms,
        id: String,
        difficulty: f64,
        unix_time: u32,
        random: &mut fastrand::Rng,
    ) -> Self {
        let depth = random.usize(..4);
        let mut bytes = |count| (0..count).map(|_| random.u8(..)).collect::<Vec<u8>>();
        let mut block = || Block {
            previous: bytes(32),
            coinbase_start: [constant(COINBASE_START), bytes(3)].concat(),
            branch: (0..depth).map(|_| bytes(32)).collect(),
            time: unix_time,
        };
        let body = match terms.dialect {
            Dialect::Bitcoin => Body::Bitcoin(block()),
            Dialect::Sia => Body::Sia(block()),
            Dialect::Template => Body::Template(bytes(terms.algorithm.layout().header_bytes)),
        };
        let rule = terms.algorithm.rule();
        let low = Target::from_difficulty(difficulty).unwrap_or(Target::MAX).top_bytes(rule);
        let target = match rule.accept {
            Accept::AtMost => low,
            Accept::AtLeast => Target(Target::MAX.top_bytes(rule).0 - low.0),
        };
        Self { id, difficulty, target, body }
    }

    /// The notification's method and parameters.
    pub(super) fn announcement(&self, algorithm: &Algorithm, clean: bool) -> (&'static str, Value) {
        let notify = |block: &Block, previous: &[u8], version: &str, time: &[u8]| {
            let branch: Vec<String> = block.branch.iter().map(hex::encode).collect();
            let (previous, start) = (hex::encode(previous), hex::encode(&block.coinbase_start));
            let (bits, time) = (format!("{BITS:08x}"), hex::encode(time));
            let id = &self.id;
            let params =
                json!([id, previous, start, COINBASE_END, branch, version, bits, time, clean]);
            ("mining.notify", params)
        };
        match &self.body {
            Body::Bitcoin(block) => {
                let words = block.previous.chunks(4);
                let swapped: Vec<u8> = words.flat_map(|word| word.iter().rev()).copied().collect();
                notify(block, &swapped, &format!("{VERSION:08x}"), &block.time.to_be_bytes())
            }
            Body::Sia(block) => {
                notify(block, &block.previous, "", &u64::from(block.time).to_le_bytes())
            }
            Body::Template(header) => {
                let target = self.target.to_string();
                let mut job = json!({
                    "job_id": self.id,
                    "header": hex::encode(header),
                    "target": target[64 - 2 * algorithm.rule().compare_bytes..],
                    "nonce_first": "0",
                    "nonce_last": format!("{:x}", algorithm.layout().max_nonce()),
                    "clean": clean,
                });
                // Any other name may mean nothing to the miner.
                static BUILT_IN: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);
                if BUILT_IN.iter().any(|known| **known == *algorithm) {
                    job["algorithm"] = json!(algorithm.name);
                }
                ("mining.template", json!([job]))
            }
        }
    }

    /// The header that a share stands for. `fields` are its parameters after the job's id.
    pub(super) fn header(
        &self,
        algorithm: &Algorithm,
        extranonce1: [u8; 4],
        version_mask: u32,
        fields: &[&str],
    ) -> Result<Vec<u8>, Refusal> {
        let layout = algorithm.layout();
        let (mut header, nonce) = match (&self.body, fields) {
            (Body::Bitcoin(block), [extranonce2, time, nonce, rolled @ ..]) if rolled.len() < 2 => {
                let rolled = match rolled.first() {
                    Some(bits) => {
                        u32::from_be_bytes(field(bits, "version bits take 8 hex digits")?)
                    }
                    None => 0,
                };
                if rolled & !version_mask != 0 {
                    return Err(Refusal::other("version bits lie outside the agreed mask"));
                }
                let time = u32::from_be_bytes(field(time, "ntime takes 8 hex digits")?);
                block.check_time(time.into())?;
                let hash = |bytes: &[u8]| sha256d::Hash::hash(bytes).to_byte_array();
                let leaf = hash(&block.coinbase(extranonce1, extranonce2)?);
                let root = (block.branch.iter())
                    .fold(leaf, |root, entry| hash(&[&root, entry.as_slice()].concat()));
                let [version, time, bits] = [VERSION | rolled, time, BITS].map(u32::to_le_bytes);
                let header = [&version[..], &block.previous, &root, &time, &bits, &[0; 4]].concat();
                (header, u32::from_be_bytes(field(nonce, "the nonce takes 8 hex digits")?).into())
            }
            (Body::Sia(block), [extranonce2, time, nonce]) => {
                let time = field(time, "ntime takes 16 hex digits")?;
                block.check_time(u64::from_le_bytes(time))?;
                let leaf = blake2b(&[&[0], &block.coinbase(extranonce1, extranonce2)?]);
                let root =
                    block.branch.iter().fold(leaf, |root, entry| blake2b(&[&[1], entry, &root]));
                let bytes = field(nonce, "the nonce takes 16 hex digits")?;
                let nonce = match layout.nonce_order {
                    ByteOrder::Little => u64::from_le_bytes(bytes),
                    ByteOrder::Big => u64::from_be_bytes(bytes),
                };
                ([&block.previous[..], &[0; 8], &time, &root].concat(), nonce)
            }
            (Body::Template(header), [nonce]) => {
                let mut bytes = [0; 8];
                hex::decode_to_slice(nonce, &mut bytes[8 - layout.nonce_bytes..])
                    .map_err(|_| Refusal::other("the nonce takes two hex digits for each byte"))?;
                (header.clone(), u64::from_be_bytes(bytes))
            }
            _ => return Err(Refusal::other("wrong number of parameters for this dialect")),
        };
        if nonce % u64::from(layout.nonce_step) != 0 {
            return Err(Refusal::other("the nonce is not a multiple of the step"));
        }
        for (place, byte) in nonce.to_le_bytes().into_iter().enumerate().take(layout.nonce_bytes) {
            let position = match layout.nonce_order {
                ByteOrder::Little => place,
                ByteOrder::Big => layout.nonce_bytes - 1 - place,
            };
            header[layout.nonce_offset + position] = byte;
        }
        Ok(header)
    }
}

impl Block {
    fn coinbase(&self, extranonce1: [u8; 4], extranonce2: &str) -> Result<Vec<u8>, Refusal> {
        let extranonce2: [u8; EXTRANONCE2_BYTES] =
            field(extranonce2, "extranonce2 takes 8 hex digits")?;
        Ok([&self.coinbase_start[..], &extranonce1, &extranonce2, &constant(COINBASE_END)].concat())
    }

    fn check_time(&self, time: u64) -> Result<(), Refusal> {
        match time.checked_sub(self.time.into()) {
            Some(..=MAX_ROLLED_SECONDS) => Ok(()),
            _ => Err(Refusal::other("ntime out of range")),
        }
    }
}

fn field<const N: usize>(digits: &str, rule: &'static str) -> Result<[u8; N], Refusal> {
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes).map_err(|_| Refusal::other(rule))?;
    Ok(bytes)
}

fn constant(digits: &str) -> Vec<u8> {
    hex::decode(digits).expect("the constant is hex")
}

fn blake2b(parts: &[&[u8]]) -> Vec<u8> {
    static CHAIN: LazyLock<Chain> = LazyLock::new(|| "blake2b-256".parse().expect("a stage"));
    CHAIN.digest(&parts.concat()).expect("BLAKE2b takes any length")
}
